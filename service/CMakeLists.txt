opkiln_library(host
  SOURCES host/buffer_pool.cc host/clock.cc host/digest.cc host/event_loop.cc host/limits.cc
          host/log.cc host/scheduling.cc host/workers.cc
  PUBLIC opkiln_tensor Threads::Threads
  PRIVATE absl::time OpenSSL::Crypto)
opkiln_library(json_reader
  SOURCES host/json_reader.cc
  PUBLIC opkiln_tensor nlohmann_json::nlohmann_json)
opkiln_library(net SOURCES net/address.cc net/listener.cc PUBLIC opkiln_host)
opkiln_library(access
  SOURCES access/certificates.cc access/gate.cc access/tokens.cc
  PUBLIC opkiln_host
  PRIVATE OpenSSL::SSL)
opkiln_library(cache
  SOURCES cache/code_cache.cc cache/disk_cache.cc cache/kernel_cache.cc
  PUBLIC opkiln_host opkiln_kernels)
opkiln_library(device
  SOURCES device/budget.cc device/device.cc device/device_pool.cc device/handle_table.cc
          device/pace.cc device/prepared.cc device/rejection.cc
  PUBLIC opkiln_host opkiln_soc absl::flat_hash_map)
opkiln_library(meter SOURCES metrics/meter.cc PUBLIC opkiln_host opkiln_soc)
opkiln_library(request
  SOURCES request/checks.cc request/field_limits.cc request/inflate.cc request/tensor_messages.cc
  PUBLIC opkiln_device opkiln_wire
  PRIVATE ZLIB::ZLIB)
opkiln_library(plugin
  SOURCES plugin/binding.cc plugin/child.cc plugin/expression.cc plugin/formula.cc
          plugin/memory_file.cc plugin/package.cc plugin/plugin.cc plugin/spec.cc
          plugin/spec_checks.cc plugin/supervisor.cc plugin/worker.cc
          plugin/job_runner.cc plugin/kernel_call.cc plugin/tiling_call.cc plugin/worker_pool.cc
  PUBLIC opkiln_host opkiln_kernels
  PRIVATE opkiln_launch opkiln_json_reader opkiln_transport ${CMAKE_DL_LIBS})
opkiln_library(models
  SOURCES models/catalogue.cc models/footprint.cc models/graph_loader.cc models/graph_messages.cc
          models/graph_table.cc models/input_patterns.cc models/link.cc models/loaded_graph.cc
          models/free_sizes.cc models/model_table.cc models/recent_calls.cc models/saved.cc
          models/trial_calls.cc models/plugin_set.cc
  PUBLIC opkiln_meter opkiln_plugin opkiln_request)
opkiln_library(metrics
  SOURCES metrics/metrics.cc metrics/metrics_port.cc metrics/readings.cc
  PUBLIC opkiln_cache opkiln_models opkiln_net
  PRIVATE PkgConfig::prometheus PkgConfig::microhttpd)
opkiln_library(onnx
  SOURCES onnx/converter.cc onnx/draft.cc onnx/dropouts.cc onnx/expansion.cc onnx/external_data.cc
          onnx/four_bit_weights.cc onnx/importer.cc onnx/local_files.cc onnx/model_reader.cc
          onnx/names.cc onnx/node_checks.cc onnx/precision.cc onnx/problems.cc onnx/rules.cc
          onnx/stored_tensor.cc onnx/values.cc onnx/versions.cc onnx/weight_sharing.cc
          onnx/weights.cc onnx/stand_ins.cc
  PUBLIC opkiln_models opkiln_onnx_proto
  PRIVATE ICU::uc OpenSSL::Crypto)
opkiln_library(joined_trace
  SOURCES exec/joined_trace.cc
  PUBLIC opkiln_soc
  PRIVATE nlohmann_json::nlohmann_json)
opkiln_library(exec
  SOURCES exec/admission.cc exec/batching.cc exec/call.cc exec/call_buffers.cc
          exec/call_messages.cc exec/copies.cc exec/flow_results.cc exec/flow_run.cc
          exec/preparations.cc exec/resolve.cc exec/run.cc exec/server_core.cc
          exec/batcher.cc exec/state.cc exec/state_step.cc exec/state_table.cc
          exec/step_plans.cc exec/blocking_call.cc exec/warming.cc
          exec/shared_tensors.cc exec/transfer_guard.cc exec/watchdog.cc
  PUBLIC opkiln_joined_trace opkiln_metrics opkiln_models)
opkiln_library(repository
  SOURCES repository/file_stamps.cc repository/folder_model.cc repository/layout.cc
          repository/model_file.cc repository/plugin_folder.cc repository/repository.cc
  PUBLIC opkiln_exec
  PRIVATE opkiln_onnx)

opkiln_library(version SOURCES version.cc)
target_compile_definitions(opkiln_version PRIVATE OPKILN_VERSION="${PROJECT_VERSION}")

opkiln_library(inference
  SOURCES inference/model.cc inference/protocol.cc inference/request.cc inference/response.cc
  PUBLIC opkiln_access opkiln_inference_proto opkiln_repository
  PRIVATE opkiln_version)

opkiln_library(http
  SOURCES http/browsers.cc http/connections.cc http/http_server.cc http/json_request.cc
          http/response.cc http/rest_service.cc http/routes.cc http/tls_sessions.cc
  PUBLIC opkiln_inference
  PRIVATE opkiln_json_reader opkiln_message_json PkgConfig::gnutls PkgConfig::microhttpd
          simdjson::simdjson)

opkiln_library(local
  SOURCES local/local_server.cc local/poller.cc local/regions.cc local/session.cc local/stream.cc
          local/tickets.cc
  PUBLIC opkiln_access opkiln_exec opkiln_transport
  PRIVATE OpenSSL::Crypto)

opkiln_proto_library(health_proto ${GRPC_PROTO_DIR} grpc/health/v1/health.proto)
opkiln_proto_library(reflection_proto ${GRPC_PROTO_DIR} grpc/reflection/v1/reflection.proto)
opkiln_proto_library(alpha_reflection_proto ${GRPC_PROTO_DIR}
                     grpc/reflection/v1alpha/reflection.proto)
opkiln_library(rpc
  SOURCES rpc/blocking_handler.cc rpc/call_handler.cc rpc/compile.cc
          rpc/compression.cc rpc/graph_transfers.cc rpc/handler.cc rpc/health_service.cc
          rpc/inference_service.cc rpc/kiln_handlers.cc rpc/kiln_service.cc rpc/load_onnx.cc
          rpc/poller.cc rpc/reflection_service.cc rpc/rpc_server.cc rpc/stream_handler.cc rpc/tls.cc
          rpc/unary_handler.cc
  PUBLIC opkiln_inference opkiln_local opkiln_onnx
  PRIVATE opkiln_alpha_reflection_proto opkiln_health_proto opkiln_reflection_proto
          opkiln_transport opkiln_version)

opkiln_library(service
  SOURCES server.cc
  PUBLIC opkiln_host opkiln_version
  PRIVATE opkiln_http opkiln_rpc)

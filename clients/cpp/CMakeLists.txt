opkiln_library(client
  SOURCES access.cc backlog.cc channel.cc client.cc exchange.cc graph.cc graph_names.cc
          grpc_transport.cc input_chunker.cc messages.cc onnx_files.cc onnx_load.cc pipeline.cc
          route.cc saved_graphs.cc shared_call.cc shared_heap.cc shared_session.cc
          shared_transport.cc stateful.cc stream_group.cc stream_pool.cc tensor.cc unary.cc
          weight_uploads.cc
  PUBLIC opkiln_tensor absl::span
  PRIVATE opkiln_transport opkiln_wire absl::flat_hash_map absl::time Threads::Threads)
target_include_directories(opkiln_client
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)

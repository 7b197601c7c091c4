opkiln_library(cli
  SOURCES call_options.cc command.cc config_file.cc connection.cc flag_values.cc graph_file.cc
          inputs.cc json.cc lines.cc literal_dtypes.cc operators_page.cc progress_line.cc text.cc
          tensors/description.cc tensors/display.cc tensors/element.cc tensors/files.cc
          tensors/literal.cc tensors/npy.cc tensors/npy_header.cc tensors/random.cc
          tensors/reorder.cc
  PUBLIC opkiln_client opkiln_service absl::time
  PRIVATE opkiln_access opkiln_host nlohmann_json::nlohmann_json)

add_subdirectory(check)
add_subdirectory(load)
add_subdirectory(plugin)

add_executable(opkiln
  command_line.cc explain.cc graph.cc health.cc main.cc ops.cc run.cc serve.cc server_log.cc
  status.cc warmup.cc)
target_link_libraries(opkiln
  PRIVATE opkiln_check opkiln_cli opkiln_load opkiln_plugin_build opkiln_transport opkiln_wire
          CLI11::CLI11)
set_target_properties(opkiln PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

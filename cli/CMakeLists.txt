# Each subcommand is a file or a folder of its name. They share only what is in common/.
add_subdirectory(common)
add_subdirectory(check)
add_subdirectory(load)
add_subdirectory(plugin)

add_executable(opkiln
  explain.cc graph.cc health.cc main.cc ops/operators_page.cc ops/ops.cc run/run.cc
  serve/parent.cc serve/serve.cc serve/server_log.cc serve/warmup.cc status.cc)
target_link_libraries(opkiln
  PRIVATE opkiln_check opkiln_cli opkiln_load opkiln_plugin_build opkiln_transport opkiln_wire)
set_target_properties(opkiln PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

opkiln_proto_library(bench_proto ${CMAKE_CURRENT_SOURCE_DIR}/native unary_add.proto STUBS)
opkiln_library(bench_worker
  SOURCES native/worker.cc
  PUBLIC opkiln_tensor absl::function_ref
  PRIVATE nlohmann_json::nlohmann_json)

add_custom_target(benchmarks)

# add_worker(name libraries...) builds native/<name>.cc as build/bench/<name>.
function(add_worker name)
  add_executable(${name} EXCLUDE_FROM_ALL native/${name}.cc)
  target_link_libraries(${name} PRIVATE opkiln_bench_worker ${ARGN})
  add_dependencies(benchmarks ${name})
endfunction()

add_worker(plain_copy)
add_worker(opkiln_kernel opkiln_exec)
add_worker(opkiln_caller opkiln_client opkiln_transport opkiln_wire)
add_worker(raw_stream opkiln_transport opkiln_wire)
add_worker(unary_add opkiln_bench_proto absl::synchronization)
# At -O2, GCC 12 would leave the baseline's addition scalar.
target_compile_options(unary_add PRIVATE -O3)

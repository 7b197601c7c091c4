# In every build, so that lint sees them, but only the fuzz preset can link them.
add_custom_target(fuzzers)
function(opkiln_fuzzer name)
  add_executable(${name} EXCLUDE_FROM_ALL ${name}.cc)
  target_link_libraries(${name} PRIVATE ${ARGN})
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name})
endfunction()

opkiln_fuzzer(frame_fuzzer opkiln_transport opkiln_wire)
opkiln_fuzzer(http_fuzzer opkiln_http)
opkiln_fuzzer(npy_fuzzer opkiln_cli)
opkiln_fuzzer(onnx_fuzzer opkiln_exec opkiln_onnx)
opkiln_fuzzer(request_fuzzer opkiln_rpc opkiln_transport opkiln_wire opkiln_inference_proto opkiln_test_calls)

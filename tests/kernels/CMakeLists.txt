opkiln_library(test_calls SOURCES calls.cc contrib_calls.cc PUBLIC opkiln_kernels)
opkiln_test(kernels_test
  SOURCES compiler_test.cc core_test.cc harness.cc jit_test.cc library_test.cc
          multiplier_test.cc preemption_test.cc property_test.cc rewriting_test.cc sections_test.cc
          sim_test.cc streaming_test.cc tensor_test.cc
  LIBRARIES opkiln_test_calls nlohmann_json::nlohmann_json)
# Its oracles do most of its work.
target_compile_options(kernels_test PRIVATE -O1)
# It replaces operator new, so it has a binary of its own.
opkiln_test(huge_calls_test SOURCES huge_calls_test.cc LIBRARIES opkiln_test_calls)

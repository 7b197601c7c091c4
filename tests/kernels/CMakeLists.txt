opkiln_test(kernels_test
  SOURCES calls.cc compiler_test.cc core_test.cc harness.cc jit_test.cc library_test.cc
          multiplier_test.cc property_test.cc sim_test.cc tensor_test.cc
  LIBRARIES opkiln_kernels nlohmann_json::nlohmann_json)

find_package(GTest REQUIRED)

# Tests go in a few binaries, and CTest runs each whole: loading LLVM once a test would dominate.
function(opkiln_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_LIBRARIES} GTest::gmock_main)
  # Test macros expand to much code, which is slow to optimise and quick to run.
  target_compile_options(${name} PRIVATE -Og)
  # They also hold their file's name, which would keep two checkouts from sharing a compiler cache.
  target_compile_options(${name} PRIVATE -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES TIMEOUT 1800)
endfunction()

add_subdirectory(kernels)
add_subdirectory(service)
add_subdirectory(clients)
add_subdirectory(fuzz)
add_subdirectory(load)
add_subdirectory(sweep)

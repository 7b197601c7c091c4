# Writes the C++ blocks of a Markdown page into one file.
function(opkiln_extract_cpp page file)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page})
  file(READ ${page} rest)
  while(rest MATCHES "```cpp\n([^`]*)```(.*)")
    string(APPEND code "${CMAKE_MATCH_1}")
    set(rest "${CMAKE_MATCH_2}")
  endwhile()
  file(CONFIGURE OUTPUT ${file} CONTENT "@code@" @ONLY)
endfunction()

opkiln_extract_cpp(${PROJECT_SOURCE_DIR}/docs/cpp.md
                   ${PROJECT_BINARY_DIR}/generated/cpp_manual_examples.h)

opkiln_test(clients_test
  SOURCES backlog_test.cc broken_server_test.cc client_test.cc graph_names_test.cc routing_test.cc
          sequences_test.cc shared_memory_test.cc stateful_test.cc stream_group_test.cc
          ../cli/npy_test.cc ../cli/text_test.cc ../proto/frame_test.cc
  LIBRARIES opkiln_cli opkiln_service opkiln_wire)

# Puts the text of the Ascend C headers into a source file, anew whenever one changes.
set(folder ${PROJECT_SOURCE_DIR}/kernels/sim/ascendc/include)
file(GLOB_RECURSE headers RELATIVE ${folder} CONFIGURE_DEPENDS ${folder}/*.h)
foreach(header IN LISTS headers)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder}/${header})
  file(READ ${folder}/${header} text)
  string(APPEND entries "{\"${header}\", R\"header(${text})header\"},\n")
endforeach()
list(JOIN OPKILN_KERNEL_COMPILE_FLAGS " " compile_flags)
configure_file(headers.cc.in headers.cc @ONLY)

opkiln_library(plugin_build
  SOURCES build.cc compiler.cc diagnostics.cc host_code.cc plugin.cc preprocessed.cc source.cc
          ${CMAKE_CURRENT_BINARY_DIR}/headers.cc
  PUBLIC opkiln_cli
  PRIVATE opkiln_json_reader opkiln_plugin ${CMAKE_DL_LIBS})

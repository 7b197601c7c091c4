# What `cmake --install` installs, and the .deb that `cpack` makes of it.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Static libraries need their private dependencies too, so this exports all that `target` links.
function(opkiln_export target)
  get_target_property(exported ${target} EXPORT_NAME)
  if(exported)
    return()
  endif()
  string(REGEX REPLACE "^opkiln_" "" name ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  install(TARGETS ${target} EXPORT opkiln-targets)
  # The binary does not link them all, yet it is the one target that a package builds.
  add_dependencies(opkiln ${target})
  get_target_property(libraries ${target} LINK_LIBRARIES)
  list(FILTER libraries INCLUDE REGEX "^opkiln_")
  foreach(library IN LISTS libraries)
    opkiln_export(${library})
  endforeach()
endfunction()

# The component `server` is what the wheels hold.
install(TARGETS opkiln COMPONENT server)
if(OPKILN_GRPC_PREFIX)
  include(cmake/private_grpc.cmake)
endif()
install(DIRECTORY examples scenarios DESTINATION ${CMAKE_INSTALL_DATADIR}/opkiln COMPONENT server
        PATTERN __pycache__ EXCLUDE)
# `opkiln plugin build` carries its own copy of these headers.
set(ascendc_headers ${CMAKE_INSTALL_INCLUDEDIR}/opkiln/ascendc)
install(DIRECTORY kernels/sim/ascendc/include/ DESTINATION ${ascendc_headers})
target_include_directories(opkiln_ascendc INTERFACE $<INSTALL_INTERFACE:${ascendc_headers}>)
opkiln_export(opkiln_ascendc)
install(DIRECTORY proto DESTINATION ${CMAKE_INSTALL_DATADIR}/opkiln COMPONENT server
        FILES_MATCHING PATTERN *.proto)
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(FILES CHANGELOG.md README.md DESTINATION ${CMAKE_INSTALL_DOCDIR})

# The client's headers include "kernels/tensor/...", which is no name to put in /usr/include.
set(inner_headers ${CMAKE_INSTALL_INCLUDEDIR}/opkiln/internal)
install(DIRECTORY clients/cpp/include/ TYPE INCLUDE)
install(DIRECTORY kernels/tensor DESTINATION ${inner_headers}/kernels FILES_MATCHING PATTERN *.h)
target_include_directories(opkiln_client INTERFACE
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}> $<INSTALL_INTERFACE:${inner_headers}>)
target_compile_features(opkiln_client INTERFACE $<INSTALL_INTERFACE:cxx_std_20>)
opkiln_export(opkiln_client)

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/opkiln)
set(version_file ${PROJECT_BINARY_DIR}/opkiln-config-version.cmake)
write_basic_package_version_file(${version_file} COMPATIBILITY SameMinorVersion)
install(EXPORT opkiln-targets NAMESPACE opkiln:: DESTINATION ${config_folder})
configure_file(cmake/opkiln-config.cmake.in opkiln-config.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/opkiln-config.cmake ${version_file} DESTINATION ${config_folder})

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The opkiln maintainers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "gRPC service that compiles and runs tensor operators")
set(CPACK_PACKAGE_DESCRIPTION
    "The server, its command line and load harness, the C++ client and the Ascend C header.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# Only for building plugins, and against the C++ client.
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "g++, libabsl-dev, libgrpc++-dev, libprotobuf-dev, pkgconf")
include(CPack)

if(OPKILN_GRPC_PREFIX)
  list(PREPEND CMAKE_PREFIX_PATH ${OPKILN_GRPC_PREFIX})
  # Its libraries may need a newer libstdc++ than the compiler's.
  link_directories(${OPKILN_GRPC_PREFIX}/lib)
endif()

find_package(Threads REQUIRED)
find_package(absl REQUIRED)
# A current protobuf needs Abseil, which only its own CMake files know. Debian's has none.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf REQUIRED)
endif()
find_package(OpenSSL REQUIRED)
find_package(ZLIB REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(simdjson REQUIRED)
find_package(ICU REQUIRED COMPONENTS uc)
# ICU's symbols carry its major version, so the installed client names that very library. The package
# depends on it, and a program that uses the client needs no libicu-dev.
string(REGEX MATCH "^[0-9]+" icu_major ${ICU_VERSION})
set(icu_library $<BUILD_INTERFACE:ICU::uc> $<INSTALL_INTERFACE:-l:libicuuc.so.${icu_major}>)
find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)

# Debian's CMake files for gRPC and Prometheus name programs and packages that it does not ship with
# them. A current gRPC's pkg-config files take many minutes to resolve.
find_package(PkgConfig REQUIRED)
if(OPKILN_GRPC_PREFIX)
  find_package(gRPC CONFIG REQUIRED)
  set(grpc_library gRPC::grpc++)
else()
  pkg_check_modules(grpc REQUIRED IMPORTED_TARGET grpc++)
  set(grpc_library PkgConfig::grpc)
endif()
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)
pkg_check_modules(microhttpd REQUIRED IMPORTED_TARGET libmicrohttpd)
pkg_check_modules(curl REQUIRED IMPORTED_TARGET libcurl)
pkg_check_modules(gnutls REQUIRED IMPORTED_TARGET gnutls)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)
find_path(GRPC_PROTO_DIR grpc/health/v1/health.proto PATHS /usr/share/grpc-proto REQUIRED)

# All that a linter needs built.
add_custom_target(generated_code)

# opkiln_proto_library(name root file [STUBS]) generates the messages of <root>/<file>, and gRPC's
# stubs if asked.
function(opkiln_proto_library name root file)
  set(out ${PROJECT_BINARY_DIR}/generated)
  string(REGEX REPLACE "\\.proto$" "" stem ${out}/${file})
  set(generated ${stem}.pb.cc ${stem}.pb.h)
  set(flags --cpp_out=${out})
  if(STUBS IN_LIST ARGN)
    list(APPEND generated ${stem}.grpc.pb.cc ${stem}.grpc.pb.h)
    list(APPEND flags --grpc_out=${out} --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN})
  endif()
  file(MAKE_DIRECTORY ${out})
  add_custom_command(
    OUTPUT ${generated}
    COMMAND protobuf::protoc -I ${root} ${flags} ${root}/${file}
    DEPENDS ${root}/${file})
  add_library(opkiln_${name} STATIC ${generated})
  add_custom_target(${name}_code DEPENDS ${generated})
  add_dependencies(opkiln_${name} ${name}_code)
  add_dependencies(generated_code ${name}_code)
  target_include_directories(opkiln_${name} SYSTEM PUBLIC $<BUILD_INTERFACE:${out}>)
  target_link_libraries(opkiln_${name} PUBLIC protobuf::libprotobuf ${grpc_library})
endfunction()

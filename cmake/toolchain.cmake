set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Most of a file's compile time goes to its headers, so a library's files are compiled a dozen at a
# time. A name in an anonymous namespace must therefore be unique in its library. The lint preset
# takes each file alone, which also shows that it includes what it uses.
option(CMAKE_UNITY_BUILD "Compile several files as one" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)

# The code is kept clean for GCC 12 and Clang 19. Another compiler's new warnings must not stop pip.
if("${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}" MATCHES "^(GNU 12|Clang 19)")
  set(strict -Werror)
endif()
add_compile_options(-Wall -Wextra -Wshadow ${strict} -Wno-missing-field-initializers)
# GCC 12 reports these inside the standard library's own inlined code.
add_compile_options("$<$<CXX_COMPILER_ID:GNU>:-Wno-restrict;-Wno-maybe-uninitialized>")
# From version 18, Clang names some templates differently from the GCC that compiled Debian's Abseil.
add_compile_options("$<$<CXX_COMPILER_ID:Clang>:-fclang-abi-compat=17>")

if(OPKILN_SANITIZE)
  add_compile_options(-fsanitize=${OPKILN_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${OPKILN_SANITIZE})
endif()

# With paths relative to the checkout, a clone in another folder hits the same cache.
find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1
                                  ${CCACHE})
endif()

find_program(MOLD mold)
if(MOLD AND NOT CMAKE_CROSSCOMPILING)
  add_link_options(-fuse-ld=mold)
endif()

# opkiln_library(name SOURCES ... [PUBLIC ...] [PRIVATE ...]) makes the target opkiln_<name>.
function(opkiln_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(opkiln_${name} STATIC ${ARG_SOURCES})
  target_include_directories(opkiln_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_link_libraries(opkiln_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
endfunction()

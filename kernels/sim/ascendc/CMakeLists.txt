# libbacktrace comes with GCC, in a folder whose headers Clang does not search.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libbacktrace.a
                OUTPUT_VARIABLE backtrace_library OUTPUT_STRIP_TRAILING_WHITESPACE)
cmake_path(GET backtrace_library PARENT_PATH gcc_folder)

opkiln_library(launch
  SOURCES crashes.cc data_caches.cc device_memory.cc dump.cc effects.cc fibers.cc flags.cc
          gathers.cc host_calls.cc lanes.cc launch.cc matrices.cc operands.cc rendezvous.cc
          row_calls.cc scheduler.cc source_lines.cc transfers.cc vector_calls.cc vector_table.cc
  PUBLIC opkiln_sim
  PRIVATE -l:libbacktrace.a ${CMAKE_DL_LIBS})
target_compile_options(opkiln_launch PRIVATE -idirafter${gcc_folder}/include)

# How a kernel is compiled and linked, by `opkiln plugin build` and in a program of its own. Kernels
# pun types and narrow in braces, and a fused multiply-add would vary by host. For the rest, see
# include/opkiln_ascendc/instrumentation.h.
set(OPKILN_KERNEL_COMPILE_FLAGS
    -fwrapv -fno-strict-aliasing -ffp-contract=off -Wno-narrowing -Wno-deprecated
    -fstack-protector-strong
    -fsanitize=thread,bounds -fno-builtin-memcpy -fno-builtin-memmove -fno-builtin-memset
    CACHE INTERNAL "")
set(OPKILN_KERNEL_LINK_FLAGS -Wl,--wrap=memcpy,--wrap=memmove,--wrap=memset CACHE INTERNAL "")

# Installed as opkiln::ascendc.
opkiln_library(ascendc SOURCES cpu_debug.cc PRIVATE opkiln_launch)
target_compile_features(opkiln_ascendc INTERFACE cxx_std_20)
target_compile_definitions(opkiln_ascendc INTERFACE ASCENDC_CPU_DEBUG __CCE_KT_TEST__)
target_compile_options(opkiln_ascendc INTERFACE -g -U_FORTIFY_SOURCE ${OPKILN_KERNEL_COMPILE_FLAGS})
target_link_options(opkiln_ascendc INTERFACE ${OPKILN_KERNEL_LINK_FLAGS})

opkiln_library(tensor
  SOURCES tensor/attribute.cc tensor/buffer.cc tensor/byte_size.cc tensor/dtype.cc
          tensor/element.cc tensor/format.cc tensor/layout.cc tensor/number.cc tensor/shape.cc
          tensor/shape_pattern.cc tensor/status.cc tensor/text_file.cc tensor/kernel_report.cc
  PUBLIC absl::inlined_vector absl::statusor absl::strings absl::str_format
  PRIVATE ${icu_library})
opkiln_library(soc SOURCES soc/soc.cc PUBLIC opkiln_tensor)
opkiln_library(ir
  SOURCES ir/arena.cc ir/buffers.cc ir/composite.cc ir/graph.cc ir/packing.cc ir/plan.cc
          ir/primitive.cc ir/printer.cc ir/routine.cc ir/schedule.cc ir/verifier.cc ir/window.cc
  PUBLIC opkiln_tensor absl::flat_hash_map
  PRIVATE absl::int128)
opkiln_library(dsl
  SOURCES dsl/arithmetic.cc dsl/contraction.cc dsl/formats.cc dsl/formula.cc dsl/movement.cc
          dsl/packing.cc dsl/padding.cc dsl/rounding.cc dsl/statistics.cc dsl/sweeps.cc dsl/value.cc
          dsl/clash.cc dsl/in_place_factors.cc dsl/masks.cc dsl/panels.cc dsl/product.cc
          dsl/quantised.cc
  PUBLIC opkiln_ir absl::flat_hash_set)
opkiln_library(eval
  SOURCES eval/cast.cc eval/evaluate.cc eval/instructions.cc eval/products.cc eval/program.cc
          eval/stages.cc eval/sweeps.cc
  PUBLIC opkiln_dsl)
# Its loops must become vector code, and round exactly as they are written.
target_compile_options(opkiln_eval PRIVATE -O3 -funroll-loops -fopenmp-simd -ffp-contract=off
                       -fno-math-errno -fno-trapping-math)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_compile_options(opkiln_eval PRIVATE -mavx2 -mfma -mf16c)
endif()
add_subdirectory(ops)
opkiln_library(core
  SOURCES sim/chip.cc sim/clock.cc sim/core.cc sim/findings.cc sim/history.cc sim/local_memory.cc
          sim/pipes.cc sim/profile.cc sim/queues.cc sim/range_set.cc sim/trace.cc
  PUBLIC opkiln_soc absl::btree absl::flat_hash_map)
opkiln_library(sim
  SOURCES sim/engine/chunk.cc sim/engine/cube.cc sim/engine/cube_tiling.cc
          sim/engine/instruction_set.cc sim/engine/places.cc sim/engine/printer.cc
          sim/engine/rules.cc sim/engine/script.cc sim/engine/simulate.cc sim/engine/tiling.cc
          sim/engine/writer.cc
  PUBLIC opkiln_core opkiln_eval)
add_subdirectory(sim/ascendc)
opkiln_library(lower
  SOURCES lower/bind.cc lower/coerce.cc lower/constant_evaluator.cc lower/lowering.cc
          lower/shape_inputs.cc lower/strided_inputs.cc lower/turned_inputs.cc lower/weight_packings.cc
  PUBLIC opkiln_eval opkiln_ops)
opkiln_library(flow SOURCES flow/cut.cc flow/external.cc flow/flow.cc PUBLIC opkiln_lower)
opkiln_library(fusion
  SOURCES fusion/epilogues.cc fusion/kernel_writer.cc fusion/partition.cc
  PUBLIC opkiln_ir absl::flat_hash_map)
opkiln_library(jit_tiling
  SOURCES jit/cube_tiling.cc jit/launch.cc jit/regions.cc jit/tiling.cc
  PUBLIC opkiln_ir opkiln_soc)
opkiln_library(jit
  SOURCES jit/accumulator.cc jit/backend.cc jit/cast.cc jit/cube.cc jit/isa.cc jit/jit.cc jit/loops.cc
          jit/map.cc jit/matrix_cube.cc jit/memory.cc jit/next_panel.cc jit/panel.cc jit/primitives.cc
          jit/products.cc jit/reduce.cc jit/row.cc jit/scan.cc jit/sort.cc jit/transpose.cc
          jit/column_reduce.cc jit/row_reduce.cc jit/vector_loop.cc jit/decoder.cc jit/staging.cc
  PUBLIC opkiln_ir
  PRIVATE LLVM)
target_include_directories(opkiln_jit SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
opkiln_library(passes
  SOURCES passes/allocate.cc passes/chain.cc passes/check.cc passes/convert.cc passes/fold.cc
          passes/fuse.cc passes/legalise.cc passes/pack.cc passes/preempt.cc
          passes/prepare.cc passes/refine.cc passes/split.cc passes/tile.cc
  PUBLIC opkiln_fusion opkiln_jit_tiling opkiln_lower opkiln_sim)
opkiln_library(runtime
  SOURCES runtime/cube_driver.cc runtime/executable.cc runtime/kernel_step.cc
          runtime/simulation_step.cc runtime/step.cc runtime/streaming.cc runtime/vector_driver.cc
          runtime/shared_product.cc
  PUBLIC opkiln_jit opkiln_jit_tiling opkiln_sim)
# That check looks for a signature before each function, which compiled kernels lack.
target_compile_options(opkiln_runtime PRIVATE "$<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>")
opkiln_library(sections
  SOURCES sections/linker.cc sections/outline.cc sections/section_step.cc sections/sections.cc
          sections/sectioned_graph.cc sections/signatures.cc
  PUBLIC opkiln_passes opkiln_runtime)
opkiln_library(kernels
  SOURCES compiler.cc engine.cc explain/graphviz.cc explain/kernel_map.cc interpreter.cc
          branches.cc shape_inference.cc
  PUBLIC opkiln_flow opkiln_sections)

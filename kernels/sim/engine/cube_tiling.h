// How a contraction goes through the cube unit's buffers. Each has two halves, which take turns.
//
//   device memory → L1 → L0A and L0B → fractal products, summed in L0C → device memory
#pragma once

#include <array>
#include <cstdint>

#include "kernels/sim/engine/script.h"
#include "kernels/sim/local_memory.h"
#include "kernels/soc/soc.h"

namespace opkiln::sim {

// A fractal has this many rows or columns, and a block of 32 bytes of terms for each.
inline constexpr int64_t kFractalSide = kCubeLanes;
int64_t FractalTerms(DType dtype);

// Gives a scheduled contraction its tile. Tiles are as large as L0C allows, while every cube core
// has one.
Script TileForCube(const Soc& soc, LoopNest& nest);

struct CubeBuffer {
  Space space;
  int64_t half_bytes = 0;
};
std::array<CubeBuffer, 4> CubeBuffersOf(const LoopNest& nest, const Script::Cube& cube);

}  // namespace opkiln::sim

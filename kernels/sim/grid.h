#pragma once

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "kernels/soc/soc.h"

namespace opkiln::sim {

// The cores that a launch's blocks ask for, numbered block by block. If a block has a cube core of
// its own, that comes first.
struct Grid {
  int blocks = 1;
  bool uses_cube = false;
  // For each block: 0, 1 or 2.
  int vector_units = 1;
  // Whether each unit is a core. Otherwise a block has one core, with both units.
  bool is_split = false;

  bool operator==(const Grid&) const = default;

  int cores_per_block() const { return is_split ? (uses_cube ? 1 : 0) + vector_units : 1; }
  int cores() const { return blocks * cores_per_block(); }
  // Whether a block has cores of both kinds.
  bool is_mixed() const { return is_split && uses_cube && vector_units > 0; }
  // How many blocks the SoC runs at once.
  int ResidentBlocks(const Soc& soc) const {
    return std::min(blocks, uses_cube ? soc.cube_cores : soc.vector_cores);
  }

  int BlockOf(int core) const { return core / cores_per_block(); }
  bool IsCubeCore(int core) const { return is_split && uses_cube && core % cores_per_block() == 0; }
  // How many cores of its kind each block has, and which of those it is.
  int PeersOf(int core) const { return is_split && !IsCubeCore(core) ? vector_units : 1; }
  int SubIndexOf(int core) const {
    return is_mixed() && !IsCubeCore(core) ? core % cores_per_block() - 1 : 0;
  }
  // Its number among the cores of its kind, which GetBlockIdx gives.
  int IndexOf(int core) const { return BlockOf(core) * PeersOf(core) + SubIndexOf(core); }

  // "core 3", or "cube core 1".
  std::string NameOf(int core) const {
    const char* const kind = IsCubeCore(core) ? "cube " : "vector ";
    return absl::StrCat(is_mixed() ? kind : "", "core ", IndexOf(core));
  }
  // " (core 3 of 8)". Only when there are several does the core matter.
  std::string SuffixOf(int core) const {
    return cores() == 1 ? ""
                        : absl::StrCat(" (", NameOf(core), " of ", blocks * PeersOf(core), ")");
  }
};

}  // namespace opkiln::sim

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "kernels/sim/core.h"

namespace opkiln::sim {

// The scalar pipes' caches of one tensor. Each core loads and stores device memory through a cache
// of its own, which nothing keeps coherent: a line is read once, and written back whole. Copies go
// past the caches.
//
// The simulation keeps one copy of the bytes. This only finds where the device's caches could give
// other values.
class DataCaches {
 public:
  static constexpr int64_t kLineBytes = 64;

  // Names a range of the tensor.
  using Describe = absl::FunctionRef<std::string(Range)>;

  // `history` does not have the access yet.
  void Note(Core& core, const Access& access, Range range, const History& history,
            Describe describe);

  // Writes the core's line back, and drops it.
  void Clean(int core, int64_t byte);
  // The same for all of its lines. At a core's end its stores stay, since the other cores cannot
  // know when they are written back.
  void CleanAll(int core, bool keeps_stores);

 private:
  // One core's copy of a line. Masks have a bit for each byte.
  struct Copy {
    int core = 0;
    uint64_t dirty = 0;
    Access store;
    // The bytes that were written since it was loaded, and by what.
    uint64_t stale = 0;
    Access overwrite;
  };
  using Copies = absl::InlinedVector<Copy, 1>;
  struct Use;

  static void CheckAgainst(const Use& use, const Copy& copy);
  static void CheckNeighbours(const Use& use, const History& history);
  void UseOwnCopy(const Use& use, Copies& copies, const History& history);
  void Drop(int core, int64_t line, bool keeps_stores);

  absl::btree_map<int64_t, Copies> lines_;
  absl::flat_hash_map<int, std::vector<int64_t>> lines_of_core_;
};

}  // namespace opkiln::sim

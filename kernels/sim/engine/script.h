// What a core does for each tile of a launch: a map of the unified buffer, and a list of
// instructions. What `opkiln explain` prints is this, and nothing else runs. A script holds its
// tile's sizes, so it belongs to its plan and is not in the code cache.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "kernels/ir/loop_nest.h"

namespace opkiln::sim {

// In the unified buffer a tile is rows × lines × run, and each run starts on a whole block. The run
// is the axis that vectors go along. A launch that runs along its steps has one line.
struct Extents {
  int64_t rows = 1;
  int64_t lines = 1;
  int64_t run = 1;
};

// The axes along which a value changes. It takes room only along those.
struct Axes {
  bool rows = false;
  bool lines = false;
  bool run = false;
  // Its lines and its run have changed places.
  bool is_turned = false;

  Axes operator|(const Axes& other) const {
    return {rows || other.rows, lines || other.lines, run || other.run};
  }
  bool operator==(const Axes&) const = default;
};

struct Script {
  // A TQue or a TBuf.
  struct Place {
    enum class Kind : uint8_t { kIn, kOut, kScratch, kTree, kCarry };

    Kind kind;
    int element_bytes;
    Axes axes;

    bool is_queue() const { return kind == Kind::kIn || kind == Kind::kOut; }
    bool operator==(const Place&) const = default;
  };

  // The contents of a place, or with none, a number.
  struct Tensor {
    std::optional<int> place;
    DType dtype = DType::kFloat32;
    uint64_t bits = 0;
  };

  enum class Opcode : uint8_t {
    kAllocTensor,
    kEnQue,
    kDeQue,
    kFreeTensor,
    // A SetFlag and a WaitFlag, around a copy that no queue orders.
    kVectorToMte2,
    kMte2ToVector,
    kCopyIn,
    kCopyOut,
    kCompute,  // An elementwise primitive.
    kBroadcast,
    kTranspose,
    kPosition,
    kCheckIndex,
    kGather,
    kScatter,
    kReduce,
    kJoin,  // Adds one chunk's result to the pairwise tree, whose first level ends as the whole.
    kScan,  // (terms, carry)
    kSort,
  };

  struct Instruction {
    Opcode opcode;
    // Unset where it writes device memory.
    Tensor result;
    absl::InlinedVector<Tensor, 3> operands;
    // What it computes, or how it combines.
    Primitive primitive = Primitive::kCast;
    // Which of the launch's operands it walks.
    int access = 0;
    // If the vector unit lacks it: what the profile calls it.
    std::string fallback;
    // As Ascend C would call it: "Adds", "DataCopyPad".
    std::string name;
  };

  struct Pass {
    // Whether it repeats for each chunk of a tile's steps.
    bool repeats = false;
    std::vector<Instruction> copy_in;
    std::vector<Instruction> compute;
    std::vector<Instruction> copy_out;
  };

  // A contraction's instructions are always the same, and it has no places and no passes.
  struct Cube {
    // Of the factors, as the unit takes them.
    DType dtype = DType::kFloat16;
    // How many terms L1 holds at once, and how many L0A and L0B do.
    int64_t l1_terms = 0;
    int64_t l0_terms = 0;
    // If the unit lacks the dtype: what the profile calls it.
    std::string fallback;
  };

  std::vector<Place> places;
  // Each tile runs these in turn.
  std::vector<Pass> passes;
  // Runs are padded to a multiple of this many elements.
  int64_t grain = 1;
  // The steps that the unified buffer holds at once.
  int64_t chunk = 1;
  int buffers_per_queue = 2;
  // Each takes an equal run of the tiles.
  int cores = 1;
  std::optional<Cube> cube;
};

Extents ExtentsOf(const LoopNest& nest, const LoopNest::Size& size);

// The room of a value in a tile, padding included.
Extents RoomOf(const Script& script, const Extents& tile, const Axes& axes);

// Of one buffer of a place, and of all of them.
int64_t BufferBytes(const LoopNest& nest, const Script& script, const Script::Place& place);
int64_t FootprintBytes(const LoopNest& nest, const Script& script);

std::string NameOf(const Script::Instruction& instruction);

// The tiling, the buffer map and the instructions.
std::string Print(const LoopNest& nest, const Script& script);

}  // namespace opkiln::sim

// What a builder remembers of some stages beyond their formulas.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "kernels/ir/packing.h"
#include "kernels/ir/room.h"

namespace opkiln::dsl {

// Each stage is complete without its note. But a later node that finds the note can read what the
// stage was made from, and a stage that nothing reads is never computed. All numbers are stages.
struct Notes {
  // A weight, as it is unpacked from the input `load`.
  struct Packed {
    int load = 0;
    std::shared_ptr<const Packing> packing;
  };
  // Integers of a few bits, which fill `bytes` in row-major order.
  struct BitFields {
    int bytes = 0;
    int bits = 0;
    bool is_signed = false;
  };
  // As dsl::Quantised.
  struct Dequantised {
    int codes = 0;
    int scale = 0;
    std::optional<int> zero;
    size_t axis = 0;
    int64_t block = 1;
  };
  // The weights of a softmax along the last axis, which are 0 wherever `is_visible` is false.
  struct Masked {
    int is_visible = 0;
    int node = 0;
  };
  // The start of `array`, which a later call can append to.
  struct Growing {
    int array = 0;
    std::optional<Room> room;
  };

  absl::flat_hash_map<int, Packed> packed;
  absl::flat_hash_map<int, BitFields> bit_fields;
  absl::flat_hash_map<int, Dequantised> dequantised;
  absl::flat_hash_map<int, Masked> masked;
  // The carried inputs that the present node may append to, and the results of doing so.
  absl::flat_hash_map<int, Growing> growable;
  absl::flat_hash_map<int, Growing> grown;
  // Images that a convolution has left with their channels last, and what follows from them.
  absl::flat_hash_set<int> channels_last;
};

// Null if the stage has no such note.
template <typename Note>
const Note* NoteOf(const absl::flat_hash_map<int, Note>& notes, int stage) {
  const auto found = notes.find(stage);
  return found == notes.end() ? nullptr : &found->second;
}

}  // namespace opkiln::dsl

// Lets attention skip the keys that a mask hides from all queries of a tile.
#pragma once

#include <optional>

#include "kernels/dsl/value.h"

namespace opkiln::dsl {

// Whether scores of this shape, with queries and keys last, are enough to repay a look at their
// mask.
bool IsWorthSkipping(Value scores);

// Notes that the weights of the present node's softmax are 0 where `is_visible` is false.
void NoteMask(Value weights, Value is_visible);

// The same for a softmax of `logits` along the last axis, if those are a product plus a mask, as
// exporters write attention.
void NoteAddedMask(Value weights, Value logits);

struct Reach {
  // As Extra::kReach, to broadcast with the left factor.
  Value terms;
  int softmax_node = 0;
};

// For a sum along the last axis of `weights` times `values`, if the weights have such a note.
std::optional<Reach> ReachOf(Value weights, Value values);

}  // namespace opkiln::dsl

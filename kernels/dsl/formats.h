// From one format to another.
#pragma once

#include "kernels/dsl/value.h"

namespace opkiln::dsl {

// `x`, which `from` describes, as `to` does. That must come from InFormat. Padding is never read,
// and is written as zeros.
Value Relayout(Value x, const TensorDesc& from, const TensorDesc& to);

// Blocks of channels and their lanes in place of `axis`. Zeros complete the last block.
Value InBlocks(Value x, size_t axis);

// The blocked `x`, with zeros for its padding.
Value ClearPadding(Value x, const TensorDesc& desc);

}  // namespace opkiln::dsl

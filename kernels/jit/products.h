// Products of narrow factors, whose terms come several to a 32-bit lane.
#pragma once

#include "kernels/jit/vec.h"

namespace opkiln::jit {

// The lower and the upper bfloat16 of each uint32, as float32.
inline Vec LowerHalf(Vec words) { return (words << 16).As(DType::kFloat32); }
inline Vec UpperHalf(Vec words) { return (words & words.Int(0xffff0000)).As(DType::kFloat32); }

// Adds to each lane the four products of the unsigned bytes of `left` and the signed of `right`.
// With `are_short`, the right ones must be from −64 to 64.
Vec AddByteProducts(Vec left, Vec right, Vec sum, bool are_short = false);

// Adds to each lane two products of bfloat16, in the order of their terms. `left` must be the
// same in every lane.
Vec AddPairProducts(Vec left, Vec right, Vec sum, bool may_flush);

}  // namespace opkiln::jit

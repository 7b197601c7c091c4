// The calls on matrices: copies that change their layout, and their products.
#pragma once

#include "absl/status/status.h"
#include "kernels/sim/ascendc/core_state.h"

namespace opkiln::sim {

absl::Status RunMatrixCopy(CoreState& state, const abi::MatrixCopy& copy);

// Mmad, or one tile of a Matmul object. Its terms are added in the `jit` engine's order.
absl::Status RunProduct(CoreState& state, const abi::Product& product);

}  // namespace opkiln::sim

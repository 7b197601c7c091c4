// Matrices in the layout of ir/packing.h.
#pragma once

#include <memory>
#include <optional>

#include "kernels/dsl/value.h"
#include "kernels/ir/packing.h"

namespace opkiln::dsl {

// From [batches…, terms…, columns] to [batches…, blocks, terms…, lanes, group] of `dtype`, where
// the last axis of the terms counts groups. A weight that is stored so is not copied.
Value InPanels(Value plain, size_t batch_axes, DType dtype, int64_t group);

// The weight of this shape that the input `load` holds packed.
Value FromPanels(Value load, const Shape& shape, std::shared_ptr<const Packing> packing);

// The input that holds `weight` with exactly this packing, if there is one.
std::optional<Value> StoredPanels(Value weight, const Packing& packing);

}  // namespace opkiln::dsl

// Tensors of bytes that stand for (byte - zero point) * scale. As inputs, the three follow each
// other in that order.
#pragma once

#include <vector>

#include "kernels/ops/operator.h"

namespace opkiln {

// Refuses an input that is not one value, and gives it as a float32 scalar. An omitted one is 0.
dsl::Value OneFloat(const Arguments& in, size_t input);

// The names of such a tensor, its scale and its zero point.
struct QuantisedInput {
  absl::string_view tensor;
  absl::string_view scale;
  absl::string_view zero_point;
};

// The definitions of these inputs, in order. One without a name for its tensor is the result's.
std::vector<InputDef> QuantisedInputs(std::initializer_list<QuantisedInput> inputs,
                                      Presence of_zero_points = Presence::kRequired);

}  // namespace opkiln

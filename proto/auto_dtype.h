// Chooses the dtype of inputs that are bare numbers, such as the 0 and the 6 of Clip(x, 0, 6).
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "kernels/tensor/dtype.h"
#include "opkiln/v1/kiln.pb.h"

namespace opkiln::wire {

// What an operator says of the dtype of one of its inputs.
struct InputRule {
  enum class Group : uint8_t { kOperands, kShapes, kAlone };

  DTypeSet accepted = kAllDTypes;
  Group group = Group::kOperands;
};

bool HasAutoDType(const v1::Tensor& tensor);

// Replaces the dtype "auto" of each input that has no raw data. kiln.proto gives the rule.
void ChooseAutoDTypes(v1::ExecuteRequest& request, absl::FunctionRef<InputRule(int)> rule_at);

}  // namespace opkiln::wire

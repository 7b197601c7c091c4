// The dtypes of literals that name none. `opkiln run --help` gives the rule.
#pragma once

#include <optional>
#include <vector>

#include "cli/common/tensors/literal.h"
#include "opkiln/server_info.h"

namespace opkiln::cli {

// A parsed input: omitted, a tensor, or a literal whose dtype is not chosen yet.
struct PendingInput {
  std::optional<Tensor> tensor;
  std::optional<Literal> literal;
  const ArgumentInfo* info = nullptr;  // Null if the operator has no such input.
};

// Returns a dtype for each input. Only those of literals matter. `asked` is the value of --dtype.
std::vector<DType> ChooseLiteralDTypes(const std::vector<PendingInput>& inputs,
                                       std::optional<DType> asked);

}  // namespace opkiln::cli

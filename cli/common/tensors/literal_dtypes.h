// The dtypes of literals that name none. docs/cli.md gives the rule.
#pragma once

#include <optional>
#include <vector>

#include "cli/common/tensors/literal.h"
#include "opkiln/server_info.h"

namespace opkiln::cli {

// An input on its way: omitted, a tensor, or a literal that waits for its dtype.
struct PendingInput {
  std::optional<Tensor> tensor;
  std::optional<Literal> literal;
  const ArgumentInfo* info = nullptr;  // Null past the operator's last.
};

// One for each input, though only a literal's means anything. `asked` is that of --dtype.
std::vector<DType> ChooseLiteralDTypes(const std::vector<PendingInput>& inputs,
                                       std::optional<DType> asked);

}  // namespace opkiln::cli

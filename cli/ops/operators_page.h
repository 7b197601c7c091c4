// The reference page of the operators, from their definitions.
#pragma once

#include <string>
#include <vector>

#include "opkiln/server_info.h"

namespace opkiln::cli {

// Markdown, with a table for each family. Of all operators, it is docs/operators.md.
std::string OperatorsPage(const std::vector<OperatorInfo>& operators);

}  // namespace opkiln::cli

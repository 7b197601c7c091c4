// The case files of Ascend's single-operator tests. docs/ascend-reference.md lists the fields.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/check/case.h"

namespace opkiln::cli::check {

// The file may have a byte-order mark, CRLF and comments, and dtypes in any usual spelling. Gives
// at least one case, with lists expanded and values read. An error names the case and the field.
absl::StatusOr<std::vector<Case>> ReadCases(const std::string& path);

}  // namespace opkiln::cli::check

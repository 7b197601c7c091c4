// Reads a case's calc_expect_func_file.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cli/check/case.h"

namespace opkiln::cli::check {

// `text` is "file.py:function" or "file.py". The file must exist, and its path starts from
// `folder`. A path written on Windows works too: "D:\ops\golden\add.py" is the longest of
// "ops/golden/add.py", "golden/add.py" and "add.py" that `folder` has.
absl::StatusOr<ExpectFunction> ParseExpectFunction(absl::string_view text,
                                                   const std::filesystem::path& folder);

}  // namespace opkiln::cli::check

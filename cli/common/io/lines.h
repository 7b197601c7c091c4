// Files that hold one item a line.
#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace opkiln::cli {

struct Line {
  absl::string_view text;  // Without its comment, and the blanks around it. Never empty.
  std::string place;       // PATH:NUMBER
};

// Stops at the first error, and gives it the line's place. Outside quotes, a # that starts a word
// starts a comment.
absl::Status ForEachLine(const std::string& path,
                         absl::FunctionRef<absl::Status(const Line&)> take);

// Splits at blanks that are outside quotes and brackets, and drops the quotes.
absl::StatusOr<std::vector<std::string>> SplitWords(absl::string_view text);

}  // namespace opkiln::cli

// Shortens the messages of GCC and Clang, where one missing name can take hundreds of lines.
#pragma once

#include <string>

#include "absl/strings/string_view.h"

namespace opkiln::cli {

// A line for each name or header that is missing, or nothing if the first error is of another kind:
//
//   sort.cpp:31: opkiln has no MrgSort, and the source does not declare it
std::string MissingNames(absl::string_view messages);

// The first few errors with their source lines, and without the lists of candidates.
std::string FirstErrors(absl::string_view messages);

}  // namespace opkiln::cli

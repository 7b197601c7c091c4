// Files that people write by hand.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace opkiln {

// The text as UTF-8 with LF line ends, however an editor saved it: with a byte-order mark, as
// UTF-16, or with CRLF or CR. An error names the file.
absl::StatusOr<std::string> ReadTextFile(const std::string& path);

// The same for bytes that have been read, which must be under 2 GiB.
absl::StatusOr<std::string> DecodeText(std::string bytes);

}  // namespace opkiln

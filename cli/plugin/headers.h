#pragma once

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace opkiln::cli {

struct Header {
  absl::string_view path;
  absl::string_view text;
};

// kernel_operator.h and its parts. The binary carries them, so they always match it.
absl::Span<const Header> AscendCHeaders();

// What those headers need of the compiler, with spaces between.
absl::string_view KernelCompileFlags();
absl::string_view KernelLinkFlags();

}  // namespace opkiln::cli

// Requests that their clients have compressed.
#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace opkiln {

// Decompresses gzip or deflate, and hands each piece to `take`. It stops at the first that fails,
// so that `take` can keep to a limit.
absl::Status Inflate(absl::Span<const absl::string_view> packed,
                     absl::FunctionRef<absl::Status(absl::string_view)> take);

}  // namespace opkiln

// Shorthand for making and passing on absl::Status.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

#define OPKILN_CONCAT_INNER(a, b) a##b
#define OPKILN_CONCAT(a, b) OPKILN_CONCAT_INNER(a, b)

#define RETURN_IF_ERROR(expression)                                         \
  do {                                                                      \
    if (absl::Status failure = (expression); !failure.ok()) return failure; \
  } while (false)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define ASSIGN_OR_RETURN(target, expression)            \
  auto OPKILN_CONCAT(result_, __LINE__) = (expression); \
  if (!OPKILN_CONCAT(result_, __LINE__).ok()) {         \
    return OPKILN_CONCAT(result_, __LINE__).status();   \
  }                                                     \
  target = *std::move(OPKILN_CONCAT(result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)

namespace opkiln {

template <typename... Parts>
absl::Status InvalidArgument(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// The same failure, as "<context>: <message>".
absl::Status WithContext(absl::string_view context, const absl::Status& status);

// The same failure, with a message short enough for gRPC's trailers.
absl::Status Abridged(const absl::Status& status);

// A user's text for a message: in quotes, with control characters escaped, and cut if long.
std::string Quote(absl::string_view text);

// Marks a failure that the same request may not meet after `milliseconds`.
absl::Status WithRetryAfter(absl::Status status, uint32_t milliseconds);

// That mark, or 0 when a retry cannot help.
uint32_t RetryAfterMs(const absl::Status& status);

}  // namespace opkiln

#include "service/device/rejection.h"

#include <array>

#include "absl/strings/cord.h"
#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

constexpr absl::string_view kPayload = "opkiln/rejection";

struct Traits {
  absl::string_view name;
  uint32_t retry_after_ms;
  absl::string_view advice;
};

// In the order of Rejection.
constexpr std::array<Traits, kRejections> kTraits{{
    {"too_large", 0, "a retry cannot help"},
    {"resident_tensors", 0, "a retry cannot help until some are released"},
    {"queue_full", 50, "retry in 50 ms"},
    {"own_stream", 1, "retry once they have ended and their results are read"},
    {"too_many_calls", 10, "retry in 10 ms"},
    {"too_many_streams", 1000, "retry in 1 s"},
    {"too_many_handles", 0, "a retry cannot help until some are released"},
    {"too_many_graphs", 0, "a retry cannot help until some are deleted"},
    {"draining", 1, "retry on another"},
}};

}  // namespace

absl::string_view Name(Rejection reason) { return kTraits[static_cast<size_t>(reason)].name; }

absl::Status Reject(Rejection reason, absl::string_view message) {
  const Traits& traits = kTraits[static_cast<size_t>(reason)];
  absl::Status status(reason == Rejection::kDraining ? absl::StatusCode::kUnavailable
                                                     : absl::StatusCode::kResourceExhausted,
                      absl::StrCat(message, "; ", traits.advice));
  status.SetPayload(kPayload, absl::Cord(traits.name));
  return WithRetryAfter(status, traits.retry_after_ms);
}

std::optional<Rejection> RejectionOf(const absl::Status& status) {
  const auto name = status.GetPayload(kPayload);
  for (int i = 0; name && i < kRejections; ++i) {
    if (*name == kTraits[i].name) return static_cast<Rejection>(i);
  }
  return std::nullopt;
}

}  // namespace opkiln

// Failures that load or a limit caused.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace opkiln {

enum class Rejection : uint8_t {
  kTooLarge,
  kResidentTensors,
  kQueueFull,
  kOwnStream,
  kTooManyCalls,
  kTooManyStreams,
  kTooManyHandles,
  kTooManyGraphs,
  kDraining,
};
inline constexpr int kRejections = static_cast<int>(Rejection::kDraining) + 1;

// The label that the metrics count it under.
absl::string_view Name(Rejection reason);

// A status that carries its reason, and says whether a retry can help.
absl::Status Reject(Rejection reason, absl::string_view message);

std::optional<Rejection> RejectionOf(const absl::Status& status);

}  // namespace opkiln

// The levels of the kernel cache.
#pragma once

#include <array>
#include <cstdint>

#include "absl/strings/string_view.h"

namespace opkiln {

// Where a request's kernels were found, from the fastest.
enum class CacheOutcome : uint8_t { kPlan, kCode, kDisk, kMiss };

inline absl::string_view Name(CacheOutcome outcome) {
  constexpr std::array kNames{"plan", "code", "disk", "miss"};
  return kNames[static_cast<size_t>(outcome)];
}

// The counts of one level.
struct CacheLevel {
  absl::string_view name;
  int64_t entries = 0;
  int64_t bytes = 0;
  int64_t capacity_bytes = 0;
  int64_t hits = 0;
  int64_t misses = 0;
  int64_t evictions = 0;
};

}  // namespace opkiln

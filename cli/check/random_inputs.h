// Random inputs that are the same on every run.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "opkiln/tensor.h"

namespace opkiln::cli::check {

struct Distribution;

// Takes any letter case.
absl::StatusOr<const Distribution*> FindDistribution(absl::string_view name);

// A range that includes both its ends.
struct Range {
  long double low = 0;
  long double high = 0;
};

// Clips a range to an integer dtype's values, and fails if none is left. Floats keep the range.
absl::StatusOr<Range> ClipToDType(Range range, DType dtype);

struct RandomSpec {
  // It must have passed ClipToDType. None means -1 to 1 for floats, and -100 to 100 for integers.
  std::optional<Range> range;
  // Null means uniform.
  const Distribution* distribution = nullptr;
};

absl::StatusOr<Tensor> Generate(const TensorDesc& desc, const RandomSpec& spec, uint64_t seed);

}  // namespace opkiln::cli::check

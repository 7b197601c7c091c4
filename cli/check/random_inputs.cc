#include "cli/check/random_inputs.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <random>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "kernels/tensor/number.h"
#include "kernels/tensor/status.h"

namespace opkiln::cli::check {

using Random = std::mt19937_64;

struct Distribution {
  absl::string_view name;
  // Draws a position in the range, from 0 up to 1. A draw outside that is repeated.
  double (*place)(Random&);
  // If set, it is applied to each float after the draw.
  double (*activation)(double) = nullptr;
};

namespace {

// These are written out, because <random>'s distributions give different values in each library.
double Uniform(Random& random) { return std::ldexp(static_cast<double>(random() >> 11), -53); }

double Normal(Random& random) {
  const double radius = std::sqrt(-2 * std::log1p(-Uniform(random)));
  return 0.5 + radius * std::cos(2 * std::numbers::pi * Uniform(random)) / 6;
}

double Laplace(Random& random) {
  const double distance = -std::log1p(-Uniform(random)) / 10;
  return 0.5 + (Uniform(random) < 0.5 ? -distance : distance);
}

double Triangular(Random& random) { return (Uniform(random) + Uniform(random)) / 2; }

// Beta(2, 2) is the median of three.
double Beta(Random& random) {
  std::array draws{Uniform(random), Uniform(random), Uniform(random)};
  std::ranges::sort(draws);
  return draws[1];
}

constexpr auto kDistributions = std::to_array<Distribution>({
    {"uniform", Uniform},
    {"normal", Normal},
    {"laplace", Laplace},
    {"triangular", Triangular},
    {"beta", Beta},
    {"relu", Uniform, [](double x) { return std::max(x, 0.0); }},
    {"sigmoid", Uniform, [](double x) { return 1 / (1 + std::exp(-x)); }},
    {"tanh", Uniform, [](double x) { return std::tanh(x); }},
});

Number Sample(const Distribution& distribution, Range range, DType dtype, Random& random) {
  double place = distribution.place(random);
  while (place < 0 || place >= 1) place = distribution.place(random);
  if (IsFloat(dtype)) {
    const auto real = static_cast<double>(std::lerp(range.low, range.high, place * 1.0L));
    return distribution.activation != nullptr ? distribution.activation(real) : real;
  }
  const long double whole = range.low + std::floor(place * (range.high - range.low + 1));
  return whole < 0 ? Number(static_cast<int64_t>(whole)) : Number(static_cast<uint64_t>(whole));
}

}  // namespace

absl::StatusOr<const Distribution*> FindDistribution(absl::string_view name) {
  for (const Distribution& distribution : kDistributions) {
    if (absl::EqualsIgnoreCase(distribution.name, name)) return &distribution;
  }
  const auto append = [](std::string* out, const auto& known) { absl::StrAppend(out, known.name); };
  return InvalidArgument("unknown distribution ", Quote(name), "; there are ",
                         absl::StrJoin(kDistributions, ", ", append));
}

absl::StatusOr<Range> ClipToDType(Range range, DType dtype) {
  if (IsFloat(dtype)) return range;
  const long double limit = std::ldexp(1.0L, Digits(dtype));
  const Range held{std::max(std::ceil(range.low), IsSignedInt(dtype) ? -limit : 0),
                   std::min(std::floor(range.high), limit - 1)};
  if (held.low <= held.high) return held;
  return InvalidArgument(Name(dtype), " has no value from ", static_cast<double>(range.low), " to ",
                         static_cast<double>(range.high));
}

absl::StatusOr<Tensor> Generate(const TensorDesc& desc, const RandomSpec& spec, uint64_t seed) {
  const DType dtype = desc.dtype;
  const Range range =
      spec.range.value_or(IsFloat(dtype) ? Range{-1, 1} : *ClipToDType({-100, 100}, dtype));
  const Distribution& distribution = spec.distribution ? *spec.distribution : kDistributions[0];
  ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(desc));
  Random random(seed);
  for (int64_t at = 0; at < tensor.data.size(); at += SizeOf(dtype)) {
    RETURN_IF_ERROR(
        StoreNumber(Sample(distribution, range, dtype, random), dtype, tensor.data.data() + at));
  }
  return tensor;
}

}  // namespace opkiln::cli::check

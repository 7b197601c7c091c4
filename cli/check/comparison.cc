#include "cli/check/comparison.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "kernels/tensor/element.h"
#include "kernels/tensor/number.h"

namespace opkiln::cli::check {
namespace {

const std::byte* ElementOf(const Tensor& tensor, int64_t index) {
  return tensor.data.data() + index * SizeOf(tensor.desc.dtype);
}

// A long double holds every 64-bit integer exactly, which a double does not.
long double ValueOf(const Tensor& tensor, int64_t index) {
  return std::visit([](auto value) { return static_cast<long double>(value); },
                    LoadNumber(tensor.desc.dtype, ElementOf(tensor, index)));
}

double ErrorOf(long double got, long double want) {
  if (got == want || (std::isnan(got) && std::isnan(want))) return 0;
  if (!std::isfinite(got) || !std::isfinite(want)) return INFINITY;
  return static_cast<double>(std::abs(got - want) / std::max(1.0L, std::abs(want)));
}

std::string Describe(const Tensor& got, const Tensor& want, int64_t index) {
  Shape position = got.desc.shape;
  int64_t stride = got.desc.elements();
  for (int64_t& size : position) {
    stride /= size;
    size = index / stride % size;
  }
  return absl::StrCat(ToString(position), " is ",
                      FormatElement(got.desc.dtype, ElementOf(got, index)), ", not ",
                      FormatElement(want.desc.dtype, ElementOf(want, index)));
}

}  // namespace

Comparison Compare(const Tensor& got, const Tensor& want, double tolerance) {
  Comparison comparison{.elements = got.desc.elements()};
  const double allowed = IsFloat(got.desc.dtype) ? tolerance : 0;
  for (int64_t i = 0; i < comparison.elements; ++i) {
    const double error = ErrorOf(ValueOf(got, i), ValueOf(want, i));
    comparison.worst = std::max(comparison.worst, error);
    if (error > allowed && comparison.off++ == 0) comparison.first = Describe(got, want, i);
  }
  return comparison;
}

}  // namespace opkiln::cli::check

// Determinants, by LU decomposition with partial pivoting in float64.
#include <algorithm>
#include <cmath>

#include "kernels/ops/host/host_arrays.h"
#include "kernels/ops/host/selection.h"

namespace opkiln {
namespace {

// Overwrites the matrix, which has `n` rows.
absl::StatusOr<double> DeterminantOf(double* matrix, int64_t n, Pacer& pacer) {
  // The product of the pivots keeps its exponent apart, so that no part of it overflows.
  double fraction = 1;
  int64_t exponent = 0;
  for (int64_t k = 0; k < n; ++k) {
    double* const row = matrix + k * n;
    double* pivot = row;
    RETURN_IF_ERROR(pacer.For(n - k, [&](int64_t i) {
      double* const other = row + i * n;
      if (std::isnan(other[k]) || std::abs(other[k]) > std::abs(pivot[k])) pivot = other;
    }));
    if (pivot != row) {
      std::swap_ranges(row + k, row + n, pivot + k);
      fraction = -fraction;
    }
    int of_pivot = 0;
    int of_product = 0;
    fraction = std::frexp(fraction * std::frexp(row[k], &of_pivot), &of_product);
    exponent += of_pivot + of_product;
    if (row[k] == 0) continue;
    for (double* other = row + n; other < matrix + n * n; other += n) {
      const double factor = other[k] / row[k];
      for (int64_t j = k + 1; j < n; ++j) other[j] -= factor * row[j];
      RETURN_IF_ERROR(pacer.Count(n - k));
    }
  }
  return fraction == 0 ? 0 : std::scalbln(fraction, exponent);
}

absl::StatusOr<Shape> BatchesOfSquares(const TensorDesc& desc) {
  if (desc.shape.size() < 2 || desc.shape.back() != desc.shape[desc.shape.size() - 2]) {
    return InvalidArgument("X is ", ToString(desc), ", but its last two axes must be of one size");
  }
  return Shape(desc.shape.begin(), desc.shape.end() - 2);
}

Descriptions DescribeDet(const DescribedArguments& in) {
  ASSIGN_OR_RETURN(const Shape batches, BatchesOfSquares(in[0]));
  return std::vector{TensorDesc{in[0].dtype, batches}};
}

absl::StatusOr<RunValues> Det(HostArguments& in) {
  const TensorDesc& desc = in[0].desc;
  ASSIGN_OR_RETURN(const Shape batches, BatchesOfSquares(desc));
  const int64_t n = desc.shape.back();
  ASSIGN_OR_RETURN(const RunTensor x, CastTensor(in, in[0], DType::kFloat64));
  ASSIGN_OR_RETURN(const RunTensor y, in.Allocate({DType::kFloat64, batches}));
  ASSIGN_OR_RETURN(const auto matrix,
                   ScratchArray<double>::Create(in, std::min(n * n, desc.elements())));
  Pacer pacer(in);
  const double* next = ElementsOf<double>(x).data();
  for (double& determinant : ElementsOf<double>(y)) {
    RETURN_IF_ERROR(pacer.For(n * n, [&](int64_t i) { matrix[i] = *next++; }));
    ASSIGN_OR_RETURN(determinant, DeterminantOf(matrix.data(), n, pacer));
    RETURN_IF_ERROR(pacer.Count());
  }
  ASSIGN_OR_RETURN(RunTensor rounded, CastTensor(in, y, desc.dtype));
  return RunValues{std::move(rounded)};
}

}  // namespace

Operator DetOperator() {
  return HostOperator("Det",
                      "The determinant of each matrix in the last two axes. It comes from an LU "
                      "decomposition with pivoting, in float64.",
                      {{"X", kFloats}}, {"Y"}, {}, Det, DescribeDet);
}

}  // namespace opkiln

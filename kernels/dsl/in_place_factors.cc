#include "kernels/dsl/in_place_factors.h"

#include <optional>

#include "kernels/dsl/arithmetic.h"
#include "kernels/dsl/movement.h"
#include "kernels/dsl/quantised.h"

namespace opkiln::dsl {
namespace {

// With more rows for each element of the right factor, copying that is a small part of the work.
constexpr int64_t kFewRows = 12;

// The axes of `view` that so many steps of this stride over its elements walk, outermost first,
// with the strides of its source. Neighbours that the source has evenly are one.
std::optional<std::pair<Shape, Shape>> WalkThrough(const Stage& view, int64_t steps, int64_t stride,
                                                   AxisSet& walked) {
  Shape sizes;
  Shape strides;
  int64_t dense = 1;
  for (size_t axis = view.shape.size(); axis-- > 0 && steps > 1; dense *= view.shape[axis]) {
    const int64_t size = view.shape[axis];
    if (size == 1 || dense != stride) continue;
    if (walked[axis] || steps % size != 0) return std::nullopt;
    walked.set(axis);
    if (!sizes.empty() && view.window.strides[axis] == strides.front() * sizes.front()) {
      sizes.front() *= size;
    } else {
      sizes.insert(sizes.begin(), size);
      strides.insert(strides.begin(), view.window.strides[axis]);
    }
    steps /= size;
    stride *= size;
  }
  return steps == 1 ? std::optional(std::pair(sizes, strides)) : std::nullopt;
}

// If the right factor is a view of the elements of another view, a view of that one's source. An
// axis of the batch may become two.
std::optional<Factors> ThroughView(const Factors& factors) {
  Builder& builder = factors.right.builder();
  const auto [source, window] = Unwrap(factors.right);
  const Stage view = builder.program->stages[builder.program->Owner(source.id())];
  if (view.primitive != Primitive::kView || window.offset != 0) return std::nullopt;
  Factors result{factors.left, factors.right, {}};
  Shape shape;
  Window inner{.offset = view.window.offset};
  AxisSet walked;
  for (size_t axis = 0; axis < factors.right.rank(); ++axis) {
    const int64_t size = factors.right.size(axis);
    const auto walk = size == 1 || window.strides[axis] == 0
                          ? std::pair(Shape{size}, Shape{0})
                          : WalkThrough(view, size, window.strides[axis], walked);
    if (!walk) return std::nullopt;
    const auto& [sizes, strides] = *walk;
    if (sizes.size() > 1) {
      const bool is_of_batch = !factors.axes[axis] && factors.left.size(axis) == size;
      if (sizes.size() > 2 || !is_of_batch || result.left.rank() >= kMaxRank) return std::nullopt;
      result.left = SplitAxis(result.left, shape.size(), sizes.back());
    }
    result.axes[shape.size()] = factors.axes[axis];
    shape.insert(shape.end(), sizes.begin(), sizes.end());
    inner.strides.insert(inner.strides.end(), strides.begin(), strides.end());
  }
  result.right = View({builder, *view.source, factors.right.dtype()}, shape, inner);
  return result;
}

// A factor of at most 1 makes nothing overflow, and one that is not tiny makes nothing vanish that
// could matter, so infinities and NaN come out alike.
std::optional<Factors> ThroughScaling(const Factors& factors) {
  Builder& builder = factors.right.builder();
  const auto [source, window] = Unwrap(factors.right);
  const Stage product = builder.program->stages[builder.program->Owner(source.id())];
  if (!builder.target.leeway.reorders || product.primitive != Primitive::kMul ||
      factors.right.dtype() != DType::kFloat32) {
    return std::nullopt;
  }
  const Value scaled(builder, product.operands[0], DType::kFloat32);
  const Value factor(builder, product.operands[1], DType::kFloat32);
  const double number = factor.elements() == 1 ? KnownValue(factor).value_or(0) : 0;
  const bool is_harmless = number >= 0x1p-10 && number <= 1;
  if (!is_harmless) return std::nullopt;
  return Factors{factors.left * number, View(scaled, factors.right.shape(), window), factors.axes};
}

}  // namespace

Factors ReadRightInPlace(Factors factors) {
  const Builder& builder = factors.left.builder();
  int64_t rows = 1;
  for (size_t axis = 0; axis < factors.left.rank(); ++axis) {
    if (factors.right.size(axis) == 1) rows *= factors.left.size(axis);
  }
  if (!builder.target.is_host || rows > kFewRows) return factors;
  if (!QuantisedOf(factors.right)) factors = ThroughScaling(factors).value_or(factors);
  // Each view leads to an earlier stage, but a long chain of them would make planning quadratic.
  for (int depth = 0; depth < 4 && builder.status.ok(); ++depth) {
    const std::optional<Factors> nearer = ThroughView(factors);
    if (!nearer) break;
    factors = *nearer;
  }
  return factors;
}

}  // namespace opkiln::dsl

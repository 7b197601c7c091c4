#include "kernels/ops/arguments.h"

#include <algorithm>
#include <numeric>

#include "kernels/ops/requirements.h"

namespace opkiln {

size_t Arguments::Axis(absl::string_view name, dsl::Value x, size_t added) const {
  return CheckAxis(Int(name), x, added);
}

Shape Arguments::AxisList(absl::string_view name, dsl::Value x, size_t added) const {
  Shape axes;
  for (int64_t given : Ints(name)) {
    const auto axis = static_cast<int64_t>(CheckAxis(given, x, added));
    if (!Require(std::ranges::count(axes, axis) == 0, name, " names axis ", axis, " twice"))
      return {};
    axes.push_back(axis);
  }
  return axes;
}

AxisSet Arguments::Axes(absl::string_view name, dsl::Value x, size_t added) const {
  AxisSet axes;
  for (int64_t axis : AxisList(name, x, added)) axes.set(axis);
  return axes;
}

dsl::Value Arguments::ShapedLike(dsl::Value x, dsl::Value result, absl::string_view others) const {
  Require(result.shape() == x.shape(), others, " must broadcast to the first input's shape, ",
          ToString(x.shape()), ", not stretch it to ", ToString(result.shape()));
  return result;
}

size_t Arguments::CheckAxis(int64_t axis, dsl::Value x, size_t added) const {
  const absl::StatusOr<size_t> checked = AxisOf(x.desc(), axis, added);
  builder_->status.Update(checked.status());
  return checked.value_or(0);
}

AxisSet AxisRange(size_t begin, size_t end) { return {(1U << end) - (1U << begin)}; }

Shape EveryAxis(size_t rank) {
  Shape axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Shape SizesOf(dsl::Value x, size_t begin, size_t end) {
  const Shape shape = x.shape();
  return {shape.begin() + begin, shape.begin() + end};
}

}  // namespace opkiln

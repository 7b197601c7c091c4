#include "kernels/ops/requirements.h"

#include "kernels/dsl/movement.h"
#include "kernels/tensor/layout.h"

namespace opkiln {

absl::StatusOr<size_t> AxisOf(const TensorDesc& desc, int64_t axis, size_t added) {
  const auto rank = static_cast<int64_t>(desc.shape.size() + added);
  if (axis >= -rank && axis < rank) return axis < 0 ? axis + rank : axis;
  const absl::Status refusal = InvalidArgument(
      "axis ", axis, " is out of range for ", ToString(desc),
      rank == 0 ? ", a scalar" : absl::StrCat("; it must be from ", -rank, " to ", rank - 1));
  return WithClash(refusal, {absl::StrCat("rank for axis ", axis), rank, rank});
}

absl::Status CheckShape(absl::string_view name, const TensorDesc& desc, const Shape& shape) {
  if (desc.shape == shape) return absl::OkStatus();
  // Some inputs may also come flat, so another rank alone need not be the cause.
  const bool counts = desc.shape.size() != shape.size() && CheckSizes(shape).ok();
  return WithClash(
      InvalidArgument(name, " is ", ToString(desc), ", but must have the shape ", ToString(shape)),
      counts ? Clash{"elements", desc.elements(), NumElements(shape)}
             : ClashOfShapes(desc.shape, shape));
}

bool RequireShape(const Arguments& in, size_t input, absl::string_view name, const Shape& shape) {
  if (in.Has(input)) in.builder().status.Update(CheckShape(name, in.Desc(input), shape));
  return in.ok();
}

absl::Status CheckChannelsFirst(const TensorDesc& desc) {
  if (desc.shape.size() >= 3 && BatchAxis(desc.format) == 0 && ChannelAxis(desc.format) == 1)
    return absl::OkStatus();
  return InvalidArgument("X is ", ToString(desc),
                         ", but needs a batch axis, then a channel axis, and at least one more");
}

Shape ShapeOfLoopCounter(const Composite& body, size_t input) {
  const bool has_shape = input < body.inputs.size() && body.inputs[input].shape;
  return PadToRank({}, has_shape ? body.inputs[input].shape->sizes.size() : 0);
}

dsl::Value CheckIndexFromFront(dsl::Value index, int64_t size) {
  return CheckIndex(Cast(index, DType::kUint64), size);
}

}  // namespace opkiln

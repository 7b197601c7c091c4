#include "kernels/ops/requirements.h"

#include "kernels/dsl/movement.h"
#include "kernels/tensor/layout.h"

namespace opkiln {

absl::Status CheckShapeOfInput(absl::string_view name, const TensorDesc& desc, const Shape& shape) {
  if (desc.shape == shape) return absl::OkStatus();
  return InvalidArgument(name, " is ", ToString(desc), ", but must have the shape ",
                         ToString(shape));
}

bool RequireShapeOfInput(const Arguments& in, size_t input, absl::string_view name,
                         const Shape& shape) {
  if (in.Has(input)) in.builder().status.Update(CheckShapeOfInput(name, in.Desc(input), shape));
  return in.ok();
}

absl::Status CheckChannelsFirst(const TensorDesc& desc) {
  if (desc.shape.size() >= 3 && BatchAxis(desc.format) == 0 && ChannelAxis(desc.format) == 1)
    return absl::OkStatus();
  return InvalidArgument("X is ", ToString(desc),
                         ", but needs a batch axis, then a channel axis, and at least one more");
}

dsl::Value CheckIndexFromFront(dsl::Value index, int64_t size) {
  return CheckIndex(Cast(index, DType::kUint64), size);
}

}  // namespace opkiln

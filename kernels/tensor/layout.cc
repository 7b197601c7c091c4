#include "kernels/tensor/layout.h"

#include <numeric>

#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

// The letters of a format's original axes, in the order that it stores them. Empty where they
// have no names.
absl::string_view AxesOf(Format format) {
  switch (format) {
    case Format::kNd:
    case Format::kFractalNz:
      return "";
    case Format::kNc1hwc0:
      return "NCHW";
    case Format::kNdc1hwc0:
      return "NDCHW";
    case Format::kFractalZ:
      return "CHWN";
    default:
      return Name(format);
  }
}

absl::string_view AxesOf(Format format, size_t rank) {
  if (format != Format::kNd) return AxesOf(format);
  return Name(rank == 4 ? Format::kNchw : Format::kNcdhw);
}

absl::Status CheckRank(const Shape& shape, Format format) {
  const size_t rank = AxesOf(format).size();
  if (rank != 0 && shape.size() != rank) {
    return InvalidArgument("format ", Name(format), " holds a tensor of ", rank, " axes, not ",
                           ToString(shape));
  }
  if (format == Format::kFractalNz && (shape.size() < 2 || shape.size() > kMaxRank - 2)) {
    return InvalidArgument("format FRACTAL_NZ holds a tensor of 2 to ", kMaxRank - 2, " axes, not ",
                           ToString(shape));
  }
  return absl::OkStatus();
}

Shape BlockedShape(const TensorDesc& desc) {
  const Blocking blocking = BlockingOf(desc);
  Shape shape = blocking.extents;
  if (!blocking.row_axis) return shape;
  shape[*blocking.row_axis] /= kFractalRows;
  shape.insert(shape.end() - 1, kFractalRows);
  if (desc.format == Format::kFractalNz) return shape;
  return {shape[0] * shape[1] * shape[2], shape[3], shape[4], shape[5]};
}

}  // namespace

int64_t BlockLanes(DType dtype) { return SizeOf(dtype) == 1 ? 32 : 16; }

size_t ChannelAxis(Format format) { return AxesOf(format, 4).find('C'); }

size_t BatchAxis(Format format) { return AxesOf(format, 4).find('N'); }

TensorDesc Original(const TensorDesc& desc) {
  if (IsBlocked(desc.format)) return {desc.dtype, desc.ori_shape, desc.ori_format};
  return {desc.dtype, desc.shape, desc.format};
}

absl::StatusOr<TensorDesc> InFormat(const TensorDesc& desc, Format format) {
  const TensorDesc original = Original(desc);
  RETURN_IF_ERROR(CheckRank(original.shape, format));
  TensorDesc result{desc.dtype, {}, format};
  if (IsBlocked(format)) {
    result.ori_shape = original.shape;
    result.ori_format = original.format;
    result.shape = BlockedShape(result);
    RETURN_IF_ERROR(CheckSizes(result.shape));
    return result;
  }
  result.shape =
      Permute(original.shape, Permutation(original.format, format, original.shape.size()));
  return result;
}

Shape Permutation(Format from, Format to, size_t rank) {
  Shape order(rank);
  std::iota(order.begin(), order.end(), 0);
  if (from == to || to == Format::kFractalNz) return order;
  for (size_t axis = 0; axis < rank; ++axis) {
    order[axis] = static_cast<int64_t>(AxesOf(from, rank).find(AxesOf(to, rank)[axis]));
  }
  return order;
}

Blocking BlockingOf(const TensorDesc& desc) {
  const size_t rank = desc.ori_shape.size();
  Blocking blocking{.order = Permutation(desc.ori_format, desc.format, rank),
                    .block_axis = AxesOf(desc.format).find('C')};
  if (desc.format == Format::kFractalNz) {
    std::swap(blocking.order[rank - 2], blocking.order[rank - 1]);
    blocking.block_axis = rank - 2;
  }
  Shape& extents = blocking.extents;
  extents = Permute(desc.ori_shape, blocking.order);
  if (desc.format == Format::kFractalNz || desc.format == Format::kFractalZ) {
    blocking.row_axis = rank - 1;
    extents.back() = RoundUp(extents.back(), kFractalRows);
  }
  extents.push_back(BlockLanes(desc.dtype));
  extents[blocking.block_axis] = CeilDiv(extents[blocking.block_axis], extents.back());
  return blocking;
}

TensorDesc WithStoredShape(TensorDesc like, const Shape& shape) {
  if (shape == like.shape) return like;
  const Blocking blocking = BlockingOf(like);
  for (size_t axis = 0; axis < blocking.order.size(); ++axis) {
    if (axis != blocking.block_axis) like.ori_shape[blocking.order[axis]] = shape[axis];
  }
  like.shape = shape;
  return like;
}

absl::Status ValidateLayout(const TensorDesc& desc) {
  const absl::string_view format = Name(desc.format);
  if (!IsBlocked(desc.format)) {
    if (desc.ori_format != Format::kNd && desc.ori_format != desc.format) {
      return InvalidArgument("format ", format, " is not blocked, so ori_format must be empty or ",
                             format, ", not ", Name(desc.ori_format));
    }
    if (!desc.ori_shape.empty() && desc.ori_shape != desc.shape) {
      return InvalidArgument("format ", format, " is not blocked, so ori_shape must be empty or ",
                             ToString(desc.shape), ", not ", ToString(desc.ori_shape));
    }
    return CheckRank(desc.shape, desc.format);
  }
  if (desc.ori_shape.empty()) {
    return InvalidArgument("format ", format, " needs ori_shape, the shape before blocking");
  }
  if (IsBlocked(desc.ori_format)) {
    return InvalidArgument("ori_format is the format before blocking, so it cannot be ",
                           Name(desc.ori_format));
  }
  const TensorDesc original = Original(desc);
  if (const absl::Status status = Validate(original); !status.ok()) {
    return WithContext("ori_shape", status);
  }
  ASSIGN_OR_RETURN(const TensorDesc expected, InFormat(original, desc.format));
  if (expected.shape == desc.shape) return absl::OkStatus();
  return InvalidArgument(ToString(original), " in format ", format, " has shape ",
                         ToString(expected.shape), ", not ", ToString(desc.shape));
}

}  // namespace opkiln

#include "kernels/ops/host/host_values.h"

#include <algorithm>
#include <cstring>

#include "kernels/ops/host/host_arrays.h"
#include "kernels/ops/requirements.h"
#include "kernels/tensor/byte_size.h"
#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

// A tensor as rows, each of which holds all of an axis and of those after it.
struct ByteRows {
  ByteRows(const TensorDesc& desc, size_t axis)
      : count(NumElements({desc.shape.begin(), desc.shape.begin() + axis})),
        bytes(NumElements({desc.shape.begin() + axis, desc.shape.end()}) * SizeOf(desc.dtype)) {}

  int64_t count;
  int64_t bytes;
};

absl::Status CopyRows(HostArguments& in, ByteRows rows, const std::byte* from, int64_t from_stride,
                      std::byte* to, int64_t to_stride) {
  constexpr int64_t kCacheLine = 64;
  constexpr int64_t kLongestCopy = 256 * kKiB;
  Pacer pacer(in);
  for (int64_t row = 0; rows.bytes > 0 && row < rows.count; ++row) {
    for (int64_t at = 0; at < rows.bytes; at += kLongestCopy) {
      const int64_t bytes = std::min(rows.bytes - at, kLongestCopy);
      std::memcpy(to + row * to_stride + at, from + row * from_stride + at, bytes);
      RETURN_IF_ERROR(pacer.Count(CeilDiv(bytes, kCacheLine)));
    }
  }
  return in.Checkpoint();
}

}  // namespace

std::string ToString(const RunValue& value) {
  if (const auto* tensor = std::get_if<RunTensor>(&value)) return ToString(tensor->desc);
  const auto* sequence = std::get_if<Sequence>(&value);
  if (sequence == nullptr) return "empty";
  const size_t count = (*sequence)->tensors.size();
  return absl::StrCat("a sequence of ", count, count == 1 ? " tensor" : " tensors");
}

absl::StatusOr<RunTensor> AsTensor(RunValue value, absl::string_view what) {
  if (auto* tensor = std::get_if<RunTensor>(&value)) return std::move(*tensor);
  return InvalidArgument(what, " is ", ToString(value), ", but must be a tensor");
}

absl::StatusOr<int64_t> AsInteger(const RunValue& value, absl::string_view what) {
  const auto* tensor = std::get_if<RunTensor>(&value);
  if (tensor == nullptr || tensor->desc.elements() != 1 || IsFloat(tensor->desc.dtype)) {
    return InvalidArgument(what, " is ", ToString(value), ", but must be one integer or bool");
  }
  const Number number = tensor->NumberAt(0);
  if (const auto* integer = std::get_if<int64_t>(&number)) return *integer;
  return static_cast<int64_t>(std::min<uint64_t>(*std::get_if<uint64_t>(&number), INT64_MAX));
}

absl::StatusOr<RunTensor> ScalarOf(HostArguments& in, Number value, DType dtype,
                                   const Shape& shape) {
  ASSIGN_OR_RETURN(RunTensor tensor, in.Allocate({dtype, shape}));
  RETURN_IF_ERROR(StoreNumber(value, dtype, tensor.contents.data()));
  return tensor;
}

absl::StatusOr<RunTensor> CopySlice(HostArguments& in, const RunTensor& x, size_t axis,
                                    int64_t start, int64_t count) {
  TensorDesc desc{x.desc.dtype, x.desc.shape};
  desc.shape[axis] = count;
  ASSIGN_OR_RETURN(RunTensor slice, in.Allocate(desc));
  const ByteRows rows(desc, axis);
  RETURN_IF_ERROR(CopyRows(in, rows, x.contents.data() + start * ByteRows(desc, axis + 1).bytes,
                           ByteRows(x.desc, axis).bytes, slice.contents.data(), rows.bytes));
  return slice;
}

absl::StatusOr<RunTensor> CopyElement(HostArguments& in, const RunTensor& x, size_t axis,
                                      int64_t index) {
  ASSIGN_OR_RETURN(RunTensor element, CopySlice(in, x, axis, index, 1));
  element.desc.shape.erase(element.desc.shape.begin() + axis);
  return element;
}

absl::StatusOr<RunTensor> Join(HostArguments& in, const std::deque<RunTensor>& parts, int64_t axis,
                               bool is_new_axis) {
  const TensorDesc& first = parts.front().desc;
  ASSIGN_OR_RETURN(const size_t along, AxisOf(first, axis, is_new_axis ? 1 : 0));
  TensorDesc desc{first.dtype, first.shape};
  if (is_new_axis) desc.shape.insert(desc.shape.begin() + along, 0);
  desc.shape[along] = 0;
  for (size_t position = 0; position < parts.size(); ++position) {
    const RunTensor& part = parts[position];
    Shape expected = first.shape;
    const bool may_differ = !is_new_axis && part.desc.shape.size() == expected.size();
    if (may_differ) expected[along] = part.desc.shape[along];
    if (part.desc.dtype != first.dtype || part.desc.shape != expected) {
      return InvalidArgument("cannot join ", ToString(first), " with ", ToString(part.desc),
                             ", at position ", position, ", along ",
                             is_new_axis ? "a new axis " : "axis ", along);
    }
    desc.shape[along] += is_new_axis ? 1 : expected[along];
    RETURN_IF_ERROR(CheckSizes(desc.shape));
  }
  ASSIGN_OR_RETURN(RunTensor joined, in.Allocate(desc));
  if (desc.elements() == 0) return joined;
  const int64_t stride = ByteRows(desc, along).bytes;
  std::byte* to = joined.contents.data();
  for (const RunTensor& part : parts) {
    const ByteRows rows(part.desc, along);
    RETURN_IF_ERROR(CopyRows(in, rows, part.contents.data(), rows.bytes, to, stride));
    to += rows.bytes;
  }
  return joined;
}

absl::Status MakeRoom(HostArguments& in, TensorList& list) {
  if (list.tensors.size() < list.capacity) return absl::OkStatus();
  const int64_t capacity = 2 * std::ssize(list.tensors) + 4;
  ASSIGN_OR_RETURN(list.charge, in.Reserve(capacity * int64_t{sizeof(RunTensor)}));
  list.capacity = capacity;
  return absl::OkStatus();
}

absl::Status Append(HostArguments& in, TensorList& list, RunTensor tensor) {
  RETURN_IF_ERROR(MakeRoom(in, list));
  list.tensors.push_back(std::move(tensor));
  return absl::OkStatus();
}

}  // namespace opkiln

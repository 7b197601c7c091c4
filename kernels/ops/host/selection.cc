// Operators whose results have sizes that follow from their inputs' values.
#include "kernels/ops/host/selection.h"

#include <algorithm>
#include <utility>

#include "kernels/ops/families.h"
#include "kernels/ops/host/host_values.h"
#include "kernels/ops/host/radix_sort.h"
#include "kernels/ops/requirements.h"

namespace opkiln {
namespace {

// The positions of the true elements, as a list of int64.
absl::StatusOr<RunTensor> TruePositions(HostArguments& in, std::span<const uint8_t> mask) {
  Pacer pacer(in);
  int64_t count = 0;
  int64_t end = std::ssize(mask);
  RETURN_IF_ERROR(pacer.For(end, [&](int64_t i) { count += mask[i] != 0; }));
  ASSIGN_OR_RETURN(RunTensor list, in.Allocate({DType::kInt64, {count}}));
  if (count == 0) return list;
  while (mask[end - 1] == 0) {
    --end;
    RETURN_IF_ERROR(pacer.Count());
  }
  // A branch would be mispredicted, so each position is written, and a false one is overwritten.
  int64_t* next = ElementsOf<int64_t>(list).data();
  RETURN_IF_ERROR(pacer.For(end, [&](int64_t i) {
    *next = i;
    next += mask[i] != 0;
  }));
  return list;
}

absl::StatusOr<RunValues> NonZero(HostArguments& in) {
  const Shape& shape = in[0].desc.shape;
  ASSIGN_OR_RETURN(const RunTensor mask, CastTensor(in, in[0], DType::kBool));
  ASSIGN_OR_RETURN(const RunTensor list, TruePositions(in, ElementsOf<uint8_t>(mask)));
  const int64_t count = list.desc.elements();
  if (shape.size() == 1) return RunValues{WithShape(list, {1, count})};
  ASSIGN_OR_RETURN(RunTensor indices, in.Allocate({DType::kInt64, {std::ssize(shape), count}}));
  const std::span positions = ElementsOf<int64_t>(list);
  Pacer pacer(in);
  for (size_t axis = shape.size(); axis-- > 0;) {
    const std::span row = ElementsOf<int64_t>(indices).subspan(axis * count, count);
    const int64_t size = shape[axis];
    int64_t line = 0;
    // Positions ascend, so only one that leaves its line needs a division.
    RETURN_IF_ERROR(pacer.For(count, [&](int64_t i) {
      if (positions[i] - line * size >= size) line = positions[i] / size;
      row[i] = positions[i] - line * size;
      positions[i] = line;
    }));
  }
  return RunValues{std::move(indices)};
}

// The first input as slices along an axis. Without that attribute, each element is a slice.
struct AxisSlices {
  static absl::StatusOr<AxisSlices> Of(const HostArguments& in) {
    const TensorDesc& desc = in[0].desc;
    if (!in.Given("axis")) return AxisSlices{WithShape(in[0], {desc.elements()}), 0};
    ASSIGN_OR_RETURN(const size_t axis, AxisOf(desc, in.Int("axis")));
    return AxisSlices{WithShape(in[0], desc.shape), static_cast<int64_t>(axis)};
  }

  int64_t count() const { return tensor.desc.shape[axis]; }
  absl::StatusOr<RunTensor> Take(HostArguments& in, const RunTensor& indices) const {
    return CallForOne(in, "Gather", {tensor, indices}, {{"axis", axis}});
  }

  RunTensor tensor;
  int64_t axis;
};

absl::StatusOr<RunValues> Compress(HostArguments& in) {
  if (in[1].desc.shape.size() != 1) {
    return InvalidArgument("condition is ", ToString(in[1].desc), ", but must be a list");
  }
  ASSIGN_OR_RETURN(const AxisSlices slices, AxisSlices::Of(in));
  ASSIGN_OR_RETURN(const RunTensor list, TruePositions(in, ElementsOf<uint8_t>(in[1])));
  const std::span positions = ElementsOf<int64_t>(list);
  if (!positions.empty() && positions.back() >= slices.count()) {
    return InvalidArgument("condition is true at ", positions.back(), ", but ",
                           ToString(in[0].desc), " has only ", slices.count(), " to choose from");
  }
  ASSIGN_OR_RETURN(RunTensor output, slices.Take(in, list));
  return RunValues{std::move(output)};
}

// Puts the slices' indices in lexicographic order, by a stable sort for each element of a slice,
// from the last to the first. Gives the places in that order at which a new value starts.
absl::StatusOr<RunTensor> SortSlices(HostArguments& in, const AxisSlices& slices,
                                     std::span<KeyedIndex> order) {
  const int64_t count = slices.count();
  const Shape& shape = slices.tensor.desc.shape;
  const int64_t inner = NumElements({shape.begin() + slices.axis + 1, shape.end()});
  const int64_t width = count == 0 ? 0 : NumElements(shape) / count;
  const OrderKeys keys(slices.tensor);
  Pacer pacer(in);
  const auto load_keys = [&](int64_t element) {
    const int64_t first = element / inner * count * inner + element % inner;
    return pacer.For(count,
                     [&](int64_t i) { order[i].key = keys[first + order[i].index * inner]; });
  };
  RETURN_IF_ERROR(pacer.For(count, [&](int64_t i) { order[i] = {0, i}; }));
  for (int64_t element = width - 1; element >= 0; --element) {
    RETURN_IF_ERROR(load_keys(element));
    RETURN_IF_ERROR(SortByKey(in, pacer, order));
  }
  ASSIGN_OR_RETURN(const auto is_new, ScratchArray<uint8_t>::Create(in, count));
  RETURN_IF_ERROR(pacer.For(count, [&](int64_t i) { is_new[i] = i == 0; }));
  for (int64_t element = 0; element < width; ++element) {
    // The last sort has left the keys of the first element.
    if (element > 0) RETURN_IF_ERROR(load_keys(element));
    RETURN_IF_ERROR(pacer.For(
        count - 1, [&](int64_t i) { is_new[i + 1] |= order[i].key != order[i + 1].key ? 1 : 0; }));
  }
  return TruePositions(in, is_new);
}

absl::StatusOr<RunValues> Unique(HostArguments& in) {
  ASSIGN_OR_RETURN(const AxisSlices slices, AxisSlices::Of(in));
  ASSIGN_OR_RETURN(const auto order, ScratchArray<KeyedIndex>::Create(in, slices.count()));
  ASSIGN_OR_RETURN(const RunTensor list, SortSlices(in, slices, order));
  const std::span starts = ElementsOf<int64_t>(list);
  const int64_t distinct = std::ssize(starts);

  // The key of a group of equal slices is the index of its first.
  Pacer pacer(in);
  ASSIGN_OR_RETURN(const auto groups, ScratchArray<KeyedIndex>::Create(in, distinct));
  RETURN_IF_ERROR(pacer.For(distinct, [&](int64_t i) { groups[i] = {order[starts[i]].index, i}; }));
  if (!in.Bool("sorted")) RETURN_IF_ERROR(SortByKey(in, pacer, groups));

  ASSIGN_OR_RETURN(RunTensor indices, in.Allocate(list.desc));
  ASSIGN_OR_RETURN(RunTensor inverse, in.Allocate({DType::kInt64, {slices.count()}}));
  ASSIGN_OR_RETURN(RunTensor counts, in.Allocate(list.desc));
  const std::span first_of = ElementsOf<int64_t>(indices);
  const std::span place_of = ElementsOf<int64_t>(inverse);
  const std::span count_of = ElementsOf<int64_t>(counts);
  for (int64_t place = 0; place < distinct; ++place) {
    const int64_t group = groups[place].index;
    const int64_t start = starts[group];
    first_of[place] = groups[place].key;
    count_of[place] = (group + 1 < distinct ? starts[group + 1] : slices.count()) - start;
    RETURN_IF_ERROR(
        pacer.For(count_of[place], [&](int64_t i) { place_of[order[start + i].index] = place; }));
  }
  ASSIGN_OR_RETURN(RunTensor y, slices.Take(in, indices));
  return RunValues{std::move(y), std::move(indices), std::move(inverse), std::move(counts)};
}

Descriptions DescribeNonZero(const DescribedArguments& in) {
  return std::vector{TensorDesc{DType::kInt64, {std::ssize(in[0].shape), kAnySize}}};
}

// Some slices of the first input along the axis, or some of its elements. Then an index for each
// of all that there are.
Descriptions DescribeSlices(const DescribedArguments& in) {
  TensorDesc some{in[0].dtype, in.Given("axis") ? in[0].shape : Shape{in[0].elements()}};
  ASSIGN_OR_RETURN(const size_t axis, in.Given("axis") ? AxisOf(in[0], in.Int("axis")) : 0);
  const TensorDesc all{DType::kInt64, {std::exchange(some.shape[axis], kAnySize)}};
  return std::vector{some, all};
}

Descriptions DescribeUnique(const DescribedArguments& in) {
  ASSIGN_OR_RETURN(const std::vector<TensorDesc> slices, DescribeSlices(in));
  const TensorDesc for_each{DType::kInt64, {kAnySize}};
  return std::vector{slices[0], for_each, slices[1], for_each};
}

}  // namespace

std::vector<Operator> SelectionOperators() {
  const AttributeDef axis = Optional("axis", AttributeType::kInt);
  return {
      HostOperator("NonZero",
                   "The indices of the elements that are not 0, a row for each axis. A scalar "
                   "gives no row, as ONNX's text says, where ONNX Runtime gives one.",
                   {{"X", kAllDTypes}}, {"Y"}, {}, NonZero, DescribeNonZero),
      HostOperator(
          "Compress",
          "The slices along the axis, or the elements, at which the condition is true. A true "
          "condition past the end is an error, as in NumPy, where ONNX Runtime ignores it.",
          {{"input", kAllDTypes}, {"condition", {DType::kBool}}}, {"output"}, {axis}, Compress,
          DescribeSlices),
      HostOperator("Unique",
                   "The distinct slices along the axis, or elements, sorted or as they first come. "
                   "Both zeros are one value. So are all NaNs, which are the greatest.",
                   {{"X", kAllDTypes}}, {"Y", "indices", "inverse_indices", "counts"},
                   {axis, {"sorted", AttributeType::kBool, 1}}, Unique, DescribeUnique),
      NonMaxSuppressionOperator(),
      DetOperator(),
  };
}

}  // namespace opkiln

// Sequences and optionals.
#include <algorithm>
#include <utility>

#include "kernels/ops/families.h"
#include "kernels/ops/host/host_values.h"
#include "kernels/ops/requirements.h"

namespace opkiln {
namespace {

// A list in braces would copy the value, and a sequence would then have two holders.
absl::StatusOr<RunValues> OnlyResult(RunValue value) {
  RunValues results;
  results.push_back(std::move(value));
  return results;
}

const std::deque<RunTensor>& TensorsOf(HostArguments& in) {
  return std::get<Sequence>(in.value(0))->tensors;
}

// The first input, or a copy if anything else can see it. So a Loop adds to either end in constant
// time.
absl::StatusOr<Sequence> OwnSequence(HostArguments& in) {
  auto& given = std::get<Sequence>(in.value(0));
  if (given.use_count() == 1) return std::move(given);
  ASSIGN_OR_RETURN(Charge charge,
                   in.Reserve(std::ssize(given->tensors) * int64_t{sizeof(RunTensor)}));
  return std::make_shared<TensorList>(given->tensors, std::move(charge));
}

// Counted from the front. Without that input, it is the last of `places`.
absl::StatusOr<int64_t> PositionIn(HostArguments& in, size_t input, int64_t places) {
  const int64_t length = std::ssize(TensorsOf(in));
  ASSIGN_OR_RETURN(const int64_t position,
                   in.Has(input) ? AsInteger(in.value(input), "position") : places - 1);
  if (position >= -length && position < places) return position < 0 ? position + length : position;
  return InvalidArgument("position ", position, " is out of range for ", ToString(in.value(0)));
}

absl::Status CheckJoins(const std::deque<RunTensor>& tensors, const RunTensor& added) {
  if (tensors.empty() || tensors.front().desc.dtype == added.desc.dtype) return absl::OkStatus();
  return InvalidArgument("a sequence of ", Name(tensors.front().desc.dtype), " cannot hold ",
                         ToString(added.desc));
}

absl::StatusOr<RunValues> SequenceConstruct(HostArguments& in) {
  auto sequence = std::make_shared<TensorList>();
  for (size_t i = 0; i < in.size(); ++i) {
    RETURN_IF_ERROR(CheckJoins(sequence->tensors, in[i]));
    RETURN_IF_ERROR(Append(in, *sequence, in[i]));
  }
  return OnlyResult(std::move(sequence));
}

absl::StatusOr<RunValues> SequenceAt(HostArguments& in) {
  ASSIGN_OR_RETURN(const int64_t position, PositionIn(in, 1, std::ssize(TensorsOf(in))));
  return OnlyResult(TensorsOf(in)[position]);
}

absl::StatusOr<RunValues> SequenceInsert(HostArguments& in) {
  RETURN_IF_ERROR(CheckJoins(TensorsOf(in), in[1]));
  ASSIGN_OR_RETURN(const int64_t position, PositionIn(in, 2, std::ssize(TensorsOf(in)) + 1));
  ASSIGN_OR_RETURN(Sequence sequence, OwnSequence(in));
  RETURN_IF_ERROR(MakeRoom(in, *sequence));
  sequence->tensors.insert(sequence->tensors.begin() + position, in[1]);
  return OnlyResult(std::move(sequence));
}

absl::StatusOr<RunValues> SequenceErase(HostArguments& in) {
  ASSIGN_OR_RETURN(const int64_t position, PositionIn(in, 1, std::ssize(TensorsOf(in))));
  ASSIGN_OR_RETURN(Sequence sequence, OwnSequence(in));
  sequence->tensors.erase(sequence->tensors.begin() + position);
  return OnlyResult(std::move(sequence));
}

absl::StatusOr<RunValues> SequenceLength(HostArguments& in) {
  ASSIGN_OR_RETURN(RunTensor length, ScalarOf(in, std::ssize(TensorsOf(in)), DType::kInt64));
  return OnlyResult(std::move(length));
}

// Adds the parts whose sizes the list `split` has.
absl::Status AppendListedParts(HostArguments& in, size_t axis, TensorList& parts) {
  const int64_t size = in[0].desc.shape[axis];
  int64_t start = 0;
  bool fits = in[1].desc.shape.size() == 1;
  for (int64_t i = 0; fits && i < in[1].desc.elements(); ++i) {
    const int64_t count = std::get<int64_t>(in[1].NumberAt(i));
    fits = count >= 0 && count <= size - start;
    if (!fits) break;
    ASSIGN_OR_RETURN(RunTensor part, CopySlice(in, in[0], axis, start, count));
    RETURN_IF_ERROR(Append(in, parts, std::move(part)));
    start += count;
  }
  if (fits && start == size) return absl::OkStatus();
  return InvalidArgument("split must be one size, or a list of sizes whose sum is ", size,
                         ", the size of axis ", axis, " of ", ToString(in[0].desc));
}

absl::StatusOr<RunValues> SplitToSequence(HostArguments& in) {
  ASSIGN_OR_RETURN(const size_t axis, AxisOf(in[0].desc, in.Int("axis")));
  auto parts = std::make_shared<TensorList>();
  if (in.Has(1) && !in[1].desc.shape.empty()) {
    RETURN_IF_ERROR(AppendListedParts(in, axis, *parts));
    return OnlyResult(std::move(parts));
  }
  ASSIGN_OR_RETURN(const int64_t most, in.Has(1) ? AsInteger(in.value(1), "split") : 1);
  if (most < 1) return InvalidArgument("split is ", most, ", but must be at least 1");
  // PyTorch writes unbind with a split of 1, beside which ONNX would ignore keepdims.
  const bool keeps_axis = most > 1 || in.Bool("keepdims");
  for (int64_t start = 0, size = in[0].desc.shape[axis]; start < size;) {
    const int64_t count = std::min(most, size - start);
    ASSIGN_OR_RETURN(RunTensor part, keeps_axis ? CopySlice(in, in[0], axis, start, count)
                                                : CopyElement(in, in[0], axis, start));
    RETURN_IF_ERROR(Append(in, *parts, std::move(part)));
    start += count;
  }
  return OnlyResult(std::move(parts));
}

absl::StatusOr<RunValues> ConcatFromSequence(HostArguments& in) {
  if (TensorsOf(in).empty()) return InvalidArgument("the sequence is empty, and so has no shape");
  ASSIGN_OR_RETURN(RunTensor joined, Join(in, TensorsOf(in), in.Int("axis"), in.Bool("new_axis")));
  return OnlyResult(std::move(joined));
}

absl::StatusOr<RunValues> OptionalGetElement(HostArguments& in) {
  if (!in.Has(0)) return InvalidArgument("the optional is empty");
  return OnlyResult(std::move(in.value(0)));
}

absl::StatusOr<RunValues> OptionalHasElement(HostArguments& in) {
  ASSIGN_OR_RETURN(RunTensor has, ScalarOf(in, int64_t{in.Has(0)}, DType::kBool));
  return OnlyResult(std::move(has));
}

// For a result that is, or holds, tensors like those of this input.
auto LikeInput(size_t input) {
  return [input](const DescribedArguments& in) -> Descriptions {
    return in.Has(input) ? std::vector{in[input]} : std::vector<TensorDesc>();
  };
}

auto ScalarResult(DType dtype) {
  return
      [dtype](const DescribedArguments&) -> Descriptions { return std::vector{TensorDesc{dtype}}; };
}

}  // namespace

std::vector<Operator> SequenceOperators() {
  constexpr DTypeSet kPositions{DType::kInt32, DType::kInt64};
  const InputDef sequence{
      .name = "input_sequence", .dtypes = kAllDTypes, .kind = InputKind::kSequence};
  const InputDef position{"position", kPositions, Presence::kOptional};
  const InputDef optional{.name = "input",
                          .dtypes = kAllDTypes,
                          .presence = Presence::kOptional,
                          .kind = InputKind::kAny};
  return {
      HostOperator("SequenceEmpty", "A sequence of no tensors.", {}, {"output"},
                   {Optional("dtype", AttributeType::kDType)},
                   [](HostArguments&) { return OnlyResult(std::make_shared<TensorList>()); }),
      HostOperator("SequenceConstruct", "A sequence of the inputs, which have one dtype.",
                   {{"inputs", kAllDTypes, Presence::kVariadic}}, {"output_sequence"}, {},
                   SequenceConstruct, LikeInput(0)),
      HostOperator("SequenceAt", "The tensor at a position. A negative one counts from the end.",
                   {sequence, {"position", kPositions}}, {"tensor"}, {}, SequenceAt, LikeInput(0)),
      HostOperator("SequenceInsert", "The sequence with the tensor at a position, or at its end.",
                   {sequence, {"tensor", kAllDTypes}, position}, {"output_sequence"}, {},
                   SequenceInsert, LikeInput(1)),
      HostOperator("SequenceErase", "The sequence without the tensor at a position, or its last.",
                   {sequence, position}, {"output_sequence"}, {}, SequenceErase, LikeInput(0)),
      HostOperator("SequenceLength", "The number of tensors, as int64.", {sequence}, {"length"}, {},
                   SequenceLength, ScalarResult(DType::kInt64)),
      HostOperator("SplitToSequence",
                   "The parts along an axis: of the sizes in split, of that one size, or of size "
                   "1. With split=1 and keepdims=0 it drops the axis, as ONNX Runtime does, "
                   "because PyTorch exports unbind that way. ONNX's text ignores keepdims there.",
                   {{"input", kAllDTypes}, {"split", kPositions, Presence::kOptional}},
                   {"output_sequence"},
                   {{"axis", AttributeType::kInt, 0}, {"keepdims", AttributeType::kBool, 1}},
                   SplitToSequence, LikeInput(0)),
      HostOperator("ConcatFromSequence", "The tensors joined along an axis, or along a new one.",
                   {sequence}, {"concat_result"},
                   {{"axis", AttributeType::kInt}, {"new_axis", AttributeType::kBool, 0}},
                   ConcatFromSequence, LikeInput(0)),
      HostOperator(
          "Optional", "An optional that holds the input, or an empty one.", {optional}, {"output"},
          {},
          [](HostArguments& in) {
            return OnlyResult(in.Has(0) ? std::move(in.value(0)) : RunValue());
          },
          LikeInput(0)),
      HostOperator("OptionalHasElement", "Whether the optional holds anything.", {optional},
                   {"output"}, {}, OptionalHasElement, ScalarResult(DType::kBool)),
      HostOperator("OptionalGetElement", "What the optional holds. An empty one is an error.",
                   {optional}, {"output"}, {}, OptionalGetElement, LikeInput(0)),
  };
}

}  // namespace opkiln

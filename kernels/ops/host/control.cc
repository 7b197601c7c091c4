// The operators that run graphs.
#include <algorithm>
#include <utility>

#include "kernels/ops/families.h"
#include "kernels/ops/host/host_values.h"
#include "kernels/ops/requirements.h"

namespace opkiln {
namespace {

absl::StatusOr<RunValues> If(HostArguments& in) {
  ASSIGN_OR_RETURN(const int64_t condition, AsInteger(in.value(0), "cond"));
  return in.CallBody(condition != 0 ? "then_branch" : "else_branch", {}, /*is_last=*/true);
}

// The values that a body carries from one iteration to the next, and the tensors that it leaves in
// each, which are stacked in the end.
class Iterations {
 public:
  // The carried values are the inputs from `first` up to `end`. In the body's outputs they come
  // after `skipped` others.
  Iterations(HostArguments& in, size_t first, size_t end, size_t skipped)
      : in_(in), skipped_(skipped) {
    for (size_t i = first; i < end; ++i) carried_.push_back(std::move(in.value(i)));
  }

  absl::Status Start() {
    const size_t outputs = in_.Body("body").outputs.size();
    if (outputs < skipped_ + carried_.size()) {
      return InvalidArgument("its body has ", outputs, " outputs, but needs ",
                             skipped_ + carried_.size(), " for ",
                             skipped_ > 0 ? "the condition and " : "", "what it carries");
    }
    stacks_.resize(outputs - skipped_ - carried_.size());
    return absl::OkStatus();
  }

  int64_t count() const { return count_; }
  size_t stacks() const { return stacks_.size(); }

  // The body gets the carried values between the others. This gives its skipped outputs.
  absl::StatusOr<RunValues> Next(RunValues before, RunValues after) {
    std::ranges::move(carried_, std::back_inserter(before));
    std::ranges::move(after, std::back_inserter(before));
    absl::StatusOr<RunValues> results = in_.CallBody("body", std::move(before), /*is_last=*/false);
    if (!results.ok()) return WithContext(absl::StrCat("iteration ", count_), results.status());
    auto result = results->begin() + static_cast<ptrdiff_t>(skipped_);
    for (RunValue& value : carried_) value = std::move(*result++);
    for (TensorList& stack : stacks_) {
      ASSIGN_OR_RETURN(RunTensor tensor, AsTensor(std::move(*result++), "a scan output"));
      RETURN_IF_ERROR(Append(in_, stack, std::move(tensor)));
    }
    ++count_;
    results->resize(skipped_);
    return results;
  }

  // Where no iteration runs, this learns what one would have left. It takes what Next does, but
  // only the descriptions count.
  absl::Status Skip(RunValues before, const RunValues& after) {
    const auto& outputs = in_.Body("body").outputs;
    const auto is_declared = [](const Composite::Declared& each) {
      return each.dtype && each.shape;
    };
    if (std::all_of(outputs.end() - std::ssize(stacks_), outputs.end(), is_declared))
      return absl::OkStatus();
    before.insert(before.end(), carried_.begin(), carried_.end());
    before.insert(before.end(), after.begin(), after.end());
    ASSIGN_OR_RETURN(inferred_, in_.DescribeBody("body", before));
    return absl::OkStatus();
  }

  // Each list is empty, or has an entry for each stack.
  absl::StatusOr<RunValues> Finish(const Shape& axes = {}, const Shape& reversed = {}) {
    const size_t first = skipped_ + carried_.size();
    RunValues results = std::move(carried_);
    for (size_t i = 0; i < stacks_.size(); ++i) {
      TensorList stack = std::move(stacks_[i]);
      if (!reversed.empty() && reversed[i] != 0) std::ranges::reverse(stack.tensors);
      const int64_t axis = axes.empty() ? 0 : axes[i];
      const Composite::Output& declared = in_.Body("body").outputs[first + i];
      absl::StatusOr<RunTensor> stacked =
          count_ > 0 ? Join(in_, stack.tensors, axis, true) : EmptyStack(first + i, axis);
      if (!stacked.ok())
        return WithContext("scan output " + Quote(declared.name), stacked.status());
      results.emplace_back(*std::move(stacked));
    }
    return results;
  }

 private:
  // The dtype and the shape are as declared, with 0 for any size, or else as inferred.
  absl::StatusOr<RunTensor> EmptyStack(size_t output, int64_t axis) {
    const Composite::Declared& declared = in_.Body("body").outputs[output];
    const auto inferred = output < inferred_.size() ? inferred_[output] : std::nullopt;
    if (!declared.dtype && !inferred) {
      return InvalidArgument("no iteration ran, so its body must declare its dtype");
    }
    TensorDesc desc{declared.dtype ? *declared.dtype : inferred->dtype};
    if (!declared.shape && !inferred) return in_.Allocate({desc.dtype, {0}});
    desc.shape = declared.shape ? declared.shape->sizes : inferred->shape;
    std::ranges::replace(desc.shape, kAnySize, 0);
    ASSIGN_OR_RETURN(const size_t along, AxisOf(desc, axis, 1));
    desc.shape.insert(desc.shape.begin() + along, 0);
    return in_.Allocate(desc);
  }

  HostArguments& in_;
  const size_t skipped_;
  RunValues carried_;
  std::vector<TensorList> stacks_;
  std::vector<std::optional<TensorDesc>> inferred_;
  int64_t count_ = 0;
};

absl::StatusOr<RunValues> Loop(HostArguments& in) {
  const Composite& body = in.Body("body");
  ASSIGN_OR_RETURN(const int64_t limit, in.Has(0) ? AsInteger(in.value(0), "M") : INT64_MAX);
  ASSIGN_OR_RETURN(int64_t goes_on, in.Has(1) ? AsInteger(in.value(1), "cond") : 1);
  ASSIGN_OR_RETURN(const RunTensor truth,
                   ScalarOf(in, int64_t{1}, DType::kBool, ShapeOfLoopCounter(body, 1)));
  Iterations iterations(in, 2, in.size(), 1);
  RETURN_IF_ERROR(iterations.Start());
  while (goes_on != 0 && iterations.count() < limit) {
    ASSIGN_OR_RETURN(RunTensor number,
                     ScalarOf(in, iterations.count(), DType::kInt64, ShapeOfLoopCounter(body, 0)));
    ASSIGN_OR_RETURN(const RunValues condition, iterations.Next({std::move(number), truth}, {}));
    ASSIGN_OR_RETURN(goes_on, AsInteger(condition.front(), "its body's condition"));
  }
  if (iterations.count() == 0) {
    const RunTensor number{{DType::kInt64, ShapeOfLoopCounter(body, 0)}};
    RETURN_IF_ERROR(iterations.Skip({number, truth}, {}));
  }
  return iterations.Finish();
}

// Zeros if it was not given.
absl::StatusOr<Shape> OneForEach(const HostArguments& in, absl::string_view name, size_t count) {
  Shape list = in.Ints(name);
  if (list.empty()) return Shape(count, 0);
  if (list.size() == count) return list;
  return InvalidArgument(name, " has ", list.size(), " values, but needs ", count);
}

absl::StatusOr<RunValues> Scan(HostArguments& in) {
  const int64_t scanned = in.Int("num_scan_inputs");
  if (scanned < 1 || std::cmp_greater(scanned, in.size())) {
    return InvalidArgument("num_scan_inputs is ", scanned, ", but must be from 1 to ", in.size());
  }
  const size_t first = in.size() - scanned;
  ASSIGN_OR_RETURN(Shape axes, OneForEach(in, "scan_input_axes", scanned));
  ASSIGN_OR_RETURN(const Shape reversed, OneForEach(in, "scan_input_directions", scanned));
  for (int64_t i = 0; i < scanned; ++i) {
    RETURN_IF_ERROR(AsTensor(in.value(first + i), "a scan input").status());
    ASSIGN_OR_RETURN(axes[i], AxisOf(in[first + i].desc, axes[i]));
    if (in[first + i].desc.shape[axes[i]] == in[first].desc.shape[axes[0]]) continue;
    return InvalidArgument("axis ", axes[0], " of ", ToString(in[first].desc), " and axis ",
                           axes[i], " of ", ToString(in[first + i].desc), " must be of one length");
  }
  Iterations iterations(in, 0, first, 0);
  RETURN_IF_ERROR(iterations.Start());
  ASSIGN_OR_RETURN(const Shape output_axes,
                   OneForEach(in, "scan_output_axes", iterations.stacks()));
  ASSIGN_OR_RETURN(const Shape prepends,
                   OneForEach(in, "scan_output_directions", iterations.stacks()));
  const int64_t length = in[first].desc.shape[axes[0]];
  for (int64_t step = 0; step < length; ++step) {
    RunValues elements(scanned);
    for (int64_t i = 0; i < scanned; ++i) {
      const int64_t index = reversed[i] != 0 ? length - 1 - step : step;
      ASSIGN_OR_RETURN(elements[i], CopyElement(in, in[first + i], axes[i], index));
    }
    RETURN_IF_ERROR(iterations.Next({}, std::move(elements)).status());
  }
  if (length == 0) {
    RunValues elements;
    for (int64_t i = 0; i < scanned; ++i) {
      TensorDesc element{in[first + i].desc.dtype, in[first + i].desc.shape};
      element.shape.erase(element.shape.begin() + axes[i]);
      elements.emplace_back(RunTensor{element});
    }
    RETURN_IF_ERROR(iterations.Skip({}, elements));
  }
  return iterations.Finish(output_axes, prepends);
}

absl::StatusOr<RunValues> SequenceMap(HostArguments& in) {
  const size_t length = std::get<Sequence>(in.value(0))->tensors.size();
  for (size_t i = 1; i < in.size(); ++i) {
    const auto* other = std::get_if<Sequence>(&in.value(i));
    if (other == nullptr || (*other)->tensors.size() == length) continue;
    return InvalidArgument("input ", i, " is ", ToString(in.value(i)), ", but the first is ",
                           ToString(in.value(0)));
  }
  RunValues mapped(in.Body("body").outputs.size());
  for (RunValue& sequence : mapped) sequence = std::make_shared<TensorList>();
  for (size_t position = 0; position < length; ++position) {
    RunValues arguments;
    for (size_t i = 0; i < in.size(); ++i) {
      const auto* sequence = std::get_if<Sequence>(&in.value(i));
      arguments.push_back(sequence != nullptr ? (*sequence)->tensors[position] : in.value(i));
    }
    absl::StatusOr<RunValues> results =
        in.CallBody("body", std::move(arguments), /*is_last=*/false);
    if (!results.ok()) return WithContext(absl::StrCat("position ", position), results.status());
    for (size_t i = 0; i < mapped.size(); ++i) {
      ASSIGN_OR_RETURN(RunTensor tensor, AsTensor(std::move((*results)[i]), "its body's output"));
      RETURN_IF_ERROR(Append(in, *std::get<Sequence>(mapped[i]), std::move(tensor)));
    }
  }
  return mapped;
}

}  // namespace

std::vector<Operator> ControlOperators() {
  const auto any = [](absl::string_view name) {
    return InputDef{.name = name,
                    .dtypes = kAllDTypes,
                    .presence = Presence::kVariadic,
                    .kind = InputKind::kAny};
  };
  const auto list = [](absl::string_view name) { return Optional(name, AttributeType::kIntList); };
  const AttributeDef body{"body", AttributeType::kGraph};
  std::vector<Operator> operators{
      HostOperator("If", "The outputs of then_branch if cond is true, and else of else_branch.",
                   {{"cond", {DType::kBool}}}, {"outputs"},
                   {{"then_branch", AttributeType::kGraph}, {"else_branch", AttributeType::kGraph}},
                   If),
      HostOperator(
          "Loop",
          "Runs the body up to M times, while the condition holds. It gives the last carried "
          "values, and stacks the body's further outputs. As in ONNX Runtime, it obeys the body's "
          "condition even if cond is omitted. After no iteration, a stacked output has the dtype "
          "and the shape that the body declares, with 0 for each free axis, or else those that an "
          "iteration would give. A dtype that cannot be inferred is an error.",
          {{"M", kIntegers, Presence::kOptional},
           {"cond", {DType::kBool}, Presence::kOptional},
           any("v_initial")},
          {"v_final_and_scan_outputs"}, {body}, Loop),
      HostOperator("Scan",
                   "Runs the body for each slice of the last num_scan_inputs inputs. It gives the "
                   "last state, and stacks the body's further outputs. After no iteration, stacked "
                   "outputs are as in Loop.",
                   {any("initial_state_and_scan_inputs")}, {"final_state_and_scan_outputs"},
                   {body,
                    {"num_scan_inputs", AttributeType::kInt},
                    list("scan_input_axes"),
                    list("scan_input_directions"),
                    list("scan_output_axes"),
                    list("scan_output_directions")},
                   Scan),
      HostOperator("SequenceMap",
                   "Runs the body for each position of the sequences. A tensor goes to each run.",
                   {{.name = "input_sequence", .dtypes = kAllDTypes, .kind = InputKind::kSequence},
                    any("additional_inputs")},
                   {"out_sequence"}, {body}, SequenceMap),
  };
  for (Operator& op : operators) op.variadic_outputs = true;
  return operators;
}

}  // namespace opkiln

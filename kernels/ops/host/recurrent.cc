// Recurrent layers. For each direction, one product projects the inputs of all steps, and a loop on
// the host then calls one compiled part for every few steps. So no plan grows with the length.
#include <algorithm>
#include <deque>
#include <functional>

#include "kernels/dsl/quantised.h"
#include "kernels/ops/families.h"
#include "kernels/ops/host/host_arrays.h"
#include "kernels/ops/host/host_values.h"
#include "kernels/ops/host/recurrent_sizes.h"

namespace opkiln {
namespace {

class RecurrentLayer {
 public:
  using enum RecurrentSizes::Input;

  RecurrentLayer(const RecurrentCell& cell, HostArguments& in, const RecurrentSizes& sizes)
      : cell_(cell), in_(in), dtype_(in[kX].desc.dtype), sizes_(sizes) {}

  absl::StatusOr<RunValues> Run() {
    RETURN_IF_ERROR(CheckValues());
    // For Y and for each state, the result of each direction.
    std::vector<std::deque<RunTensor>> outputs(1 + cell_.states);
    for (int64_t direction = 0; direction < sizes_.directions; ++direction) {
      const bool is_empty = sizes_.steps == 0 || sizes_.batch == 0 || sizes_.hidden == 0;
      ASSIGN_OR_RETURN(std::vector<RunTensor> results,
                       is_empty ? Nothing() : RunDirection(direction));
      for (size_t i = 0; i < outputs.size(); ++i) outputs[i].push_back(std::move(results[i]));
    }
    RunValues results;
    for (std::deque<RunTensor>& output : outputs) {
      const int64_t axis = sizes_.time_axis + (results.empty() ? 1 : 0);
      ASSIGN_OR_RETURN(RunTensor joined, Join(in_, std::exchange(output, {}), axis, true));
      ASSIGN_OR_RETURN(results.emplace_back(), CastTensor(in_, std::move(joined), dtype_));
    }
    return results;
  }

 private:
  RunValue InputOrNone(size_t input) const {
    return in_.Has(input) ? in_.value(input) : RunValue();
  }

  absl::Status CheckValues() {
    RETURN_IF_ERROR(ActivationsOf(cell_, in_, sizes_.directions - 1).status());
    if (in_.Given("clip") && !(in_.Float("clip") >= 0)) {
      return InvalidArgument("clip is ", in_.Float("clip"), ", but must not be negative");
    }
    Pacer pacer(in_);
    for (int64_t i = 0; in_.Has(kLengths) && i < sizes_.batch; ++i) {
      const int64_t length = std::get<int64_t>(in_[kLengths].NumberAt(i));
      if (length < 0 || length > sizes_.steps) {
        return InvalidArgument("sequence_lens has ", length, " at ", i, ", but X has ",
                               sizes_.steps, " steps");
      }
      RETURN_IF_ERROR(pacer.Count());
    }
    return absl::OkStatus();
  }

  absl::StatusOr<RunTensor> Zeros(const Shape& shape) {
    ASSIGN_OR_RETURN(RunTensor zero, ScalarOf(in_, 0.0, dsl::Working(dtype_)));
    return CallForOne(in_, "Expand", {std::move(zero)},
                      {{"shape", std::vector(shape.begin(), shape.end())}});
  }

  absl::StatusOr<std::vector<RunTensor>> Nothing() {
    ASSIGN_OR_RETURN(const RunTensor state, Zeros({sizes_.batch, sizes_.hidden}));
    std::vector<RunTensor> results(1 + cell_.states, state);
    ASSIGN_OR_RETURN(results.front(), Zeros(sizes_.InLayout(sizes_.steps, sizes_.hidden)));
    return results;
  }

  absl::StatusOr<RunTensor> InitialState(size_t input, int64_t direction) {
    if (!in_.Has(input)) return Zeros({sizes_.batch, sizes_.hidden});
    ASSIGN_OR_RETURN(RunTensor state, CopyElement(in_, in_[input], sizes_.time_axis, direction));
    return CastTensor(in_, std::move(state), dsl::Working(dtype_));
  }

  // The first step packs resident weights for good. Others would be transposed in each step.
  absl::StatusOr<RunTensor> RecurrentWeights(const Attributes& attributes) {
    if (in_[kR].resident || in_.Has(kWScale)) return in_[kR];
    return CallForOne(in_, "RNN.matrix", {in_[kR]}, attributes);
  }

  // A call of a part costs more than a small step does. A few counts keep the plans few.
  int64_t StepsAtOnce(int64_t left) const {
    constexpr int64_t kLargestSmallStep = 1 << 18;
    const bool is_small =
        sizes_.batch <= kLargestSmallStep / sizes_.hidden / sizes_.hidden / cell_.gates;
    int64_t count = is_small ? kMostStepsAtOnce : 1;
    while (count > left) count /= 4;
    return count;
  }

  // Only a quantised layer needs this, and its first axis is always time.
  absl::StatusOr<RunTensor> EachReversed(RunTensor sequences) {
    return CallForOne(in_, "ReverseSequence", {std::move(sequences), in_[kLengths]},
                      {{"time_axis", int64_t{0}}, {"batch_axis", int64_t{1}}});
  }

  // Gives Y without the axis of directions, and then the last states.
  absl::StatusOr<std::vector<RunTensor>> RunDirection(int64_t direction) {
    Attributes attributes{{"direction_index", direction}};
    // The sequences of a quantised layer share their ranges, so each one's length affects all.
    const bool lengths_interact = in_.Has(kWScale) && in_.Has(kLengths);
    RunValues operands{in_[kX], in_[kW], InputOrNone(kWScale), InputOrNone(kWZero),
                       InputOrNone(kB)};
    if (lengths_interact) operands.emplace_back(in_[kLengths]);
    ASSIGN_OR_RETURN(RunTensor projected,
                     CallForOne(in_, "RNN.project", std::move(operands), attributes));
    ASSIGN_OR_RETURN(const RunTensor r, RecurrentWeights(attributes));
    for (const AttributeDef& def : CellAttributes(cell_)) {
      const auto given = in_.attributes().find(std::string(def.name));
      if (given != in_.attributes().end()) attributes.insert(*given);
    }
    std::vector<RunTensor> results(1 + cell_.states);
    for (size_t i = 0; i < cell_.states; ++i) {
      ASSIGN_OR_RETURN(results[1 + i], InitialState(kInitialH + i, direction));
    }
    const bool is_reverse = direction == 1 || in_.String("direction") == "reverse";
    // Quantised sequences start together in either direction, as in ONNX Runtime.
    const bool is_turned = is_reverse && lengths_interact;
    const bool walks_back = is_reverse && !is_turned;
    if (is_turned) {
      ASSIGN_OR_RETURN(projected, EachReversed(std::move(projected)));
    }
    attributes.insert({{"reverse", int64_t{walks_back}}, {"time_axis", sizes_.time_axis}});
    TensorList y;
    for (int64_t step = 0, count = 0; step < sizes_.steps; step += count) {
      count = StepsAtOnce(sizes_.steps - step);
      const int64_t time = walks_back ? sizes_.steps - step - count : step;
      ASSIGN_OR_RETURN(RunTensor gates, CopySlice(in_, projected, sizes_.time_axis, time, count));
      RunValues inputs{std::move(gates),      r,
                       InputOrNone(kRScale),  InputOrNone(kRZero),
                       InputOrNone(kB),       InputOrNone(kP),
                       InputOrNone(kLengths), {}};
      if (in_.Has(kLengths)) {
        ASSIGN_OR_RETURN(inputs.back(), ScalarOf(in_, time, DType::kInt64));
      }
      std::move(results.begin() + 1, results.end(), std::back_inserter(inputs));
      ASSIGN_OR_RETURN(results, in_.Call(cell_.step, std::move(inputs), attributes));
      RETURN_IF_ERROR(Append(in_, y, std::move(results.front())));
    }
    if (walks_back) std::ranges::reverse(y.tensors);
    ASSIGN_OR_RETURN(results.front(), Join(in_, y.tensors, sizes_.time_axis, false));
    if (is_turned) {
      ASSIGN_OR_RETURN(results.front(), EachReversed(std::move(results.front())));
    }
    return results;
  }

  const RecurrentCell& cell_;
  HostArguments& in_;
  const DType dtype_;
  const RecurrentSizes sizes_;
};

absl::StatusOr<RunValues> RunRecurrentLayer(const RecurrentCell& cell, HostArguments& in) {
  std::vector<std::optional<TensorDesc>> descs(in.size());
  for (size_t i = 0; i < in.size(); ++i) {
    if (in.Has(i)) descs[i] = in[i].desc;
  }
  ASSIGN_OR_RETURN(const RecurrentSizes sizes, RecurrentSizes::Of(cell, {std::move(descs), in}));
  return RecurrentLayer(cell, in, sizes).Run();
}

Operator LayerOf(const RecurrentCell& cell, absl::string_view name, absl::string_view summary,
                 DTypeSet floats, DTypeSet weights) {
  Operator op =
      HostOperator(name, summary,
                   {{"X", floats},
                    {"W", weights},
                    {"R", weights},
                    {"B", floats, Presence::kOptional},
                    {"sequence_lens", {DType::kInt32, DType::kInt64}, Presence::kOptional},
                    {"initial_h", floats, Presence::kOptional}},
                   {"Y", "Y_h"}, CellAttributes(cell), std::bind_front(RunRecurrentLayer, cell),
                   std::bind_front(DescribeRecurrentLayer, cell));
  if (cell.states == 2) {
    op.inputs.push_back(Separate("initial_c", floats, Presence::kOptional));
    op.inputs.push_back(Separate("P", floats, Presence::kOptional));
    op.outputs.emplace_back("Y_c");
  }
  op.attributes.push_back(Choice("direction", {"forward", "reverse", "bidirectional"}));
  op.attributes.push_back(Optional("hidden_size", AttributeType::kInt));
  op.multiplies = true;
  return op;
}

Operator FloatLayer(const RecurrentCell& cell, absl::string_view name, absl::string_view summary,
                    std::vector<Operator> parts = {}) {
  Operator op = LayerOf(cell, name, summary, kFloats, kFloats);
  op.attributes.push_back({"layout", AttributeType::kBool, 0});
  op.parts = std::move(parts);
  op.parts.push_back(StepOperator(cell));
  return op;
}

Operator QuantisedLstm() {
  constexpr DTypeSet kSingle{DType::kFloat32};
  Operator op =
      LayerOf(kLstmCell, "com.microsoft.DynamicQuantizeLSTM",
              "LSTM with transposed 8-bit weights. It quantises X, and each hidden state, "
              "before it multiplies them.",
              kSingle, kBytes);
  op.inputs.insert(op.inputs.end(),
                   {Separate("W_scale", kSingle), Separate("W_zero_point", kBytes),
                    Separate("R_scale", kSingle), Separate("R_zero_point", kBytes)});
  return op;
}

}  // namespace

std::vector<Operator> RecurrentOperators() {
  return {
      FloatLayer(kRnnCell, "RNN",
                 "A simple recurrent layer: H = f(X W' + H R' + biases). States stay float32 or "
                 "float64 between steps. As in ONNX Runtime, a sequence of length 0 gives zero "
                 "states even with initial_h.",
                 SharedRecurrentParts()),
      FloatLayer(
          kGruCell, "GRU",
          "A recurrent layer with update, reset and hidden gates. States are kept as in RNN."),
      FloatLayer(
          kLstmCell, "LSTM",
          "A recurrent layer with a cell state, and input, output, forget and cell gates. States "
          "are kept as in RNN. As in ONNX Runtime, clip does not apply to the cell state."),
      QuantisedLstm(),
  };
}

}  // namespace opkiln

// Recurrent layers. For each direction, one product projects the inputs of all steps, and a loop on
// the host then calls one compiled step. So no plan grows with the length.
#include <algorithm>
#include <array>

#include "kernels/ops/bytes.h"
#include "kernels/ops/families.h"
#include "kernels/ops/host/host_arrays.h"
#include "kernels/ops/host/host_values.h"
#include "kernels/ops/host/recurrent_cells.h"

namespace opkiln {
namespace {

class RecurrentLayer {
 public:
  enum Input : uint8_t {
    kX,
    kW,
    kR,
    kB,
    kLengths,
    kInitialH,
    kInitialC,
    kP,
    kWScale,
    kWZero,
    kRScale,
    kRZero
  };

  RecurrentLayer(const RecurrentCell& cell, HostArguments& in)
      : cell_(cell),
        in_(in),
        dtype_(in[kX].desc.dtype),
        is_quantised_(in.Has(kWScale)),
        time_axis_(in.Given("layout") && in.Bool("layout") ? 1 : 0),
        directions_(in.String("direction") == "bidirectional" ? 2 : 1) {}

  absl::StatusOr<RunValues> Run() {
    RETURN_IF_ERROR(CheckShapes());
    RETURN_IF_ERROR(CheckValues());
    // For Y and for each state, the result of each direction.
    std::vector<std::vector<RunTensor>> outputs(1 + cell_.states);
    for (int64_t direction = 0; direction < directions_; ++direction) {
      const bool is_empty = steps_ == 0 || batch_ == 0 || hidden_ == 0;
      ASSIGN_OR_RETURN(std::vector<RunTensor> results,
                       is_empty ? Nothing() : RunDirection(direction));
      for (size_t i = 0; i < outputs.size(); ++i) outputs[i].push_back(std::move(results[i]));
    }
    RunValues results;
    for (std::vector<RunTensor>& output : outputs) {
      const int64_t axis = time_axis_ + (results.empty() ? 1 : 0);
      ASSIGN_OR_RETURN(RunTensor joined, Join(in_, std::exchange(output, {}), axis, true));
      ASSIGN_OR_RETURN(results.emplace_back(), CastTensor(in_, std::move(joined), dtype_));
    }
    return results;
  }

 private:
  RunValue InputOrNone(size_t input) const {
    return in_.Has(input) ? in_.value(input) : RunValue();
  }

  // A shape whose first two axes change places with the layout.
  Shape InLayout(int64_t first, int64_t last) const {
    return time_axis_ == 0 ? Shape{first, batch_, last} : Shape{batch_, first, last};
  }

  absl::Status Expect(size_t input, absl::string_view name, const Shape& shape) const {
    if (!in_.Has(input)) return absl::OkStatus();
    const TensorDesc& desc = in_[input].desc;
    const TensorDesc wanted{IsFloat(desc.dtype) ? dtype_ : desc.dtype, shape};
    if (desc.dtype == wanted.dtype && desc.shape == shape) return absl::OkStatus();
    return InvalidArgument(name, " is ", ToString(desc), ", but must be ", ToString(wanted),
                           " for X of ", ToString(in_[kX].desc), ", a hidden size of ", hidden_,
                           " and the direction ", in_.String("direction"));
  }

  absl::Status CheckShapes() {
    const Shape& x = in_[kX].desc.shape;
    const Shape& r = in_[kR].desc.shape;
    if (x.size() != 3 || r.size() != 3) {
      return InvalidArgument("X is ", ToString(in_[kX].desc), " and R is ", ToString(in_[kR].desc),
                             ", but each must have 3 axes");
    }
    steps_ = x[time_axis_];
    batch_ = x[1 - time_axis_];
    hidden_ = r[is_quantised_ ? 1 : 2];
    if (in_.Given("hidden_size") && in_.Int("hidden_size") != hidden_) {
      return InvalidArgument("hidden_size is ", in_.Int("hidden_size"), ", but R is ",
                             ToString(in_[kR].desc));
    }
    const int64_t gates = cell_.gates * hidden_;
    const auto weights_of = [&](int64_t inputs) {
      return is_quantised_ ? Shape{directions_, inputs, gates} : Shape{directions_, gates, inputs};
    };
    RETURN_IF_ERROR(Expect(kW, "W", weights_of(x[2])));
    RETURN_IF_ERROR(Expect(kR, "R", weights_of(hidden_)));
    RETURN_IF_ERROR(Expect(kB, "B", {directions_, 2 * gates}));
    RETURN_IF_ERROR(Expect(kLengths, "sequence_lens", {batch_}));
    RETURN_IF_ERROR(Expect(kInitialH, "initial_h", InLayout(directions_, hidden_)));
    RETURN_IF_ERROR(Expect(kInitialC, "initial_c", InLayout(directions_, hidden_)));
    RETURN_IF_ERROR(Expect(kP, "P", {directions_, 3 * hidden_}));
    constexpr std::array kQuantisationInputs{"W_scale", "W_zero_point", "R_scale", "R_zero_point"};
    for (size_t i = kWScale; is_quantised_ && i <= kRZero; ++i) {
      const bool is_by_gate = in_[i].desc.shape.size() == 2;
      RETURN_IF_ERROR(Expect(i, kQuantisationInputs[i - kWScale],
                             is_by_gate ? Shape{directions_, gates} : Shape{directions_}));
    }
    return absl::OkStatus();
  }

  absl::Status CheckValues() {
    RETURN_IF_ERROR(ActivationsOf(cell_, in_, directions_ - 1).status());
    if (in_.Given("clip") && !(in_.Float("clip") >= 0)) {
      return InvalidArgument("clip is ", in_.Float("clip"), ", but must not be negative");
    }
    Pacer pacer(in_);
    for (int64_t i = 0; in_.Has(kLengths) && i < batch_; ++i) {
      const int64_t length = std::get<int64_t>(in_[kLengths].NumberAt(i));
      if (length < 0 || length > steps_) {
        return InvalidArgument("sequence_lens has ", length, " at ", i, ", but X has ", steps_,
                               " steps");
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
    ASSIGN_OR_RETURN(const RunTensor state, Zeros({batch_, hidden_}));
    std::vector<RunTensor> results(1 + cell_.states, state);
    ASSIGN_OR_RETURN(results.front(), Zeros(InLayout(steps_, hidden_)));
    return results;
  }

  absl::StatusOr<RunTensor> InitialState(size_t input, int64_t direction) {
    if (!in_.Has(input)) return Zeros({batch_, hidden_});
    ASSIGN_OR_RETURN(RunTensor state, CopyElement(in_, in_[input], time_axis_, direction));
    return CastTensor(in_, std::move(state), dsl::Working(dtype_));
  }

  // The first step packs resident weights for good. Others would be transposed in each step.
  absl::StatusOr<RunTensor> RecurrentWeights(const Attributes& attributes) {
    if (in_[kR].resident || is_quantised_) return in_[kR];
    return CallForOne(in_, "RNN.matrix", {in_[kR]}, attributes);
  }

  // Gives Y without the axis of directions, and then the last states.
  absl::StatusOr<std::vector<RunTensor>> RunDirection(int64_t direction) {
    Attributes attributes{{"direction_index", direction}};
    ASSIGN_OR_RETURN(const RunTensor projected, CallForOne(in_, "RNN.project",
                                                           {in_[kX], in_[kW], InputOrNone(kWScale),
                                                            InputOrNone(kWZero), InputOrNone(kB)},
                                                           attributes));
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
    TensorList y;
    for (int64_t step = 0; step < steps_; ++step) {
      const int64_t time = is_reverse ? steps_ - 1 - step : step;
      ASSIGN_OR_RETURN(RunTensor gates, CopyElement(in_, projected, time_axis_, time));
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
    if (is_reverse) std::ranges::reverse(y.tensors);
    ASSIGN_OR_RETURN(results.front(), Join(in_, y.tensors, time_axis_, true));
    return results;
  }

  const RecurrentCell& cell_;
  HostArguments& in_;
  const DType dtype_;
  const bool is_quantised_;
  // That of time in X, which is also that of the directions in a state.
  const int64_t time_axis_;
  const int64_t directions_;
  int64_t steps_ = 0;
  int64_t batch_ = 0;
  int64_t hidden_ = 0;
};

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
                   {"Y", "Y_h"}, CellAttributes(cell),
                   [cell](HostArguments& in) { return RecurrentLayer(cell, in).Run(); });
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
      FloatLayer(kRnnCell, "RNN", "A simple recurrent layer: H = f(X W' + H R' + biases).",
                 SharedRecurrentParts()),
      FloatLayer(kGruCell, "GRU", "A recurrent layer with update, reset and hidden gates."),
      FloatLayer(kLstmCell, "LSTM",
                 "A recurrent layer with a cell state, and input, output, forget and cell gates."),
      QuantisedLstm(),
  };
}

}  // namespace opkiln

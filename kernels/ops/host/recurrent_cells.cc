#include "kernels/ops/host/recurrent_cells.h"

#include <algorithm>
#include <array>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "kernels/dsl/contraction.h"
#include "kernels/dsl/quantised.h"
#include "kernels/dsl/sweeps.h"
#include "kernels/ops/families.h"
#include "kernels/ops/inlining.h"

namespace opkiln {
namespace {

struct KnownActivation {
  GateActivation defaults;
  // It takes none, alpha, or alpha and beta.
  int parameters = 0;
};

constexpr auto kKnownActivations = std::to_array<KnownActivation>({
    {{"Relu"}},
    {{"Tanh"}},
    {{"Sigmoid"}},
    {{"Softsign"}},
    {{"Softplus"}},
    {{"LeakyRelu", 0.01}, 1},
    {{"ThresholdedRelu", 1}, 1},
    {{"Elu", 1}, 1},
    {{"HardSigmoid", 0.2, 0.5}, 2},
    {{"Affine", 1, 0}, 2},
    {{"ScaledTanh", 1, 1}, 2},
});

Value Activated(const GateActivation& activation, Value x) {
  const auto [name, alpha, beta] = activation;
  if (name == "Affine") return MulAdd(x, alpha, beta);
  if (name == "ScaledTanh") return dsl::Apply(Primitive::kTanh, {x * beta}) * alpha;
  return Inline(name, {x}, {{"alpha", alpha}, {"beta", beta}});
}

// One direction's weights, which are the part's three inputs from `first` on.
class GateWeights {
 public:
  GateWeights(const Arguments& in, size_t first)
      : in_(in), first_(first), direction_(in.Int("direction_index")), matrix_(in[first]) {
    if (matrix_.rank() == 2) return;
    if (!HasDirection(matrix_, 3)) {
      matrix_ = in.builder().Fill(0.0, matrix_.dtype(), {1, 1});
      return;
    }
    // ONNX Runtime stores quantised weights transposed.
    matrix_ =
        Arrange(Slice(matrix_, 0, direction_, 1), IsFloat(matrix_.dtype()) ? "dgi" : "dig", "ig");
  }

  int64_t gates() const { return matrix_.size(1); }

  // The view is cut before it is widened, so that each product has a preparation of its own.
  Value Columns(int64_t start, int64_t count, DType dtype) const {
    return Cast(Slice(matrix_, 1, start, count), dtype);
  }

  // x times some of the columns, plus their biases, which are in `half` 0 or 1 of input `bias`.
  Value Apply(Value x, int64_t start, int64_t count, size_t bias, int64_t half) const {
    const Value product = IsFloat(matrix_.dtype()) ? MatMul(x, Columns(start, count, x.dtype()))
                                                   : QuantisedProduct(x, start, count);
    if (!in_.Has(bias)) return product;
    return product + Row(in_[bias], 2 * gates(), half * gates() + start, count, x.dtype());
  }

  // A stretch of this direction's row of x[directions, width].
  Value Row(Value x, int64_t width, int64_t start, int64_t count, DType dtype) const {
    if (!HasDirection(x, 2) ||
        !in_.Require(x.size(1) == width, ToString(x.desc()), " must have rows of ", width)) {
      return in_.builder().Fill(0.0, dtype);
    }
    return Cast(Slice(Slice(x, 0, direction_, 1), 1, start, count), dtype);
  }

 private:
  Value QuantisedProduct(Value x, int64_t start, int64_t count) const {
    if (!in_.Require(in_.Has(first_ + 1) && in_.Has(first_ + 2) && x.dtype() == DType::kFloat32,
                     "8-bit weights need a scale, a zero point, and float32 to multiply")) {
      return x;
    }
    const auto of_columns = [&](Value given) {
      if (given.rank() == 1 && HasDirection(given, 1)) return Slice(given, 0, direction_, 1);
      return Row(given, gates(), start, count, given.dtype());
    };
    const Value scale = of_columns(in_[first_ + 1]);
    const Value zero_point = of_columns(in_[first_ + 2]);
    return Inline("com.microsoft.DynamicQuantizeMatMul",
                  {x, Slice(matrix_, 1, start, count), scale, zero_point});
  }

  bool HasDirection(Value x, size_t rank) const {
    return in_.Require(x.rank() == rank && direction_ >= 0 && direction_ < x.size(0),
                       ToString(x.desc()), " must have ", rank, " axes, and direction ",
                       direction_);
  }

  const Arguments& in_;
  size_t first_;
  int64_t direction_;
  Value matrix_;
};

Results GateMatrix(const Arguments& in) {
  const GateWeights weights(in, 0);
  return {weights.Columns(0, weights.gates(), dsl::Working(in[0].dtype()))};
}

Results ProjectInputs(const Arguments& in) {
  const GateWeights weights(in, 1);
  Value x = Cast(in[0], dsl::Working(in[0].dtype()));
  // As in ONNX Runtime, the steps past the longest sequence do not widen the quantised range.
  if (in.Has(5) &&
      in.Require(x.rank() == 3 && in[5].rank() == 1, "X needs 3 axes, and sequence_lens 1")) {
    const Value longest = dsl::ReduceMax(Cast(in[5], DType::kInt64), AxisRange(0, 1));
    x = Select(in.builder().Iota({x.size(0), 1, 1}, 0) < longest, x, 0);
  }
  return {weights.Apply(x, 0, weights.gates(), 4, 0)};
}

class RecurrentStep {
 public:
  static Results Define(const RecurrentCell& cell, const Arguments& in) {
    const GateWeights weights(in, kWeights);
    const auto activations = ActivationsOf(cell, in, in.Int("direction_index"));
    in.builder().status.Update(activations.status());
    const Shape state = in[kHidden].shape();
    const size_t axis = in.Bool("time_axis") ? 1 : 0;
    const Value gates = in[kGates];
    const bool fits = state.size() == 2 && weights.gates() == cell.gates * state[1] &&
                      gates.rank() == 3 && gates.size(1 - axis) == state[0] &&
                      gates.size(2) == weights.gates() && gates.size(axis) > 0 &&
                      gates.size(axis) <= kMostStepsAtOnce &&
                      (cell.states == 1 || (in.Has(kCell) && in[kCell].shape() == state));
    if (!in.Require(fits, "the gates, the weights and the states disagree in their shapes"))
      return {};
    std::vector<Value> states{in[kHidden]};
    if (cell.states == 2) states.push_back(in[kCell]);
    const absl::string_view axes = axis == 0 ? "tbh" : "bth";
    const int64_t steps = gates.size(axis);
    std::vector<Value> y;
    for (int64_t i = 0; i < steps; ++i) {
      const int64_t time = in.Bool("reverse") ? steps - 1 - i : i;
      const RecurrentStep step(in, weights, *activations,
                               Arrange(Slice(gates, axis, time, 1), axes, "bh"), time, states);
      y.push_back(Arrange(step.Masked(step.Next(cell), states), "bh", axes));
    }
    if (in.Bool("reverse")) std::ranges::reverse(y);
    Results results{dsl::Concat(y, axis)};
    results.insert(results.end(), states.begin(), states.end());
    return results;
  }

 private:
  enum Input : uint8_t {
    kGates = 0,
    kWeights = 1,
    kScale = 2,
    kBias = 4,
    kPeepholes = 5,
    kLengths = 6,
    kTime = 7,
    kHidden = 8,
    kCell = 9
  };

  RecurrentStep(const Arguments& in, const GateWeights& weights,
                const std::vector<GateActivation>& activations, Value gates, int64_t time,
                std::vector<Value> states)
      : in_(in),
        weights_(weights),
        activations_(activations),
        gates_(gates),
        time_(time),
        states_(std::move(states)),
        size_(in[kHidden].size(1)) {}

  std::vector<Value> Next(const RecurrentCell& cell) const {
    if (cell.gates == kRnnCell.gates) return Rnn();
    return cell.gates == kGruCell.gates ? Gru() : Lstm();
  }

  Value Gates(Value x, int64_t first, int64_t count = 1) const {
    return Slice(x, 1, first * size_, count * size_);
  }
  bool HasLengths() const { return in_.Has(kLengths) && in_.Has(kTime); }
  // For each sequence, with this step among them.
  Value StepsLeft() const { return Lengths() - (in_[kTime] + time_); }
  Value Lengths() const { return Cast(AlongAxis(in_[kLengths], 0, 2), DType::kInt64); }

  Value Recur(Value state, int64_t first, int64_t count) const {
    // ONNX Runtime quantises the last step's part of Y, in which an ended sequence has zeros.
    if (in_.Has(kScale) && HasLengths()) state = Select(StepsLeft() < 0, 0, state);
    return weights_.Apply(state, first * size_, count * size_, kBias, 1);
  }
  Value Activate(size_t which, Value x) const {
    if (in_.Given("clip")) x = Clip(x, -in_.Float("clip"), in_.Float("clip"));
    return Activated(activations_[which], x);
  }

  std::vector<Value> Rnn() const { return {Activate(0, gates_ + Recur(states_[0], 0, 1))}; }

  std::vector<Value> Gru() const {
    const Value h = states_[0];
    const Value sums = Gates(gates_, 0, 2) + Recur(h, 0, 2);
    const Value update = Activate(0, Gates(sums, 0));
    const Value reset = Activate(0, Gates(sums, 1));
    const Value recurred =
        in_.Bool("linear_before_reset") ? reset * Recur(h, 2, 1) : Recur(reset * h, 2, 1);
    const Value candidate = Activate(1, Gates(gates_, 2) + recurred);
    return {(1 - update) * candidate + update * h};
  }

  // As in ONNX Runtime, `clip` bounds the gates' sums, but not the cell state.
  std::vector<Value> Lstm() const {
    const Value sums = gates_ + Recur(states_[0], 0, 4);
    const auto gate = [&](int64_t which, Value seen) {
      if (!in_.Has(kPeepholes)) return Activate(0, Gates(sums, which));
      const Value peephole =
          weights_.Row(in_[kPeepholes], 3 * size_, which * size_, size_, seen.dtype());
      return Activate(0, Gates(sums, which) + peephole * seen);
    };
    const Value input = gate(0, states_[1]);
    const Value forget = in_.Bool("input_forget") ? 1 - input : gate(2, states_[1]);
    const Value c = forget * states_[1] + input * Activate(1, Gates(sums, 3));
    return {gate(1, c) * Activated(activations_[2], c), c};
  }

  // Past its end, a sequence gives zeros and keeps its states. An empty one has zeros for states.
  // This gives the step's part of Y, and sets `states`.
  Value Masked(const std::vector<Value>& next, std::vector<Value>& states) const {
    states = next;
    if (!HasLengths()) return next.front();
    const Value is_active = StepsLeft() > 0;
    for (size_t i = 0; i < next.size(); ++i)
      states[i] = Select(is_active, next[i], Select(Lengths() > 0, states_[i], 0));
    return Select(is_active, next.front(), 0);
  }

  const Arguments& in_;
  const GateWeights& weights_;
  const std::vector<GateActivation>& activations_;
  Value gates_;
  int64_t time_;
  std::vector<Value> states_;
  int64_t size_;
};

// Its inputs are `before`, the three of weights, and `after`.
Operator RecurrentPart(absl::string_view name, std::vector<InputDef> before,
                       const std::vector<InputDef>& after,
                       std::function<Results(const Arguments&)> define) {
  before.push_back(Separate("weights", kFloats | kBytes));
  before.push_back(Separate("scale", {DType::kFloat32}, Presence::kOptional));
  before.push_back(Separate("zero_point", kBytes, Presence::kOptional));
  before.insert(before.end(), after.begin(), after.end());
  return {.name = name,
          .inputs = std::move(before),
          .outputs = {"Y"},
          .attributes = {{"direction_index", AttributeType::kInt}},
          .define = std::move(define),
          .layouts = Layouts::kRearranging,
          .multiplies = true};
}

}  // namespace

absl::StatusOr<std::vector<GateActivation>> ActivationsOf(const RecurrentCell& cell,
                                                          const NodeAttributes& node,
                                                          int64_t direction) {
  const std::string all = node.Given("activations") ? node.String("activations")
                                                    : absl::StrCat(cell.default_activations, ",",
                                                                   cell.default_activations);
  const int64_t each = std::ranges::count(cell.default_activations, ',') + 1;
  const int64_t count = std::ranges::count(all, ',') + 1;
  if ((count != each && count != 2 * each) || direction < 0 || direction >= count / each) {
    return InvalidArgument("activations has ", count, " names, but needs ", each,
                           " for each direction");
  }
  std::array<absl::Span<const double>, 2> lists;
  if (node.Given("activation_alpha")) lists[0] = node.Floats("activation_alpha");
  if (node.Given("activation_beta")) lists[1] = node.Floats("activation_beta");
  if (std::cmp_greater(std::max(lists[0].size(), lists[1].size()), count)) {
    return InvalidArgument("activation_alpha or activation_beta has more values than the ", count,
                           " activations");
  }
  std::vector<GateActivation> activations;
  for (const absl::string_view name : absl::StrSplit(all, ',')) {
    const auto* known = std::ranges::find_if(kKnownActivations, [&](const KnownActivation& other) {
      return absl::EqualsIgnoreCase(other.defaults.name, name);
    });
    if (known == kKnownActivations.end()) {
      const auto append = [](std::string* out, const KnownActivation& other) {
        absl::StrAppend(out, other.defaults.name);
      };
      return InvalidArgument("unknown activation ", Quote(name), "; it must be one of ",
                             absl::StrJoin(kKnownActivations, ", ", append));
    }
    GateActivation& activation = activations.emplace_back(known->defaults);
    // Only an activation that has a parameter takes the next value of its list.
    for (int i = 0; i < known->parameters; ++i) {
      if (lists[i].empty()) continue;
      (i == 0 ? activation.alpha : activation.beta) = lists[i].front();
      lists[i].remove_prefix(1);
    }
  }
  const auto first = activations.begin() + direction * each;
  return std::vector(first, first + each);
}

std::vector<AttributeDef> CellAttributes(const RecurrentCell& cell) {
  using enum AttributeType;
  std::vector<AttributeDef> attributes{
      Optional("activations", kString), Optional("activation_alpha", kFloatList),
      Optional("activation_beta", kFloatList), Optional("clip", kFloat)};
  if (cell.gates == kGruCell.gates) attributes.push_back({"linear_before_reset", kInt, 0});
  if (cell.gates == kLstmCell.gates) attributes.push_back({"input_forget", kBool, 0});
  return attributes;
}

std::vector<Operator> SharedRecurrentParts() {
  return {RecurrentPart("RNN.matrix", {}, {}, GateMatrix),
          RecurrentPart("RNN.project", {Separate("X", kFloats)},
                        {Separate("B", kFloats, Presence::kOptional),
                         Separate("sequence_lens", kIntegers, Presence::kOptional)},
                        ProjectInputs)};
}

Operator StepOperator(const RecurrentCell& cell) {
  constexpr DTypeSet kWide{DType::kFloat32, DType::kFloat64};
  Operator step =
      RecurrentPart(cell.step, {{"gates", kWide}},
                    {Separate("B", kFloats, Presence::kOptional),
                     Separate("P", kFloats, Presence::kOptional),
                     Separate("sequence_lens", kIntegers, Presence::kOptional),
                     Separate("time", {DType::kInt64}, Presence::kOptional),
                     {"H", kWide},
                     {"C", kWide, Presence::kOptional}},
                    [cell](const Arguments& in) { return RecurrentStep::Define(cell, in); });
  step.attributes.push_back({"reverse", AttributeType::kBool, 0});
  step.attributes.push_back({"time_axis", AttributeType::kBool, 0});
  step.outputs = {"Y", "H", "C"};
  step.outputs.resize(1 + cell.states);
  step.required_outputs = static_cast<int>(step.outputs.size());
  std::ranges::copy(CellAttributes(cell), std::back_inserter(step.attributes));
  return step;
}

}  // namespace opkiln

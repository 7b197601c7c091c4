// The losses of classifiers. Their first input has a row of classes along axis 1 for each label.
#include "kernels/ops/families.h"
#include "kernels/ops/requirements.h"

namespace opkiln {
namespace {

bool RequireLabels(const Arguments& in, absl::string_view labels, absl::string_view weights) {
  Shape shape = in[0].shape();
  if (!in.Require(shape.size() >= 2, "input 0 is ", ToString(in.Desc(0)),
                  ", but needs a batch axis and an axis of classes"))
    return false;
  shape.erase(shape.begin() + 1);
  return RequireShape(in, 1, labels, shape) && RequireShape(in, 2, weights, {in[0].size(1)});
}

// `log_probability` gets each label's element of the first input, with axis 1 of size 1.
template <typename Formula>
Value WeightedLoss(const Arguments& in, Formula log_probability) {
  const Value x = in[0];
  Shape shape = x.shape();
  shape[1] = 1;
  const Value label = AsIndex(Reshape(in[1], shape));
  const Value is_ignored = in.Given("ignore_index") ? Equal(label, in.Int("ignore_index"))
                                                    : in.builder().Fill(int64_t{0}, DType::kBool);
  const Value index = CheckIndex(Select(is_ignored, 0, label), x.size(1));
  const Value weight = in.Has(2) ? Gather(in[2], shape, {Shape(shape.size())}, index)
                                 : in.builder().Fill(1.0, x.dtype(), shape);
  const Value loss = Select(is_ignored, 0, -log_probability(GatherAlong(x, 1, index)) * weight);
  if (in.String("reduction") == "none") return Reshape(loss, in[1].shape());
  const AxisSet all = AxisRange(0, x.rank());
  const Value sum = ReduceSum(loss, all);
  if (in.String("reduction") == "sum") return Reshape(sum, {});
  return Reshape(sum / ReduceSum(Select(is_ignored, 0, weight), all), {});
}

Results NegativeLogLikelihoodLoss(const Arguments& in) {
  if (!RequireLabels(in, "target", "weight")) return {};
  return {WeightedLoss(in, std::identity())};
}

// The loss needs only the labels' own log probabilities, so the others need not exist.
Results SoftmaxCrossEntropyLoss(const Arguments& in) {
  if (!RequireLabels(in, "labels", "weights")) return {};
  const AxisSet classes = AxisSet().set(1);
  const Value greatest = ReduceMaxNumber(in[0], classes);
  const Value log_sum = LogSumExpOfShifted(in[0] - greatest, classes);
  const auto log_softmax = [&](Value score) { return score - greatest - log_sum; };
  return {WeightedLoss(in, log_softmax), log_softmax(in[0])};
}

}  // namespace

std::vector<Operator> LossOperators() {
  const std::vector<AttributeDef> attributes{Optional("ignore_index", AttributeType::kInt),
                                             Choice("reduction", {"mean", "sum", "none"})};
  return {
      {.name = "NegativeLogLikelihoodLoss",
       .summary = "Minus the input at each target's class, times that class's weight. A negative "
                  "label counts from the end, and the mean of only ignored labels is NaN.",
       .inputs = {{"input", kFloats},
                  Separate("target", kIntegers),
                  {"weight", kFloats, Presence::kOptional}},
       .outputs = {"loss"},
       .attributes = attributes,
       .define = NegativeLogLikelihoodLoss,
       .layouts = Layouts::kRearranging},
      {.name = "SoftmaxCrossEntropyLoss",
       .summary = "NegativeLogLikelihoodLoss of the LogSoftmax of the scores along axis 1.",
       .inputs = {{"scores", kFloats},
                  Separate("labels", kIntegers),
                  {"weights", kFloats, Presence::kOptional}},
       .outputs = {"output", "log_prob"},
       .attributes = attributes,
       .define = SoftmaxCrossEntropyLoss},
  };
}

}  // namespace opkiln

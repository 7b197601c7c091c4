#include "kernels/ops/layers.h"

#include "kernels/ops/families.h"
#include "kernels/ops/requirements.h"

namespace opkiln {
namespace {

Results CausalConvWithState(const Arguments& in) {
  const Value x = in[0];
  const Value w = in[1];
  in.Require(x.rank() == 3, "the input is ", ToString(x.desc()), ", but must be [B, C, L]");
  if (!in.ok() ||
      !in.Require(w.rank() == 3 && w.size(0) == x.size(1) && w.size(1) == 1 && w.size(2) > 0,
                  "weight is ", ToString(w.desc()), ", but must be [", x.size(1),
                  ", 1, K] with K at least 1") ||
      !in.Require(in.Int("dilation") > 0, "dilation is ", in.Int("dilation"),
                  ", but must be at least 1")) {
    return {};
  }
  const auto [batch, channels, length] = std::tuple(x.size(0), x.size(1), x.size(2));
  const int64_t taps = w.size(2);
  const int64_t dilation = taps > 1 ? in.Int("dilation") : 1;
  if (!in.builder().Allows({taps - 1, dilation})) return {};
  const Shape state{batch, channels, (taps - 1) * dilation};
  if (!RequireShape(in, 2, "bias", {channels}) || !RequireShape(in, 3, "past_state", state))
    return {};
  const Value past = in.Has(3) ? in[3] : in.builder().Fill(int64_t{0}, x.dtype(), state);
  const Value history = dsl::Concat({past, x}, 2);
  const int64_t row = history.size(2);
  const Value windows =
      View(history, {batch, channels, taps, length}, {{history.size(1) * row, row, dilation, 1}});
  const AxisSet along_taps = AxisSet().set(2);
  Value y = ReduceSum(windows * Reshape(w, {channels, taps, 1}), along_taps);
  if (in.Has(2)) y = y + Reshape(in[2], {channels, 1, 1});
  if (in.String("activation") != "none") y = y / (1 + Exp(-y));
  return {Squeeze(y, along_taps), Slice(history, 2, length, state[2])};
}

}  // namespace

std::vector<Operator> LayerOperators() {
  return {
      {.name = "CausalConvWithState",
       .summary = "Convolves each channel with its own past, which starts with past_state.",
       .inputs = {{"input", kFloats},
                  {"weight", kFloats},
                  {"bias", kFloats, Presence::kOptional},
                  {"past_state", kFloats, Presence::kOptional}},
       .outputs = {"output", "present_state"},
       .attributes = {{"dilation", AttributeType::kInt, 1},
                      Choice("activation", {"none", "silu", "swish"})},
       .define = CausalConvWithState,
       .required_outputs = 2},
      GroupedMatMulOperator(),
      LinearAttentionOperator(),
  };
}

}  // namespace opkiln

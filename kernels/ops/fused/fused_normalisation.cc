// The normalisations that ONNX Runtime joins with the sums before them.
#include "absl/functional/function_ref.h"
#include "kernels/dsl/quantised.h"
#include "kernels/ops/attention_steps.h"
#include "kernels/ops/contrib.h"
#include "kernels/ops/families.h"
#include "kernels/ops/inlining.h"
#include "kernels/ops/normalisation.h"
#include "kernels/ops/quantised/quantised.h"
#include "kernels/ops/requirements.h"

namespace opkiln {
namespace {

Results SimplifiedLayerNormalization(const Arguments& in) {
  Results results = InlineOn(in, "RMSNormalization", {0, 1});
  if (results.empty()) return {};
  const AxisSet axes = AxisRange(in.Axis("axis", in[0]), in[0].rank());
  const dsl::Moments moments = RawMomentsOf(in[0], axes);
  results.emplace_back(Cast(InverseDeviation(in, moments) * moments.factor, in.Type("stash_type")));
  return results;
}

// The simplified form neither centres nor has a beta.
Results SkipNormalisation(const Arguments& in, bool is_simplified) {
  if (!in.Require(in[0].rank() > 0, "the input needs at least one axis")) return {};
  const size_t last = in[0].rank() - 1;
  const size_t bias = is_simplified ? 3 : 4;
  RequireShape(in, 2, "gamma", {in[0].size(last)});
  RequireShape(in, bias, "bias", {in[0].size(last)});
  RequireShape(in, 3, "beta", {in[0].size(last)});
  const Value skipped = in.ShapedLike(in[0], in[0] + in[1], "skip");
  if (!in.ok()) return {};
  const Value sum = in.Has(bias) ? skipped + in[bias] : skipped;
  const AxisSet axis = AxisSet().set(last);
  const dsl::Moments moments = is_simplified ? RawMomentsOf(sum, axis) : MomentsOf(sum, axis);
  const Value inverse_deviation = InverseDeviation(in, moments);
  const Value normalised = moments.centred * inverse_deviation;
  const Value y =
      !is_simplified && in.Has(3) ? MulAdd(normalised, in[2], in[3]) : normalised * in[2];
  const Value mean = Expand(moments.mean, inverse_deviation.shape());
  return {y, Cast(mean, DType::kFloat32), Cast(inverse_deviation * moments.factor, DType::kFloat32),
          sum};
}

// The rows of a table for ids [batch or 1, sequence].
Value Embedded(const Arguments& in, size_t table, absl::string_view name, Value ids) {
  const int64_t width = in[5].elements();
  if (!in.Require(in[table].rank() == 2 && in[table].size(1) == width, name, " is ",
                  ToString(in.Desc(table)), ", but must have rows of ", width)) {
    return in[table];
  }
  const Value row = CheckPosition(Arrange(ids, "bs", "bsd"), in[table].size(0));
  return Gather(in[table], {row.size(0), row.size(1), width}, {{0, 0, 1}}, row * width);
}

// `decode` gives the floats of what was read of an input. The first eight inputs of both operators
// are alike.
Results EmbedAndNormalise(const Arguments& in, std::optional<Value> position_ids,
                          absl::FunctionRef<Value(size_t input, Value)> decode) {
  const Value ids = in[0];
  in.Require(in.Has(1) == in.Has(4), "segment_ids and segment_embedding must come together");
  if (!in.Require(ids.rank() == 2, "input_ids is ", ToString(ids.desc()), ", but must be a matrix"))
    return {};
  const Shape one_sequence{1, ids.size(1)};
  RequireShape(in, 1, "segment_ids", ids.shape());
  RequireShape(in, 5, "gamma", {in[5].elements()});
  RequireShape(in, 6, "beta", in[5].shape());
  RequireShape(in, 7, "mask", ids.shape());
  if (position_ids && position_ids->shape() != one_sequence)
    RequireShape(in, 8, "position_ids", ids.shape());
  if (!in.ok()) return {};
  const Value positions = position_ids ? *position_ids : in.builder().Iota(one_sequence, 1);
  const Value words = decode(2, Embedded(in, 2, "word_embedding", ids));
  Value sum = words + decode(3, Embedded(in, 3, "position_embedding", positions));
  if (in.Has(1)) sum = sum + decode(4, Embedded(in, 4, "segment_embedding", in[1]));
  const Value gamma = decode(5, in[5]);
  const Value y = Inline("LayerNormalization", {sum, gamma, decode(6, in[6])}, in.attributes());
  if (!in.Has(7)) return {y, in.builder().Fill(int64_t{0}, DType::kInt32, {ids.size(0)}), sum};
  const AxisSet sequence = AxisSet().set(1);
  return {y, Squeeze(ReduceSum(Cast(Equal(in[7], 1), DType::kInt32), sequence), sequence), sum};
}

Results EmbedLayerNormalization(const Arguments& in) {
  return EmbedAndNormalise(in, IfGiven(in, 8), [](size_t /*input*/, Value x) { return x; });
}

// The five tables' scales follow the mask, and their zero points follow those.
Results QEmbedLayerNormalization(const Arguments& in) {
  in.Require(!in.Has(4) || in.Has(10), "segment_embedding needs its scale");
  Results results = EmbedAndNormalise(in, std::nullopt, [&](size_t input, Value bytes) {
    const Value centred = Cast(bytes, DType::kFloat32) - OneFloat(in, input + 11);
    return centred * OneFloat(in, input + 6);
  });
  if (!results.empty()) results.pop_back();
  return results;
}

}  // namespace

std::vector<Operator> FusedNormalisationOperators() {
  constexpr Presence kMaybe = Presence::kOptional;
  const AttributeDef epsilon{"epsilon", AttributeType::kFloat, 1e-12};
  const std::vector<absl::string_view> with_sum{"output", "mean", "inv_std_var",
                                                "input_skip_bias_sum"};
  return {
      {.name = "SimplifiedLayerNormalization",
       .summary = "RMSNormalization, and the inverse of the root mean square.",
       .inputs = {{"X", kFloats}, {"scale", kFloats}},
       .outputs = {"Y", "inv_std_var"},
       .attributes = {{"axis", AttributeType::kInt, -1},
                      {"epsilon", AttributeType::kFloat, 1e-5},
                      {"stash_type", AttributeType::kDType, "float32"}},
       .define = SimplifiedLayerNormalization},
      {.name = "com.microsoft.SkipLayerNormalization",
       .summary = "LayerNormalization of input + skip + bias, along the last axis.",
       .inputs = {{"input", kFloats},
                  {"skip", kFloats},
                  {"gamma", kFloats},
                  {"beta", kFloats, kMaybe},
                  {"bias", kFloats, kMaybe}},
       .outputs = with_sum,
       .attributes = {epsilon},
       .define = [](const Arguments& in) { return SkipNormalisation(in, false); }},
      {.name = "com.microsoft.SkipSimplifiedLayerNormalization",
       .summary = "RMSNormalization of input + skip + bias, along the last axis.",
       .inputs =
           {{"input", kFloats}, {"skip", kFloats}, {"gamma", kFloats}, {"bias", kFloats, kMaybe}},
       .outputs = with_sum,
       .attributes = {epsilon},
       .define = [](const Arguments& in) { return SkipNormalisation(in, true); }},
      {.name = "com.microsoft.EmbedLayerNormalization",
       .summary =
           "LayerNormalization of the sum of each token's embeddings, and the mask's lengths.",
       .inputs = {Separate("input_ids", kOnlyInt32),
                  Separate("segment_ids", kOnlyInt32, kMaybe),
                  {"word_embedding", kFloats},
                  {"position_embedding", kFloats},
                  {"segment_embedding", kFloats, kMaybe},
                  {"gamma", kFloats},
                  {"beta", kFloats},
                  Separate("mask", kOnlyInt32, kMaybe),
                  Separate("position_ids", kOnlyInt32, kMaybe)},
       .outputs = {"output", "mask_index", "embedding_sum"},
       .attributes = {epsilon, Optional("mask_index_type", AttributeType::kInt)},
       .define = EmbedLayerNormalization,
       .layouts = Layouts::kRearranging},
      {.name = "com.microsoft.QEmbedLayerNormalization",
       .summary = "EmbedLayerNormalization, with quantised tables, gamma and beta.",
       .inputs = {Separate("input_ids", kOnlyInt32), Separate("segment_ids", kOnlyInt32, kMaybe),
                  Separate("word_embedding_quant", kBytes),
                  Separate("position_embedding_quant", kBytes),
                  Separate("segment_embedding", kBytes, kMaybe), Separate("gamma_quant", kBytes),
                  Separate("beta_quant", kBytes), Separate("mask", kOnlyInt32, kMaybe),
                  Separate("word_embedding_scale", kOnlyFloat32),
                  Separate("position_embedding_scale", kOnlyFloat32),
                  Separate("segment_embedding_scale", kOnlyFloat32, kMaybe),
                  Separate("gamma_scale", kOnlyFloat32), Separate("beta_scale", kOnlyFloat32),
                  Separate("word_embedding_zero_point", kBytes),
                  Separate("position_embedding_zero_point", kBytes),
                  Separate("segment_embedding_zero_point", kBytes, kMaybe),
                  Separate("gamma_zero_point", kBytes), Separate("beta_zero_point", kBytes)},
       .outputs = {"layernorm_out", "mask_index_out"},
       .attributes = {epsilon},
       .define = QEmbedLayerNormalization,
       .layouts = Layouts::kRearranging},
  };
}

}  // namespace opkiln

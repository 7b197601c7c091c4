// The forms of attention that ONNX Runtime's optimiser and quantiser write.
#include <array>
#include <cmath>

#include "kernels/dsl/contraction.h"
#include "kernels/dsl/quantised.h"
#include "kernels/ops/attention_steps.h"
#include "kernels/ops/contrib.h"
#include "kernels/ops/families.h"
#include "kernels/ops/inlining.h"
#include "kernels/ops/requirements.h"

namespace opkiln {
namespace {

// Which keys count. A list has the end of each sequence, and then perhaps the start of each. Any
// other mask is positive for them.
Value UnpaddedKeys(const Arguments& in, Value mask, Value scores) {
  const int64_t batch = scores.size(0);
  if (mask.rank() == 2) return BesideScores(Arrange(mask, "bk", "bhqk"), "the mask", scores) > 0;
  if (mask.rank() == 3) return BesideScores(Arrange(mask, "bqk", "bhqk"), "the mask", scores) > 0;
  const bool has_starts = mask.shape() == Shape{2 * batch};
  Unsupported(in, mask.rank() == 4, "a mask of 4 axes");
  Unsupported(in, mask.shape() == Shape{3 * batch + 2}, "a mask of 3 * batch + 2 offsets");
  if (!in.Require(has_starts || mask.shape() == Shape{batch}, "the mask is ", ToString(mask.desc()),
                  ", but the batch is of ", batch)) {
    return mask > 0;
  }
  const Value key = in.builder().Iota(scores.shape(), kKeyAxis);
  const auto bounds = [&](int64_t first) {
    return AsIndex(AlongAxis(Slice(mask, 0, first, batch), 0, kScoreRank));
  };
  return has_starts ? (key < bounds(0)) & (key >= bounds(batch)) : key < bounds(0);
}

struct MaskedAttention {
  Value output;
  Value scores;
};

// All three are "bhkd". Padding only lowers a score, so a sequence that is all padding has a
// result.
std::optional<MaskedAttention> AttendWithPadding(const Arguments& in, Value queries, Value keys,
                                                 Value values, std::optional<Value> mask,
                                                 std::optional<Value> bias) {
  if (!in.ok()) return std::nullopt;
  Value scores =
      ScaledScores(Arrange(queries, "bhqd", "bhgqd"), keys, ScaleUnlessZero(in), DType::kFloat32);
  if (!in.ok()) return std::nullopt;
  if (bias) scores = scores + Cast(BesideScores(*bias, "attention_bias", scores), DType::kFloat32);
  if (mask && in.ok()) {
    scores =
        Select(UnpaddedKeys(in, *mask, scores), scores, scores + in.Float("mask_filter_value"));
  }
  if (!in.ok()) return std::nullopt;
  MaskedScores masked{scores};
  if (in.Bool("unidirectional")) {
    const DType dtype = dsl::IndexDType(keys.size(2) + queries.size(2));
    const Value key = in.builder().Iota(scores.shape(), kKeyAxis, dtype);
    const Value query = in.builder().Iota(scores.shape(), kQueryAxis, dtype);
    masked.Keep(key <= query + (keys.size(2) - queries.size(2)));
  }
  const Value y = WeightedValues(masked.Weights(), values);
  if (!in.ok()) return std::nullopt;
  return MaskedAttention{JoinHeads(y), RoundLater(Ungrouped(masked.scores), values.dtype())};
}

bool SplitsIntoHeads(const Arguments& in, absl::string_view name, int64_t width) {
  const int64_t heads = in.Int("num_heads");
  return in.Require(heads > 0 && width > 0 && width % heads == 0, "the width of ", name, " is ",
                    width, ", but must be a positive multiple of num_heads, which is ", heads);
}

// GPT-NeoX's rotary embedding of "bhkd", whose first token is at `start`. It has no cache of
// angles.
Value RotatedFrom(const Arguments& in, Value x, int64_t start) {
  if (!in.Bool("do_rotary")) return x;
  const int64_t asked = in.Given("rotary_embedding_dim") ? in.Int("rotary_embedding_dim") : 0;
  const int64_t turned = asked != 0 ? asked : x.size(3);
  if (!in.Require(turned > 0 && turned % 2 == 0 && turned <= x.size(3), "cannot rotate ", turned,
                  " of a head's ", x.size(3), " elements: it takes an even number of them")) {
    return x;
  }
  constexpr double kBase = 10'000;
  const Shape shape{1, x.size(2), turned / 2};
  const auto along = [&](size_t axis) {
    return Cast(in.builder().Iota(shape, axis), DType::kFloat64);
  };
  const Value angles =
      (along(1) + start) * Exp(along(2) * (-2 * std::log(kBase) / static_cast<double>(turned)));
  const auto of_angles = [&](Primitive function) {
    return Cast(dsl::Apply(function, {angles}), x.dtype());
  };
  return Inline("RotaryEmbedding", {x, of_angles(Primitive::kCos), of_angles(Primitive::kSin)},
                {{"rotary_embedding_dim", turned}});
}

// The queries, keys and values lie side by side in `projected`. So do the two halves of a past.
Results SelfAttention(const Arguments& in, Value projected, std::optional<Value> mask,
                      std::optional<Value> past, std::optional<Value> bias) {
  const int64_t width = projected.size(2);
  const Shape widths =
      in.Given("qkv_hidden_sizes") ? in.Ints("qkv_hidden_sizes") : Shape(3, width / 3);
  const bool fit = widths.size() == 3 && widths[0] == widths[1] && widths[0] >= 0 &&
                   widths[0] <= width && widths[2] == width - 2 * widths[0];
  if (!in.Require(fit, "the weights have ", width, " columns, but Q, K and V take ",
                  ToString(widths), ", of which the first two must be equal") ||
      !SplitsIntoHeads(in, "Q", widths[0]) || !SplitsIntoHeads(in, "V", widths[2])) {
    return {};
  }
  const auto part = [&](size_t i) {
    const Value columns = Slice(projected, 2, static_cast<int64_t>(i) * widths[0], widths[i]);
    return Arrange(SplitAxis(columns, 2, widths[i] / in.Int("num_heads")), "bkhd", "bhkd");
  };
  const int64_t start = past && past->rank() == 5 ? past->size(3) : 0;
  const auto rotated = [&](size_t i) {
    return Cast(RotatedFrom(in, part(i), start), projected.dtype());
  };
  std::array cached{rotated(1), part(2)};
  if (past) {
    Shape wanted{2, cached[0].size(0), cached[0].size(1), 0, cached[0].size(3)};
    if (past->rank() == 5) wanted[3] = past->size(3);
    if (!in.Require(past->shape() == wanted && widths[0] == widths[2], "past is ",
                    ToString(past->desc()), ", but must be ", ToString(wanted),
                    ", and K and V must have one width")) {
      return {};
    }
    for (int i = 0; i < 2; ++i)
      cached[i] = dsl::Concat({Arrange(Slice(*past, 0, i, 1), "2bhkd", "bhkd"), cached[i]}, 2);
  }
  const auto attention = AttendWithPadding(in, rotated(0), cached[0], cached[1], mask, bias);
  if (!attention) return {};
  if (widths[0] != widths[2]) return {attention->output};
  const auto half = [&](int i) { return Arrange(cached[i], "bhkd", "2bhkd"); };
  return {attention->output, dsl::Concat({half(0), half(1)}, 0)};
}

bool CanProject(const Arguments& in) {
  Unsupported(in, in.Bool("past_present_share_buffer"), "past_present_share_buffer");
  return in.Require(in[0].rank() == 3 && in[1].rank() == 2, "the input is ", ToString(in.Desc(0)),
                    " and the weights are ", ToString(in.Desc(1)),
                    ", but they must have 3 axes and 2") &&
         RequireShape(in, 2, "bias", {in[1].size(1)});
}

Results ProjectedAttention(const Arguments& in) {
  if (!Unsupported(in, in.Has(6), "past_sequence_length") || !CanProject(in)) return {};
  const Value product = MatMul(in[0], in[1]);
  return SelfAttention(in, Cast(in.Has(2) ? product + in[2] : product, in[0].dtype()),
                       IfGiven(in, 3), IfGiven(in, 4), IfGiven(in, 5));
}

Results QuantisedAttention(const Arguments& in) {
  if (!CanProject(in)) return {};
  const Value projected =
      Inline("com.microsoft.MatMulIntegerToFloat",
             {in[0], in[1], in[3], in[4], IfGiven(in, 6), IfGiven(in, 7), in[2]});
  if (!in.ok()) return {};
  return SelfAttention(in, Cast(projected, in[2].dtype()), IfGiven(in, 5), IfGiven(in, 8), {});
}

// The query, the key and the value. Those that are packed, as [batch, length, heads, 2 or 3, head
// size], become three axes each.
std::vector<Value> UnpackedInputs(const Arguments& in) {
  if (in.Has(1) && in.Has(2)) return {in[0], in[1], in[2]};
  const Value packed = in[in.Has(1) ? 1 : 0];
  const int64_t count = in.Has(1) ? 2 : 3;
  if (!in.Require(!in.Has(2) && packed.rank() == 5 && packed.size(2) == in.Int("num_heads") &&
                      packed.size(3) == count,
                  "key and value must both come, or else be packed: ", in.Has(1) ? "key" : "query",
                  " is ", ToString(packed.desc()), ", but must be [batch,length,",
                  in.Int("num_heads"), ",", count, ",head size]")) {
    return {};
  }
  std::vector<Value> parts;
  if (in.Has(1)) parts.push_back(in[0]);
  for (int64_t i = 0; i < count; ++i) {
    parts.push_back(Reshape(Slice(packed, 3, i, 1),
                            {packed.size(0), packed.size(1), packed.size(2) * packed.size(4)}));
  }
  return parts;
}

Results MultiHeadAttention(const Arguments& in) {
  Unsupported(in, in.Has(8) || in.Has(9), "a cache that is shared with the present or among beams");
  const std::vector<Value> qkv = UnpackedInputs(in);
  if (!in.ok()) return {};
  const auto require = [&](bool holds, absl::string_view rule) {
    return in.Require(holds, "query is ", ToString(qkv[0].desc()), ", key is ",
                      ToString(qkv[1].desc()), " and value is ", ToString(qkv[2].desc()), ", but ",
                      rule);
  };
  // Keys and values of 4 axes are a cache, which has had its bias.
  const bool is_cache = qkv[1].rank() == 4;
  if (!require(
          qkv[0].rank() == 3 && qkv[1].rank() == qkv[2].rank() && (is_cache || qkv[1].rank() == 3),
          "query must have 3 axes, and the others both 3 or both 4") ||
      !in.Require(in.Has(6) == in.Has(7), "past_key and past_value must come together")) {
    return {};
  }
  const int64_t width = qkv[0].size(2);
  const int64_t of_values = is_cache ? qkv[2].size(1) * qkv[2].size(3) : qkv[2].size(2);
  require(is_cache || qkv[1].size(2) == width, "query and key must have one width");
  RequireShape(in, 3, "bias", {2 * width + of_values});
  if (!SplitsIntoHeads(in, "query", width) || !SplitsIntoHeads(in, "value", of_values)) return {};
  const auto by_head = [&](int input) {
    const Value x = qkv[input];
    if (x.rank() == 4) return x;
    const Value biased = in.Has(3) ? x + Slice(in[3], 0, input * width, x.size(2)) : x;
    return SplitHeads(Cast(biased, x.dtype()), in.Int("num_heads"));
  };
  const Value q = by_head(0);
  const Value k = by_head(1);
  const Value v = by_head(2);
  require(k.shape() == Shape{q.size(0), q.size(1), v.size(2), q.size(3)} &&
              SizesOf(v, 0, 2) == SizesOf(q, 0, 2),
          "their batches, heads or lengths disagree");
  Unsupported(in, in.Bool("unidirectional") && q.size(2) > 1 && q.size(2) != k.size(2),
              "unidirectional attention to a sequence of another length");
  const Value keys = AfterPast(in, 6, "past_key", k);
  const Value values = AfterPast(in, 7, "past_value", v);
  in.Require(keys.size(2) == values.size(2), "past_key and past_value must have one length");
  const auto attention = AttendWithPadding(in, q, keys, values, IfGiven(in, 4), IfGiven(in, 5));
  return attention ? Results{attention->output, keys, values, attention->scores} : Results();
}

// A single position is that of the first token of each sequence.
Results RotaryFromPositions(const Arguments& in) {
  const Value x = in[0];
  Unsupported(in, in.Bool("is_packed_batching"), "is_packed_batching");
  Unsupported(in, in.Float("scale") != 1, "a scale other than 1");
  if (!in.Require((x.rank() == 3 || x.rank() == 4) && in[2].rank() == 2, "the input is ",
                  ToString(in.Desc(0)), " and cos_cache is ", ToString(in.Desc(2)),
                  ", but they must have 3 or 4 axes and 2")) {
    return {};
  }
  Value positions = AsIndex(in[1]);
  if (positions.rank() < 2 && positions.elements() == 1)
    positions = positions + in.builder().Iota({1, x.size(x.rank() - 2)}, 1);
  Attributes attributes = in.attributes();
  if (x.rank() == 3 && in.Int("num_heads") == 0 && in.Int("rotary_embedding_dim") == 0)
    attributes["num_heads"] = x.size(2) / std::max<int64_t>(2 * in[2].size(1), 1);
  return {Inline("RotaryEmbedding", {x, in[2], in[3], CheckPosition(positions, in[2].size(0))},
                 std::move(attributes))};
}

std::vector<AttributeDef> PaddedAttentionAttributes(std::vector<AttributeDef> others = {}) {
  others.insert(others.begin(), {{"num_heads", AttributeType::kInt},
                                 {"unidirectional", AttributeType::kBool, 0},
                                 {"scale", AttributeType::kFloat, 0.0},
                                 {"mask_filter_value", AttributeType::kFloat, -10000.0}});
  return others;
}

}  // namespace

std::vector<Operator> FusedAttentionOperators() {
  constexpr Presence kMaybe = Presence::kOptional;
  const AttributeDef do_rotary{"do_rotary", AttributeType::kBool, 0};
  const AttributeDef shares{"past_present_share_buffer", AttributeType::kBool, 0};
  const AttributeDef rotary_size{"rotary_embedding_dim", AttributeType::kInt, 0};
  return {
      {.name = "com.microsoft.Attention",
       .summary = "Self-attention, whose Q, K and V are input * weights + bias.",
       .inputs = {{"input", kUpToFloat32},
                  {"weights", kUpToFloat32},
                  {"bias", kUpToFloat32, kMaybe},
                  Separate("mask_index", kOnlyInt32, kMaybe),
                  {"past", kUpToFloat32, kMaybe},
                  {"attention_bias", kUpToFloat32, kMaybe},
                  Separate("past_sequence_length", kOnlyInt32, kMaybe)},
       .outputs = {"output", "present"},
       .attributes = PaddedAttentionAttributes(
           {Optional("qkv_hidden_sizes", AttributeType::kIntList), do_rotary, rotary_size, shares}),
       .define = ProjectedAttention,
       .layouts = Layouts::kRearranging},
      {.name = "com.microsoft.QAttention",
       .summary = "Self-attention, whose Q, K and V come from a quantised input and weights.",
       .inputs = {Separate("input", kBytes),
                  Separate("weight", kBytes),
                  {"bias", kUpToFloat32},
                  {"input_scale", kUpToFloat32},
                  {"weight_scale", kUpToFloat32},
                  Separate("mask_index", kOnlyInt32, kMaybe),
                  Separate("input_zero_point", kBytes, kMaybe),
                  Separate("weight_zero_point", kBytes, kMaybe),
                  {"past", kUpToFloat32, kMaybe}},
       .outputs = {"output", "present"},
       .attributes = PaddedAttentionAttributes({do_rotary, shares}),
       .define = QuantisedAttention,
       .layouts = Layouts::kRearranging},
      {.name = "com.microsoft.MultiHeadAttention",
       .summary = "Attention of the query to the key and the value, each with its bias.",
       .inputs = {{"query", kUpToFloat32},
                  {"key", kUpToFloat32, kMaybe},
                  {"value", kUpToFloat32, kMaybe},
                  {"bias", kUpToFloat32, kMaybe},
                  Separate("key_padding_mask", kOnlyInt32, kMaybe),
                  {"attention_bias", kUpToFloat32, kMaybe},
                  {"past_key", kUpToFloat32, kMaybe},
                  {"past_value", kUpToFloat32, kMaybe},
                  Separate("past_sequence_length", kOnlyInt32, kMaybe),
                  Separate("cache_indirection", kOnlyInt32, kMaybe)},
       .outputs = {"output", "present_key", "present_value", "qk"},
       .attributes = PaddedAttentionAttributes(),
       .define = MultiHeadAttention,
       .layouts = Layouts::kRearranging},
      GroupQueryAttentionOperator(),
      {.name = "com.microsoft.RotaryEmbedding",
       .summary = "RotaryEmbedding, at the positions given or from the one given on.",
       .inputs = {{"input", kUpToFloat32},
                  Separate("position_ids", kIntegers),
                  {"cos_cache", kUpToFloat32},
                  {"sin_cache", kUpToFloat32}},
       .outputs = {"output"},
       .attributes = {{"interleaved", AttributeType::kBool, 0},
                      {"num_heads", AttributeType::kInt, 0},
                      rotary_size,
                      {"scale", AttributeType::kFloat, 1.0},
                      {"is_packed_batching", AttributeType::kBool, 0}},
       .define = RotaryFromPositions},
  };
}

}  // namespace opkiln

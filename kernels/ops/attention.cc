#include <array>
#include <optional>

#include "kernels/dsl/padding.h"
#include "kernels/ops/attention_steps.h"
#include "kernels/ops/families.h"

namespace opkiln {
namespace {

enum AttentionInput : uint8_t { kQ, kK, kV, kMask, kPastKey, kPastValue, kValidKeys };

// The sizes of an input as [batch, heads, sequence, head size]. With three axes, its heads lie side
// by side along the last, and the attribute counts them.
Shape SizesByHead(const Arguments& in, size_t input, absl::string_view name,
                  absl::string_view attribute) {
  const Value x = in[input];
  const int64_t heads = in.Given(attribute) ? in.Int(attribute) : 0;
  if (x.rank() == 4 && (heads == 0 || heads == x.size(1))) return x.shape();
  const std::string what = absl::StrCat(name, " is ", ToString(in.Desc(input)));
  if (x.rank() == 4) {
    in.Require(false, what, ", but ", attribute, " is ", heads);
    return x.shape();
  }
  const bool splits = in.Require(x.rank() == 3, what, ", but must have 3 or 4 axes") &&
                      in.Require(heads != 0, what, ", so ", attribute, " must be given") &&
                      in.Require(heads > 0 && x.size(2) % heads == 0, what, ", but ", attribute,
                                 ", which is ", heads, ", must divide its last axis");
  return splits ? Shape{x.size(0), heads, x.size(1), x.size(2) / heads} : Shape(4);
}

// Keys beyond the mask's last axis are masked out.
void ApplyMask(const Arguments& in, MaskedScores& masked) {
  const Value scores = masked.scores;
  const int64_t keys = scores.size(kKeyAxis);
  const bool is_bool = in[kMask].dtype() == DType::kBool;
  Value mask = is_bool || IsFloat(in[kMask].dtype()) ? in[kMask] : Cast(in[kMask], scores.dtype());
  if (mask.rank() > 0 && mask.shape().back() < keys) {
    dsl::Borders borders{Shape(mask.rank()), Shape(mask.rank())};
    borders.after.back() = keys - mask.shape().back();
    mask = PadWith(mask, borders, in.builder().Fill(is_bool ? 0 : kMaskedOut, mask.dtype()));
  }
  mask = BesideScores(mask, "attn_mask", scores);
  if (!in.ok()) return;
  if (!is_bool) {
    const Value bias = Cast(mask, scores.dtype());
    masked.scores = scores + bias;
    // A key is masked out even if its score is +inf or NaN.
    mask = ~Equal(bias, kMaskedOut);
  }
  masked.Keep(mask);
}

// How far from its own position a query sees on one side, if that is bounded.
std::optional<int64_t> ReachOf(const Arguments& in, absl::string_view name, int64_t farthest) {
  const int64_t size = in.Int(name);
  in.Require(size >= -1, name, " is ", size, ", but must be -1 or a count of keys");
  return size < 0 ? std::nullopt : std::optional(std::min(size, farthest));
}

// A query's position among the keys follows the past ones. Without those, but with a count of valid
// keys, the queries are the last of the valid ones.
MaskedScores Masked(const Arguments& in, Value scores) {
  MaskedScores masked{scores};
  if (in.Has(kMask)) ApplyMask(in, masked);
  const int64_t queries = scores.size(kQueryAxis);
  const int64_t keys = scores.size(kKeyAxis);
  const DType dtype = dsl::IndexDType(keys + queries);
  const Value key = in.builder().Iota(scores.shape(), kKeyAxis, dtype);
  Value start = in.builder().Fill(in.Has(kPastKey) ? in[kPastKey].size(2) : 0, dtype);
  if (in.Has(kValidKeys) &&
      in.Require(in[kValidKeys].shape() == Shape{scores.size(0)}, "nonpad_kv_seqlen is ",
                 ToString(in.Desc(kValidKeys)), ", but the batch is of ", scores.size(0))) {
    const Value given = AsIndex(AlongAxis(in[kValidKeys], 0, kScoreRank));
    const Value valid = Cast(Clip(given, 0, keys), dtype);
    masked.Keep(key < valid);
    if (!in.Has(kPastKey)) start = valid - queries;
  }
  const Value position = in.builder().Iota(scores.shape(), kQueryAxis, dtype) + start;
  const std::optional<int64_t> left = ReachOf(in, "left_window_size", keys + queries);
  std::optional<int64_t> right = ReachOf(in, "right_window_size", keys + queries);
  if (in.Bool("is_causal")) right = 0;
  if (left) masked.Keep(key >= position - *left);
  if (right) masked.Keep(key <= position + *right);
  return masked;
}

// No step is narrower than float32.
DType SoftmaxDType(const Arguments& in) {
  const DType asked = in.Given("softmax_precision") ? in.Type("softmax_precision") : in[kQ].dtype();
  in.Require(IsFloat(asked), "softmax_precision must be a float dtype, not ", Name(asked));
  const DTypeSet dtypes{asked, in[kQ].dtype(), in[kV].dtype()};
  return dtypes.Contains(DType::kFloat64) ? DType::kFloat64 : DType::kFloat32;
}

struct Heads {
  // [batch, key heads, query heads of each, queries, head size]
  Value queries;
  // [batch, key heads, keys, head size]
  Value keys;
  Value values;
};

std::optional<Heads> ReadHeads(const Arguments& in) {
  const Shape q = SizesByHead(in, kQ, "Q", "q_num_heads");
  const Shape k = SizesByHead(in, kK, "K", "kv_num_heads");
  const Shape v = SizesByHead(in, kV, "V", "kv_num_heads");
  const auto require = [&](bool holds, absl::string_view rule) {
    return holds ||
           in.Require(false, "Q is ", ToString(in.Desc(kQ)), ", K is ", ToString(in.Desc(kK)),
                      " and V is ", ToString(in.Desc(kV)), ", but ", rule);
  };
  const int64_t group = k[1] == 0 ? 1 : q[1] / k[1];
  require(in[kQ].rank() == in[kK].rank() && in[kK].rank() == in[kV].rank(),
          "they must have one rank");
  require(q[0] == k[0] && k[0] == v[0], "they must have one batch size");
  require(q[3] == k[3], "Q and K must have one head size");
  require(k[1] == v[1] && k[2] == v[2], "K and V must have the same heads and sequence length");
  require(group * k[1] == q[1], "Q's heads must be a multiple of K's");
  if (!in.Require(in.Has(kPastKey) == in.Has(kPastValue),
                  "past_key and past_value must come together") ||
      !in.builder().Allows(q) || !in.builder().Allows(k) || !in.builder().Allows(v)) {
    return std::nullopt;
  }
  const auto by_head = [&](size_t input) {
    return in[input].rank() == 4 ? in[input] : SplitHeads(in[input], k[1]);
  };
  const Heads heads{in[kQ].rank() == 4 ? Reshape(in[kQ], {q[0], k[1], group, q[2], q[3]})
                                       : Arrange(Reshape(in[kQ], {q[0], q[2], k[1], group, q[3]}),
                                                 "bqhgd", "bhgqd"),
                    AfterPast(in, kPastKey, "past_key", by_head(kK)),
                    AfterPast(in, kPastValue, "past_value", by_head(kV))};
  in.Require(heads.keys.size(2) == heads.values.size(2),
             "past_key and past_value must have one sequence length");
  return in.ok() ? std::optional(heads) : std::nullopt;
}

Results Attention(const Arguments& in) {
  const int64_t shown = in.Int("qk_matmul_output_mode");
  in.Require(shown >= 0 && shown <= 3, "qk_matmul_output_mode is ", shown,
             ", but must be from 0 to 3");
  const DType wide = SoftmaxDType(in);
  const std::optional<Heads> heads = ReadHeads(in);
  if (!heads) return {};
  const auto [queries, keys, values] = *heads;
  const auto scale = in.Given("scale") ? std::optional(in.Float("scale")) : std::nullopt;
  const Value scores = ScaledScores(queries, keys, scale, wide);
  if (!in.ok()) return {};
  const Value capped = SoftCapped(in, scores);
  const MaskedScores masked = Masked(in, capped);
  if (!in.ok()) return {};
  const Value weights = masked.Weights();
  const Value y = WeightedValues(weights, values);
  if (!in.ok()) return {};
  const std::array steps{scores, capped, masked.scores, weights};
  return {RoundLater(in[kQ].rank() == 4 ? Ungrouped(y) : JoinHeads(y), in[kQ].dtype()), keys,
          values, RoundLater(Ungrouped(steps[shown]), in[kQ].dtype())};
}

// A table of cosines or sines over the axes `letters`, of which it has batch, sequence and pair.
Value Angles(const Arguments& in, size_t input, const Shape& wanted, absl::string_view letters) {
  const Value table = in[input];
  const std::string what =
      absl::StrCat(input == 1 ? "cos_cache" : "sin_cache", " is ", ToString(in.Desc(input)));
  const auto spans = [&](Value x) {
    return (x.size(0) == wanted[0] || x.size(0) == 1) && (x.size(1) == wanted[1] || x.size(1) == 1);
  };
  if (!in.Has(3)) {
    const bool fits = table.rank() == 3 && spans(table) && table.size(2) == wanted[2];
    in.Require(fits, what, ", but without position_ids must be ", ToString(wanted));
    return fits ? Arrange(table, "bsp", letters) : table;
  }
  in.Require(table.rank() == 2 && table.size(1) == wanted[2], what,
             ", but with position_ids must be [positions,", wanted[2], "]");
  if (!in.Require(in[3].rank() == 2 && spans(in[3]), "position_ids is ", ToString(in.Desc(3)),
                  ", but must be [", wanted[0], ",", wanted[1], "]")) {
    return table;
  }
  const Value row = CheckIndex(Arrange(in[3], "bs", letters), table.size(0));
  Shape shape = row.shape();
  shape.back() = wanted[2];
  return Gather(table, shape, {{0, 0, 0, 1}}, row * wanted[2]);
}

Results RotaryEmbedding(const Arguments& in) {
  const Shape sizes = SizesByHead(in, 0, "X", "num_heads");
  const int64_t asked = in.Int("rotary_embedding_dim");
  const int64_t turned = asked == 0 ? sizes[3] : asked;
  if (!in.Require(turned >= 0 && turned % 2 == 0 && turned <= sizes[3], "cannot rotate ", turned,
                  " of a head's ", sizes[3], " elements: it takes an even number of them") ||
      !in.builder().Allows(sizes)) {
    return {};
  }
  const bool heads_first = in[0].rank() == 4;
  const Value x = heads_first ? in[0] : Reshape(in[0], Permute(sizes, {0, 2, 1, 3}));
  const int64_t pairs = turned / 2;
  const Shape wanted{sizes[0], sizes[2], pairs};
  const Value cos = Angles(in, 1, wanted, heads_first ? "bhsp" : "bshp");
  const Value sin = Angles(in, 2, wanted, heads_first ? "bhsp" : "bshp");
  if (!in.ok()) return {};

  const int64_t step = in.Bool("interleaved") ? 2 : 1;
  const int64_t second = in.Bool("interleaved") ? 1 : pairs;
  const Value real = Slice(x, 3, 0, pairs, step);
  const Value imaginary = Slice(x, 3, second, pairs, step);
  const auto from = [&](int64_t start, Value part) {
    dsl::Piece piece = At({0, 0, 0, start}, x.shape(), part);
    piece.window.strides.back() = step;
    return piece;
  };
  const Value y = dsl::Assemble(
      x.shape(), {from(0, real * cos - imaginary * sin), from(second, real * sin + imaginary * cos),
                  At({0, 0, 0, turned}, x.shape(), Slice(x, 3, turned, sizes[3] - turned))});
  return {Reshape(y, in[0].shape())};
}

}  // namespace

std::vector<Operator> AttentionOperators() {
  return {
      {.name = "Attention",
       .summary =
           "softmax(Q * transpose(K) * scale + mask) * V, for each head. No step is narrower than "
           "float32, whatever softmax_precision says. A masked key's score has no effect, even if "
           "it is NaN. Its value is multiplied by 0, as in ONNX Runtime, and so must be finite. A "
           "query whose keys are all masked gives zeros. is_causal and the windows count from the "
           "past keys, or else from the end of the nonpad_kv_seqlen valid ones. A mask of one "
           "column is padded like any short mask, except at opset 23, where it broadcasts as in "
           "PyTorch and ONNX Runtime refuses it. The jit engine holds the scores of only a few "
           "queries at a time, unless they are an output.",
       .inputs = {{"Q", kFloats},
                  {"K", kFloats},
                  Separate("V", kFloats),
                  Separate("attn_mask", kAllDTypes, Presence::kOptional),
                  {"past_key", kFloats, Presence::kOptional},
                  Separate("past_value", kFloats, Presence::kOptional),
                  Separate("nonpad_kv_seqlen", kIntegers, Presence::kOptional)},
       .outputs = {"Y", "present_key", "present_value", "qk_matmul_output"},
       .attributes = {{"is_causal", AttributeType::kBool, 0},
                      {"left_window_size", AttributeType::kInt, -1},
                      {"right_window_size", AttributeType::kInt, -1},
                      Optional("q_num_heads", AttributeType::kInt),
                      Optional("kv_num_heads", AttributeType::kInt),
                      Optional("scale", AttributeType::kFloat),
                      {"softcap", AttributeType::kFloat, 0.0},
                      Optional("softmax_precision", AttributeType::kDType),
                      {"qk_matmul_output_mode", AttributeType::kInt, 0}},
       .define = Attention,
       .layouts = Layouts::kRearranging},
      {.name = "RotaryEmbedding",
       .summary = "Turns pairs of each head's elements by the angles of their position.",
       .inputs = {{"X", kFloats},
                  {"cos_cache", kFloats},
                  {"sin_cache", kFloats},
                  Separate("position_ids", kIntegers, Presence::kOptional)},
       .outputs = {"Y"},
       .attributes = {{"interleaved", AttributeType::kBool, 0},
                      Optional("num_heads", AttributeType::kInt),
                      {"rotary_embedding_dim", AttributeType::kInt, 0}},
       .define = RotaryEmbedding},
  };
}

}  // namespace opkiln

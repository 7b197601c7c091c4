// The attention of the decoders that ONNX Runtime GenAI's builder writes.
//
// Each sequence of the batch has a length of its own, which is seqlens_k + 1 with this step's
// tokens. The cache holds its tokens from the front, and zeros after them.
#include "kernels/ops/attention_steps.h"
#include "kernels/ops/contrib.h"
#include "kernels/ops/families.h"
#include "kernels/ops/inlining.h"
#include "kernels/ops/requirements.h"

namespace opkiln {
namespace {

class GroupQueryStep {
 public:
  explicit GroupQueryStep(const Arguments& in)
      : in_(in), heads_(in.Int("num_heads")), key_heads_(in.Int("kv_num_heads")) {}

  Results Define() {
    if (!IsSupported() || !ReadSizes()) return {};
    const Value last = CheckPosition(Reshape(in_[kLastPositions], {batch_, 1}), total_);
    // Prompts are padded on the right, and start the cache afresh.
    const Value start = total_ == tokens_
                            ? in_.builder().Fill(int64_t{0}, DType::kInt64, {batch_, 1})
                            : CheckPosition(last + (1 - tokens_), past_ + 1);
    if (appends_ && past_ > 0)
      in_.builder().program->checks.push_back(Guarded(Equal(start, past_), start).id());
    const Value q = Rotated(Normalised(Projection(kQuery), kQueryNorm, "q_norm_epsilon"), start);
    const Value k = Rotated(Normalised(Projection(kKey), kKeyNorm, "k_norm_epsilon"), start);
    const Value keys = Cached(kPastKeys, k, start);
    const Value values = Cached(kPastValues, Projection(kValue), start);
    if (!in_.ok()) return {};
    const Value queries = Arrange(SplitAxis(q, 2, heads_ / key_heads_), "bqhgd", "bhgqd");
    Value scores = SoftCapped(in_, ScaledScores(queries, Slice(keys, 2, 0, total_),
                                                ScaleUnlessZero(in_), DType::kFloat32));
    if (in_.Has(kBias) && in_.ok())
      scores = scores + Cast(BesideScores(in_[kBias], "attention_bias", scores), DType::kFloat32);
    if (!in_.ok()) return {};
    const Value weights = Visible(scores, start, last).Weights(Sink());
    const Value y = WeightedValues(weights, Slice(values, 2, 0, total_));
    return in_.ok() ? Results{JoinHeads(y), keys, values} : Results();
  }

 private:
  enum Input : uint8_t {
    kQuery,
    kKey,
    kValue,
    kPastKeys,
    kPastValues,
    kLastPositions,
    kTotal,
    kCos,
    kSin,
    kPositions,
    kBias,
    kSinks,
    kKeyScale,
    kValueScale,
    kQueryNorm,
    kKeyNorm,
    kQueryLengths,
  };

  bool IsSupported() const {
    const bool is_quantised = in_.Has(kKeyScale) || in_.Has(kValueScale) ||
                              in_.String("k_quant_type") != "NONE" ||
                              in_.String("v_quant_type") != "NONE";
    Unsupported(in_, is_quantised, "a quantised KV cache");
    Unsupported(in_, in_.Bool("sliding_window_cache"), "sliding_window_cache");
    Unsupported(in_, in_.Has(kQueryLengths), "query_seqlens");
    return Unsupported(in_, in_.Int("qk_output") != 0 || in_.outputs() > 3, "output_qk");
  }

  bool ReadSizes() {
    const Value query = in_[kQuery];
    in_.Require(query.rank() == 3, "query is ", ToString(query.desc()), ", but must have 3 axes");
    in_.Require(in_.Has(kKey) == in_.Has(kValue), "key and value must come together");
    in_.Require(in_.Has(kPastKeys) == in_.Has(kPastValues),
                "past_key and past_value must come together");
    in_.Require(heads_ > 0 && key_heads_ > 0 && heads_ % key_heads_ == 0, "num_heads is ", heads_,
                ", but must be a positive multiple of kv_num_heads, which is ", key_heads_);
    if (!in_.builder().Allows({heads_})) return false;
    const int64_t held = in_.Has(kKey) ? heads_ : heads_ + 2 * key_heads_;
    batch_ = query.size(0);
    tokens_ = query.size(1);
    head_size_ = query.size(2) / held;
    past_ = in_.Has(kPastKeys) && in_[kPastKeys].rank() == 4 ? in_[kPastKeys].size(2) : 0;
    total_ = in_.Int("total_sequence_length");
    in_.Require(head_size_ > 0 && query.size(2) % held == 0, "query is ", ToString(query.desc()),
                ", but its last axis must hold ", held, " heads");
    in_.Require(total_ >= tokens_ && tokens_ > 0, "total_sequence_length is ", total_,
                " and the query has ", tokens_, " tokens, but that must be from 1 to the total");
    in_.Require(in_[kLastPositions].elements() == batch_, "seqlens_k is ",
                ToString(in_.Desc(kLastPositions)), ", but the batch is of ", batch_);
    const int64_t window = in_.Int("local_window_size");
    in_.Require(window == -1 || (window > 0 && in_.Bool("causal")), "local_window_size is ", window,
                ", but must be -1, or if causal a count of keys");
    RequireShape(in_, kKey, "key", {batch_, tokens_, key_heads_ * head_size_});
    RequireShape(in_, kValue, "value", {batch_, tokens_, key_heads_ * head_size_});
    RequireShape(in_, kPastKeys, "past_key", {batch_, key_heads_, past_, head_size_});
    RequireShape(in_, kPastValues, "past_value", {batch_, key_heads_, past_, head_size_});
    RequireShape(in_, kSinks, "head_sink", {heads_});
    RequireShape(in_, kQueryNorm, "q_norm_weight", {head_size_});
    RequireShape(in_, kKeyNorm, "k_norm_weight", {head_size_});
    appends_ = in_.builder().target.leeway.guesses && in_.Has(kPastKeys) &&
               IsGrowable(in_[kPastKeys]) && total_ == past_ + tokens_;
    return in_.builder().Allows({batch_, heads_, std::max(total_, past_), head_size_});
  }

  // As "bqhd". Without a key, the query holds all three side by side.
  Value Projection(Input input) const {
    const Value all = SplitAxis(in_[in_.Has(input) ? input : kQuery], 2, head_size_);
    if (in_.Has(kKey)) return all;
    if (input == kQuery) return Slice(all, 2, 0, heads_);
    return Slice(all, 2, input == kKey ? heads_ : heads_ + key_heads_, key_heads_);
  }

  Value Normalised(Value x, Input weight, absl::string_view own_epsilon) const {
    if (!in_.Has(weight)) return x;
    const double epsilon = in_.Float(in_.Given(own_epsilon) ? own_epsilon : "qk_norm_epsilon");
    return Inline("RMSNormalization", {x, in_[weight]}, {{"epsilon", epsilon}});
  }

  // Of the positions given for a first prompt, only the very first counts.
  Value Positions(Value start) const {
    if (in_.Has(kPositions) && (total_ != tokens_ || in_[kPositions].elements() == 0))
      return in_[kPositions];
    const Value first =
        in_.Has(kPositions) ? AsIndex(View(in_[kPositions], {1, 1}, {{0, 0}})) : start;
    return first + in_.builder().Iota({1, tokens_}, 1);
  }

  Value Rotated(Value x, Value start) const {
    const bool has_angles = in_.Has(kCos) && in_.Has(kSin) && in_[kCos].rank() == 2;
    if (!in_.Bool("do_rotary") ||
        !in_.Require(has_angles, "do_rotary needs the matrices cos_cache and sin_cache")) {
      return x;
    }
    const Value positions = Positions(start);
    const Value turned = Inline("RotaryEmbedding",
                                {Arrange(x, "bqhd", "bhqd"), in_[kCos], in_[kSin],
                                 CheckPosition(positions, in_[kCos].size(0))},
                                {{"interleaved", in_.Int("rotary_interleaved")},
                                 {"rotary_embedding_dim", 2 * in_[kCos].size(1)}});
    return Arrange(turned, "bhqd", "bqhd");
  }

  // The cache "bhkd", with the new tokens "bqhd" from each sequence's start on.
  Value Cached(Input past, Value tokens, Value start) const {
    if (appends_)
      return dsl::Concat({in_[past], Arrange(Cast(tokens, tokens.dtype()), "bqhd", "bhqd")}, 2);
    const Shape shape{batch_, key_heads_, std::max(total_, past_), head_size_};
    const Value place = in_.builder().Iota(shape, 2);
    const auto rows_of = [&](Value x, Value row) {
      auto [source, window] = Unwrap(x);
      const int64_t stride = std::exchange(window.strides[2], 0);
      return Gather(source, shape, window, Clip(row, 0, x.size(2) - 1) * stride);
    };
    const Value token = place - Arrange(start, "bq", "bhqd");
    const Value fresh = rows_of(Arrange(Cast(tokens, tokens.dtype()), "bqhd", "bhqd"), token);
    const Value present = Select(token < tokens_, fresh, 0);
    return past_ == 0 ? present : Select(token < 0, rows_of(in_[past], place), present);
  }

  MaskedScores Visible(Value scores, Value start, Value last) const {
    const DType dtype = dsl::IndexDType(2 * total_);
    const auto each = [&](Value x) { return Cast(Arrange(x, "bq", "bhgqk"), dtype); };
    const Value key = in_.builder().Iota(scores.shape(), kKeyAxis, dtype);
    const Value own = each(start) + in_.builder().Iota(scores.shape(), kQueryAxis, dtype);
    const Value latest = in_.Bool("causal") ? Min(own, each(last)) : each(last);
    const int64_t window = std::min(in_.Int("local_window_size"), total_);
    MaskedScores masked{scores};
    masked.Keep(key <= latest);
    if (window >= 0) masked.Keep(key > own - window);
    return masked;
  }

  std::optional<Value> Sink() const {
    if (in_.Has(kSinks))
      return Cast(Reshape(in_[kSinks], {key_heads_, heads_ / key_heads_, 1, 1}), DType::kFloat32);
    if (in_.Int("smooth_softmax") == 1) return in_.builder().Fill(0.0, DType::kFloat32);
    return std::nullopt;
  }

  const Arguments& in_;
  const int64_t heads_;
  const int64_t key_heads_;
  int64_t batch_ = 0;
  // The tokens of this step, the room in the past cache, and the longest sequence.
  int64_t tokens_ = 0;
  int64_t past_ = 0;
  int64_t total_ = 0;
  int64_t head_size_ = 0;
  // Whether the plan guesses that no sequence is padded, so that a carried cache only grows.
  bool appends_ = false;
};

}  // namespace

Operator GroupQueryAttentionOperator() {
  const auto floats = [](absl::string_view name) {
    return InputDef{name, kUpToFloat32, Presence::kOptional};
  };
  const std::vector<absl::string_view> quantisations{"NONE", "PER_TENSOR", "PER_CHANNEL"};
  return {
      .name = "com.microsoft.GroupQueryAttention",
      .summary = "A decoder's attention, with rotary embedding and a KV cache for each sequence.",
      .inputs = {{"query", kUpToFloat32},
                 floats("key"),
                 floats("value"),
                 floats("past_key"),
                 floats("past_value"),
                 Separate("seqlens_k", kOnlyInt32),
                 Deciding("total_sequence_length", Presence::kRequired, AttributeType::kInt),
                 floats("cos_cache"),
                 floats("sin_cache"),
                 Separate("position_ids", kIntegers, Presence::kOptional),
                 floats("attention_bias"),
                 floats("head_sink"),
                 Separate("k_scale", kOnlyFloat32, Presence::kOptional),
                 Separate("v_scale", kOnlyFloat32, Presence::kOptional),
                 floats("q_norm_weight"),
                 floats("k_norm_weight"),
                 Separate("query_seqlens", kOnlyInt32, Presence::kOptional)},
      .outputs = {"output", "present_key", "present_value", "output_qk"},
      .attributes = {{"num_heads", AttributeType::kInt},
                     {"kv_num_heads", AttributeType::kInt},
                     {"scale", AttributeType::kFloat, 0.0},
                     {"softcap", AttributeType::kFloat, 0.0},
                     {"causal", AttributeType::kBool, 1},
                     {"local_window_size", AttributeType::kInt, -1},
                     {"do_rotary", AttributeType::kBool, 0},
                     {"rotary_interleaved", AttributeType::kBool, 0},
                     {"smooth_softmax", AttributeType::kInt, -1},
                     {"qk_norm_epsilon", AttributeType::kFloat, 1e-6},
                     Optional("q_norm_epsilon", AttributeType::kFloat),
                     Optional("k_norm_epsilon", AttributeType::kFloat),
                     {"qk_output", AttributeType::kInt, 0},
                     {"sliding_window_cache", AttributeType::kBool, 0},
                     Choice("k_quant_type", quantisations),
                     Choice("v_quant_type", quantisations),
                     Optional("kv_cache_bit_width", AttributeType::kInt)},
      .define = [](const Arguments& in) { return GroupQueryStep(in).Define(); },
      .layouts = Layouts::kRearranging};
}

}  // namespace opkiln

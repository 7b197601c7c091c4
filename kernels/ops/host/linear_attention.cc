#include <algorithm>
#include <cmath>

#include "kernels/ops/families.h"
#include "kernels/ops/host/host_values.h"
#include "kernels/ops/layers.h"
#include "kernels/ops/requirements.h"

namespace opkiln {
namespace {

// The sizes of a LinearAttention. Each key head has several query heads or several value heads.
struct LinearHeads {
  int64_t batch;
  int64_t length;
  int64_t keys;
  int64_t queries_per_key;
  int64_t values_per_key;
  int64_t key_size;
  int64_t value_size;

  int64_t values() const { return keys * values_per_key; }
};

std::optional<LinearHeads> ReadLinearHeads(const Arguments& in) {
  const int64_t queries = in.Int("q_num_heads");
  const int64_t keys = in.Int("kv_num_heads");
  const int64_t values = in.Bool("v_num_heads") ? in.Int("v_num_heads") : keys;
  if (!in.Require(std::min({queries, keys, values}) > 0 && queries % keys == 0 &&
                      values % keys == 0 && (!in.Bool("v_num_heads") || queries == keys),
                  "there are ", queries, " query, ", keys, " key and ", values,
                  " value heads, but the queries' must be a positive multiple of the keys', or "
                  "equal them where v_num_heads is such a multiple")) {
    return std::nullopt;
  }
  const auto head_size = [&](size_t input, absl::string_view name, int64_t heads) {
    const Value x = in[input];
    const bool fits = x.rank() == 3 && x.size(2) > 0 && x.size(2) % heads == 0;
    in.Require(fits, name, " is ", ToString(x.desc()), ", but must be [B, T, ", heads,
               " * head size]");
    return fits ? x.size(2) / heads : 0;
  };
  const int64_t key_size = head_size(0, "query", queries);
  const int64_t value_size = head_size(2, "value", values);
  if (!in.builder().Allows({std::max(queries, values), key_size, value_size})) return std::nullopt;
  const auto [batch, length] = std::pair(in[0].size(0), in[0].size(1));
  const auto per_token = [&](size_t input, absl::string_view name, int64_t usual, int64_t other) {
    const bool is_other = in.Has(input) && in[input].rank() == 3 && in[input].size(2) == other;
    RequireShape(in, input, name, {in[0].size(0), in[0].size(1), is_other ? other : usual});
  };
  const std::string& rule = in.String("update_rule");
  in.Require(in.Has(4) == rule.starts_with("gated"), "update_rule ", rule,
             in.Has(4) ? " takes no decay" : " needs decay");
  in.Require(in.Has(5) == rule.ends_with("delta"), "update_rule ", rule,
             in.Has(5) ? " takes no beta" : " needs beta");
  RequireShape(in, 1, "key", {batch, length, keys * key_size});
  RequireShape(in, 2, "value", {batch, length, values * value_size});
  RequireShape(in, 3, "past_state", {batch, values, key_size, value_size});
  per_token(4, "decay", values, values * key_size);
  per_token(5, "beta", values, 1);
  if (!in.ok()) return std::nullopt;
  return LinearHeads{batch, length, keys, queries / keys, values / keys, key_size, value_size};
}

// One token's output, and the state after it in float32. The token's number is an input, so all
// tokens share one plan. The axes are the batch, the key heads, each one's query or value heads,
// and the rows and the columns of a state.
Results LinearAttentionStep(const Arguments& in) {
  const std::optional<LinearHeads> heads = ReadLinearHeads(in);
  if (!heads || !RequireShape(in, 6, "token", {})) return {};
  const LinearHeads& h = *heads;
  const Shape stored{h.batch, h.values(), h.key_size, h.value_size};
  const Shape flat{h.batch, h.values() * h.queries_per_key * h.value_size};
  const Value past =
      in.Has(3) ? Cast(in[3], DType::kFloat32) : in.builder().Fill(0.0, DType::kFloat32, stored);
  if (in[0].elements() == 0) return {in.builder().Fill(0.0, in[0].dtype(), flat), past};

  const Value token = CheckIndex(in[6], h.length);
  const auto read = [&](size_t input, Shape shape) {
    const int64_t width = in[input].size(2);
    shape.insert(shape.begin(), h.batch);
    Window window = Window::Dense(shape);
    window.strides[0] = h.length * width;
    return Cast(Gather(in[input], shape, window, token * width), DType::kFloat32);
  };
  const AxisSet rows = AxisSet().set(3);
  const Value query = read(0, {h.keys, h.queries_per_key, h.key_size, 1});
  const Value key = read(1, {h.keys, 1, h.key_size, 1});
  Value update = read(2, {h.keys, h.values_per_key, 1, h.value_size});
  Value state = Reshape(past, {h.batch, h.keys, h.values_per_key, h.key_size, h.value_size});
  if (in.Has(4)) {
    state = state * Exp(read(4, {h.keys, h.values_per_key, in[4].size(2) / h.values(), 1}));
  }
  if (in.Has(5)) {
    const Value beta =
        read(5, in[5].size(2) == 1 ? Shape(4, 1) : Shape{h.keys, h.values_per_key, 1, 1});
    update = beta * (update - ReduceSum(state * key, rows));
  }
  state = MulAdd(key, update, state);
  const double scale =
      in.Float("scale") != 0 ? in.Float("scale") : 1 / std::sqrt(static_cast<double>(h.key_size));
  const Value output = ReduceSum(query * state, rows) * scale;
  return {RoundLater(Reshape(output, flat), in[0].dtype()), Reshape(state, stored)};
}

absl::StatusOr<RunValues> LinearAttention(HostArguments& in) {
  const TensorDesc& query = in[0].desc;
  // The first step refuses any other rank. It also gives the shapes where there is no token.
  const int64_t length = query.shape.size() == 3 ? query.shape[1] : 0;
  const bool is_empty = query.elements() == 0;
  const bool keeps_states = in.outputs() > 2;
  RunValues inputs(7);
  for (size_t i = 0; i < in.size(); ++i) inputs[i] = in.value(i);
  TensorList outputs;
  TensorList states;
  for (int64_t token = 0; token == 0 || (token < length && !is_empty); ++token) {
    ASSIGN_OR_RETURN(inputs[6], ScalarOf(in, token, DType::kInt64));
    ASSIGN_OR_RETURN(std::vector<RunTensor> step,
                     in.Call("LinearAttention.step", inputs, in.attributes(), 2));
    RETURN_IF_ERROR(Append(in, outputs, std::move(step[0])));
    if (keeps_states) RETURN_IF_ERROR(Append(in, states, step[1]));
    inputs[3] = std::move(step[1]);
  }
  const auto stacked = [&](const TensorList& list) {
    TensorDesc desc{list.tensors[0].desc.dtype, list.tensors[0].desc.shape};
    desc.shape.insert(desc.shape.begin() + 1, length);
    return is_empty ? in.Allocate(desc) : Join(in, list.tensors, 1, true);
  };
  RunValues results{RunValue(), std::move(inputs[3])};
  ASSIGN_OR_RETURN(results[0], stacked(outputs));
  if (keeps_states) {
    ASSIGN_OR_RETURN(results.emplace_back(), stacked(states));
  }
  const DType of_state = in[in.Has(3) ? 3 : 0].desc.dtype;
  for (size_t i = 1; i < results.size() && of_state != DType::kFloat32; ++i) {
    ASSIGN_OR_RETURN(std::vector<RunTensor> cast,
                     in.Call("Cast", {results[i]}, {{"to", std::string(Name(of_state))}}));
    results[i] = std::move(cast[0]);
  }
  return results;
}

}  // namespace

Operator LinearAttentionOperator() {
  constexpr DTypeSet kDTypes = kHalfFloats | DTypeSet{DType::kFloat32};
  Operator op = HostOperator(
      "LinearAttention",
      "For each token, decays a state, adds key times value to it, and multiplies the query by it.",
      {{"query", kDTypes},
       {"key", kDTypes},
       {"value", kDTypes},
       {"past_state", kDTypes, Presence::kOptional},
       {"decay", kDTypes, Presence::kOptional},
       {"beta", kDTypes, Presence::kOptional}},
      {"output", "present_state", "states"},
      {{"q_num_heads", AttributeType::kInt},
       {"kv_num_heads", AttributeType::kInt},
       {"v_num_heads", AttributeType::kInt, 0},
       Choice("update_rule", {"gated_delta", "linear", "gated", "delta"}),
       {"scale", AttributeType::kFloat, 0.0},
       {"chunk_size", AttributeType::kInt, 64}},
      LinearAttention);
  op.required_outputs = 2;
  op.parts = {{.name = "LinearAttention.step",
               .inputs = op.inputs,
               .outputs = {"output", "state"},
               .attributes = op.attributes,
               .define = LinearAttentionStep,
               .layouts = Layouts::kRearranging}};
  op.parts[0].inputs.push_back(Separate("token", {DType::kInt64}));
  return op;
}

}  // namespace opkiln

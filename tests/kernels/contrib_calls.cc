#include "tests/kernels/contrib_calls.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"

namespace opkiln::test {
namespace {

using Shapes = std::vector<Shape>;

class ContribFitter {
 public:
  ContribFitter(Graph& graph, const SizeDraws& draws)
      : graph_(graph), node_(graph.nodes[0]), draws_(draws) {}

  Shapes Fit(absl::string_view op) {
    if (op == "Attention" || op == "QAttention") return SelfAttention(op == "QAttention");
    if (op == "MultiHeadAttention") return MultiHead();
    if (op == "GroupQueryAttention") return GroupQuery();
    if (op == "RotaryEmbedding") return Rotary();
    if (absl::EndsWith(op, "EmbedLayerNormalization")) return Embedding(op.front() == 'Q');
    if (absl::StartsWith(op, "Skip") || absl::EndsWith(op, "Gelu")) return Biased(op);
    if (absl::EndsWith(op, "Conv") || absl::EndsWith(op, "AveragePool")) return Windowed(op);
    if (op == "MatMulNBits") return NBits();
    if (op == "MatMulBnb4") return Bnb4();
    if (op == "GatherBlockQuantized") return BlockGather();
    if (absl::StrContains(op, "MatMul") || absl::EndsWith(op, "Gemm")) return Product(op);
    if (op == "QLinearConcat") return Concatenated();
    if (absl::StartsWith(op, "QLinear")) return Elementwise(op);
    if (op == "Pack" || op == "Unpack") return Words(op == "Unpack");
    if (op == "Unpack4Bit" || op == "DequantizePacked") return Payload(op == "Unpack4Bit");
    return {};
  }

 private:
  // Sizes that are multiplied here must not overflow.
  int64_t Few() const { return std::min<int64_t>(draws_.small(), 1 << 6); }
  int64_t Small() const { return draws_.small(); }
  int64_t Size() const { return draws_.size(); }
  int64_t OneOf(const Shape& choices) const { return choices[draws_.below(choices.size())]; }

  bool Has(size_t input) const { return node_.inputs[input].has_value(); }
  DType& DTypeOf(size_t input) { return graph_.inputs[node_.inputs[input]->index].desc.dtype; }
  bool IsSet(const std::string& flag) const {
    return node_.attributes.contains(flag) && node_.attributes[flag] == Attribute(1);
  }
  void Set(const std::string& name, Attribute value) { node_.attributes[name] = std::move(value); }
  void Unset(std::initializer_list<std::string> names) {
    for (const std::string& name : names) node_.attributes.erase(name);
  }
  void Omit(std::initializer_list<size_t> inputs) {
    for (size_t input : inputs) node_.inputs[input].reset();
  }
  void Give(size_t input, DType dtype) {
    node_.inputs.resize(std::max(node_.inputs.size(), input + 1));
    node_.inputs[input] = Graph::Edge{.index = static_cast<int>(graph_.inputs.size())};
    graph_.inputs.push_back({{dtype}});
  }
  void Pair(size_t first, size_t second) {
    if (!Has(first) || !Has(second)) Omit({first, second});
  }
  void MatchDType(size_t input, size_t like) {
    if (Has(input)) DTypeOf(input) = DTypeOf(like);
  }

  Shapes SelfAttention(bool is_quantised) {
    const Shape x{Small(), Size(), Size()};
    const Shape past{2, x[0], Few(), Small(), Size()};
    const int64_t width = 3 * past[2] * past[4];
    const int64_t keys = x[1] + (Has(is_quantised ? 8 : 4) ? past[3] : 0);
    const Shape mask = draws_.below(2) == 0 ? Shape{x[0], keys} : Shape{OneOf({1, 2}) * x[0]};
    Set("num_heads", past[2]);
    Unset({"do_rotary", "past_present_share_buffer", "qkv_hidden_sizes"});
    if (is_quantised) {
      MatchDType(6, 0);
      MatchDType(7, 1);
      return {x, {x[2], width}, {width}, {}, {width}, mask, {}, {width}, past};
    }
    Omit({6});
    return {x, {x[2], width}, {width}, mask, past, {1, past[2], x[1], keys}};
  }

  Shapes MultiHead() {
    const Shape past{Small(), Few(), Size(), Size()};
    const Shape x{past[0], Size(), past[1] * past[3]};
    Give(1, DTypeOf(0));
    Give(2, DTypeOf(0));
    Pair(6, 7);
    Omit({8, 9});
    Set("num_heads", past[1]);
    const int64_t keys = x[1] + (Has(6) ? past[2] : 0);
    return {x, x, x, {3 * x[2]}, {x[0], x[1], keys}, {x[0], 1, x[1], keys}, past, past};
  }

  Shapes GroupQuery() {
    const Shape past{Small(), Few(), Size(), 2 * std::min<int64_t>(Size(), 1 << 30)};
    const int64_t heads = past[1] * Few();
    const int64_t tokens = Size();
    const int64_t total = tokens + OneOf({0, past[2]});
    Pair(1, 2);
    Pair(3, 4);
    Omit({12, 13, 16});
    Unset({"qk_output", "sliding_window_cache", "k_quant_type", "v_quant_type"});
    Set("num_heads", heads);
    Set("kv_num_heads", past[1]);
    Set("total_sequence_length", total);
    const Shape query{past[0], tokens, (heads + (Has(1) ? 0 : 2 * past[1])) * past[3]};
    const Shape key{past[0], tokens, past[1] * past[3]};
    const Shape table{total, past[3] / 2};
    return {query,
            key,
            key,
            past,
            past,
            {past[0]},
            {},
            table,
            table,
            {past[0], tokens},
            {1, heads, tokens, total},
            {heads},
            {},
            {},
            {past[3]},
            {past[3]}};
  }

  Shapes Rotary() {
    const Shape x{Small(), Small(), Size(), 2 * Size()};
    Unset({"scale", "is_packed_batching"});
    const Shape table{x[2] + 2, x[3] / 2};
    return {x, draws_.below(2) == 0 ? Shape{1} : Shape{x[0], x[2]}, table, table};
  }

  Shapes Embedding(bool is_quantised) {
    const Shape ids{Small(), Size()};
    const int64_t width = Size();
    Pair(1, 4);
    Shapes shapes{ids, ids, {Size(), width}, {ids[1], width}, {2, width}, {width}, {width}, ids};
    if (is_quantised) Give(10, DType::kFloat32);
    shapes.resize(is_quantised ? 18 : 9, is_quantised ? Shape() : ids);
    return shapes;
  }

  Shapes Biased(absl::string_view op) {
    const Shape x{Small(), Size(), Size()};
    const Shape row{x[2]};
    return {x, absl::StartsWith(op, "Skip") ? x : row, row, row, row};
  }

  Shapes Windowed(absl::string_view op) {
    const int64_t groups = OneOf({1, 1, 3});
    const Shape w{groups * OneOf({1, Size()}), OneOf({1, Size()}), Small(), Small()};
    const Shape x{Small(), groups * w[1], Size(), Size()};
    Unset({"auto_pad", "dilations", "pads", "strides", "activation_params"});
    if (op != "QLinearGlobalAveragePool") Set("kernel_shape", std::vector{w[2], w[3]});
    if (absl::EndsWith(op, "Pool")) {
      Elementwise(op);
      return {x, {}, {}, {}, {}};
    }
    Set("group", groups);
    if (op == "QLinearConv") {
      MatchDType(2, 0);
      MatchDType(5, 3);
      return {x, {}, {}, w, {w[0]}, {w[0]}, {}, {}, {w[0]}};
    }
    if (draws_.below(2) == 0) Set("activation_params", std::vector{0.25, 0.5});
    return {x, w, {w[0]}, {x[0], w[0], x[2] - w[2] + 1, x[3] - w[3] + 1}};
  }

  Shapes Product(absl::string_view op) {
    Shape a{Size(), Size()};
    Shape b{a[1], Size()};
    const Shape columns{b[1]};
    if (IsSet("transA")) std::ranges::reverse(a);
    if (IsSet("transB")) std::ranges::reverse(b);
    if (op == "FusedMatMul") {
      a.insert(a.begin() + (IsSet("transBatchA") ? 1 : 0), 3);
      b.insert(b.begin() + (IsSet("transBatchB") ? 1 : 0), 3);
    }
    if (absl::StartsWith(op, "Fused")) return {a, b, columns};
    if (op == "DynamicQuantizeMatMul") {
      MatchDType(3, 1);
      return {a, b, columns, columns, columns};
    }
    if (op == "MatMulIntegerToFloat") {
      MatchDType(4, 0);
      MatchDType(5, 1);
      return {a, b, {}, columns, {}, columns, columns};
    }
    MatchDType(2, 0);
    MatchDType(5, 3);
    return {a, {}, {}, b, columns, columns, op == "QGemm" ? columns : Shape(), {}, {}};
  }

  Shapes NBits() {
    const Shape a{Size(), Size()};
    const int64_t bits = OneOf({2, 4, 4, 8});
    const int64_t block = OneOf({16, 32});
    const Shape scales{Size(), CeilDiv(a[1], block)};
    node_.attributes = {{"K", a[1]}, {"N", scales[0]}, {"bits", bits}, {"block_size", block}};
    Shape zeros = scales;
    if (Has(3) && DTypeOf(3) == DType::kUint8) zeros[1] = CeilDiv(scales[1] * bits, 8);
    return {a, {scales[0], scales[1], block * bits / 8}, scales, zeros, {a[1]}, {scales[0]}};
  }

  Shapes Bnb4() {
    const Shape a{Size(), Size()};
    const int64_t columns = Size();
    node_.attributes = {
        {"K", a[1]}, {"N", columns}, {"block_size", 16}, {"quant_type", OneOf({0, 1})}};
    int64_t codes = 0;
    if (__builtin_mul_overflow(a[1], columns, &codes)) return {};
    return {a, {CeilDiv(codes, 2)}, {CeilDiv(codes, 16)}};
  }

  Shapes BlockGather() {
    const bool is_unpacked = IsSet("unpacked");
    const int64_t bits = is_unpacked ? 8 : OneOf({2, 4, 8});
    const Shape data{Size(), Size()};
    const int64_t blocks = CeilDiv(data[1] * 8 / bits, 16);
    node_.attributes = {{"bits", bits}, {"block_size", 16}, {"unpacked", is_unpacked ? 1 : 0}};
    MatchDType(3, 0);
    return {data, {Small(), Size()}, {data[0], blocks}, {data[0], CeilDiv(blocks * bits, 8)}};
  }

  Shapes Concatenated() {
    const int64_t rows = Size();
    for (size_t input = 2; input < 8; ++input)
      Give(input, input % 3 == 0 ? DType::kFloat32 : DTypeOf(1));
    Set("axis", 1);
    return {{}, {}, {rows, Size()}, {}, {}, {rows, Size()}, {}, {}};
  }

  // Each tensor has one scale and one zero point.
  Shapes Elementwise(absl::string_view op) {
    const size_t first = op == "QLinearWhere" ? 1 : 0;
    Shapes shapes(node_.inputs.size());
    shapes[0] = shapes[first] = {Small(), Size(), Size()};
    if (shapes.size() > 5) shapes[first + 3] = {shapes[0].back()};
    for (size_t input = first; input < shapes.size(); ++input) {
      if (Has(input) && !IsFloat(DTypeOf(input))) MatchDType(input, first);
    }
    return shapes;
  }

  Shapes Words(bool unpacks) {
    const int64_t count = Size();
    // Five digits of radix 3 take 8 bits.
    const int64_t bits = OneOf({1, 3, 8});
    node_.attributes = {{"bits", bits}};
    if (bits == 8) node_.attributes = {{"radix", 3}, {"group_size", 5}};
    if (!unpacks) {
      Set("output_type", draws_.below(2) == 0 ? "uint8" : "uint32");
      return {{Size(), count}};
    }
    Set("count", count);
    const int64_t groups = bits == 8 ? CeilDiv(count, 5) : count;
    return {{Size(), CeilDiv(groups * bits, int64_t{8} * SizeOf(DTypeOf(0)))}};
  }

  Shapes Payload(bool of_nibbles) {
    const int64_t rows = Few();
    const int64_t size = std::min<int64_t>(Size(), int64_t{1} << 40);
    if (of_nibbles) {
      Set("shape", std::vector{rows, size});
      return {{CeilDiv(rows * size, 2)}};
    }
    const bool is_long = draws_.below(2) == 0;
    Set("format", is_long ? "gguf:q4_k" : "gguf:iq4_nl");
    Set("shape", std::vector{rows, size * (is_long ? 256 : 32)});
    return {{rows * size * (is_long ? 144 : 18)}};
  }

  Graph& graph_;
  Graph::Node& node_;
  const SizeDraws& draws_;
};

}  // namespace

std::vector<Shape> FitContrib(Graph& graph, const SizeDraws& draws) {
  absl::string_view op = graph.nodes[0].op;
  const bool is_ours = absl::ConsumePrefix(&op, "com.microsoft.") ||
                       absl::StartsWith(op, "QLinear") || absl::StartsWith(op, "Unpack") ||
                       op == "Pack" || op == "DequantizePacked";
  return is_ours ? ContribFitter(graph, draws).Fit(op) : Shapes();
}

}  // namespace opkiln::test

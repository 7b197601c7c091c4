#include "service/models/input_patterns.h"

#include <algorithm>
#include <optional>

#include "absl/strings/match.h"

namespace opkiln {
namespace {

// The number of the graph's input or weight that each node's results mostly follow from. That is
// its first operand's, unless only a later operand follows from an input.
class Lineage {
 public:
  explicit Lineage(const Composite& graph) : inputs_(std::ssize(graph.inputs)) {
    for (const Graph::Node& node : graph.nodes) {
      std::optional<int> source;
      for (const std::optional<Graph::Edge>& edge : node.inputs) {
        const std::optional<int> other = Of(edge);
        if (!source || (IsWeight(source) && IsInput(other))) source = other;
      }
      by_node_.push_back(node.op == "Shape" ? std::nullopt : source);
    }
  }

  std::optional<int> Of(const std::optional<Graph::Edge>& edge) const {
    if (!edge) return std::nullopt;
    return edge->node ? by_node_[*edge->node] : edge->index;
  }
  bool IsInput(std::optional<int> source) const { return source && *source < inputs_; }
  bool IsWeight(std::optional<int> source) const { return source && *source >= inputs_; }

 private:
  const int64_t inputs_;
  std::vector<std::optional<int>> by_node_;
};

int64_t GroupsOf(const Graph::Node& node) {
  const auto found = node.attributes.find("group");
  const auto* groups =
      found != node.attributes.end() ? std::get_if<int64_t>(&found->second) : nullptr;
  return groups != nullptr ? std::clamp<int64_t>(*groups, 1, INT32_MAX) : 1;
}

// The pattern of a node's first or second operand, where the other is this weight.
std::optional<TensorDesc> PatternBeside(const Graph::Node& node, bool is_first,
                                        const TensorDesc& weight, bool is_transposed) {
  if (absl::StartsWith(node.op, "Gather") && !is_first) return {{DType::kInt64, {kAnySize}}};
  const Shape& sizes = weight.shape;
  if (sizes.size() < 2) return std::nullopt;
  DType dtype = IsFloat(weight.dtype) ? weight.dtype : DType::kFloat32;
  if (absl::EndsWith(node.op, "Integer")) dtype = DType::kUint8;
  if (absl::StartsWith(node.op, "Conv") && is_first) {
    Shape shape(sizes.size(), kAnySize);
    const int64_t channels = std::min<int64_t>(sizes[1], INT32_MAX) * GroupsOf(node);
    shape[1] = node.op == "ConvTranspose" ? sizes[0] : channels;
    return {{dtype, shape}};
  }
  if (!absl::StartsWith(node.op, "MatMul") && node.op != "Gemm") return std::nullopt;
  const int64_t terms = sizes[sizes.size() - (is_first != is_transposed ? 2 : 1)];
  return {{dtype, is_first ? Shape{kAnySize, terms} : Shape{terms, kAnySize}}};
}

// The sizes that a Reshape gives its result, if they are an attribute or a weight.
std::optional<Shape> FixedSizesOf(const Graph::Node& reshape, const LoadedGraph& graph) {
  if (const auto found = reshape.attributes.find("shape"); found != reshape.attributes.end()) {
    const auto* sizes = std::get_if<std::vector<int64_t>>(&found->second);
    return sizes != nullptr ? std::optional(Shape(sizes->begin(), sizes->end())) : std::nullopt;
  }
  if (reshape.inputs.size() < 2 || !reshape.inputs[1] || reshape.inputs[1]->node)
    return std::nullopt;
  const int64_t weight = reshape.inputs[1]->index - std::ssize(graph.composite->inputs);
  if (weight < 0) return std::nullopt;
  const ResidentTensor& sizes = *graph.copies.front()[weight];
  if (sizes.desc.dtype != DType::kInt64 || sizes.desc.elements() > kMaxRank) return std::nullopt;
  Shape shape(sizes.desc.elements());
  std::copy_n(sizes.contents.data(), sizes.desc.bytes(),
              reinterpret_cast<std::byte*>(shape.data()));
  return shape;
}

// An input that is reshaped at once may as well have the new shape.
void GuessFromReshapes(const LoadedGraph& graph, std::vector<std::optional<TensorDesc>>& guesses) {
  for (const Graph::Node& node : graph.composite->nodes) {
    if (node.op != "Reshape" || node.inputs.empty() || !node.inputs[0]) continue;
    const auto [source, index] = *node.inputs[0];
    if (source || index >= std::ssize(guesses)) continue;
    std::optional<Shape> shape = FixedSizesOf(node, graph);
    if (!shape) continue;
    std::ranges::replace(*shape, 0, kAnySize);
    guesses[index] = {guesses[index] ? guesses[index]->dtype : DType::kFloat32, *shape};
  }
}

// With `fills_free_axes`, a guessed size also takes the place of a declared axis that is free.
InputPatterns Guess(const LoadedGraph& graph, bool is_transposed, bool fills_free_axes) {
  const Composite& composite = *graph.composite;
  const Lineage lineage(composite);
  std::vector<std::optional<TensorDesc>> guesses(composite.inputs.size());
  for (const Graph::Node& node : composite.nodes) {
    for (size_t side = 0; side < 2 && node.inputs.size() >= 2; ++side) {
      const std::optional<int> input = lineage.Of(node.inputs[side]);
      const std::optional<int> other = lineage.Of(node.inputs[1 - side]);
      if (!lineage.IsInput(input) || !lineage.IsWeight(other) || guesses[*input]) continue;
      const TensorDesc& weight = graph.copies.front()[*other - guesses.size()]->desc;
      guesses[*input] = PatternBeside(node, side == 0, weight, is_transposed);
    }
  }
  GuessFromReshapes(graph, guesses);
  InputPatterns patterns;
  for (const Composite::Input& input : composite.inputs) {
    const TensorDesc usual{input.decides_shape ? DType::kInt64 : DType::kFloat32, {1}};
    const TensorDesc guess = guesses[patterns.size()].value_or(usual);
    Shape shape = input.shape ? input.shape->sizes : guess.shape;
    const bool fills = fills_free_axes && guesses[patterns.size()];
    for (size_t back = 1; fills && back <= std::min(shape.size(), guess.shape.size()); ++back) {
      int64_t& size = shape[shape.size() - back];
      if (size == kAnySize) size = guess.shape[guess.shape.size() - back];
    }
    patterns.push_back({input.dtype.value_or(guess.dtype), shape});
  }
  return patterns;
}

}  // namespace

std::vector<InputPatterns> GuessInputPatterns(const LoadedGraph& graph) {
  return {Guess(graph, false, false), Guess(graph, false, true), Guess(graph, true, true)};
}

}  // namespace opkiln

#include "kernels/lower/weight_packings.h"

#include <algorithm>
#include <deque>
#include <map>
#include <optional>

#include "kernels/ir/window.h"
#include "kernels/lower/constant_evaluator.h"

namespace opkiln {
namespace {

// A weight, or a permutation of its axes, on its way to a product.
struct WeightView {
  DType dtype;
  Shape shape;
  Shape strides;
  bool of_nibbles = false;
  // The axis along which blocks of it share a scale.
  std::optional<int64_t> block_axis;
};

int64_t IntOr(const Graph::Node& node, const std::string& name, int64_t otherwise) {
  const auto found = node.attributes.find(name);
  const int64_t* value =
      found == node.attributes.end() ? nullptr : std::get_if<int64_t>(&found->second);
  return value != nullptr ? *value : otherwise;
}

// `order` has the axes of the terms, and then that of the columns.
std::optional<Packing> PackingAlong(const WeightView& weight, const Shape& order) {
  if (weight.shape.size() != order.size()) return std::nullopt;
  const Shape sizes = Permute(weight.shape, order);
  int64_t group = SizeOf(weight.dtype) == 1 ? kByteTerms : 1;
  if (weight.of_nibbles) group = Packing::kNibbleTerms;
  // Only a matrix is decoded as it is multiplied, and only if its blocks run along the terms.
  const bool is_decodable = order.size() == 2 && weight.block_axis.value_or(order[0]) == order[0];
  if ((weight.of_nibbles || weight.block_axis) && !is_decodable) return std::nullopt;
  if (sizes[sizes.size() - 2] % group != 0 || sizes.back() == NumElements(sizes))
    return std::nullopt;
  return Packing::Of(sizes, Permute(weight.strides, order), group);
}

// Float images of two or three axes are blocked. Others have their channels last.
std::optional<Packing> PackingOfFilters(WeightView filters) {
  const auto rank = std::ssize(filters.shape);
  if (rank < 3 || filters.dtype == DType::kFloat16) return std::nullopt;
  Shape order;
  if (filters.dtype == DType::kFloat32 && rank > 3) {
    if (filters.shape[0] % kCubeLanes != 0 || filters.shape[1] % kCubeLanes != 0)
      return std::nullopt;
    filters.shape.push_back(filters.shape[1] / kCubeLanes);
    filters.shape[1] = kCubeLanes;
    filters.strides.push_back(filters.strides[1] * kCubeLanes);
    order.push_back(rank);
  }
  for (int64_t axis = 2; axis < rank; ++axis) order.push_back(axis);
  order.insert(order.end(), {1, 0});
  return PackingAlong(filters, order);
}

// Its codes and its scales each have a row for each column of the product.
std::optional<Packing> PackingOfNBits(const Graph::Node& node, const WeightView& weight) {
  const int64_t columns = IntOr(node, "N", 0);
  const int64_t elements = NumElements(weight.shape);
  if (columns <= 0 || weight.of_nibbles || elements % columns != 0 ||
      weight.strides != Window::Dense(weight.shape).strides)
    return std::nullopt;
  const Shape shape{columns, elements / columns};
  return PackingAlong({weight.dtype, shape, Window::Dense(shape).strides}, {1, 0});
}

std::optional<Packing> PackingForProduct(const Graph::Node& node, size_t input,
                                         const WeightView& weight) {
  const auto is = [&](absl::string_view op, size_t position) {
    return node.op == op && input == position;
  };
  if (is("com.microsoft.MatMulNBits", 1) || is("com.microsoft.MatMulNBits", 2))
    return PackingOfNBits(node, weight);
  if (is("Conv", 1) || is("ConvInteger", 1) || is("QLinearConv", 3))
    return IntOr(node, "group", 1) == 1 ? PackingOfFilters(weight) : std::nullopt;
  if (is("MatMul", 1) || is("Gemm", 1) || is("MatMulInteger", 1) || is("QLinearMatMul", 3) ||
      is("com.microsoft.QGemm", 3) || is("com.microsoft.MatMulIntegerToFloat", 1) ||
      is("com.microsoft.DynamicQuantizeMatMul", 1) || is("com.microsoft.Attention", 1)) {
    return PackingAlong(weight, IntOr(node, "transB", 0) != 0 ? Shape{1, 0} : Shape{0, 1});
  }
  return std::nullopt;
}

// No node has been checked yet, so the shape may be anything.
std::optional<WeightView> NibblesOf(const Graph::Node& unpacking, const WeightView& bytes) {
  const auto found = unpacking.attributes.find("shape");
  const auto* sizes = found == unpacking.attributes.end()
                          ? nullptr
                          : std::get_if<std::vector<int64_t>>(&found->second);
  if (sizes == nullptr || sizes->size() != 2 || bytes.shape.size() != 1 || bytes.of_nibbles ||
      bytes.dtype != DType::kUint8) {
    return std::nullopt;
  }
  const Shape shape(sizes->begin(), sizes->end());
  const int64_t count = 2 * bytes.shape[0];
  if (shape[0] <= 0 || count % shape[0] != 0 || count / shape[0] != shape[1]) return std::nullopt;
  return WeightView{bytes.dtype, shape, Window::Dense(shape).strides, /*of_nibbles=*/true};
}

// Follows each weight to the products that read it.
class PackingChooser {
 public:
  explicit PackingChooser(const Composite& graph) : graph_(graph) {
    for (int number = 0; number < std::ssize(graph.nodes); ++number) {
      const Graph::Node& node = graph.nodes[number];
      for (size_t input = 0; input < node.inputs.size(); ++input) {
        if (node.inputs[input]) readers_.insert({*node.inputs[input], {&node, input}});
      }
      for (const Graph::Body& body : node.bodies) {
        for (size_t i = 0; i < body.captures.size(); ++i)
          readers_.insert(
              {body.captures[i], {nullptr, body.captures.size() - i, body.graph.get()}});
      }
    }
    for (const Composite::Output& output : graph.outputs) readers_.insert({output.edge, {}});
  }

  // Clears `is_possible` unless all readers of the edge want `packing`, which the first one sets.
  void Follow(Graph::Edge edge, const WeightView& weight, std::optional<Packing>& packing,
              bool& is_possible, int depth = 0) {
    constexpr int kDeepest = 8;
    is_possible = is_possible && depth < kDeepest;
    const auto [first, end] = readers_.equal_range(edge);
    for (auto each = first; each != end && is_possible; ++each) {
      const auto& [node, input, body] = each->second;
      if (body != nullptr) {
        const auto index = static_cast<int>(body->inputs.size() + body->weights.size() - input);
        bodies_.try_emplace(body, *body)
            .first->second.Follow({.index = index}, weight, packing, is_possible, depth + 1);
      } else if (const auto passed =
                     node != nullptr ? PassedOn(*node, input, weight) : std::nullopt) {
        Follow({node - graph_.nodes.data(), 0}, *passed, packing, is_possible, depth + 1);
      } else {
        const auto wanted =
            node != nullptr ? PackingForProduct(*node, input, weight) : std::nullopt;
        is_possible = wanted && packing.value_or(*wanted) == *wanted;
        packing = wanted;
      }
    }
  }

 private:
  // A node and its input, or a body and how far from the end of its inputs, or else an output.
  struct Reader {
    const Graph::Node* node = nullptr;
    size_t input = 0;
    const Composite* body = nullptr;
  };

  // The weight behind the node's result, if a product looks through the node.
  static std::optional<WeightView> PassedOn(const Graph::Node& node, size_t input,
                                            WeightView weight) {
    if (node.op == "DequantizeLinear" && IntOr(node, "block_size", 0) > 0 && input <= 1) {
      const int64_t axis = IntOr(node, "axis", 1);
      weight.block_axis = axis < 0 ? axis + std::ssize(weight.shape) : axis;
      return weight;
    }
    if (input != 0) return std::nullopt;
    if (node.op == "Unpack4Bit") return NibblesOf(node, weight);
    if (node.op == "Transpose" && weight.shape.size() == 2) {
      const auto order = node.attributes.find("perm");
      if (order != node.attributes.end() && order->second != Attribute(std::vector<int64_t>{1, 0}))
        return std::nullopt;
      std::ranges::reverse(weight.shape);
      std::ranges::reverse(weight.strides);
      if (weight.block_axis) weight.block_axis = 1 - std::clamp<int64_t>(*weight.block_axis, -1, 2);
      return weight;
    }
    const bool passes = node.op == "Identity" || node.op == "DequantizeLinear" ||
                        (node.op == "Cast" && weight.dtype == DType::kFloat16);
    return passes ? std::optional(std::move(weight)) : std::nullopt;
  }

  const Composite& graph_;
  std::multimap<Graph::Edge, Reader> readers_;
  std::map<const Composite*, PackingChooser> bodies_;
};

}  // namespace

std::vector<std::shared_ptr<const Packing>> ChoosePackings(const Composite& graph,
                                                           const std::vector<TensorDesc>& weights,
                                                           Multiplier multiplier) {
  // Matrices have a layout of their own for bytes, and so have pairs for bfloat16.
  const DTypeSet floats{DType::kFloat32, DType::kFloat16};
  const DTypeSet dtypes =
      multiplier == Multiplier::kMatrices ? floats : floats | DTypeSet{DType::kInt8, DType::kUint8};
  std::optional<PackingChooser> chooser;
  std::vector<std::shared_ptr<const Packing>> packings(weights.size());
  // Each call copies all these pointers, which is quicker if they have one owner.
  const auto all = std::make_shared<std::deque<Packing>>();
  for (size_t i = 0; i < weights.size(); ++i) {
    const TensorDesc& desc = weights[i];
    if (desc.elements() <= kLargestFolded || desc.format != Format::kNd ||
        !dtypes.Contains(desc.dtype))
      continue;
    if (!chooser) chooser.emplace(graph);
    std::optional<Packing> packing;
    bool is_possible = true;
    chooser->Follow({.index = static_cast<int>(graph.inputs.size() + i)},
                    {desc.dtype, desc.shape, Window::Dense(desc.shape).strides}, packing,
                    is_possible);
    // A weight is charged by its own size, so its padding must be next to nothing.
    if (is_possible && packing && packing->elements() - desc.elements() <= desc.elements() / 64)
      packings[i] = {all, &all->emplace_back(*std::move(packing))};
  }
  return packings;
}

}  // namespace opkiln

#include "tests/kernels/calls.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/match.h"
#include "kernels/tensor/layout.h"
#include "tests/kernels/contrib_calls.h"

namespace opkiln::test {
namespace {

using Ints = std::vector<int64_t>;

class Drawer {
 public:
  Drawer(Numbers numbers, Chooser below)
      : wild_(numbers != Numbers::kUsual), huge_(numbers == Numbers::kHuge), below_(below) {}

  Graph Call(const Operator& op, DType dtype) {
    shape_ = AnyShape();
    related_ = RelatedShape();
    Graph graph{.nodes = {{.op = std::string(op.name)}}};
    Graph::Node& node = graph.nodes[0];
    for (const InputDef& def : op.inputs) {
      if (def.presence == Presence::kOptional && Below(2) == 0) {
        node.inputs.emplace_back();
      } else if (def.role == InputRole::kDecidesShape) {
        node.inputs.emplace_back();
        node.attributes[std::string(def.attribute())] = Value({def.name, def.type});
      } else {
        for (int i = def.presence == Presence::kVariadic ? 2 : 1; i > 0; --i)
          AddInput(def, dtype, graph);
      }
    }
    for (const AttributeDef& def : op.attributes) {
      const bool is_required = !def.default_value && !def.optional;
      if (is_required || Below(3) == 0) node.attributes[std::string(def.name)] = Value(def);
    }
    if (!wild_ || Below(4) > 0) Fit(op.name, graph);
    if (huge_) Vary(op, graph);
    return graph;
  }

 private:
  size_t Below(size_t limit) { return below_(limit); }

  template <typename T>
  T OneOf(const std::vector<T>& choices) {
    return choices[Below(choices.size())];
  }

  // Near a power of two, of any size from those that a device holds to the limit of 2^48.
  int64_t Huge() {
    const int bits = OneOf<int>({8, 12, 13, 16, 16, 18, 20, 24, 28, 31, 32, 36, 40, 47, 48});
    return (int64_t{1} << bits) + OneOf<int64_t>({-1, 0, 0, 1});
  }
  int64_t OrHuge(int64_t usual, size_t odds) { return huge_ && Below(odds) == 0 ? Huge() : usual; }

  // What else decides how a node is lowered.
  void Vary(const Operator& op, Graph& graph) {
    graph.nodes[0].outputs = static_cast<int64_t>(Below(op.outputs.size() + 1));
    for (Graph::Input& input : graph.inputs) input.is_resident = Below(4) == 0;
  }

  // These operators need shapes and lists that chance would seldom give.
  void Fit(absl::string_view op, Graph& graph) {
    if (op.substr(0, 6) == "MatMul" || op == "Gemm") FitProduct(graph);
    if (op.substr(0, 4) == "Conv" || op == "MaxPool" || op == "AveragePool" || op == "LpPool")
      FitWindows(graph);
    if (op == "GridSample" || op == "AffineGrid") FitGrid(graph);
    if (op == "DeformConv" || op == "Col2Im" || op == "MaxUnpool") FitBlocks(graph);
    if (op == "CausalConvWithState") FitCausalConv(graph);
    if (absl::EndsWith(op, "Loss")) FitLabels(graph);
    if (op == "Einsum") FitEinsum(graph);
    if (op == "Resize") FitResize(graph);
    if (op == "Attention") FitAttention(graph);
    if (op == "RotaryEmbedding") FitRotary(graph);
    if (huge_ && absl::EndsWith(op, "Normalization")) FitChannels(graph);
    SetShapes(graph, FitContrib(graph, {[&] { return Small(); }, [&] { return Size(); }, below_}));
  }

  int64_t Small() { return OrHuge(wild_ && Below(16) == 0 ? 0 : OneOf<int64_t>({1, 2, 3}), 12); }
  int64_t Size() { return OrHuge(Below(3) == 0 ? Small() : OneOf<int64_t>({5, 16, 20, 37}), 4); }

  void SetShapes(Graph& graph, const std::vector<Shape>& shapes) {
    for (size_t i = 0; i < graph.nodes[0].inputs.size() && i < shapes.size(); ++i) {
      const std::optional<Graph::Edge>& edge = graph.nodes[0].inputs[i];
      if (!edge) continue;
      TensorDesc& desc = graph.inputs[edge->index].desc;
      desc = {desc.dtype, shapes[i]};
      MaybeReformat(desc);
    }
  }

  void MaybeReformat(TensorDesc& desc) {
    if (wild_ && Below(4) == 0 && CheckSizes(desc.shape).ok()) {
      desc = InFormat(desc, AnyFormat()).value_or(desc);
    }
  }

  Ints List(size_t count, const Ints& choices) {
    Ints list(count);
    std::ranges::generate(
        list, [&] { return wild_ && Below(8) == 0 ? Integer() : OrHuge(OneOf(choices), 6); });
    return list;
  }

  void FitProduct(Graph& graph) {
    Graph::Node& node = graph.nodes[0];
    Shape a{Size(), Size()};
    Shape b{a[1], Size()};
    const Shape of_rows{a[0], 1};
    const Shape of_columns{b[1]};
    if (node.attributes.contains("transA") && node.attributes["transA"] == Attribute(1)) {
      std::ranges::reverse(a);
    }
    if (node.attributes.contains("transB") && node.attributes["transB"] == Attribute(1)) {
      std::ranges::reverse(b);
    }
    for (Shape* factor : {&a, &b}) {
      if (node.op != "Gemm" && Below(2) == 0) factor->insert(factor->begin(), 3);
    }
    SetShapes(graph, {a, b, of_rows, of_columns});
  }

  void FitWindows(Graph& graph) {
    Graph::Node& node = graph.nodes[0];
    const size_t axes = 1 + Below(3);
    const auto groups = OneOf<int64_t>({1, 1, 3});
    const auto inputs = OneOf<int64_t>({Small(), Size()});
    const auto outputs = OneOf<int64_t>({1, Size()});
    Shape x{Small(), groups * inputs};
    Shape w{groups * outputs, inputs};
    if (node.op == "ConvTranspose") w = {groups * inputs, outputs};
    for (size_t axis = 0; axis < axes; ++axis) {
      x.push_back(axis == 0 ? Size() : 2 * Small());
      w.push_back(axis == 0 ? OneOf<int64_t>({Small(), Small(), 17}) : Small());
    }
    // Padding lets a window be far larger than its image.
    Ints pads(2 * axes);
    const bool overhangs = huge_ && Below(2) == 0;
    for (size_t axis = 0; overhangs && axis < axes; ++axis) {
      w[2 + axis] = OrHuge(w[2 + axis], 2);
      pads[axis] = pads[axes + axis] = OrHuge(std::max<int64_t>(w[2 + axis] - 1, 0), 3);
    }
    const Shape of_outputs{groups * outputs};
    SetShapes(graph, {x, w, node.op == "ConvInteger" ? Shape() : of_outputs, of_outputs});
    for (auto& [name, value] : node.attributes) {
      if (std::holds_alternative<Ints>(value))
        value = List(name == "pads" ? 2 * axes : axes, {1, 2});
    }
    node.attributes["kernel_shape"] = Ints(w.begin() + 2, w.end());
    if (node.op.starts_with("Conv")) node.attributes["group"] = groups;
    if (!overhangs) return;
    node.attributes["pads"] = pads;
    node.attributes.erase("auto_pad");
  }

  void FitGrid(Graph& graph) {
    Graph::Node& node = graph.nodes[0];
    const auto axes = OneOf<int64_t>({1, 2, 2, 3});
    Shape x{Small(), Small()};
    Shape grid{x[0], axes};
    for (int64_t axis = 0; axis < axes; ++axis) {
      x.push_back(axis == 0 ? Size() : Small());
      grid.insert(grid.begin() + 1, axis == 0 ? Size() : Small());
    }
    if (node.op == "GridSample") {
      SetShapes(graph, {x, grid});
      return;
    }
    SetShapes(graph, {{x[0], axes, axes + 1}});
    node.attributes["size"] = Ints(x.begin(), x.end());
  }

  // Windows of two axes, whose number is drawn, and from which the image follows.
  void FitBlocks(Graph& graph) {
    Graph::Node& node = graph.nodes[0];
    const auto bounded = [](int64_t size) { return std::min<int64_t>(size, 1 << 16); };
    const Ints kernel{bounded(Small()), bounded(Small())};
    const Ints counts{bounded(Size()), bounded(Small())};
    const auto stride = OneOf<int64_t>({1, 2});
    const auto pad = OneOf<int64_t>({0, 1});
    const Ints image{(counts[0] - 1) * stride + kernel[0] - pad, counts[1] - 1 + kernel[1]};
    node.attributes["strides"] = Ints{stride, 1};
    node.attributes["pads"] = Ints{pad, 0, 0, 0};
    node.attributes.erase("dilations");
    const int64_t n = Small();
    const int64_t c = bounded(Small());
    const int64_t taps = kernel[0] * kernel[1];
    const auto planes = [&](int64_t count) { return Shape{n, count, counts[0], counts[1]}; };
    if (node.op == "Col2Im") {
      node.attributes["image_shape"] = image;
      node.attributes["block_shape"] = kernel;
      SetShapes(graph, {{n, c * taps, counts[0] * counts[1]}});
      return;
    }
    node.attributes["kernel_shape"] = kernel;
    if (node.op == "MaxUnpool") {
      SetShapes(graph, {planes(c), planes(c)});
      return;
    }
    const auto groups = OneOf<int64_t>({1, 2});
    const auto offset_groups = OneOf<int64_t>({1, 2});
    node.attributes["group"] = groups;
    node.attributes["offset_group"] = offset_groups;
    const Shape w{groups * Size(), 2 * c / groups, kernel[0], kernel[1]};
    SetShapes(graph, {{n, 2 * c, std::max<int64_t>(image[0], 0), std::max<int64_t>(image[1], 0)},
                      w,
                      planes(2 * offset_groups * taps),
                      {w[0]},
                      planes(offset_groups * taps)});
  }

  void FitCausalConv(Graph& graph) {
    const Shape x{Small(), Size(), Size()};
    const int64_t taps = Small();
    const auto dilation = OneOf<int64_t>({1, 3});
    graph.nodes[0].attributes["dilation"] = dilation;
    SetShapes(
        graph,
        {x, {x[1], 1, taps}, {x[1]}, {x[0], x[1], std::max<int64_t>(taps - 1, 0) * dilation}});
  }

  void FitLabels(Graph& graph) {
    Shape labels(1 + Below(3));
    std::ranges::generate(labels, [&] { return Size(); });
    Shape scores = labels;
    scores.insert(scores.begin() + 1, Size());
    SetShapes(graph, {scores, labels, {scores[1]}});
  }

  void FitChannels(Graph& graph) {
    const Shape x{Small(), Size(), Size(), Size()};
    const bool is_by_channel = graph.inputs.size() > 2 && graph.nodes[0].op != "LayerNormalization";
    const Shape each{x[is_by_channel ? 1 : 3]};
    SetShapes(graph, {x, each, each, each, each});
  }

  void FitEinsum(Graph& graph) {
    const Shape a{Small(), Size(), Size()};
    SetShapes(graph, {a, {a[0], a[2], Size()}});
    graph.nodes[0].attributes["equation"] =
        "...ij,...jk" + OneOf<std::string>({"", "->...ki", "->...j", "->k...", "->...ijk"});
  }

  void FitResize(Graph& graph) {
    Attributes& attributes = graph.nodes[0].attributes;
    SetShapes(graph, {{Small(), Size(), Size()}});
    attributes["axes"] = OneOf<Ints>({{0, 1}, {-1, 1}});
    attributes["roi"] = std::vector{0.0, Real(), 1.0, Real()};
    attributes["scales"] = std::vector{Real(), huge_ ? Scale() : 1.5};
    attributes["sizes"] = List(2, {1, 4, 23});
    attributes.erase(Below(2) == 0 ? "scales" : "sizes");
  }

  void FitAttention(Graph& graph) {
    const Shape k{Small(), Small(), Size(), Size()};
    const Shape q{k[0], k[1] * std::min<int64_t>(Small(), 1 << 12), Size(), k[3]};
    const Shape v{k[0], k[1], k[2], Size()};
    SetShapes(graph, {q, k, v, {q[2], k[2]}, k, v, {k[0]}});
  }

  void FitRotary(Graph& graph) {
    const Shape x{Small(), Small(), Size(), 2 * Size()};
    const bool has_positions = graph.nodes[0].inputs[3].has_value();
    const Shape table = has_positions ? Shape{10, x[3] / 2} : Shape{x[0], x[2], x[3] / 2};
    SetShapes(graph, {x, table, table, {x[0], x[2]}});
  }

  Shape AnyShape() {
    Shape shape(OneOf<size_t>({0, 1, 2, 2, 3, 4, 4, 5}), 1);
    for (int64_t& size : shape) {
      const int64_t wanted =
          wild_ && Below(16) == 0 ? 0 : OneOf<int64_t>({1, 2, 2, 3, 4, 17, 36, 70});
      if (NumElements(shape) * wanted <= 50'000) size = wanted;
    }
    for (int64_t& size : shape) {
      const int64_t usual = std::exchange(size, OrHuge(size, 3));
      if (!CheckSizes(shape).ok()) size = usual;
    }
    return shape;
  }

  // Mostly one that the first input's suggests.
  Shape RelatedShape() {
    const size_t kind = Below(8);
    if (kind < 4 || shape_.empty()) return shape_;
    if (kind == 4) return {};
    return kind == 5 ? AnyShape() : Shape{shape_[Below(shape_.size())]};
  }

  void AddInput(const InputDef& def, DType dtype, Graph& graph) {
    TensorDesc desc{def.dtypes.Contains(dtype) ? dtype : OneOf(def.dtypes.List()),
                    graph.inputs.empty() ? shape_ : related_};
    if (Below(3) == 0) related_ = RelatedShape();
    MaybeReformat(desc);
    graph.nodes[0].inputs.emplace_back(Graph::Edge{.index = static_cast<int>(graph.inputs.size())});
    graph.inputs.push_back({desc});
  }

  Format AnyFormat() {
    return static_cast<Format>(Below(static_cast<size_t>(Format::kFractalZ) + 1));
  }

  int64_t Integer() {
    if (wild_ && Below(8) == 0)
      return OneOf<int64_t>({INT64_MIN, INT64_MAX, 1LL << 31, 1LL << 47, -70});
    return OrHuge(OneOf<int64_t>({-2, -1, 0, 0, 1, 1, 2, 2, 3}), 4);
  }

  double Scale() { return std::pow(static_cast<double>(Huge()), OneOf<int>({-1, 0, 1})); }
  double Real() {
    if (huge_ && Below(2) == 0) return Scale();
    return wild_ ? OneOf<double>({0, -1, 0.5, 1e300, INFINITY, NAN}) : 0.5;
  }

  Attribute Value(const AttributeDef& def) {
    switch (def.type) {
      case AttributeType::kBool:
        return static_cast<int64_t>(Below(2));
      case AttributeType::kFloat:
      case AttributeType::kFloatList:
        return Real();
      case AttributeType::kNumber:
      case AttributeType::kTensor:
        return Below(2) == 0 ? Attribute(Real()) : Attribute(Integer());
      case AttributeType::kDType:
        return std::string(Name(OneOf(kAllDTypes.List())));
      case AttributeType::kString:
        return std::string(def.choices.empty() ? Name(AnyFormat()) : OneOf(def.choices));
      case AttributeType::kIntList: {
        Ints list(OneOf<size_t>({0, 1, 1, 2, shape_.size(), 2 * shape_.size()}));
        std::ranges::generate(list, [&] { return Integer(); });
        return list;
      }
      default:
        return Integer();
    }
  }

  bool wild_;
  bool huge_;
  Chooser below_;
  Shape shape_;
  // Of the next input. Several in a row often share one.
  Shape related_;
};

}  // namespace

const std::vector<Family>& CompiledFamilies() {
  static const auto* const families = [] {
    auto* compiled = new std::vector<Family>(AllFamilies().begin(), AllFamilies().end());
    for (Family& family : *compiled) {
      std::erase_if(family.operators, [](const Operator& op) { return !op.define; });
    }
    std::erase_if(*compiled, [](const Family& family) { return family.operators.empty(); });
    return compiled;
  }();
  return *families;
}

Graph AnyCall(const Operator& op, DType dtype, Numbers numbers, Chooser below) {
  return Drawer(numbers, below).Call(op, dtype);
}

Graph AnyCall(const Operator& op, DType dtype, Numbers numbers, std::mt19937& random) {
  return AnyCall(op, dtype, numbers, [&](size_t limit) { return random() % limit; });
}

}  // namespace opkiln::test

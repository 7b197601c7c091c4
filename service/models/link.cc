#include "service/models/link.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "kernels/lower/shape_inputs.h"
#include "kernels/ops/registry.h"
#include "kernels/tensor/status.h"
#include "service/device/handle_table.h"
#include "service/host/digest.h"

namespace opkiln {
namespace {

using Edge = Graph::Edge;
using Edges = std::vector<std::optional<Edge>>;
// Nodes count as in the spec.
using Sources = absl::flat_hash_map<std::string, Edge>;

constexpr absl::string_view kHashPrefix = "sha256:";
constexpr size_t kLongestName = 200;  // Quote shows this much.
// Each plan would hold a copy of a larger constant, and each call would pack it anew.
constexpr int64_t kMostElementsOfConstant = 4096;

std::string Title(const GraphSpec::Node& node) { return "node " + Quote(node.name); }

// All of the spec, so that no two have one text. Hashes outlive releases, so it may only be
// extended, by what no older graph has.
std::string CanonicalText(const GraphSpec& spec) {
  std::string text;
  const auto add = [&](char tag, absl::string_view value) {
    absl::StrAppend(&text, std::string(1, tag), value.size(), ":", value);
  };
  const auto declare = [&](char tag, const Composite::Declared& tensor) {
    add(tag, tensor.name);
    if (tensor.dtype) add('d', Name(*tensor.dtype));
    if (!tensor.shape) return;
    add('s', ToString(tensor.shape->sizes));
    for (const std::string& name : tensor.shape->names) add('n', name);
  };
  for (const Composite::Declared& input : spec.inputs) declare('I', input);
  for (const GraphSpec::Weight& weight : spec.weights) {
    add('W', weight.name);
    add('t', ToString(weight.desc));
    add('h', absl::BytesToHexString(weight.digest));
  }
  for (const GraphSpec::Node& node : spec.nodes) {
    add('N', node.name);
    add('p', node.op);
    for (const std::string& input : node.inputs) add('i', input);
    for (const std::string& output : node.outputs) add('o', output);
    for (const auto& [name, value] : node.attributes) {
      add('a', name);
      add('v', ToString(value));
    }
    if (node.out_dtype) add('d', Name(*node.out_dtype));
  }
  for (const Composite::Declared& output : spec.outputs) declare('O', output);
  return text;
}

int64_t BytesOf(const GraphSpec& spec, const std::string& text) {
  constexpr size_t kMapEntry = sizeof(Attributes::value_type) + 4 * sizeof(void*);
  size_t bytes = sizeof(Composite) + text.size() + spec.source.size() +
                 spec.inputs.size() * sizeof(Composite::Input) +
                 spec.weights.size() * sizeof(ResidentTensor) +
                 spec.outputs.size() * sizeof(Composite::Output);
  for (const GraphSpec::Node& node : spec.nodes) {
    bytes += sizeof(Graph::Node) + node.inputs.size() * sizeof(Edges::value_type);
    for (const auto& [name, value] : node.attributes) {
      // The text of a list may be shorter than the list.
      const auto* ints = std::get_if<std::vector<int64_t>>(&value);
      const auto* reals = std::get_if<std::vector<double>>(&value);
      bytes +=
          kMapEntry + sizeof(double) * ((ints ? ints->size() : 0) + (reals ? reals->size() : 0));
    }
  }
  return static_cast<int64_t>(bytes);
}

absl::Status CheckName(absl::string_view owner, const std::string& name) {
  if (name.empty()) return InvalidArgument(owner, " has no name");
  if (name.size() <= kLongestName) return absl::OkStatus();
  return InvalidArgument(owner, " has a name of over ", kLongestName, " bytes: ", Quote(name));
}

absl::Status CheckNodes(const GraphSpec& spec) {
  absl::flat_hash_set<absl::string_view> names;
  for (const GraphSpec::Node& node : spec.nodes) {
    RETURN_IF_ERROR(CheckName(absl::StrCat("node ", names.size()), node.name));
    if (!names.insert(node.name).second) {
      return InvalidArgument("two nodes have the name ", Quote(node.name));
    }
    RETURN_IF_ERROR(WithContext(Title(node), FindOperator(node.op).status()));
  }
  return absl::OkStatus();
}

absl::StatusOr<Sources> FindSources(const GraphSpec& spec) {
  Sources sources;
  const auto describe = [&](const Edge& edge) {
    if (edge.node)
      return absl::StrCat("output ", edge.index, " of ", Title(spec.nodes[*edge.node]));
    const int64_t weight = edge.index - std::ssize(spec.inputs);
    return weight >= 0 ? absl::StrCat("weight ", weight) : absl::StrCat("input ", edge.index);
  };
  const auto add = [&](const std::string& name, const Edge& edge) {
    RETURN_IF_ERROR(CheckName(describe(edge), name));
    const auto [earlier, is_new] = sources.emplace(name, edge);
    if (is_new) return absl::OkStatus();
    return InvalidArgument("two tensors have the name ", Quote(name), ": ",
                           describe(earlier->second), " and ", describe(edge));
  };
  int index = 0;
  for (const auto& input : spec.inputs) RETURN_IF_ERROR(add(input.name, {.index = index++}));
  for (const auto& weight : spec.weights) RETURN_IF_ERROR(add(weight.name, {.index = index++}));
  for (int number = 0; number < std::ssize(spec.nodes); ++number) {
    const GraphSpec::Node& node = spec.nodes[number];
    if (node.outputs.empty()) RETURN_IF_ERROR(add(node.name, {number}));
    for (int i = 0; i < std::ssize(node.outputs); ++i) {
      if (!node.outputs[i].empty()) RETURN_IF_ERROR(add(node.outputs[i], {number, i}));
    }
  }
  return sources;
}

absl::StatusOr<Edge> Follow(const Sources& sources, absl::string_view use,
                            const std::string& name) {
  const auto found = sources.find(name);
  if (found != sources.end()) return found->second;
  return InvalidArgument(use, " ", Quote(name), ", which is no input and no node's output");
}

// Each node of `path` reads the next, and the last reads `again`.
absl::Status Cycle(const GraphSpec& spec, const std::vector<int>& path, int again) {
  constexpr ptrdiff_t kMostShown = 16;
  std::string text;
  const auto first = std::ranges::find(path, again);
  for (auto node = first; node != path.end() && node - first < kMostShown; ++node) {
    absl::StrAppend(&text, Quote(spec.nodes[*node].name), " reads ");
  }
  return InvalidArgument("the nodes form a cycle: ", text,
                         path.end() - first > kMostShown ? "... reads " : "",
                         Quote(spec.nodes[again].name));
}

// For each node, its place in an order where it follows those that it reads. Nodes that are in such
// an order keep it.
absl::StatusOr<std::vector<int>> Sort(const GraphSpec& spec, const std::vector<Edges>& reads) {
  constexpr int kUnseen = -1;
  constexpr int kOnPath = -2;
  std::vector<int> places(reads.size(), kUnseen);
  const auto is_unplaced = [&](const std::optional<Edge>& edge) {
    return edge && edge->node && places[*edge->node] < 0;
  };
  int placed = 0;
  for (int root = 0; root < std::ssize(reads); ++root) {
    std::vector<int> path;
    if (places[root] == kUnseen) path.push_back(root);
    while (!path.empty()) {
      const int node = path.back();
      places[node] = kOnPath;
      const auto next = std::ranges::find_if(reads[node], is_unplaced);
      if (next == reads[node].end()) {
        places[node] = placed++;
        path.pop_back();
      } else if (places[*(*next)->node] == kOnPath) {
        return Cycle(spec, path, *(*next)->node);
      } else {
        path.push_back(*(*next)->node);
      }
    }
  }
  return places;
}

void MarkShapeInputs(Composite& graph) {
  const std::vector<bool> decide =
      InputsThatDecideShapes(graph.nodes, graph.inputs.size() + graph.weights.size());
  for (size_t i = 0; i < graph.inputs.size(); ++i) graph.inputs[i].decides_shape = decide[i];
}

// Null unless the node only gives a large tensor as it is.
TensorValue* LargeConstantOf(GraphSpec::Node& node) {
  const bool is_plain = node.op == "Constant" && node.inputs.empty() && !node.out_dtype &&
                        node.outputs.size() <= 1 && std::ranges::count(node.outputs, "") == 0 &&
                        node.attributes.size() == 1 && node.attributes.contains("value");
  auto* value = is_plain ? std::get_if<TensorValue>(&node.attributes.begin()->second) : nullptr;
  const bool is_large = value != nullptr && value->desc.format == Format::kNd &&
                        value->desc.elements() > kMostElementsOfConstant;
  return is_large ? value : nullptr;
}

void HoistConstants(GraphSpec& spec) {
  for (GraphSpec::Node& node : std::exchange(spec.nodes, {})) {
    if (TensorValue* value = LargeConstantOf(node)) {
      spec.weights.push_back({.name = node.outputs.empty() ? node.name : node.outputs[0],
                              .desc = value->desc,
                              .contents = Buffer::FromString(std::move(value->bytes))});
    } else {
      spec.nodes.push_back(std::move(node));
    }
  }
}

// Gives the graph the spec's inputs, weights, nodes and outputs, and takes them out of it.
absl::Status Connect(GraphSpec& spec, Composite& graph) {
  ASSIGN_OR_RETURN(const Sources sources, FindSources(spec));
  std::vector<Edges> reads;
  for (const GraphSpec::Node& node : spec.nodes) {
    Edges& edges = reads.emplace_back(node.inputs.size());
    for (size_t i = 0; i < edges.size(); ++i) {
      if (node.inputs[i].empty()) continue;
      ASSIGN_OR_RETURN(edges[i], Follow(sources, Title(node) + " reads", node.inputs[i]));
    }
  }
  ASSIGN_OR_RETURN(const std::vector<int> places, Sort(spec, reads));
  const auto sorted = [&](Edge edge) {
    if (edge.node) edge.node = places[*edge.node];
    return edge;
  };
  for (Composite::Declared& input : spec.inputs) graph.inputs.push_back({std::move(input)});
  for (const GraphSpec::Weight& weight : spec.weights) graph.weights.push_back(weight.name);
  graph.nodes.resize(spec.nodes.size());
  for (size_t i = 0; i < spec.nodes.size(); ++i) {
    for (std::optional<Edge>& edge : reads[i]) {
      if (edge) edge = sorted(*edge);
    }
    GraphSpec::Node& node = spec.nodes[i];
    graph.nodes[places[i]] = {std::move(node.name), std::move(node.op),
                              std::move(reads[i]),  std::move(node.attributes),
                              node.out_dtype,       std::ssize(node.outputs)};
  }
  for (Composite::Declared& output : spec.outputs) {
    ASSIGN_OR_RETURN(const Edge edge, Follow(sources, "the graph returns", output.name));
    graph.outputs.push_back({std::move(output), sorted(edge)});
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<LinkedGraph> Link(GraphSpec spec) {
  if (spec.outputs.empty()) return InvalidArgument("the graph has no outputs");
  RETURN_IF_ERROR(CheckNodes(spec));
  const std::string text = CanonicalText(spec);
  Composite graph{.hash = absl::StrCat(kHashPrefix, absl::BytesToHexString(Digest(text))),
                  .bytes = BytesOf(spec, text)};
  GraphSource source{std::move(spec.source)};
  for (const GraphSpec::Weight& weight : spec.weights) source.digests.push_back(weight.digest);
  // While constants are still nodes, so that an error speaks of what the client wrote.
  RETURN_IF_ERROR(FindSources(spec).status());
  HoistConstants(spec);
  RETURN_IF_ERROR(Connect(spec, graph));
  MarkShapeInputs(graph);
  return LinkedGraph{std::make_shared<const Composite>(std::move(graph)), std::move(spec.weights),
                     std::move(source)};
}

bool IsGraphHash(absl::string_view text) { return absl::StartsWith(text, kHashPrefix); }

}  // namespace opkiln

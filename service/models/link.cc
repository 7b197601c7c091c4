#include "service/models/link.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "kernels/flow/cut.h"
#include "kernels/lower/shape_inputs.h"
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
// Each plan would hold a copy of a larger constant, and each call would pack it anew.
constexpr int64_t kMostElementsOfConstant = 4096;

std::string Title(const GraphSpec::Node& node) { return "node " + Quote(node.name); }
std::string Title(const GraphSpec::Node& node, const std::string& body) {
  return absl::StrCat("the ", body, " of ", Title(node));
}

void AppendField(std::string& text, char tag, absl::string_view value) {
  absl::StrAppend(&text, std::string(1, tag), value.size(), ":", value);
}

void AppendDeclared(std::string& text, char tag, const Composite::Declared& tensor) {
  const auto add = std::bind_front(AppendField, std::ref(text));
  add(tag, tensor.name);
  if (tensor.dtype) add('d', Name(*tensor.dtype));
  if (tensor.is_sequence) add('q', "");
  if (tensor.is_optional) add('?', "");
  if (!tensor.shape) return;
  if (tensor.shape->is_hint) add('~', "");
  add('s', ToString(tensor.shape->sizes));
  for (const std::string& name : tensor.shape->names) add('n', name);
}

// All of the spec, so that no two have one text. Hashes outlive releases, so it may only be
// extended, by what no older graph has.
std::string CanonicalText(const GraphSpec& spec) {
  std::string text;
  const auto add = std::bind_front(AppendField, std::ref(text));
  for (const Composite::Declared& input : spec.inputs) AppendDeclared(text, 'I', input);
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
    for (const auto& [name, body] : node.bodies) {
      add('b', name);
      add('g', CanonicalText(body));
    }
  }
  for (const Composite::Declared& output : spec.outputs) AppendDeclared(text, 'O', output);
  return text;
}

// Without the texts in it.
int64_t BytesOf(const GraphSpec& spec) {
  constexpr size_t kMapEntry = sizeof(Attributes::value_type) + 4 * sizeof(void*);
  size_t bytes = sizeof(Composite) + spec.source.size() +
                 spec.inputs.size() * sizeof(Composite::Input) +
                 spec.weights.size() * sizeof(ResidentTensor) +
                 spec.outputs.size() * sizeof(Composite::Output);
  for (const GraphSpec::Node& node : spec.nodes) {
    bytes += sizeof(Graph::Node) + node.inputs.size() * sizeof(Edges::value_type);
    for (const GraphSpec::Body& body : node.bodies) bytes += BytesOf(body.graph);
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

absl::Status CheckNodes(const GraphSpec& spec, const PluginSet& plugins) {
  absl::flat_hash_set<absl::string_view> names;
  for (const GraphSpec::Node& node : spec.nodes) {
    RETURN_IF_ERROR(CheckName(absl::StrCat("node ", names.size()), node.name));
    if (!names.insert(node.name).second) {
      return InvalidArgument("two nodes have the name ", Quote(node.name));
    }
    const absl::StatusOr<const Operator*> op = plugins.FindOperator(node.op);
    if (!op.ok()) return WithContext(Title(node), op.status());
    for (const auto& [name, body] : node.bodies) {
      const auto def = std::ranges::find((*op)->attributes, name, &AttributeDef::name);
      if (def == (*op)->attributes.end() || def->type != AttributeType::kGraph) {
        return InvalidArgument(Title(node), ": ", node.op, " takes no graph ", Quote(name));
      }
      RETURN_IF_ERROR(WithContext(Title(node, name), CheckNodes(body, plugins)));
    }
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
  // For each node, how many of its edges are known to come from placed nodes.
  std::vector<ptrdiff_t> settled(reads.size());
  int placed = 0;
  for (int root = 0; root < std::ssize(reads); ++root) {
    std::vector<int> path;
    if (places[root] == kUnseen) path.push_back(root);
    while (!path.empty()) {
      const int node = path.back();
      places[node] = kOnPath;
      const auto next =
          std::find_if(reads[node].begin() + settled[node], reads[node].end(), is_unplaced);
      settled[node] = next - reads[node].begin();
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

// The names that a body reads and does not define, each once.
std::vector<std::string> FreeNames(const GraphSpec& body) {
  absl::flat_hash_set<std::string> known{""};
  for (const Composite::Declared& input : body.inputs) known.insert(input.name);
  for (const GraphSpec::Node& node : body.nodes) {
    known.insert(node.outputs.begin(), node.outputs.end());
    if (node.outputs.empty()) known.insert(node.name);
  }
  std::vector<std::string> names;
  const auto read = [&](const std::string& name) {
    if (known.insert(name).second) names.push_back(name);
  };
  for (const GraphSpec::Node& node : body.nodes) {
    std::ranges::for_each(node.inputs, read);
    for (const auto& inner : node.bodies) std::ranges::for_each(FreeNames(inner.graph), read);
  }
  for (const Composite::Declared& output : body.outputs) read(output.name);
  return names;
}

absl::Status Connect(GraphSpec& spec, Composite& graph);

// What the body reads of the graph around it becomes its own inputs and weights.
absl::StatusOr<Graph::Body> ConnectBody(GraphSpec::Body& body, const Sources& sources,
                                        int first_weight, const std::string& hash) {
  Graph::Body connected{body.name};
  std::vector<Edge> weights;
  for (const std::string& name : FreeNames(body.graph)) {
    ASSIGN_OR_RETURN(const Edge edge, Follow(sources, "it reads", name));
    if (!edge.node && edge.index >= first_weight) {
      body.graph.weights.push_back({name});
      weights.push_back(edge);
    } else {
      body.graph.inputs.push_back({name});
      connected.captures.push_back(edge);
    }
  }
  connected.captures.insert(connected.captures.end(), weights.begin(), weights.end());
  Composite graph{.hash = hash};
  RETURN_IF_ERROR(Connect(body.graph, graph));
  connected.graph = std::make_shared<const Composite>(std::move(graph));
  return connected;
}

// Gives the graph the spec's inputs, weights, nodes and outputs, and takes them out of it.
absl::Status Connect(GraphSpec& spec, Composite& graph) {
  ASSIGN_OR_RETURN(const Sources sources, FindSources(spec));
  std::vector<Graph::Node> nodes(spec.nodes.size());
  std::vector<Edges> reads(nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i) {
    GraphSpec::Node& node = spec.nodes[i];
    nodes[i] = {node.name,
                std::move(node.op),
                Edges(node.inputs.size()),
                std::move(node.attributes),
                node.out_dtype,
                std::ssize(node.outputs)};
    const std::string use = Title(node) + " reads";
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      if (node.inputs[input].empty()) continue;
      ASSIGN_OR_RETURN(nodes[i].inputs[input], Follow(sources, use, node.inputs[input]));
    }
    for (GraphSpec::Body& body : node.bodies) {
      auto connected = ConnectBody(body, sources, static_cast<int>(spec.inputs.size()), graph.hash);
      if (!connected.ok()) return WithContext(Title(node, body.name), connected.status());
      nodes[i].bodies.push_back(*std::move(connected));
    }
    Graph::Node::ForEachEdge(nodes[i], [&](const Edge& edge) { reads[i].emplace_back(edge); });
  }
  ASSIGN_OR_RETURN(const std::vector<int> places, Sort(spec, reads));
  const auto renumber = [&](Edge& edge) {
    if (edge.node) edge.node = places[*edge.node];
  };
  for (Composite::Declared& input : spec.inputs) graph.inputs.push_back({std::move(input)});
  for (const GraphSpec::Weight& weight : spec.weights) graph.weights.push_back(weight.name);
  graph.nodes.resize(nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i) {
    Graph::Node::ForEachEdge(nodes[i], renumber);
    graph.nodes[places[i]] = std::move(nodes[i]);
  }
  for (Composite::Declared& output : spec.outputs) {
    ASSIGN_OR_RETURN(Edge edge, Follow(sources, "the graph returns", output.name));
    renumber(edge);
    graph.outputs.push_back({std::move(output), edge});
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<LinkedGraph> Link(GraphSpec spec, const PluginSet& plugins) {
  if (spec.outputs.empty()) return InvalidArgument("the graph has no outputs");
  RETURN_IF_ERROR(CheckNodes(spec, plugins));
  const std::string text = CanonicalText(spec);
  Composite graph{.hash = absl::StrCat(kHashPrefix, absl::BytesToHexString(Digest(text))),
                  .bytes = BytesOf(spec) + std::ssize(text)};
  GraphSource source{std::move(spec.source)};
  for (const GraphSpec::Weight& weight : spec.weights) source.digests.push_back(weight.digest);
  // While constants are still nodes, so that an error speaks of what the client wrote.
  RETURN_IF_ERROR(FindSources(spec).status());
  HoistConstants(spec);
  RETURN_IF_ERROR(Connect(spec, graph));
  graph.is_dynamic = IsDynamic(graph);
  // A flow starts once all its input is there, so none needs to come early.
  if (!graph.is_dynamic) MarkShapeInputs(graph);
  return LinkedGraph{std::make_shared<const Composite>(std::move(graph)), std::move(spec.weights),
                     std::move(source)};
}

bool IsGraphHash(absl::string_view text) { return absl::StartsWith(text, kHashPrefix); }

}  // namespace opkiln

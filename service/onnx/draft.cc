#include "service/onnx/draft.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "proto/convert.h"

namespace opkiln::onnx {
namespace {

template <typename Message>
void EncodeValue(const Composite::Declared& declared, Message& message) {
  wire::EncodeDeclared(declared, message);
  message.set_sequence(declared.is_sequence);
  message.set_optional(declared.is_optional);
}

void EncodeBody(const Body& body, UniqueNames& node_names, v1::Graph& graph) {
  for (const auto& input : body.inputs) EncodeValue(input, *graph.add_inputs());
  for (const Node& node : body.nodes) {
    v1::Node& message = *graph.add_nodes();
    message.set_name(node_names.Like(node.name));
    message.set_op(node.op);
    message.mutable_inputs()->Assign(node.inputs.begin(), node.inputs.end());
    message.mutable_outputs()->Assign(node.outputs.begin(), node.outputs.end());
    for (const auto& [name, value] : node.attributes) {
      (*message.mutable_attrs())[name] = wire::EncodeAttribute(value);
    }
    for (const Body& inner : node.bodies) {
      EncodeBody(inner, node_names, (*message.mutable_graphs())[inner.name]);
    }
  }
  for (const auto& output : body.outputs) EncodeValue(output, *graph.add_outputs());
}

absl::flat_hash_set<std::string> NeededTensors(Body& main) {
  absl::flat_hash_map<absl::string_view, std::vector<const Node*>> makers;
  ForEachBody(main, [&](const Body& body) {
    for (const Node& node : body.nodes) {
      for (const std::string& output : node.outputs) makers[output].push_back(&node);
    }
  });
  absl::flat_hash_set<std::string> needed;
  absl::flat_hash_set<const Node*> reached;
  std::vector<const Node*> waiting;
  const auto need = [&](const std::string& name) {
    if (name.empty() || !needed.insert(name).second) return;
    for (const Node* node : makers[name]) {
      if (reached.insert(node).second) waiting.push_back(node);
    }
  };
  std::ranges::for_each(main.outputs, need, &Composite::Declared::name);
  while (!waiting.empty()) {
    const Node& node = *waiting.back();
    waiting.pop_back();
    std::ranges::for_each(node.inputs, need);
    for (const Body& body : node.bodies) {
      std::ranges::for_each(body.outputs, need, &Composite::Declared::name);
    }
  }
  return needed;
}

}  // namespace

std::string Draft::Constant(Body& body, const TensorValue& value, absl::string_view name) {
  const auto [entry, is_new] = body.constants.try_emplace(ToString(value.desc) + value.bytes);
  if (is_new) {
    entry->second = tensors.Like(name);
    body.nodes.push_back({std::string(name), "Constant", {}, {entry->second}, {{"value", value}}});
  }
  return entry->second;
}

void Draft::Prune() {
  const absl::flat_hash_set<std::string> needed = NeededTensors(main);
  const auto is_needed = [&](const std::string& name) { return needed.contains(name); };
  ForEachBody(main, [&](Body& body) {
    std::erase_if(body.nodes,
                  [&](const Node& node) { return std::ranges::none_of(node.outputs, is_needed); });
    body.constants.clear();
  });
  std::erase_if(weights, [&](const Weight& weight) { return !is_needed(weight.name); });
}

v1::Graph Draft::Encode() const {
  v1::Graph graph;
  UniqueNames node_names;
  EncodeBody(main, node_names, graph);
  for (const Weight& weight : weights) {
    v1::GraphWeight& message = *graph.add_weights();
    message.set_name(weight.name);
    wire::EncodeDesc(weight.stored.desc, *message.mutable_tensor());
  }
  return graph;
}

void ForEachBody(Body& body, absl::FunctionRef<void(Body&)> visit) {
  for (Node& node : body.nodes) {
    for (Body& inner : node.bodies) ForEachBody(inner, visit);
  }
  visit(body);
}

std::string Rewrite::Step(const std::string& op, Tensors inputs, Attributes attributes) const {
  const std::string name = absl::StrCat(node.name, "/", op);
  const std::string output = draft.tensors.Like(name);
  body.nodes.push_back({name, op, std::move(inputs), {output}, std::move(attributes)});
  return output;
}

void Rewrite::End(const std::string& op, Tensors inputs, Attributes attributes) {
  body.nodes.push_back({node.name, op, std::move(inputs), node.outputs, std::move(attributes),
                        std::exchange(node.bodies, {}), node.problem});
}

void Rewrite::Refuse(absl::string_view what) {
  node.problem = absl::UnimplementedError(absl::StrCat(node.op, " ", what));
  End(node.op, node.inputs);
}

Rewrite Rewrite::Giving(Tensors outputs) const {
  return {draft,
          body,
          {node.name, node.op, node.inputs, std::move(outputs), node.attributes, {}, node.problem}};
}

std::string Rewrite::Scalar(Number value, DType dtype) const {
  TensorValue tensor{{dtype}, std::string(SizeOf(dtype), '\0')};
  StoreNumber(value, dtype, reinterpret_cast<std::byte*>(tensor.bytes.data())).IgnoreError();
  return draft.Constant(body, tensor);
}

std::string Rewrite::Integers(const std::vector<int64_t>& values) const {
  return draft.Constant(body, Int64List(values));
}

}  // namespace opkiln::onnx

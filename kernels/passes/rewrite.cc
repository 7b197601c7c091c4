#include "kernels/passes/passes.h"

namespace opkiln {
namespace {

// The earlier node of operator `op` whose unconverted result is this input of `reader`, or null.
const Graph::Node* ProducerOf(const Graph& graph, const Graph::Node& reader, size_t input,
                              absl::string_view op) {
  if (input >= reader.inputs.size() || !reader.inputs[input]) return nullptr;
  const int number = reader.inputs[input]->node.value_or(-1);
  if (number < 0 || number >= &reader - graph.nodes.data()) return nullptr;
  const Graph::Node& producer = graph.nodes[number];
  return producer.op == op && !producer.out_dtype ? &producer : nullptr;
}

}  // namespace

bool MayBeBypassed(const Graph& graph, const Graph::Node& node) {
  return node.op == "Unpack4Bit" ||
         (node.op == "DequantizeLinear" && ProducerOf(graph, node, 0, "Unpack4Bit") != nullptr);
}

absl::Status Rewrite(Compilation& compilation) {
  Graph& graph = compilation.graph;
  for (Graph::Node& node : graph.nodes) {
    if (node.op != "MatMul" || node.inputs.size() != 2 || !node.attributes.empty()) continue;
    const Graph::Node* weights = ProducerOf(graph, node, 1, "DequantizeLinear");
    if (weights == nullptr || ProducerOf(graph, *weights, 0, "Unpack4Bit") == nullptr) continue;
    node.op = "MatMul.4bit";
    node.inputs.insert(node.inputs.end(), weights->inputs.begin(), weights->inputs.end());
    node.attributes = weights->attributes;
    node.attributes.erase("output_dtype");
  }
  return absl::OkStatus();
}

}  // namespace opkiln

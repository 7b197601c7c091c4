#include <algorithm>
#include <utility>

#include "service/onnx/passes.h"

namespace opkiln::onnx {
namespace {

using Makers = absl::flat_hash_map<absl::string_view, const Node*>;
using Chain = std::vector<const Node*>;

// The nodes from `last` backward, if each is of that operator and has that input. Or else none.
Chain FollowChain(const Node& last, const Makers& makers,
                  std::initializer_list<std::pair<absl::string_view, size_t>> steps) {
  Chain chain;
  const Node* node = &last;
  for (const auto& [op, position] : steps) {
    if (node == nullptr || node->op != op || !node->problem.ok() || node->inputs.size() <= position)
      return {};
    chain.push_back(node);
    const auto maker = makers.find(node->inputs[position]);
    node = maker != makers.end() ? maker->second : nullptr;
  }
  return chain;
}

// As in LogSoftmax. A sum near 1 would round away all of its small logarithm.
bool FuseLogSumExp(Rewrite& to, const Makers& makers) {
  Chain chain = FollowChain(to.node, makers, {{"Log", 0}, {"ReduceSum", 0}, {"Exp", 0}});
  if (chain.empty()) chain = FollowChain(to.node, makers, {{"ReduceLogSum", 0}, {"Exp", 0}});
  if (chain.empty()) return false;
  const Node& total = *chain[chain.size() - 2];
  Tensors inputs = total.inputs;
  inputs[0] = chain.back()->inputs[0];
  to.End("ReduceLogSumExp", inputs, total.attributes);
  return true;
}

// As in ONNX's definition of Attention. Float16 weights stay in float32 until they are used.
bool WidenAttentionWeights(Rewrite& to, const Makers& makers) {
  const Chain chain = FollowChain(
      to.node, makers, {{"MatMul", 0}, {"Where", 2}, {"Cast", 0}, {"Softmax", 0}, {"Cast", 0}});
  const auto gives_float16 = [](const Node& cast) {
    const auto type = cast.attributes.find("to");
    return type != cast.attributes.end() &&
           type->second == Attribute(int64_t{TensorProto::FLOAT16});
  };
  if (chain.empty() || !gives_float16(*chain[2]) || !gives_float16(*chain[4])) return false;
  const Node& softmax = *chain[3];
  const std::string scores = to.Step("Cast", softmax.inputs, {{"to", "float32"}});
  Tensors choices = chain[1]->inputs;
  choices[2] = to.Step("Softmax", {scores}, softmax.attributes);
  Tensors factors = to.node.inputs;
  factors[0] = to.Step("Where", choices);
  to.End("Cast", {to.Step("MatMul", factors)}, {{"to", "float16"}});
  return true;
}

void RestoreInBody(Draft& draft, Body& body) {
  Makers makers;
  for (const Node& node : body.nodes) {
    for (const std::string& output : node.outputs) makers[output] = &node;
  }
  makers.erase("");
  Body added;
  std::vector<Node*> replaced;
  for (Node& node : body.nodes) {
    const bool may_end_formula =
        node.op == "Log" || node.op == "ReduceLogSum" || node.op == "MatMul";
    if (!may_end_formula || !node.bodies.empty()) continue;
    Rewrite to{draft, added, node};
    if (FuseLogSumExp(to, makers) || WidenAttentionWeights(to, makers)) replaced.push_back(&node);
  }
  // Pruning drops a node without outputs.
  for (Node* node : replaced) node->outputs.clear();
  std::ranges::move(added.nodes, std::back_inserter(body.nodes));
}

}  // namespace

void RestorePrecision(Draft& draft) {
  ForEachBody(draft.main, [&](Body& body) { RestoreInBody(draft, body); });
}

}  // namespace opkiln::onnx

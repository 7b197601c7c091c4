#include <algorithm>
#include <utility>

#include "kernels/lower/bind.h"
#include "kernels/lower/lowering.h"
#include "kernels/tensor/status.h"
#include "service/onnx/passes.h"
#include "service/request/checks.h"

namespace opkiln::onnx {
namespace {

absl::Status CheckBodyFits(const Node& node, const Body& body) {
  const bool is_loop = node.op == "Loop";
  // A Loop's body always takes a count and a condition, and gives a condition first.
  const size_t inputs = node.op == "If" ? 0 : std::max<size_t>(node.inputs.size(), is_loop ? 2 : 0);
  const size_t outputs =
      is_loop ? std::max(node.outputs.size(), inputs - 2) + 1 : node.outputs.size();
  if (body.inputs.size() != inputs) {
    return InvalidArgument("its ", body.name, " has ", body.inputs.size(), " inputs, but needs ",
                           inputs);
  }
  if (body.outputs.size() < outputs) {
    return InvalidArgument("its ", body.name, " has ", body.outputs.size(), " outputs, but needs ",
                           outputs);
  }
  return CheckLimit("its body", std::ssize(body.outputs), kMostOutputs, "outputs");
}

// A definition names the features that it lacks before it looks at shapes, so scalars will do.
absl::Status CheckFeatures(const Operator& op, Graph::Node node) {
  Graph graph;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (!node.inputs[i]) continue;
    const DTypeSet dtypes = op.InputAt(i)->dtypes;
    const DType dtype = dtypes.Contains(DType::kFloat32) ? DType::kFloat32 : dtypes.List().front();
    node.inputs[i]->index = static_cast<int>(graph.inputs.size());
    graph.inputs.push_back({{dtype}, Buffer::FromString(std::string(SizeOf(dtype), '\0'))});
  }
  node.op = std::string(op.name);
  Program program;
  const absl::Status status = Lowering(graph, program).AddNode(node);
  return absl::IsUnimplemented(status) ? status : absl::OkStatus();
}

absl::Status CheckAgainstOperator(const Node& node, const PluginSet& plugins) {
  RETURN_IF_ERROR(node.problem);
  const Operator* op = plugins.FindOperator(node.op).value_or(nullptr);
  if (op == nullptr) return absl::UnimplementedError(node.op);
  RETURN_IF_ERROR(CheckLimit("it", std::ssize(node.inputs), kMostInputs, "inputs"));
  RETURN_IF_ERROR(CheckLimit("it", std::ssize(node.outputs), kMostOutputs, "outputs"));
  Graph::Node outline{.attributes = node.attributes, .outputs = std::ssize(node.outputs)};
  for (const std::string& input : node.inputs) {
    outline.inputs.push_back(input.empty() ? std::nullopt : std::optional(Graph::Edge{}));
  }
  for (const Body& body : node.bodies) outline.bodies.push_back({body.name});
  RETURN_IF_ERROR(CheckNode(*op, outline));
  for (const Body& body : node.bodies) RETURN_IF_ERROR(CheckBodyFits(node, body));
  return op->define ? CheckFeatures(*op, std::move(outline)) : absl::OkStatus();
}

}  // namespace

void CheckNodes(Draft& draft, const PluginSet& plugins, Problems& problems) {
  ForEachBody(draft.main, [&](Body& body) {
    for (Node& node : std::exchange(body.nodes, {})) {
      const absl::Status problem = CheckAgainstOperator(node, plugins);
      problems.Add(problem, node.op, node.name);
      if (problem.ok()) {
        body.nodes.push_back(std::move(node));
        continue;
      }
      for (const std::string& output : node.outputs) {
        if (!output.empty()) body.nodes.push_back(Unknown(output));
      }
    }
  });
}

}  // namespace opkiln::onnx

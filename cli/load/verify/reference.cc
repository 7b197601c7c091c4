// The only file of the load harness that uses the compiler or the service's internals.
#include "cli/load/verify/reference.h"

#include <algorithm>
#include <cstring>

#include "kernels/compiler.h"
#include "kernels/eval/program.h"
#include "kernels/passes/passes.h"
#include "kernels/tensor/status.h"
#include "service/models/graph_messages.h"

namespace opkiln::cli::load {

struct Reference::Definition {
  const Operator* op = nullptr;  // Null for a graph.
  LinkedGraph graph;

  // The call's inputs and then the weights, all with their contents.
  std::vector<std::optional<Graph::Input>> InputsOf(const ReferenceCall& call) const {
    std::vector<std::optional<Graph::Input>> inputs;
    inputs.reserve(call.inputs.size() + graph.weights.size());
    for (const std::optional<Tensor>& input : call.inputs) {
      inputs.push_back(input ? std::optional(Graph::Input{input->desc, input->data})
                             : std::nullopt);
    }
    for (const auto& weight : graph.weights)
      inputs.emplace_back(Graph::Input{weight.desc, weight.contents});
    return inputs;
  }

  // Runs the passes that decide a result's bits. Lowering for `sim` gives contractions without
  // margins.
  absl::StatusOr<Compilation> Lower(const ReferenceCall& call) const {
    PlanRequest request{.op = op,
                        .inputs = InputsOf(call),
                        .attributes = call.attrs,
                        .out_dtype = call.out_dtype,
                        .outputs = call.outputs,
                        .graph = graph.composite};
    if (request.is_dynamic()) {
      return absl::UnimplementedError("it has control flow, or sizes that depend on data");
    }
    if (request.graph) {
      ASSIGN_OR_RETURN(request.picks, request.graph->PickOutputs(call.output_names, call.outputs));
    }
    ASSIGN_OR_RETURN(Graph nodes, GraphOf(request));
    ASSIGN_OR_RETURN(const Engine engine, ParseEngine(call.engine));
    if (engine == Engine::kSim && std::ranges::count(nodes.nodes, "Less", &Graph::Node::op) > 0) {
      return absl::UnimplementedError("the sim engine's Less follows a recipe that is not exact");
    }
    Compilation compilation{std::move(nodes), DefaultSoc(), Engine::kSim};
    RETURN_IF_ERROR(Convert(compilation));
    RETURN_IF_ERROR(Check(compilation));
    RETURN_IF_ERROR(Split(compilation));
    return compilation;
  }
};

absl::StatusOr<Reference> Reference::OfOperator(const std::string& name) {
  const Operator* op = OperatorOrNull(name);
  if (op == nullptr)
    return absl::NotFoundError("it is a plugin, or an operator of another release");
  return Reference(std::make_shared<const Definition>(Definition{op}));
}

absl::StatusOr<Reference> Reference::OfSavedGraph(std::deque<Buffer> pieces,
                                                  const std::string& hash) {
  SavedGraphReader reader([&pieces](std::byte* to, int64_t size) -> absl::StatusOr<int64_t> {
    while (!pieces.empty() && pieces.front().size() == 0) pieces.pop_front();
    if (pieces.empty()) return 0;
    Buffer& piece = pieces.front();
    const int64_t count = std::min(size, piece.size());
    std::memcpy(to, piece.data(), count);
    piece = piece.Slice(count, piece.size() - count);
    return count;
  });
  ASSIGN_OR_RETURN(const GraphSource source, reader.ReadHeader());
  absl::StatusOr<LinkedGraph> decoded = DecodeSavedGraph(source);
  if (absl::IsNotFound(decoded.status()))
    return absl::NotFoundError("it has a plugin, or an operator of another release");
  ASSIGN_OR_RETURN(LinkedGraph graph, std::move(decoded));
  if (graph.composite->hash != hash) return absl::AbortedError("it is not the graph that ran");
  for (GraphSpec::Weight& weight : graph.weights) {
    if (weight.contents) continue;
    ASSIGN_OR_RETURN(const Tensor tensor, Tensor::Allocate(weight.desc));
    RETURN_IF_ERROR(reader.ReadWeight(weight.name, weight.digest, tensor.data));
    weight.contents = tensor.data;
  }
  return Reference(std::make_shared<const Definition>(Definition{nullptr, std::move(graph)}));
}

absl::StatusOr<EvaluationCost> Reference::CostOf(const ReferenceCall& call) const {
  // EvaluateStage may hold an index and three broadcast operands for each element.
  constexpr double kScratchBytes = 20;
  // A contraction copies each left term once, and multiplies this many in the same time.
  constexpr double kProductsPerUnit = 64;
  ASSIGN_OR_RETURN(const Compilation compilation, definition_->Lower(call));
  const Program& program = compilation.program;
  const auto bytes_of = [&](int id) {
    return program.IsGiven(id) ? 0 : static_cast<double>(program.stages[id].desc().bytes());
  };
  EvaluationCost cost;
  double live_bytes = 0;
  for (const auto& [id, last_uses] : eval::ScheduleStages(program)) {
    const Stage& stage = program.stages[id];
    live_bytes += bytes_of(id);
    if (!program.IsGiven(id) && stage.primitive != Primitive::kReshape) {
      const auto elements = static_cast<double>(NumElements(stage.shape));
      cost.work += elements;
      if (stage.contraction) {
        const double products = elements * NumElements(stage.contraction->terms);
        cost.work += products / kProductsPerUnit + products / stage.shape.back();
      }
      cost.peak_bytes = std::max(cost.peak_bytes, live_bytes + kScratchBytes * elements);
    }
    for (const int done : last_uses) live_bytes -= bytes_of(done);
  }
  return cost;
}

absl::StatusOr<ReferenceResult> Reference::Evaluate(const ReferenceCall& call,
                                                    absl::FunctionRef<bool()> should_stop) const {
  ASSIGN_OR_RETURN(const Compilation compilation, definition_->Lower(call));
  const Program& program = compilation.program;
  std::vector<Buffer> inputs;
  for (const std::optional<Graph::Input>& input : definition_->InputsOf(call)) {
    inputs.push_back(input ? *input->contents : Buffer());
  }
  ASSIGN_OR_RETURN(const std::vector<Buffer> outputs,
                   eval::EvaluateProgram(program, inputs, compilation.sim.nodes, should_stop));
  ReferenceResult expected;
  for (size_t i = 0; i < outputs.size(); ++i) {
    expected.outputs.push_back({compilation.sim.outputs[i].desc, outputs[i]});
  }
  for (const eval::ScheduledStage& scheduled : eval::ScheduleStages(program)) {
    const Stage& stage = program.stages[scheduled.id];
    expected.bfloat16_sums += stage.contraction && stage.origin.dtype == DType::kBfloat16;
    expected.libm_calls += stage.calls_library();
  }
  return expected;
}

}  // namespace opkiln::cli::load

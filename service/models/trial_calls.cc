#include "service/models/trial_calls.h"

#include <algorithm>
#include <utility>

#include "kernels/flow/flow.h"
#include "kernels/lower/bind.h"
#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

// One walk through a graph, with one size for all free axes.
class TrialCall {
 public:
  // None for what is not known.
  using Values = std::vector<std::optional<Graph::Input>>;

  TrialCall(const PlanRequest& target, const PlanOptions& options, int64_t size)
      : target_(target), options_(options), size_(size) {}

  absl::Status Try(const LinkedGraph& graph) {
    Values inputs = Declared(*graph.composite, graph.composite->inputs.size());
    for (const GraphSpec::Weight& weight : graph.weights) {
      inputs.emplace_back(Graph::Input{weight.desc, weight.contents.value_or(Buffer()), true});
    }
    return Plan(graph.composite, std::move(inputs)).status();
  }

  // Whether a plan was refused, perhaps only for the guessed size.
  bool is_stuck() const { return is_stuck_; }

 private:
  Values Declared(const Composite& graph, size_t count) {
    Values inputs(count);
    for (size_t i = 0; i < count; ++i) {
      const Composite::Input& input = graph.inputs[i];
      if (!input.dtype || !input.shape || input.is_sequence) continue;
      TensorDesc desc{*input.dtype, input.shape->sizes};
      is_guess_ |= std::ranges::count(desc.shape, kAnySize) > 0;
      // A free first axis is most often the batch.
      if (!desc.shape.empty() && desc.shape.front() == kAnySize) desc.shape.front() = 1;
      std::ranges::replace(desc.shape, kAnySize, size_);
      if (Validate(desc).ok()) inputs[i] = {desc};
    }
    return inputs;
  }

  // Gives the outputs.
  absl::StatusOr<Values> Plan(const std::shared_ptr<const Composite>& graph, Values inputs) {
    Values unknown(graph->outputs.size());
    for (size_t i = 0; i < graph->inputs.size() && !graph->is_dynamic; ++i) {
      if (!inputs[i] || (graph->inputs[i].decides_shape && !inputs[i]->contents)) return unknown;
    }
    PlanRequest request = target_;
    request.graph = graph;
    request.inputs = std::move(inputs);
    const absl::StatusOr<Executable> executable = MakeExecutable(request, options_);
    if (!executable.ok()) {
      const absl::Status& refusal = executable.status();
      if (!is_guess_ || IsRefusalOfDTypes(refusal) || absl::IsCancelled(refusal)) return refusal;
      is_stuck_ = true;
      return unknown;
    }
    if (executable->flow) return Walk(*executable->flow, std::move(request.inputs));
    Values outputs;
    for (const auto& output : executable->memory->outputs)
      outputs.emplace_back(Graph::Input{output.desc});
    return outputs;
  }

  absl::StatusOr<Values> Walk(const Flow& flow, Values values) {
    values.resize(flow.values);
    for (const Flow::Step& step : flow.steps) {
      for (const Flow::Body& body : step.bodies) {
        // A body need not be one that runs at these sizes.
        const bool was_guess = std::exchange(is_guess_, true);
        const size_t all = body.graph->inputs.size() + body.graph->weights.size();
        Values inputs = Declared(*body.graph, all - body.captures.size());
        for (int position : body.captures) inputs.push_back(values[step.captures[position].value]);
        RETURN_IF_ERROR(Walk(*body.flow, std::move(inputs)).status());
        is_guess_ = was_guess;
      }
      if (!step.segment) continue;
      Values inputs;
      for (const auto& read : step.reads) inputs.push_back(values[read->value]);
      ASSIGN_OR_RETURN(const Values outputs, Plan(step.segment, std::move(inputs)));
      for (size_t i = 0; i < outputs.size(); ++i) values[*step.writes[i]] = outputs[i];
    }
    Values outputs;
    for (const Flow::Read& output : flow.outputs) outputs.push_back(values[output.value]);
    return outputs;
  }

  const PlanRequest& target_;
  const PlanOptions& options_;
  const int64_t size_;
  bool is_guess_ = false;
  bool is_stuck_ = false;
};

}  // namespace

absl::Status TryCalls(const LinkedGraph& graph, const PlanRequest& target,
                      const PlanOptions& options) {
  // The larger sizes are for windows and images.
  for (int64_t size : {1, 32, 224}) {
    TrialCall trial(target, options, size);
    RETURN_IF_ERROR(trial.Try(graph));
    if (!trial.is_stuck()) break;
  }
  return absl::OkStatus();
}

}  // namespace opkiln

#include "service/models/trial_calls.h"

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/dsl/clash.h"
#include "kernels/flow/flow.h"
#include "kernels/lower/bind.h"
#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

// Sizes for the free axes.
struct TrialSizes {
  // A first axis is most often the batch.
  int64_t first = 1;
  int64_t other = 1;
  // Whether axes get different multiples of those, unless they have one name.
  bool differ = false;
};

// The larger sizes are for windows and images, and the last outgrows any stride.
constexpr auto kGuessedSizes =
    std::to_array<TrialSizes>({{1, 1}, {2, 32}, {3, 224}, {5, 40'000, true}});

// One walk through a graph.
class TrialCall {
 public:
  // None for what is not known.
  using Values = std::vector<std::optional<Graph::Input>>;

  TrialCall(const PlanRequest& target, const PlanOptions& options, TrialSizes sizes)
      : target_(target), options_(options), sizes_(sizes) {}

  absl::Status Try(const LinkedGraph& graph) {
    Values inputs = Declared(*graph.composite, graph.composite->inputs.size());
    for (const GraphSpec::Weight& weight : graph.weights) {
      inputs.emplace_back(Graph::Input{weight.desc, weight.contents.value_or(Buffer()), true});
    }
    return Plan(graph.composite, std::move(inputs)).status();
  }

  // Whether a plan was refused, perhaps only for the guessed sizes.
  bool is_stuck() const { return is_stuck_; }
  // The first such refusal outside any body.
  const absl::Status& refusal() const { return refusal_; }

 private:
  int64_t Guess(const ShapePattern& pattern, size_t axis) {
    const int64_t size = axis == 0 ? sizes_.first : sizes_.other;
    if (!sizes_.differ) return size;
    const bool has_name = !pattern.names.empty() && !pattern.names[axis].empty();
    ++axes_;
    return has_name ? named_.emplace(pattern.names[axis], size * axes_).first->second
                    : size * axes_;
  }

  Values Declared(const Composite& graph, size_t count) {
    Values inputs(count);
    for (size_t i = 0; i < count; ++i) {
      const Composite::Input& input = graph.inputs[i];
      if (!input.dtype || !input.shape || input.is_sequence) continue;
      TensorDesc desc{*input.dtype, input.shape->sizes};
      for (size_t axis = 0; axis < desc.shape.size(); ++axis) {
        if (desc.shape[axis] != kAnySize) continue;
        desc.shape[axis] = Guess(*input.shape, axis);
        is_guess_ = true;
      }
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
      const bool is_certain = (!is_guess_ && bodies_ == 0) || IsRefusalOfDTypes(refusal);
      if (is_certain || absl::IsCancelled(refusal)) return refusal;
      if (bodies_ == 0) refusal_.Update(refusal);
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
        const bool was_guess = is_guess_;
        ++bodies_;
        const size_t all = body.graph->inputs.size() + body.graph->weights.size();
        Values inputs = Declared(*body.graph, all - body.captures.size());
        for (int position : body.captures) inputs.push_back(values[step.captures[position].value]);
        RETURN_IF_ERROR(Walk(*body.flow, std::move(inputs)).status());
        --bodies_;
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
  const TrialSizes sizes_;
  NamedSizes named_;
  // How many free axes have got a size, and how many bodies the walk is inside.
  int64_t axes_ = 0;
  int bodies_ = 0;
  absl::Status refusal_;
  bool is_guess_ = false;
  bool is_stuck_ = false;
};

}  // namespace

absl::Status TryCalls(const LinkedGraph& graph, const PlanRequest& target,
                      const PlanOptions& options) {
  std::vector<absl::Status> refusals;
  for (const TrialSizes& sizes : kGuessedSizes) {
    TrialCall trial(target, options, sizes);
    RETURN_IF_ERROR(trial.Try(graph));
    if (!trial.is_stuck()) return absl::OkStatus();
    refusals.push_back(trial.refusal());
  }
  const std::optional<std::string> clash = dsl::ClashOf(refusals.front());
  if (!clash || std::ranges::count(refusals, clash, dsl::ClashOf) < std::ssize(refusals))
    return absl::OkStatus();
  return WithContext("whatever the sizes of its free axes", refusals.front());
}

}  // namespace opkiln

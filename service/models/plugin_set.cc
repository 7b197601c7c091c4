#include "service/models/plugin_set.h"

#include <map>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "kernels/lower/bind.h"
#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

// Plans nodes to learn their results. A plan may cost a process, and trials repeat many.
class PluginTrials {
 public:
  PluginTrials(PluginSet plugins, const Soc& soc, std::function<bool(int64_t)> keep_going)
      : plugins_(std::move(plugins)), soc_(soc), options_{.keep_going = std::move(keep_going)} {}

  Descriptions operator()(const Graph::Node& node,
                          const std::vector<std::optional<Graph::Input>>& inputs) {
    PlanRequest request{.inputs = inputs, .soc = &soc_};
    ASSIGN_OR_RETURN(const PluginPlanner planner, plugins_.CallNode(node, request));
    // This refusal says that no other sizes would help.
    RunValues values;
    for (const auto& input : request.inputs)
      values.push_back(input ? RunTensor{input->desc} : RunValue());
    RETURN_IF_ERROR(CheckValues(*request.op, values));
    if (const auto late = timeouts_.find(node.op); late != timeouts_.end()) return late->second;
    const auto [known, is_new] = answers_.try_emplace(PlanKey(request));
    if (is_new) known->second = PlanOnAnySoc(planner, std::move(request));
    if (absl::IsDeadlineExceeded(known->second.status()))
      timeouts_.emplace(node.op, known->second.status());
    return known->second;
  }

 private:
  Descriptions PlanOnAnySoc(const PluginPlanner& planner, PlanRequest request) const {
    absl::StatusOr<Executable> planned = planner(request, options_);
    for (const Soc& other : AllSocs()) {
      if (!absl::IsInvalidArgument(planned.status()) || &other == &soc_) continue;
      request.soc = &other;
      if (auto elsewhere = planner(request, options_); elsewhere.ok())
        planned = std::move(elsewhere);
    }
    RETURN_IF_ERROR(planned.status());
    return OutputDescs(*planned);
  }

  const PluginSet plugins_;
  const Soc& soc_;
  const PlanOptions options_;
  // By the keys of the plans.
  std::map<std::string, Descriptions> answers_;
  // A plugin whose planning has run out of time is not waited for again.
  std::map<std::string, absl::Status> timeouts_;
};

}  // namespace

PluginPlanner CallPlugin(std::shared_ptr<const Plugin> plugin, PlanRequest& request) {
  request.op = &plugin->op();
  request.engine = Engine::kSim;
  request.serial = plugin->serial();
  return [held = std::move(plugin)](const PlanRequest& call, const PlanOptions& options) {
    return held->MakeExecutable(call, options);
  };
}

std::vector<TensorDesc> OutputDescs(const Executable& executable) {
  std::vector<TensorDesc> descs;
  descs.reserve(executable.memory->outputs.size());
  for (const auto& output : executable.memory->outputs) descs.push_back(output.desc);
  return descs;
}

absl::StatusOr<const Operator*> PluginSet::FindOperator(const std::string& name) const {
  if (Contains(name)) return &contents_->plugins.at(name)->op();
  absl::StatusOr<const Operator*> op = opkiln::FindOperator(name);
  if (!absl::IsNotFound(op.status())) return op;
  return absl::NotFoundError(absl::StrCat(op.status().message(), Hint()));
}

std::string PluginSet::Hint() const {
  constexpr size_t kLongestNames = 300;
  const std::string names = absl::StrJoin(
      contents_->plugins, ", ", [](std::string* out, const auto& entry) { *out += entry.first; });
  std::string hint;
  if (!names.empty() && names.size() <= kLongestNames) hint = " (the plugins are " + names + ")";
  if (!contents_->failures.empty()) {
    const auto& [file, failure] = *contents_->failures.begin();
    absl::StrAppend(&hint, " (", file, " cannot load: ", failure.message(), ")");
  }
  return hint;
}

absl::StatusOr<PluginPlanner> PluginSet::CallNode(const Graph::Node& node,
                                                  PlanRequest& request) const {
  if (!Contains(node.op)) {
    return absl::FailedPreconditionError(
        absl::StrCat("its plugin is no longer in the server's --plugin-dir", Hint()));
  }
  while (!request.inputs.empty() && !request.inputs.back()) request.inputs.pop_back();
  request.attributes = node.attributes;
  request.out_dtype = node.out_dtype;
  request.outputs = node.outputs;
  return CallPlugin(contents_->plugins.at(node.op), request);
}

ExternalDescriber PluginSet::Describer(const Soc& soc,
                                       std::function<bool(int64_t)> keep_going) const {
  // Copies of the function share what it remembers.
  return std::bind_front(&PluginTrials::operator(),
                         std::make_shared<PluginTrials>(*this, soc, std::move(keep_going)));
}

}  // namespace opkiln

#include "service/models/recent_calls.h"

#include <algorithm>

#include "absl/hash/hash.h"

namespace opkiln {
namespace {

constexpr size_t kMostExamples = 64;
constexpr size_t kMostExampleInputs = 4096;
constexpr int64_t kLargestRememberedInput = 128;

size_t HashOfKind(const PlanRequest& request) {
  size_t hash = absl::HashOf(request.soc, request.engine, request.leeway.reorders,
                             request.out_dtype, request.picks);
  for (size_t i = 0; i < request.graph->inputs.size(); ++i) {
    if (const auto& input = request.inputs[i])
      hash = absl::HashOf(hash, i, input->desc.dtype, input->desc.format, input->desc.shape);
  }
  return hash;
}

RecentCalls::Example ExampleOf(const PlanRequest& request) {
  const Composite& graph = *request.graph;
  RecentCalls::Example example{request.soc, request.engine, !request.leeway.reorders,
                               request.out_dtype};
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    RecentCalls::Example::Input& input = example.inputs.emplace_back(graph.inputs[i].name);
    const std::optional<Graph::Input>& given = request.inputs[i];
    if (!given) continue;
    input.desc = given->desc;
    const int64_t bytes = given->desc.bytes();
    if (!given->contents || given->room || bytes > kLargestRememberedInput) continue;
    // The call's own buffer may be a part of a large message.
    input.contents = Buffer::Allocate(bytes);
    std::copy_n(given->contents->data(), bytes, input.contents->data());
  }
  for (const int output : request.picks) example.outputs.push_back(graph.outputs[output].name);
  return example;
}

}  // namespace

void RecentCalls::Note(const PlanRequest& request) {
  const size_t inputs = request.graph->inputs.size();
  // A flow is accepted before its inputs are counted.
  if (!request.sequences.empty() || request.inputs.size() != inputs + request.graph->weights.size())
    return;
  const size_t hash = HashOfKind(request);
  const std::lock_guard lock(mutex_);
  const auto known = std::ranges::find(examples_, hash, &std::pair<size_t, Example>::first);
  if (known != examples_.end()) {
    examples_.splice(examples_.begin(), examples_, known);
    return;
  }
  examples_.emplace_front(hash, ExampleOf(request));
  const size_t most = std::min(kMostExamples, kMostExampleInputs / std::max<size_t>(inputs, 1));
  while (examples_.size() > most) examples_.pop_back();
}

std::vector<RecentCalls::Example> RecentCalls::List() const {
  const std::lock_guard lock(mutex_);
  std::vector<Example> examples;
  examples.reserve(examples_.size());
  for (const auto& [hash, example] : examples_) examples.push_back(example);
  return examples;
}

}  // namespace opkiln

#include "service/onnx/importer.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "kernels/lower/constant_evaluator.h"
#include "kernels/ops/operator.h"
#include "kernels/tensor/status.h"
#include "service/device/rejection.h"
#include "service/models/graph_messages.h"
#include "service/models/trial_calls.h"
#include "service/onnx/converter.h"
#include "service/onnx/model_reader.h"
#include "service/onnx/passes.h"
#include "service/onnx/weights.h"
#include "service/request/checks.h"

namespace opkiln::onnx {
namespace {

// Planning reads the values of small weights, so those are read before a device is charged. If they
// take more than this, planning waits until all weights are there.
constexpr int64_t kMostEarlyBytes = 64 * kMiB;

// Sizes that a file only claims could overflow the sum.
int64_t MemoryOf(absl::Span<Weight* const> weights) {
  int64_t bytes = 0;
  for (const Weight* weight : weights) {
    bytes = std::min(bytes + weight->stored.desc.bytes(), INT64_MAX / 2);
  }
  return bytes;
}

class Importer {
 public:
  Importer(ModelFiles& files, GraphLoader& loader, const ImportRequest& request)
      : files_(files),
        loader_(loader),
        request_(request),
        plugins_(loader.plugins()),
        reader_(files, loader.buffers(), request.load.is_cancelled) {}

  // Gives the graph without its large weights' contents.
  absl::StatusOr<LinkedGraph> Check() {
    ASSIGN_OR_RETURN(model_, ReadModel(files_));
    Problems problems;
    ASSIGN_OR_RETURN(const bool is_within_limits, DraftGraph(problems));
    if (!is_within_limits) return problems.ToStatus();
    const std::vector<Weight*> small = Unread(kLargestFolded);
    can_plan_ = MemoryOf(small) <= kMostEarlyBytes;
    if (can_plan_) RETURN_IF_ERROR(WithOthers(reader_.Read(small), problems));
    MarkTrainingDropouts(draft_);
    return LinkAndTry(problems);
  }

  absl::StatusOr<std::shared_ptr<const LoadedGraph>> Load() {
    ASSIGN_OR_RETURN(const LinkedGraph outline, Check());
    const std::vector<Weight*> unread = Unread();
    bool had_room = false;
    const auto read = [&]() -> absl::StatusOr<LinkedGraph> {
      had_room = true;
      files_.ExpectWeights(StoredBytes(unread));
      RETURN_IF_ERROR(reader_.Read(unread));
      if (!ShareEqualWeights(draft_) && unread.empty()) return outline;
      Problems problems;
      return can_plan_ ? LinkDraft() : LinkAndTry(problems);
    };
    auto graph = loader_.LoadUnread({outline, can_plan_, read}, request_.load);
    if (graph.ok() || had_room || !RejectionOf(graph.status())) return graph;
    ASSIGN_OR_RETURN(auto equal, FindEqual(*outline.composite));
    return equal != nullptr ? equal : graph;
  }

 private:
  // A failure that ends the checks is named with the problems so far.
  static absl::Status WithOthers(const absl::Status& failure, Problems& problems) {
    if (failure.ok() || problems.first().ok()) return failure;
    problems.Add(failure);
    return problems.ToStatus();
  }

  // The nodes and the weights with a problem are left out. Gives whether the rest can be linked.
  absl::StatusOr<bool> DraftGraph(Problems& problems) {
    ExternalData data(files_);
    StandIns stand_ins(plugins_, request_.plugins);
    ASSIGN_OR_RETURN(draft_, Convert(model_, request_.overridden, stand_ins, data, problems));
    stand_ins.CheckAllUsed(problems);
    RestorePrecision(draft_);
    draft_.Prune();
    UnpackFourBitWeights(draft_, problems);
    CheckNodes(draft_, plugins_, problems);
    std::vector<const StoredTensor*> tensors;
    tensors.reserve(draft_.weights.size());
    for (const Weight& weight : draft_.weights) tensors.push_back(&weight.stored);
    RETURN_IF_ERROR(data.Survey(tensors));
    const absl::Status capacity = loader_.CheckCapacity(MemoryOf(Unread()), request_.load);
    const std::array limits{
        CheckLimit("the model", std::ssize(draft_.main.inputs), kMostInputs, "inputs"),
        CheckLimit("the model", std::ssize(draft_.main.outputs), kMostOutputs, "outputs"),
        CheckLimit("the model", std::ssize(draft_.weights), kMostWeights, "weights")};
    std::erase_if(draft_.weights, [&](const Weight& weight) {
      const absl::Status problem = data.Check(weight.stored);
      problems.Add(problem, weight.kind, weight.name);
      if (!problem.ok()) draft_.main.nodes.push_back(Unknown(weight.name));
      return !problem.ok();
    });
    for (const absl::Status& limit : limits) problems.Add(limit);
    problems.Add(capacity);
    return std::ranges::all_of(limits, &absl::Status::ok);
  }

  // Refuses the model with these problems, and with those that its trial calls find.
  absl::StatusOr<LinkedGraph> LinkAndTry(Problems& problems) {
    absl::StatusOr<LinkedGraph> graph = LinkDraft();
    RETURN_IF_ERROR(WithOthers(graph.status(), problems));
    // An unknown SoC is among the problems already.
    const Soc* soc = loader_.SocFor(*graph, request_.load.soc).value_or(&DefaultSoc());
    ASSIGN_OR_RETURN(const Verdict verdict,
                     TryCalls(*graph, plugins_, *soc, request_.load.is_cancelled));
    for (const absl::Status& fault : verdict.faults) problems.Add(fault);
    RETURN_IF_ERROR(problems.ToStatus());
    graph->doubt = doubt_ = verdict.doubt;
    RETURN_IF_ERROR(loader_.CheckMayTakeName(request_.caller, request_.naming, *graph));
    return graph;
  }

  std::vector<Weight*> Unread(int64_t most_elements = INT64_MAX) {
    std::vector<Weight*> weights;
    for (Weight& weight : draft_.weights) {
      if (!weight.contents && weight.stored.desc.elements() <= most_elements)
        weights.push_back(&weight);
    }
    return weights;
  }

  absl::StatusOr<LinkedGraph> LinkDraft() const {
    v1::Graph message = draft_.Encode();
    std::vector<std::string> digests;
    digests.reserve(draft_.weights.size());
    for (const Weight& weight : draft_.weights) digests.push_back(weight.digest);
    ASSIGN_OR_RETURN(LinkedGraph graph, DecodeOutline(message, digests, plugins_));
    for (size_t i = 0; i < draft_.weights.size(); ++i) {
      graph.weights[i].contents = draft_.weights[i].contents;
    }
    graph.doubt = doubt_;
    return graph;
  }

  // The caller's graph that equals this one, or null. It hashes the weights without keeping them,
  // and stops at the first that none of its graphs with these nodes has.
  absl::StatusOr<std::shared_ptr<const LoadedGraph>> FindEqual(const Composite& outline) {
    absl::flat_hash_set<std::string> digests;
    absl::flat_hash_set<std::string> descs;
    for (const auto& graph : loader_.GraphsOn(request_.caller, request_.load)) {
      if (graph->composite->nodes.size() != outline.nodes.size()) continue;
      digests.insert(graph->source.digests.begin(), graph->source.digests.end());
      for (const auto& weight : graph->copies.front()) descs.insert(ToString(weight->desc));
    }
    const auto may_be_known = [&](const Weight& weight) {
      return weight.contents ? digests.contains(weight.digest)
                             : descs.contains(ToString(weight.stored.desc));
    };
    if (!std::ranges::all_of(draft_.weights, may_be_known)) return nullptr;
    const std::vector<Weight*> unread = Unread();
    files_.ExpectWeights(StoredBytes(unread));
    for (Weight* weight : unread) {
      ASSIGN_OR_RETURN(weight->digest, reader_.DigestOf(*weight));
      if (!digests.contains(weight->digest)) return nullptr;
    }
    ShareEqualWeights(draft_);
    ASSIGN_OR_RETURN(const LinkedGraph linked, LinkDraft());
    for (const auto& graph : loader_.GraphsOn(request_.caller, request_.load)) {
      if (graph->composite->hash == linked.composite->hash) return graph;
    }
    return nullptr;
  }

  ModelFiles& files_;
  GraphLoader& loader_;
  const ImportRequest& request_;
  const PluginSet plugins_;
  const WeightReader reader_;
  ModelProto model_;
  Draft draft_;
  // Whether the weights whose values planning reads have come early.
  bool can_plan_ = false;
  std::string doubt_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const LoadedGraph>> Import(ModelFiles& files, GraphLoader& loader,
                                                          const ImportRequest& request) {
  return Importer(files, loader, request).Load();
}

absl::StatusOr<std::shared_ptr<const Composite>> CheckModel(ModelFiles& files, GraphLoader& loader,
                                                            const ImportRequest& request) {
  ASSIGN_OR_RETURN(const LinkedGraph outline, Importer(files, loader, request).Check());
  return outline.composite;
}

}  // namespace opkiln::onnx

// One walk through a flow.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "kernels/interpreter.h"
#include "service/exec/admission.h"
#include "service/exec/call_stats.h"
#include "service/exec/joined_trace.h"
#include "service/exec/run.h"
#include "service/exec/server_core.h"

namespace opkiln {

// Lends the server's cache, memory and workers to the interpreter, which runs as one job that may
// block. Each segment and each plugin's node is a Run of its own. Each tensor counts against the
// call's reservation for as long as it lives, and the reservation grows with the most that is alive
// at once.
//
// Only Cancel may be called while the job runs.
class FlowRun final : private FlowHost {
 public:
  // All the references must outlive it.
  FlowRun(ServerCore& core, Device& device, const Admission& admission, const Run::Options& options,
          CallStats stats);

  // The request's inputs must have their contents. The job has no `done`.
  Workers::Job AsJob(const Flow& flow, PlanRequest request);
  void Cancel() { cancelled_ = true; }

  // After the job.
  absl::StatusOr<RunValues>& results() { return results_; }
  CallStats& stats() { return stats_; }
  // The memory that the inputs and the results hold.
  int64_t HeldBytes() const { return input_bytes_ + *live_bytes_; }
  // If other calls' memory has ended the run: how much it wanted. Otherwise 0.
  int64_t wanted_bytes() const { return wanted_bytes_; }

 private:
  absl::StatusOr<Buffer> Allocate(int64_t bytes) override;
  absl::StatusOr<Charge> Reserve(int64_t bytes) override;
  absl::Status Checkpoint() override;
  absl::StatusOr<std::shared_ptr<const Executable>> Find(const PlanRequest& request) override;
  absl::StatusOr<std::vector<RunTensor>> Execute(
      const std::shared_ptr<const Executable>& executable, const PlanRequest& request,
      const RunValues& inputs) override;
  absl::StatusOr<std::vector<RunTensor>> CallExternal(const Graph::Node& node, PlanRequest request,
                                                      const RunValues& inputs) override;
  Descriptions DescribeExternal(const Graph::Node& node, PlanRequest request) override;

  absl::StatusOr<std::shared_ptr<const Executable>> Await(const PlanRequest& request,
                                                          const KernelCache::Planner& planner);
  // `plugin_node` is the title of the node whose plugin this is, or else empty.
  absl::StatusOr<std::vector<RunTensor>> RunExecutable(
      const std::shared_ptr<const Executable>& executable, const PlanRequest& request,
      const RunValues& inputs, const std::string& plugin_node);

  // Grows the reservation until it has so much beside what is alive.
  absl::Status MakeRoom(int64_t bytes);
  Charge Count(int64_t bytes, Buffer owned = {});
  Buffer Counted(const Buffer& buffer);
  absl::Status RunToEnd(Run& run);
  void AddStats(const std::shared_ptr<const Executable>& executable, Run& run,
                const std::string& plugin_node);

  ServerCore& core_;
  Device& device_;
  const Admission& admission_;
  const Run::Options options_;
  const int64_t input_bytes_;
  // A plugin that is built again meanwhile takes the next call, and no node of this one.
  const PluginSet plugins_;
  // Results may outlive the run.
  const std::shared_ptr<std::atomic<int64_t>> live_bytes_ =
      std::make_shared<std::atomic<int64_t>>();
  int64_t wanted_bytes_ = 0;
  std::atomic<bool> cancelled_ = false;
  absl::StatusOr<RunValues> results_ = absl::CancelledError("the call was cancelled");
  CallStats stats_;
  std::optional<JoinedTrace> trace_;
  // Where each executable is in the stats' step times. Nodes may share a plugin's.
  absl::flat_hash_map<std::pair<const Executable*, std::string>, size_t> timed_;
};

}  // namespace opkiln

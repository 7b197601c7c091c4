// One call, from its header to its last byte.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "kernels/sim/profile.h"
#include "service/exec/execution.h"
#include "service/exec/executor.h"
#include "service/exec/preparations.h"
#include "service/host/event_loop.h"

namespace opkiln {

struct CallStats {
  CacheOutcome cache = CacheOutcome::kPlan;
  const Device* device = nullptr;
  int64_t tiles = 0;
  Duration queue{};
  Duration compile{};
  Duration execute{};
  // Of a simulated call.
  std::optional<sim::Profile> profile;
  // If they were asked for: the wall time of each of the plan's launches. That of one with
  // followers includes theirs, and one that was skipped has none.
  std::shared_ptr<const Plan> plan;
  std::vector<Duration> kernel_times;
  // Null unless the call is a graph's.
  std::shared_ptr<const Composite> graph;
};

// A transport starts a call, pushes its input in, pulls its output out, and closes it. Meanwhile
// the call waits for its code and its memory, and runs tiles as their inputs land.
//
// Every method is for the thread of its loop, and none blocks.
class Call : public std::enable_shared_from_this<Call> {
 public:
  // The transport. It must last until it closes the call.
  class Owner {
   public:
    virtual ~Owner() = default;
    // The call moved on by itself, and may have more output or have ended. The owner checks for
    // that too after each method that it calls.
    virtual void OnProgress(Call& call) = 0;
    // The memory that its other calls hold, or wait for, until its client reads their results.
    virtual int64_t ReservedOn(const Device& /*device*/) const { return 0; }
    // When bytes last moved that the call's own must wait behind. Such waiting is no stall.
    virtual Time LastInputAheadOf(const Call& /*call*/) const { return {}; }
    virtual Time LastOutput() const { return {}; }
    // Whether finished results wait for the server to run an earlier call, and not for the client.
    virtual bool HoldsResultsBack() const { return false; }

   protected:
    // For each message that it reads, whichever call that is for.
    void CountInput(int64_t bytes) { moved_bytes_ += bytes; }

   private:
    friend class Call;
    // Over all its calls: what has come and gone, and the memory that they hold.
    int64_t moved_bytes_ = 0;
    int64_t held_bytes_ = 0;
  };

  struct Piece {
    uint32_t output = 0;
    int64_t offset = 0;
    Buffer bytes;
  };

  // Use make_shared. `id` is the owner's own name for it.
  Call(Executor& executor, EventLoop& loop, Owner& owner, uint64_t id = 0);

  // Plans the call and reserves its memory. If `checked` is a failure, the call only reports that.
  void Start(const CallSpec& spec, const absl::Status& checked = absl::OkStatus());

  // Where to copy the next bytes of an input, or null to drop them. Advance after copying.
  std::byte* Receive(uint32_t input, uint64_t offset, int64_t size);
  // Runs the tiles that can run.
  void Advance();
  // No more input will come, so a call that lacks some fails.
  void EndInput();
  // Stops its kernel between tiles, and frees its memory. The first failure stands.
  void Fail(const absl::Status& status);

  // Whether TakeOutput has something to give.
  bool has_output() const;
  // The next final bytes of some output. If the call fails, only each output's last piece stays
  // readable.
  std::optional<Piece> TakeOutput(int64_t most_bytes);

  // After it has run to its end: all of each output. Kept ones are empty.
  std::vector<Buffer> TakeWholeOutputs();

  // Whether it has failed, or has run to its end.
  bool ended() const { return !status().ok() || succeeded_; }
  // After it has run to its end: gives a handle for each output if they are to be kept.
  std::vector<std::string> KeepOutputs();

  // Counts it in the metrics, and frees its memory. The owner hears no more of it.
  void Close();

  bool closed() const { return owner_ == nullptr; }
  // Whether it waits for its device's memory.
  bool is_queued() const { return !admitted_ && !ended(); }
  uint64_t id() const { return id_; }
  const CallRecord& record() const { return record_; }
  const absl::Status& status() const { return record_.status; }
  // For a call that has not failed.
  const std::vector<Plan::Output>& outputs() const { return executable_.plan->outputs; }
  bool keeps_outputs() const { return lease_.has_value(); }
  const CallStats& stats() const { return stats_; }
  int64_t ReservedOn(const Device& device) const;

 private:
  absl::Status Begin(const CallSpec& spec);
  absl::Status Reserve();
  absl::Status OnTurn(const absl::Status& turn);
  absl::Status OnAdmitted();
  absl::Status OnCompiled(const absl::StatusOr<KernelCache::Found>& compiled);
  void OnTimer();
  void SetTimer(Time now);

  // Whether only its client's sending or reading can move it on.
  bool WaitsOnClient() const;
  // From now on, this is its part of what its owner holds.
  void CountAsHeld(int64_t bytes);
  void SettlePace(Time now, bool waited_on_client);
  // The resident memory that nothing but calls keeps alive: released handles, and a deleted graph.
  int64_t OrphanedBytes() const;
  // Fails if its client is too slow for the memory that others need.
  absl::Status CheckPace(Time now);

  // Makes a callback for any thread. It runs `step` on the loop if the call still goes on.
  template <typename Argument, typename Step>
  auto Resume(Step step);
  void ContinueAfter(const absl::Status& step);

  void RunTiles(const Execution::Span& span);
  void SubmitSpans();
  void StartSpan();
  // Says whether another follows.
  bool EndSpan();
  void Simulate();
  // Unless the call has ended by then, `step` runs on the loop after the job.
  void Submit(Workers& workers, Workers::Job job, std::function<absl::Status()> step);
  absl::Status OnSpansRun();
  absl::Status OnSimulated(absl::StatusOr<sim::Profile> profile);
  void RecordExecuteTime();
  void FreeMemory();
  void DiscardOutputs();

  Executor& executor_;
  EventLoop& loop_;
  Owner* owner_;
  const uint64_t id_;

  std::string caller_;
  std::optional<Duration> lease_;
  std::optional<Duration> timeout_;
  bool trace_ = false;
  Executable executable_;
  Device* device_ = nullptr;
  std::unique_ptr<Device::Reservation> reservation_;
  std::vector<std::shared_ptr<const ResidentTensor>> residents_;
  // For the first of those, the handle of each; the rest are the graph's weights.
  std::vector<std::string> handles_;
  std::weak_ptr<const HeldGraph> graph_;
  int64_t held_bytes_ = 0;
  int64_t orphaned_bytes_ = 0;
  Preparations preparations_;
  std::optional<Execution> execution_;
  // Those that are running, and the one whose turn it is.
  Execution::Spans spans_;
  size_t span_ = 0;
  Time span_started_;
  std::vector<int64_t> taken_;  // Bytes of each output.
  int64_t largest_piece_ = 0;

  bool compiled_ = false;
  bool admitted_ = false;
  bool on_workers_ = false;
  bool succeeded_ = false;
  std::atomic<bool> cancelled_ = false;
  // That of the earliest tile, so that no timing decides which. It is read once no tile runs.
  std::mutex fault_mutex_;
  std::atomic<int64_t> faulty_tile_ = INT64_MAX;
  absl::Status fault_;

  const Time started_ = Clock::now();
  Time last_moved_ = started_;
  std::atomic<Time> first_tile_{};
  Time last_tile_;
  std::optional<Time> first_output_;
  Pace pace_;
  Time timer_due_;
  EventLoop::Timer timer_;
  CallStats stats_;
  CallRecord record_;
};

}  // namespace opkiln

// One call, from its header to its last byte.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "service/exec/admission.h"
#include "service/exec/call_buffers.h"
#include "service/exec/call_stats.h"
#include "service/exec/flow_results.h"
#include "service/exec/flow_run.h"
#include "service/exec/run.h"
#include "service/exec/server_core.h"
#include "service/exec/shared_tensors.h"
#include "service/exec/state_step.h"
#include "service/exec/watchdog.h"
#include "service/host/event_loop.h"

namespace opkiln {

// A transport starts a call, pushes its input in, pulls its output out, and closes it. Meanwhile
// the call goes through these stages, and waits at each only if it must:
//
//   resolve its names → find its executable → be admitted → run its steps as their inputs land
//
// A flow waits for all its input instead, and is interpreted. Its results then take the place of
// its executable, as one whose steps have all run.
//
// A call of a model's version that is not loaded first waits for that, and takes its input
// meanwhile. A step of a state first waits for the steps before it. A plan whose guess turns out
// wrong is replaced by one that does not guess, and the call goes through the stages again.
//
// A call in shared memory also waits for its outputs' destinations, as soon as it knows the
// outputs. What its steps cannot use in place is copied before and after them.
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
    // Refuses a call whose outputs the transport could not carry. It is asked once they are known.
    virtual absl::Status CheckOutputs(const Call& /*call*/) const { return absl::OkStatus(); }
    // The memory that its other calls hold, or wait for, until its client reads their results.
    virtual int64_t ReservedOn(const Device& /*device*/) const { return 0; }
    // When bytes last moved that the call's own must wait behind. Such waiting is no stall.
    virtual Time LastInputAheadOf(const Call& /*call*/) const { return {}; }
    virtual Time LastOutput() const { return {}; }
    // Whether finished results wait for the server to run an earlier call, and not for the client.
    virtual bool HoldsResultsBack() const { return false; }

   protected:
    // The transport calls this with the size of each message that it reads.
    void CountInput(int64_t bytes) { moved_bytes_ += bytes; }

   private:
    friend class Call;
    // The bytes that have come and gone for all its calls, and the memory that those hold.
    int64_t moved_bytes_ = 0;
    int64_t held_bytes_ = 0;
  };

  struct Piece {
    uint32_t output = 0;
    int64_t offset = 0;
    Buffer bytes;
  };

  // Use make_shared. `id` is the owner's own name for it.
  Call(ServerCore& core, EventLoop& loop, Owner& owner, uint64_t id = 0);

  // If `checked` is a failure, the call only reports that.
  void Start(const CallSpec& spec, const absl::Status& checked = absl::OkStatus());

  // Where to copy the next bytes of an input, or null to drop them. Advance after copying.
  std::byte* Receive(uint32_t input, uint64_t offset, int64_t size);
  // The client has put the next bytes of a pending input in their place. Advance afterward.
  void NoteFilled(uint32_t input, uint64_t offset, uint64_t size);
  // Whether it knows its outputs, and cannot go on until it has been told where they go.
  bool awaits_destinations() const;
  // One for each output: a buffer of exactly its size, or an empty one. Advance afterward.
  void SetDestinations(std::vector<Buffer> places);
  // Runs the tiles that can run.
  void Advance();
  // No more input will come, so a call that lacks some fails.
  void EndInput();
  // Stops its planning or its tiles, and frees its memory. The first failure stands.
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
  // Whether it has its executable. If so, it has its memory or a place in the queue, or has failed.
  bool is_planned() const { return executable_ != nullptr; }
  // Whether it has yet to get its device's memory.
  bool is_queued() const { return !is_admitted_ && !ended(); }
  // Whether other threads use its buffers. They may for a moment after it has failed, and the owner
  // then hears when they have stopped.
  bool is_on_workers() const { return on_workers_; }
  uint64_t id() const { return id_; }
  const CallRecord& record() const { return record_; }
  const absl::Status& status() const { return record_.status; }
  // For a call that is planned. A flow has none until its end. Those that are carried are left out.
  absl::Span<const BufferAssignment::Output> outputs() const {
    const auto all = absl::MakeSpan(executable_->memory->outputs);
    return all.first(all.size() - std::min(carried_outputs_, all.size()));
  }
  // Among all of its operator's or its graph's.
  size_t PositionOfOutput(size_t output) const { return picks_.empty() ? output : picks_[output]; }
  const OutputMarks& output_marks() const { return output_marks_; }
  bool keeps_outputs() const { return lease_.has_value(); }
  const CallStats& stats() const { return stats_; }
  int64_t ReservedOn(const Device& device) const;

 private:
  // The stages, in their order.
  absl::Status Begin(const CallSpec& spec);
  absl::Status AwaitModel(const CallSpec& spec);
  absl::Status OnModelLoaded(const absl::StatusOr<Callee>& callee);
  absl::Status BeginWith(const CallSpec& spec, const Callee& callee);
  absl::Status OnTurn(const std::monostate& /*nothing*/);
  absl::Status FindExecutable();
  absl::Status AwaitWithPayload();
  void AdoptExecutable(const KernelCache::Found& found);
  absl::Status OnPlanned(const absl::StatusOr<KernelCache::Found>& planned);
  absl::Status Reserve();
  absl::Status OnAccepted();
  absl::Status OnCompiled(const absl::StatusOr<KernelCache::Found>& compiled);
  absl::Status OnDequeued(const absl::Status& turn);
  void OnMemoryGranted();
  absl::Status Proceed();
  void Deliver();
  absl::Status StartOnceInputsAllow();
  absl::Status StartRun();
  absl::Status OnRoundEnded();
  absl::Status StartAgainWithoutGuesses();
  absl::Status OnInterpreted();
  void OnRunComplete();
  void Succeed();

  // Runs `next` on the loop after the job, if the call still goes on.
  void Submit(Workers& workers, Workers::Job job, absl::Status (Call::*next)());
  // What such a job calls when it is done.
  std::function<void()> HandOver(absl::Status (Call::*next)());
  void OnJobEnded(absl::Status (Call::*next)());
  // Runs the shared tensors' copies. Gives false if they have gone to the workers.
  bool RunCopies();
  absl::Status OnCopied();

  // Makes a callback for any thread. It runs `next` on the loop if the call still goes on.
  template <typename Argument>
  auto Resume(absl::Status (Call::*next)(const Argument&));
  void ContinueAfter(const absl::Status& status);

  Buffer FinalPart(size_t output) const;
  void Label(const CallSpec& spec, const Callee& callee);
  void FreeMemory();
  void DiscardOutputs();

  // From now on, this is its part of what its owner holds.
  void CountAsHeld(int64_t bytes);
  Watchdog::Observation Observe() const;
  void SetTimer(Time now);
  void OnTimer();

  ServerCore& core_;
  EventLoop& loop_;
  Owner* owner_;
  const uint64_t id_;
  const Time started_ = Clock::now();

  // It is kept while the model loads.
  std::unique_ptr<CallSpec> waiting_spec_;
  // For outputs that are kept.
  std::string caller_;
  std::optional<Duration> lease_;
  bool takes_only_tensors_ = false;
  Run::Options run_options_;
  Device* device_ = nullptr;

  // It has a ticket until its executable has code.
  std::unique_ptr<KernelCache::Ticket> ticket_;
  std::shared_ptr<const Executable> executable_;
  bool has_code_ = false;
  std::optional<Admission> admission_;
  std::optional<CallBuffers> buffers_;
  // It is kept for as long as the call may turn out to be a flow, or to have guessed wrong.
  std::unique_ptr<PlanRequest> request_;
  KernelCache::Planner planner_;
  std::unique_ptr<StateStep> step_;
  // As in its request.
  std::vector<int> picks_;
  size_t carried_outputs_ = 0;
  // Whether a step of its run can still end as a wrong guess. No output leaves until then.
  bool guesses_ = false;
  std::optional<SharedTensors> shared_;
  bool is_admitted_ = false;
  // It has one of these once it can start.
  std::optional<Run> run_;
  std::unique_ptr<FlowRun> flow_run_;
  OutputMarks output_marks_;
  bool on_workers_ = false;
  // Whether all its steps have run, and whether its outputs have been sent to their destinations.
  bool has_results_ = false;
  bool has_copied_outputs_ = false;
  bool succeeded_ = false;

  // The bytes of each output that the transport has taken.
  std::vector<int64_t> taken_;
  int64_t largest_piece_ = 0;
  std::optional<Time> first_output_;
  int64_t held_bytes_ = 0;

  Watchdog watchdog_;
  EventLoop::Timer timer_;
  CallStats stats_;
  CallRecord record_;
  bool is_counted_ = true;
  // As in its callee.
  std::shared_ptr<Meter> meter_;
  std::shared_ptr<RecentCalls> recent_;
};

}  // namespace opkiln

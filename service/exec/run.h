// One walk through an executable's steps.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "kernels/runtime/executable.h"
#include "service/device/device.h"
#include "service/exec/call_buffers.h"
#include "service/host/workers.h"

namespace opkiln {

// A run goes in rounds. Each round picks the next tiles whose inputs are there, runs them on the
// calling thread or as one job of the workers, and commits them. Between rounds, more input can
// land and results can leave.
//
// Only Cancel may be called while a round is on the workers.
class Run {
 public:
  // Where the outputs go.
  enum class Sink : uint8_t {
    // They leave as they are made, so rounds are short.
    kSocket,
    // A flow's next segment reads them.
    kFlow,
    // They stay where they are made, so large ones bypass the caches.
    kMemory,
  };

  struct Options {
    int threads = 1;
    // Whether a simulation's profile should have a trace.
    bool trace = false;
    bool times_steps = false;
    Sink sink = Sink::kSocket;
  };

  // The steps that would make what is `prepared` are skipped. The other arguments must outlive it.
  Run(const Executable& executable, CallBuffers& buffers, Device& device,
      absl::Span<const Buffer> prepared, const Options& options);

  // Starts a round, unless no tile can run yet or none is left.
  bool PickTiles();
  // Whether the round is too short to be worth a worker.
  bool is_brief() const;
  bool simulates() const { return TraitsOf(spans_.front()).simulates; }

  // Either of these runs the round. The job has no `done`; call EndRound from that.
  void RunHere();
  // The job ends early, ahead of a shareable product, if `stops` says so. The round then goes on
  // with another job.
  Workers::Job AsJob(std::function<bool()> stops = nullptr);
  void EndRound();
  // For the Batcher. How many shareable products the round has, or 0 if they are a small part of
  // it.
  int CountProducts() const;
  // The round's next one, and whether that is what comes next.
  ProductRows NextProduct() const;
  bool is_at_product() const {
    return group_begin_ < spans_.size() && IsProduct(spans_[group_begin_]);
  }
  // Passes over that product, since other hands are to take it.
  void GiveProductAway();
  // Whether the round has more to do.
  bool goes_on() const { return group_begin_ < spans_.size() && fault_.ok() && !cancelled_; }
  int64_t shared_products() const { return shared_products_; }

  // After EndRound: marks the round's results as final, or gives its failure.
  absl::Status Commit();

  // Stops the round between tiles, or at a long tile's next checkpoint.
  void Cancel() { cancelled_ = true; }

  bool is_complete() const;
  // From the start of the first tile to the end of the latest round. None if no tile has run.
  std::optional<Duration> elapsed() const;
  // A simulation leaves one.
  std::optional<sim::Profile>& profile() { return profile_; }
  // Empty unless they were asked for.
  std::vector<Duration>& step_times() { return step_times_; }

 private:
  // Tiles of one step.
  struct Span {
    size_t step = 0;
    int64_t begin = 0;
    int64_t end = 0;
  };

  const Step::Traits& TraitsOf(const Span& span) const {
    return executable_.steps[span.step]->traits();
  }
  bool IsProduct(const Span& span) const {
    const Step::Traits& traits = TraitsOf(span);
    return traits.is_shareable && span.end - span.begin == traits.tiles;
  }
  void NoteWork();
  // The first step from this one on that must run.
  size_t SkipPrepared(size_t step) const;
  void MarkOutputsIfDone();

  // The workers take the round's spans in groups. A group is one span that they share, or several
  // short ones that one of them runs in a row.
  Workers::Items StartGroup();
  void RunGroup(int64_t begin, int64_t end);
  // Says whether another group follows.
  bool EndGroup();
  void RunTiles(const Span& span);

  const Executable& executable_;
  CallBuffers& buffers_;
  Device& device_;
  const Options options_;
  std::vector<bool> is_prepared_;

  // The next tile that no round has committed.
  size_t step_ = 0;
  int64_t tile_ = 0;
  // The round's spans, and the range of them that is running.
  absl::InlinedVector<Span, 1> spans_;
  size_t group_begin_ = 0;
  size_t group_end_ = 0;

  int64_t shared_products_ = 0;
  std::atomic<bool> cancelled_ = false;
  // The failure of the earliest tile, so that no timing decides which is reported.
  std::mutex fault_mutex_;
  std::atomic<int64_t> faulty_tile_ = INT64_MAX;
  absl::Status fault_;

  // Whether a tile of this round has started.
  std::atomic<bool> is_busy_ = false;
  std::optional<Time> first_tile_;
  Time round_ended_;
  Time group_started_;
  std::vector<Duration> step_times_;
  std::optional<sim::Profile> profile_;
};

}  // namespace opkiln

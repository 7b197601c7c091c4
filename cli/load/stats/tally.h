// Counts and latencies of the calls of a run.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "cli/load/stats/histogram.h"
#include "cli/load/workload/settings.h"

namespace opkiln::cli::load {

// How one call ended.
struct Outcome {
  size_t entry = 0;
  Duration ended{};  // Since the start of the run.
  // Both times count from when the call was due. A call that was never sent has no send delay.
  Duration latency{};
  std::optional<Duration> send_delay;
  int64_t bytes = 0;  // Of its inputs and outputs.
  bool checked = false;
  bool wrong = false;
  absl::Status status;
};

struct ErrorCount {
  int64_t count = 0;
  std::string example;
};

struct Tally {
  Histogram latency;          // Of the calls that succeeded.
  Histogram refusal_latency;  // Of those that ended as RESOURCE_EXHAUSTED.
  Histogram send_delay;
  int64_t bytes = 0;  // Of the calls that succeeded.
  std::map<absl::StatusCode, ErrorCount> errors_by_code;
  int64_t checked = 0;
  int64_t sampled = 0;  // The results of changing shapes that were compared with the reference.
  int64_t wrong = 0;    // These are also errors, as DATA_LOSS.
  int64_t unsent = 0;   // These came due, but are neither requests nor errors.

  void Add(const Outcome& outcome);
  // Turns a success that was added earlier into a wrong result.
  void MarkWrong(const Outcome& outcome, const absl::Status& why);
  void Merge(const Tally& other);

  int64_t successes() const { return latency.count(); }
  int64_t refusals() const { return refusal_latency.count(); }
  int64_t errors() const;
  int64_t requests() const { return successes() + errors(); }
  int64_t offered() const { return requests() + unsent; }
};

// Tallies by when calls ended, in constant memory: the intervals widen as the run goes on.
class Timeline {
 public:
  void Add(const Outcome& outcome);
  void MarkWrong(const Outcome& outcome, const absl::Status& why);

  Duration width() const { return width_; }
  const std::vector<Tally>& intervals() const { return intervals_; }

 private:
  Duration width_ = std::chrono::milliseconds(125);
  std::vector<Tally> intervals_;
};

// One period of load.
struct Measurement {
  double rate = 0;  // As asked of an open loop.
  // `offering` is how long calls came due, and `elapsed` is how long until the last call ended.
  Seconds offering{};
  Seconds elapsed{};
  Seconds cpu_time{};  // Of this whole process.
  std::vector<Tally> entries;
  Timeline timeline;

  void MarkWrong(const Outcome& outcome, const absl::Status& why);

  Tally Total() const;
  double Goodput(const Tally& tally) const { return tally.successes() / elapsed.count(); }
  double BytesPerSecond(const Tally& tally) const { return tally.bytes / elapsed.count(); }
  double OfferedRate(const Tally& tally) const { return tally.offered() / offering.count(); }
};

// Whether calls left so late that the server was not offered the load that was asked for, or that
// the latencies are in good part the generator's own.
bool FellBehind(const Tally& tally);

}  // namespace opkiln::cli::load

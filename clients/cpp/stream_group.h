// Many streams for one thread.
#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "clients/cpp/deadline.h"
#include "opkiln/client.h"

namespace opkiln::inline client {

// Streams of any clients, whose bytes all move while one thread waits. Each keeps the contract of a
// Stream, and is known by its index. Not thread-safe.
class StreamGroup {
 public:
  struct Finished {
    size_t stream;
    FinishedCall call;
  };

  StreamGroup();
  ~StreamGroup();

  // The stream must have had no call yet.
  size_t Add(Stream stream);

  CallId Submit(size_t stream, Call call);
  void Cancel(size_t stream, CallId id);

  // The next call to finish on any stream, or nothing once `deadline` has passed.
  std::optional<Finished> WaitUntil(Clock::time_point deadline);

 private:
  struct Queue;

  // After anything that may have ended a stream's calls, or given it a deadline.
  void Collect(size_t stream);
  void StepAll();

  std::shared_ptr<Queue> queue_;
  std::vector<std::unique_ptr<Pipeline>> streams_;
  std::unordered_map<const Pipeline*, size_t> indices_;
  Clock::time_point next_wakeup_ = kNever;  // No stream needs a Step sooner.
  std::deque<Finished> finished_;
};

}  // namespace opkiln::inline client

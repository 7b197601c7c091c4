// Carries a worker's calls to the server, on streams or as unary calls.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "cli/load/workload/mix.h"
#include "opkiln/client.h"

namespace opkiln::cli::load {

// One call, from when it is due until it ends.
struct Request {
  size_t entry = 0;
  Sizes sizes;
  int64_t input_bytes = 0;
  Clock::time_point due;
  // When its first message was handed to gRPC.
  std::optional<Clock::time_point> sent;
  Clock::time_point ended;
  // Set if the sender was told to drop it. It then has no result.
  bool dropped = false;
  absl::StatusOr<Result> result = absl::UnknownError("it has not ended");
};

// For one thread at a time.
class Sender {
 public:
  virtual ~Sender() = default;

  // Never blocks.
  virtual void Submit(Request request, Call call) = 0;

  // The next request to end, or nothing once `deadline` has passed. One must be pending.
  virtual std::optional<Request> WaitUntil(Clock::time_point deadline) = 0;

  // Ends pending requests at once: those that have not been sent, or all.
  virtual void DropUnsent() = 0;
  virtual void DropAll() = 0;
};

// Gives calls to the clients in turn, and passes over one that has its share of `depth`. Each has a
// stream for each entry, as an application has one for each route.
std::unique_ptr<Sender> MakeStreamSender(const std::vector<Client>& clients, int depth);

using UnaryCaller = std::function<absl::StatusOr<Result>(Call)>;

// A unary call blocks, so each that is pending has a thread.
std::unique_ptr<Sender> MakeUnarySender(UnaryCaller execute);

}  // namespace opkiln::cli::load

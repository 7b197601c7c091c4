// How a kernel gets its local tensors. The names and the rules are Ascend C's.
#pragma once

#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "kernels/sim/core.h"

namespace opkiln::sim {

// The pipe that fills a queue's tensors, and the one that uses them.
struct Route {
  Pipe producer = Pipe::kVector;
  Pipe consumer = Pipe::kVector;
};

// Hands buffers from one pipe to the next. EnQue and DeQue are a flag from the producer to the
// consumer, and FreeTensor and AllocTensor one the other way. It takes its buffers in turn, so two
// of them let a copy overlap the work on the tile before.
class TQue {
 public:
  // At most `depth` tensors may wait in it. It lasts as long as the core's buffers.
  static absl::StatusOr<TQue> Create(Core& core, Space space, Route route, int buffers,
                                     int64_t bytes, int depth);

  absl::StatusOr<LocalTensor> AllocTensor();
  // A queue that serves several stages is told the pipe of each.
  absl::Status EnQue(const LocalTensor& tensor, Pipe producer);
  absl::StatusOr<LocalTensor> DeQue(Pipe consumer);
  absl::Status EnQue(const LocalTensor& tensor) { return EnQue(tensor, route_.producer); }
  absl::StatusOr<LocalTensor> DeQue() { return DeQue(route_.consumer); }
  absl::Status FreeTensor(const LocalTensor& tensor);

  Route route() const { return route_; }
  int64_t queued() const { return std::ssize(queued_); }
  int free_buffers() const;

  // A kernel's last act is to call this for each queue.
  void ReportLeaks() const;

 private:
  struct Queued {
    LocalTensor tensor;
    Signal filled;
  };

  TQue(Core& core, Route route, int first, int buffers, int depth)
      : core_(&core), route_(route), first_(first), depth_(depth), freed_(buffers) {}

  int buffers() const { return static_cast<int>(freed_.size()); }
  const LocalMemory::Allocation& BufferAt(int index) const;
  bool IsQueued(int buffer) const;
  // That the tensor is this queue's, and is not waiting in it.
  absl::Status CheckHeld(absl::string_view call, const LocalTensor& tensor) const;

  Core* core_;
  Route route_;
  int first_;
  int depth_;
  int next_ = 0;
  absl::InlinedVector<Queued, 2> queued_;
  // For each buffer, the signal of its last FreeTensor.
  absl::InlinedVector<Signal, 2> freed_;
};

// A TBuf: scratch for intermediates, never queued or freed.
absl::StatusOr<LocalTensor> InitBuffer(Core& core, Space space, int64_t bytes);

}  // namespace opkiln::sim

// Cuts a call's inputs into frames.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "opkiln/call.h"
#include "proto/frame.h"

namespace opkiln::inline client {

// Yields the inputs that the header does not hold, in the order that lets tiles start soonest:
// those with fewer elements first, and those with equally many side by side.
//
//   inputs: x[1000,1024], bias[1024], y[1000,1024]
//   frames: {bias, x at 0, y at 0}, {x at n, y at n}, ...
class InputChunker {
 public:
  // Each input's contents must match its description.
  explicit InputChunker(const Call& call);

  bool done() const { return next_ == inputs_.size(); }
  int64_t bytes_left() const { return bytes_left_; }

  // Leaves an input out. Call it before FillFrame.
  void Skip(uint32_t index);
  // From here on it reads copies, so that the inputs may change. Call it before FillFrame.
  void CopyInputs();
  // Gives the chunks of one frame, up to wire::kFrameBytes.
  void FillFrame(absl::FunctionRef<void(uint32_t index, int64_t offset, const Buffer&)> add_chunk);

 private:
  struct Input {
    uint32_t index;
    int64_t elements;
    int64_t element_bytes;
    Buffer data;
  };

  absl::InlinedVector<Input, 3> inputs_;  // Sorted by element count.
  size_t next_ = 0;                       // The first input that has bytes left.
  int64_t elements_sent_ = 0;             // Of that input, and of each equally long one.
  int64_t bytes_left_ = 0;
};

}  // namespace opkiln::inline client

// Where the tensors of one call live.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "kernels/ir/room.h"
#include "kernels/tensor/buffer.h"
#include "kernels/tensor/shape.h"

namespace opkiln {

// Numbers a call's buffers, and says how large each is and how long it lives. Kernels and steps
// name a buffer by its number.
struct BufferAssignment {
  // Where a tile keeps its own rows of a buffer that never exists whole.
  struct Rows {
    int64_t offset = 0;
    int64_t row_bytes = 0;
  };

  struct Storage {
    int64_t bytes = 0;
    // Set for an intermediate. Inputs and outputs have memory of their own.
    std::optional<int64_t> arena_offset;
    // Set for a constant, which is never an output.
    std::optional<Buffer> contents;
    // Set for a buffer that only passes between the launches of one chain.
    std::optional<Rows> rows;
    // Whether it is an input that outlives the call.
    bool is_resident = false;
  };

  // A buffer that follows from resident inputs alone, such as packed weights. A run that is given
  // this buffer skips the steps that make it.
  struct Preparation {
    int buffer = 0;
    std::vector<int> inputs;
    // Describes the computation. Equal recipes make equal bytes of the same inputs, in any plan.
    std::string recipe;
  };

  struct Output {
    TensorDesc desc;
    // This is an input's buffer where the output only renames that input.
    int buffer = 0;
    // Only an output that is carried has any. If it has grown in place, its buffer is an input's.
    std::optional<Room> room;
  };

  // The call's inputs come first, in order.
  std::vector<Storage> buffers;
  int inputs = 0;
  std::vector<Output> outputs;
  int64_t arena_bytes = 0;
  std::vector<Preparation> preparations;

  // The device memory of all the buffers, inputs included.
  int64_t DeviceBytes() const;
  // The host memory that this description takes.
  int64_t HostBytes() const;
};

// Completes a list of a call's inputs with its outputs, constants and intermediates. `prepared` has
// an entry for each preparation, which is empty unless an earlier call has made it.
void AddBuffers(const BufferAssignment& memory, std::vector<Buffer>& buffers,
                absl::FunctionRef<Buffer(int64_t)> allocate,
                absl::Span<const Buffer> prepared = {});

template <typename T>
int64_t HeapBytes(const std::vector<T>& items) {
  return static_cast<int64_t>(items.capacity() * sizeof(T));
}

}  // namespace opkiln

// The memory of one call, and how much of it is filled.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "kernels/ir/graph.h"
#include "kernels/runtime/executable.h"
#include "service/host/buffer_pool.h"
#include "service/request/call_spec.h"

namespace opkiln {

// Has the inputs from the call's start, so that they can arrive while it is planned or queued. The
// other buffers come once it is admitted. Each buffer fills from its start, so one count says which
// tiles may run while inputs still arrive, and which bytes may leave while tiles still run.
class CallBuffers {
 public:
  // An input without contents gets an empty buffer, to be filled through Extend, unless `given` has
  // it in shared memory.
  static absl::StatusOr<CallBuffers> Create(const std::vector<std::optional<Graph::Input>>& inputs,
                                            BufferPool& pool,
                                            absl::Span<const CallSpec::Input> given = {});

  // For a call that has had to wait for its model: adds the inputs that now have contents.
  void AddInputs(const std::vector<std::optional<Graph::Input>>& inputs);

  // Counts the next `size` bytes of an input as filled, and gives their place.
  absl::StatusOr<std::byte*> Extend(uint32_t input, uint64_t offset, int64_t size);
  // Says what is missing, if anything is.
  absl::Status CheckInputsComplete() const;
  int64_t missing_bytes() const { return missing_bytes_; }

  // Puts another buffer in the place of an input that is complete.
  void ReplaceInput(int input, Buffer buffer);
  // Before AllocateRest: gives an output the buffer that it is to be made in.
  void PlaceOutput(int buffer, Buffer place);
  // Adds the other outputs, the constants and the intermediates. `prepared` is as for AddBuffers.
  absl::Status AllocateRest(const Executable& executable, BufferPool& pool,
                            absl::Span<const Buffer> prepared);

  // Undoes PlaceOutput and AllocateRest, for another executable.
  void KeepOnlyInputs();

  // Adds a buffer that is final, and gives its number.
  int AddFilled(Buffer buffer);

  // The start of a buffer, as far as it is final.
  Buffer FinalPart(int buffer) const;

  absl::Span<const Buffer> all() const { return buffers_; }
  // For each input and each output, the bytes from its start that are final.
  absl::Span<int64_t> filled() { return absl::MakeSpan(filled_); }

 private:
  std::vector<Buffer> buffers_;
  std::vector<int64_t> filled_;
  size_t inputs_ = 0;
  // The inputs that arrive in chunks. Nothing else holds their buffers, so results may take them.
  absl::InlinedVector<int, 4> chunked_;
  int64_t missing_bytes_ = 0;
};

}  // namespace opkiln

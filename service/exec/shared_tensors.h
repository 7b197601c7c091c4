// The tensors of one call that are in its client's memory.
#pragma once

#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "kernels/compiler.h"
#include "service/exec/call_buffers.h"
#include "service/exec/copies.h"
#include "service/request/call_spec.h"

namespace opkiln {

// Decides which of them the steps use in place, and lists the copies for the rest.
//
// The client can change them at any time. A compiled kernel bears that, since it checks each index
// where it uses it. Host operators, the simulator and plugins do not, and a resident tensor must
// not change. So those get copies. Planning never sees a shared value.
class SharedTensors {
 public:
  SharedTensors(const CallSpec& spec, const PlanRequest& request);

  bool IsInput(uint32_t input) const;

  bool has_destinations() const { return destinations_.has_value(); }
  // One for each output: a buffer of exactly its size, or an empty one.
  void set_destinations(std::vector<Buffer> places) { destinations_ = std::move(places); }
  bool HasDestination(size_t output) const {
    return destinations_ && output < destinations_->size() && (*destinations_)[output].size() > 0;
  }

  // Whether some input is still shared, but must not be. It must be complete before CopyInputs.
  bool MustCopyInputs(const Executable& executable) const;
  absl::Status CopyInputs(const Executable& executable, CallBuffers& buffers, BufferPool& pool);
  // Lets the steps write each output straight to its destination, where that spoils no input.
  void PlaceOutputs(const Executable& executable, CallBuffers& buffers) const;
  // After the run: copies the others there.
  void CopyOutputs(const Executable& executable, const CallBuffers& buffers);

  // CopyInputs and CopyOutputs only fill this list. Their caller runs it.
  Copies& copies() { return copies_; }

 private:
  struct Input {
    int index = 0;
    TensorDesc desc;
    SharedInput shared;
    // Whether the plan reads it as it lies.
    bool is_readable = false;
  };

  bool MustCopy(const Input& input, const Executable& executable) const;

  // Those that have not been copied, in the order of the call's inputs.
  std::vector<Input> inputs_;
  const bool keeps_outputs_;
  // The last so many outputs stay on the device.
  size_t carried_outputs_;
  const bool is_compiled_;
  std::optional<std::vector<Buffer>> destinations_;
  Copies copies_;
};

}  // namespace opkiln

// One call's claim on a device's memory.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/runtime/executable.h"
#include "service/exec/preparations.h"
#include "service/exec/resolve.h"

namespace opkiln {

// Works out what a call needs, and holds its reservation and the resident tensors that it reads.
//
// An executable knows its memory, so a call reserves all of it at once, from its header alone. It
// then runs, waits in the queue or is refused before its payload is read: device/budget.h has those
// rules. While a large graph is still being planned, only the payload is reserved. That reservation
// is given up before the whole one is asked for, so no call waits while it holds memory. A flow
// learns its sizes as it goes, so it starts with its payload, and grows its reservation.
class Admission {
 public:
  // Who asks, as Budget::Admit needs to know.
  struct Stream {
    const void* id;
    absl::FunctionRef<int64_t()> held_bytes;
  };

  // Takes the residents out of `call`.
  Admission(Device& device, const CallSpec& spec, ResolvedCall& call);

  absl::Status ReservePayload(const Stream& stream);
  // Replaces any earlier reservation. `on_turn` is as for Budget::Admit.
  absl::Status Reserve(const Executable& executable, int threads, const Stream& stream,
                       std::function<void(absl::Status)> on_turn);

  // From now on, a flow reserves at least this much from its start.
  void set_flow_bytes(int64_t bytes) { flow_bytes_ = bytes; }

  // Null unless the last attempt to reserve succeeded.
  Device::Reservation* reservation() const { return reservation_.get(); }
  int64_t reserved_bytes() const { return reservation_ != nullptr ? reservation_->bytes() : 0; }
  // The bytes of the inputs that are not resident.
  int64_t payload_bytes() const { return payload_bytes_; }
  // Those, and the resident tensors that are in another budget.
  int64_t InputBytes() const;
  absl::Span<const std::shared_ptr<const ResidentTensor>> residents() const { return residents_; }
  // Makes this input, which the call has omitted, a tensor of its state.
  void AddCarried(int input, std::shared_ptr<const ResidentTensor> array);
  // Null unless this buffer is such an input.
  std::shared_ptr<const ResidentTensor> CarriedAt(int buffer) const;
  // What the outputs will leave on the device.
  int64_t KeptBytes(const BufferAssignment& memory) const;
  Preparations& preparations() { return preparations_; }
  bool IsResident(int buffer) const {
    return buffer < std::ssize(residents_) && residents_[buffer] != nullptr;
  }

  // The resident memory that nothing but calls keeps alive: released handles, and a deleted graph.
  int64_t OrphanedBytes(const HandleTable& handles) const;

 private:
  Device::Demand DemandOf(const Executable& executable, int threads) const;

  Device& device_;
  const bool keeps_outputs_;
  // The last so many outputs are carried, and these inputs were.
  const size_t carried_outputs_;
  std::vector<bool> is_carried_;
  int64_t payload_bytes_ = 0;
  int64_t flow_bytes_ = 0;
  // It is released last, so that a call which then gets its turn finds the rest gone too.
  std::unique_ptr<Device::Reservation> reservation_;
  // For each input, its tensor or null. The call's own inputs come first, and have `handles_`. The
  // rest are the weights of `graph_`.
  std::vector<std::shared_ptr<const ResidentTensor>> residents_;
  std::vector<std::string> handles_;
  std::weak_ptr<const LoadedGraph> graph_;
  Preparations preparations_;
};

}  // namespace opkiln

#include "service/exec/admission.h"

#include <algorithm>

#include "kernels/tensor/status.h"
#include "service/exec/batching.h"

namespace opkiln {
namespace {

bool NeedsWorker(const Executable& executable, bool skips_preparing) {
  int64_t cost = 0;
  return std::ranges::any_of(executable.steps, [&](const auto& step) {
    const Step::Traits& traits = step->traits();
    if (traits.prepares && skips_preparing) return false;
    return (cost += CappedCost(traits, traits.tiles)) > kInlineCost;
  });
}

}  // namespace

Admission::Admission(Device& device, const CallSpec& spec, ResolvedCall& call)
    : device_(device),
      keeps_outputs_(spec.keep.has_value()),
      carried_outputs_(call.request.carries.size()),
      residents_(std::move(call.residents)),
      graph_(std::move(call.graph)) {
  for (size_t i = 0; i < spec.inputs.size(); ++i) {
    const std::optional<TensorDesc>& desc = spec.inputs[i].desc;
    if (residents_[i] == nullptr && desc) payload_bytes_ += desc->bytes();
  }
  if (std::ranges::any_of(residents_, [](const auto& tensor) { return tensor != nullptr; })) {
    for (const CallSpec::Input& input : spec.inputs) handles_.push_back(input.handle);
  }
}

void Admission::AddCarried(int input, std::shared_ptr<const ResidentTensor> array) {
  is_carried_.resize(residents_.size());
  is_carried_[input] = true;
  residents_[input] = std::move(array);
}

std::shared_ptr<const ResidentTensor> Admission::CarriedAt(int buffer) const {
  return buffer < std::ssize(is_carried_) && is_carried_[buffer] ? residents_[buffer] : nullptr;
}

// Each handle is charged, even for an output that only renames another handle's tensor.
int64_t Admission::KeptBytes(const BufferAssignment& memory) const {
  int64_t bytes = 0;
  for (size_t i = 0; i < memory.outputs.size(); ++i) {
    const auto& [desc, buffer, room] = memory.outputs[i];
    const bool is_carried = i + carried_outputs_ >= memory.outputs.size();
    if (is_carried ? CarriedAt(buffer) == nullptr : keeps_outputs_)
      bytes += Graph::Input{.desc = desc, .room = room}.bytes();
  }
  return bytes;
}

absl::Status Admission::ReservePayload(const Stream& stream) {
  reservation_.reset();
  const Device::Demand demand{.bytes = payload_bytes_,
                              .payload_bytes = payload_bytes_,
                              .stream = stream.id,
                              .user = "the call's input"};
  ASSIGN_OR_RETURN(reservation_,
                   device_.Admit(demand, stream.held_bytes, [](const absl::Status&) {}));
  return absl::OkStatus();
}

absl::Status Admission::Reserve(const Executable& executable, int threads, const Stream& stream,
                                std::function<void(absl::Status)> on_turn) {
  reservation_.reset();
  preparations_ = {*executable.memory, residents_, device_};
  Device::Demand demand = DemandOf(executable, threads);
  demand.stream = stream.id;
  ASSIGN_OR_RETURN(reservation_, device_.Admit(demand, stream.held_bytes, std::move(on_turn)));
  return absl::OkStatus();
}

Device::Demand Admission::DemandOf(const Executable& executable, int threads) const {
  if (executable.flow) {
    return {.bytes = std::max(InputBytes(), flow_bytes_),
            .payload_bytes = payload_bytes_,
            .needs_worker = true};
  }
  const BufferAssignment& memory = *executable.memory;
  Device::Demand demand{.bytes = executable.DeviceBytes(threads) - preparations_.found_bytes(),
                        .payload_bytes = payload_bytes_,
                        .needs_worker = NeedsWorker(executable, preparations_.missing_bytes() == 0),
                        .beside_bytes = preparations_.found_bytes()};
  for (int i = 0; i < memory.inputs; ++i) {
    if (residents_[i] == nullptr || !residents_[i]->device->SharesMemoryWith(device_)) continue;
    demand.bytes -= memory.buffers[i].bytes;
    if (residents_[i]->reservation->is_cached()) demand.beside_bytes += memory.buffers[i].bytes;
  }
  demand.kept_bytes = KeptBytes(memory);
  demand.bytes = std::max(demand.bytes, demand.kept_bytes + preparations_.missing_bytes());
  return demand;
}

int64_t Admission::InputBytes() const {
  int64_t bytes = payload_bytes_;
  for (const auto& tensor : residents_) {
    if (tensor != nullptr && !tensor->device->SharesMemoryWith(device_))
      bytes += tensor->desc.bytes();
  }
  return bytes;
}

int64_t Admission::OrphanedBytes(const HandleTable& handles) const {
  int64_t bytes = 0;
  for (size_t i = 0; i < residents_.size(); ++i) {
    if (residents_[i] == nullptr || CarriedAt(static_cast<int>(i)) != nullptr) continue;
    const bool is_gone = i < handles_.size() ? !handles.Contains(handles_[i]) : graph_.expired();
    if (is_gone) bytes += residents_[i]->desc.bytes();
  }
  return bytes;
}

}  // namespace opkiln

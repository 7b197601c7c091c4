#include "service/exec/preparations.h"

#include <algorithm>

namespace opkiln {

Preparations::Preparations(const BufferAssignment& memory,
                           absl::Span<const std::shared_ptr<const ResidentTensor>> residents,
                           const Device& device) {
  entries_.reserve(memory.preparations.size());
  for (const BufferAssignment::Preparation& preparation : memory.preparations) {
    const int largest =
        std::ranges::max(preparation.inputs, {}, [&](int i) { return memory.buffers[i].bytes; });
    Entry entry{&preparation, residents[largest]->copies.get(), {.budget = &device.budget()}};
    for (int i : preparation.inputs) entry.origin.inputs.push_back(residents[i]->copies->id());
    entry.found = entry.home->Find(entry.origin, preparation.recipe);
    (entry.found ? found_bytes_ : missing_bytes_) += memory.buffers[preparation.buffer].bytes;
    entries_.push_back(std::move(entry));
  }
}

std::vector<Buffer> Preparations::Found() const {
  std::vector<Buffer> buffers;
  buffers.reserve(entries_.size());
  for (const Entry& entry : entries_)
    buffers.push_back(entry.found ? entry.found->contents : Buffer());
  return buffers;
}

void Preparations::Keep(absl::Span<const Buffer> buffers, Device::Reservation& reservation) {
  for (Entry& entry : entries_) {
    if (entry.found) continue;
    const auto& [buffer, inputs, recipe] = *entry.preparation;
    entry.home->Add(entry.origin, recipe, buffers[buffer], reservation);
  }
}

}  // namespace opkiln

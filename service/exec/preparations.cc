#include "service/exec/preparations.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace opkiln {

Preparations::Preparations(const Plan& plan,
                           absl::Span<const std::shared_ptr<const ResidentTensor>> residents,
                           const Device& device) {
  for (const Plan::Preparation& preparation : plan.preparations) {
    const int largest =
        std::ranges::max(preparation.inputs, {}, [&](int i) { return plan.buffers[i].bytes; });
    Entry& entry =
        entries_.emplace_back(Entry{preparation.buffer, residents[largest], preparation.key});
    absl::StrAppend(&entry.key, " in ", absl::Hex(&device.budget()));
    for (int i : preparation.inputs) absl::StrAppend(&entry.key, " ", residents[i]->copies->id());
    entry.found = entry.input->copies->Find(entry.key);
    (entry.found ? found_bytes_ : missing_bytes_) += plan.buffers[preparation.buffer].bytes;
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
    const Buffer& made = buffers[entry.buffer];
    entry.input->copies->Add(entry.key, made, reservation);
  }
}

}  // namespace opkiln

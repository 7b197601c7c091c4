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
    entries_.push_back(std::move(entry));
  }
  if (entries_.empty()) return;
  FollowHints();
  SearchForTheRest();
  for (const Entry& entry : entries_) {
    (entry.found ? found_bytes_ : missing_bytes_) +=
        memory.buffers[entry.preparation->buffer].bytes;
  }
}

void Preparations::FollowHints() {
  const Time now = Clock::now();
  for (const auto& hints : entries_.front().home->RecentHints()) {
    if (hints->size() != entries_.size()) continue;
    for (size_t i = 0; i < entries_.size(); ++i) {
      Entry& entry = entries_[i];
      if (entry.found) continue;
      std::shared_ptr<const PreparedCopy> copy = (*hints)[i].lock();
      if (copy == nullptr || !copy->Is(entry.origin, entry.preparation->recipe)) continue;
      copy->last_used.store(now, std::memory_order_relaxed);
      entry.found = std::move(copy);
    }
  }
}

void Preparations::SearchForTheRest() {
  for (Entry& entry : entries_) {
    if (entry.found) continue;
    entry.found = entry.home->Find(entry.origin, entry.preparation->recipe);
    ++searches_;
  }
  const auto is_missing = [](const Entry& entry) { return entry.found == nullptr; };
  if (searches_ == 0 || std::ranges::any_of(entries_, is_missing)) return;
  PreparedCopies::Hints hints;
  hints.reserve(entries_.size());
  for (const Entry& entry : entries_) hints.emplace_back(entry.found);
  entries_.front().home->AddHints(std::move(hints));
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

#include "service/device/device_pool.h"

#include <algorithm>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

// Payloads that wait lie outside the devices' memory, so they are bounded over the whole pool too.
constexpr int64_t kAllQueuesBytes = 160 * kMiB;

}  // namespace

absl::StatusOr<std::vector<const Soc*>> DevicePool::ParseList(absl::string_view text) {
  constexpr int kMostOfOneSoc = 64;
  std::vector<const Soc*> socs;
  for (absl::string_view entry : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    const std::vector<absl::string_view> parts = absl::StrSplit(entry, absl::MaxSplits(':', 1));
    const absl::StatusOr<const Soc*> soc = FindSoc(absl::StripAsciiWhitespace(parts[0]));
    if (!soc.ok()) return InvalidArgument(soc.status().message());
    int count = 1;
    if (parts.size() > 1 &&
        (!absl::SimpleAtoi(parts[1], &count) || count < 1 || count > kMostOfOneSoc)) {
      return InvalidArgument("the count in ", Quote(entry), " must be from 1 to ", kMostOfOneSoc);
    }
    socs.insert(socs.end(), count, *soc);
  }
  if (!socs.empty()) return socs;
  for (const Soc& soc : AllSocs()) {
    if (!soc.is_variant) socs.push_back(&soc);
  }
  return socs;
}

DevicePool::DevicePool(const std::vector<const Soc*>& socs, Device::Limits limits,
                       int64_t shared_bytes, Duration patience)
    : default_soc_(std::ranges::count(socs, &DefaultSoc()) > 0 ? &DefaultSoc() : socs.front()) {
  const bool shares = limits.memory_bytes == 0;
  if (shares) {
    int64_t of_socs = 0;
    for (const Soc* soc : socs) of_socs += soc->memory_bytes;
    budgets_.emplace_back(std::min(shared_bytes, of_socs), patience);
  }
  for (auto soc = socs.begin(); soc != socs.end(); ++soc) {
    Device::Limits own = limits;
    own.queue_bytes = std::min(own.queue_bytes, kAllQueuesBytes / std::ssize(socs));
    if (shares) {
      own.memory_bytes = std::min(shared_bytes, (*soc)->memory_bytes);
    } else {
      budgets_.emplace_back(limits.memory_bytes, patience);
    }
    const std::string name = absl::StrCat((*soc)->name, ":", std::count(socs.begin(), soc, *soc));
    devices_.push_back(std::make_unique<Device>(name, **soc, own, budgets_.back()));
  }
}

absl::StatusOr<Device*> DevicePool::Pick(const Soc& soc) {
  absl::InlinedVector<Device*, 8> candidates;
  for (const auto& device : devices_) {
    if (&device->soc() == &soc) candidates.push_back(device.get());
  }
  if (candidates.empty()) {
    const auto append = [](std::string* out, const auto& device) { *out += device->name(); };
    return absl::NotFoundError(absl::StrCat("this server has no ", soc.name, "; its devices are ",
                                            absl::StrJoin(devices_, ", ", append)));
  }
  if (candidates.size() == 1) return candidates[0];
  std::ranges::rotate(candidates, candidates.begin() + turn_++ % candidates.size());
  return *std::ranges::min_element(candidates, {}, [](const Device* device) {
    const Device::Usage usage = device->usage();
    // Resident memory in a shared budget is in every device's way alike.
    return std::pair(usage.queued, usage.used - usage.capacity);
  });
}

std::vector<Device*> DevicePool::DevicesOf(const Soc& soc) const {
  std::vector<Device*> found;
  for (const auto& device : devices_) {
    if (&device->soc() == &soc) found.push_back(device.get());
  }
  return found;
}

Budget::Ledger DevicePool::total() const {
  Budget::Ledger total;
  for (const Budget& budget : budgets_) {
    const Budget::Ledger each = budget.ledger();
    total.capacity += each.capacity;
    total.held.Add(each.held, 1);
  }
  return total;
}

}  // namespace opkiln

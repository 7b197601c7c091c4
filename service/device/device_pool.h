// The server's devices.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "service/device/device.h"

namespace opkiln {

// Thread-safe.
class DevicePool {
 public:
  // Reads "Ascend910B:2,Ascend310". Empty text gives one device of each SoC.
  static absl::StatusOr<std::vector<const Soc*>> ParseList(absl::string_view text);

  // One device for each entry of `socs`. With no `memory_bytes` in `limits`, all draw on one
  // budget of `shared_bytes`, each up to its SoC's own memory. `patience` is that of each Budget.
  DevicePool(const std::vector<const Soc*>& socs, Device::Limits limits, int64_t shared_bytes,
             Duration patience);

  // The SoC's device with the most room. Equal ones take turns.
  absl::StatusOr<Device*> Pick(const Soc& soc);

  std::vector<Device*> DevicesOf(const Soc& soc) const;

  void ExpireClaims(Time now) {
    for (Budget& budget : budgets_) budget.ExpireClaims(now);
  }

  // DefaultSoc() if the pool has it, and otherwise the first device's.
  const Soc& default_soc() const { return *default_soc_; }
  // Empty means the default.
  absl::StatusOr<const Soc*> SocOrDefault(const std::string& name) const {
    return name.empty() ? default_soc_ : FindSoc(name);
  }
  const std::vector<std::unique_ptr<Device>>& devices() const { return devices_; }
  // Of all devices together, with shared memory counted once.
  Budget::Ledger total() const;

 private:
  std::deque<Budget> budgets_;
  std::vector<std::unique_ptr<Device>> devices_;
  const Soc* default_soc_;
  std::atomic<size_t> turn_ = 0;
};

}  // namespace opkiln

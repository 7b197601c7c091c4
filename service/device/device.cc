#include "service/device/device.h"

#include <future>
#include <utility>

#include "kernels/tensor/status.h"
#include "service/device/rejection.h"

namespace opkiln {

Device::Device(std::string name, const Soc& soc, const Limits& limits, Budget& budget)
    : soc_(soc),
      budget_(budget),
      account_{.name = std::move(name),
               .ledger = {.capacity = limits.memory_bytes},
               .queue_calls = limits.queue_calls,
               .queue_bytes = limits.queue_bytes,
               .workers = limits.workers} {}

absl::StatusOr<std::unique_ptr<Device::Reservation>> Device::AwaitRoom(const Demand& demand,
                                                                       Duration patience) {
  const Time deadline = Clock::now() + patience;
  while (true) {
    const auto turn = std::make_shared<std::promise<absl::Status>>();
    std::future<absl::Status> granted = turn->get_future();
    const auto on_turn = [turn](absl::Status status) { turn->set_value(std::move(status)); };
    ASSIGN_OR_RETURN(auto room, Admit(demand, [] { return int64_t{0}; }, on_turn));
    if (!room->waited()) return room;
    if (granted.wait_until(deadline) != std::future_status::ready) {
      return Reject(Rejection::kQueueFull,
                    absl::StrCat(demand.user, " needs ",
                                 FormatBytes(std::max(demand.bytes, demand.kept_bytes)),
                                 " of device ", name(), ", whose memory is in use"));
    }
    if (granted.get().ok()) return room;
  }
}

Time Device::StartWork() {
  const std::lock_guard lock(mutex_);
  const Time now = Clock::now();
  if (running_++ == 0) busy_since_ = now;
  return now;
}

Time Device::EndWork() {
  const std::lock_guard lock(mutex_);
  const Time now = Clock::now();
  if (--running_ == 0) busy_ += now - busy_since_;
  return now;
}

Device::Usage Device::usage() const {
  Usage now{budget_.usage(account_)};
  const std::lock_guard lock(mutex_);
  now.busy = busy_;
  if (running_ > 0) now.busy += Clock::now() - busy_since_;
  return now;
}

}  // namespace opkiln

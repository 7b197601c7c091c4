#include "service/device/device.h"

#include <algorithm>
#include <future>
#include <utility>
#include <vector>

#include "kernels/tensor/status.h"
#include "service/device/rejection.h"

namespace opkiln {

Device::Reservation::~Reservation() {
  std::unique_lock lock(device_.mutex_);
  if (state_ == State::kWaiting) {
    device_.waiting_.remove(this);
    device_.waiting_payload_bytes_ -= demand_.payload_bytes;
  } else if (state_ != State::kRefused) {
    device_.usage_.used -= demand_.bytes;
    if (state_ == State::kResident) device_.usage_.resident -= demand_.bytes;
  }
  device_.ServeQueue(std::move(lock));
}

std::unique_ptr<Device::Reservation> Device::Reservation::Keep(int64_t bytes) {
  std::unique_lock lock(device_.mutex_);
  demand_.bytes -= bytes;
  device_.usage_.resident += bytes;
  device_.ServeQueue(std::move(lock));
  return std::unique_ptr<Reservation>(new Reservation(device_, {bytes}, State::kResident));
}

absl::StatusOr<std::unique_ptr<Device::Reservation>> Device::Admit(
    const Demand& demand, absl::FunctionRef<int64_t()> held_by_caller,
    std::function<void(absl::Status)> on_turn) {
  using State = Reservation::State;
  const std::lock_guard lock(mutex_);
  RETURN_IF_ERROR(CheckFitsEver(demand.bytes));
  if (FitsNow(demand.bytes, !waiting_.empty())) {
    const bool would_wait = demand.needs_worker && jobs_ >= limits_.workers;
    if (would_wait && Queued() >= limits_.queue_calls) return QueueFull();
    Charge(demand.bytes);
    return std::unique_ptr<Reservation>(new Reservation(*this, demand, State::kGranted));
  }
  RETURN_IF_ERROR(CheckMayWait(demand, held_by_caller()));
  std::unique_ptr<Reservation> place(new Reservation(*this, demand, State::kWaiting));
  place->on_turn_ = std::move(on_turn);
  waiting_.push_back(place.get());
  waiting_payload_bytes_ += demand.payload_bytes;
  return place;
}

absl::StatusOr<std::unique_ptr<Device::Reservation>> Device::AwaitRoom(absl::string_view user,
                                                                       int64_t bytes,
                                                                       Duration patience) {
  {
    const std::lock_guard lock(mutex_);
    RETURN_IF_ERROR(CheckFitsEver(bytes, user));
  }
  const auto turn = std::make_shared<std::promise<absl::Status>>();
  std::future<absl::Status> granted = turn->get_future();
  const auto on_turn = [turn](absl::Status status) { turn->set_value(std::move(status)); };
  ASSIGN_OR_RETURN(auto room, Admit({bytes}, [] { return int64_t{0}; }, on_turn));
  if (!room->waited()) return room;
  if (granted.wait_for(patience) != std::future_status::ready) {
    return Reject(Rejection::kQueueFull,
                  absl::StrCat(user, " needs ", FormatBytes(bytes), " of device ", name_,
                               ", whose memory is in use"));
  }
  RETURN_IF_ERROR(granted.get());
  return room;
}

void Device::AddJobs(int count) {
  const std::lock_guard lock(mutex_);
  jobs_ += count;
}

void Device::Run(absl::FunctionRef<void()> tiles) {
  std::unique_lock lock(mutex_);
  if (running_++ == 0) busy_since_ = Clock::now();
  lock.unlock();
  tiles();
  lock.lock();
  if (--running_ == 0) usage_.busy += Clock::now() - busy_since_;
}

Device::Usage Device::usage() const {
  const std::lock_guard lock(mutex_);
  Usage now = usage_;
  now.queued = Queued();
  if (running_ > 0) now.busy += Clock::now() - busy_since_;
  return now;
}

int64_t Device::Queued() const {
  return std::ssize(waiting_) + std::max(jobs_ - limits_.workers, 0);
}

// Calls take their turns in order, but a small one need not wait behind a large one.
bool Device::FitsNow(int64_t bytes, bool others_wait) const {
  const bool is_small = bytes <= std::min(capacity() / 64, 4 * kMiB);
  return bytes <= capacity() - usage_.used && (!others_wait || is_small);
}

absl::Status Device::CheckFitsEver(int64_t bytes, absl::string_view user) const {
  if (bytes <= capacity() - usage_.resident) return absl::OkStatus();
  const std::string need = absl::StrCat(user, " needs ", FormatBytes(bytes), " of memory, but ");
  if (bytes > capacity()) {
    return Reject(Rejection::kTooLarge,
                  absl::StrCat(need, "device ", name_, " has ", FormatBytes(capacity()),
                               " (--device-memory)"));
  }
  return Reject(Rejection::kResidentTensors,
                absl::StrCat(need, "resident tensors hold ", FormatBytes(usage_.resident),
                             " of the ", FormatBytes(capacity()), " of device ", name_));
}

absl::Status Device::CheckMayWait(const Demand& demand, int64_t held_by_caller) const {
  if (demand.bytes > capacity() - usage_.resident - held_by_caller) {
    return Reject(Rejection::kOwnStream,
                  absl::StrCat("the call needs ", FormatBytes(demand.bytes), " of device ", name_,
                               ", where its own stream holds ", FormatBytes(held_by_caller),
                               " for earlier calls"));
  }
  if (Queued() >= limits_.queue_calls) return QueueFull();
  if (demand.payload_bytes > limits_.queue_bytes - waiting_payload_bytes_) {
    return Reject(Rejection::kQueueFull,
                  absl::StrCat("the memory of device ", name_,
                               " is in use, and its queue has no room "
                               "for ",
                               FormatBytes(demand.payload_bytes), " of input"));
  }
  return absl::OkStatus();
}

absl::Status Device::QueueFull() const {
  return Reject(Rejection::kQueueFull,
                absl::StrCat("the queue of device ", name_, " is full, with ", Queued(),
                             " calls (--queue-depth)"));
}

void Device::Charge(int64_t bytes) {
  usage_.used += bytes;
  usage_.peak = std::max(usage_.peak, usage_.used);
}

void Device::ServeQueue(std::unique_lock<std::mutex> lock) {
  std::vector<std::pair<std::function<void(absl::Status)>, absl::Status>> turns;
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    Reservation& place = **next;
    const absl::Status status = CheckFitsEver(place.bytes());
    if (status.ok() && !FitsNow(place.bytes(), next != waiting_.begin())) {
      ++next;
      continue;
    }
    if (status.ok()) Charge(place.bytes());
    place.state_ = status.ok() ? Reservation::State::kGranted : Reservation::State::kRefused;
    waiting_payload_bytes_ -= place.demand_.payload_bytes;
    turns.emplace_back(std::move(place.on_turn_), status);
    next = waiting_.erase(next);
  }
  lock.unlock();
  for (const auto& [on_turn, status] : turns) on_turn(status);
}

}  // namespace opkiln

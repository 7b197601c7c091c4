#include "service/http/connections.h"

#include <sys/socket.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/tensor/byte_size.h"
#include "service/device/rejection.h"

namespace opkiln::http {

Connections::Connection::Connection(Connections& all, int socket) : all_(all), socket_(socket) {
  const std::lock_guard lock(all_.mutex_);
  if (std::ssize(all_.open_) >= all_.limits_.connections) {
    const auto quietest = std::ranges::find(all_.open_, true, &Connection::awaits_client_);
    if (quietest != all_.open_.end()) (*quietest)->CutOff();
  }
  place_ = all_.open_.insert(all_.open_.end(), this);
  // While all others are being served, so many more may come and hear of the overload.
  if (std::ssize(all_.open_) > int64_t{2} * all_.limits_.connections) CutOff();
}

Connections::Connection::~Connection() {
  const std::lock_guard lock(all_.mutex_);
  if (!is_cut_off_) CutOff();
}

void Connections::Connection::CutOff() {
  shutdown(socket_, SHUT_RDWR);
  is_cut_off_ = true;
  all_.bytes_ -= std::exchange(bytes_, 0);
  all_.open_.erase(place_);
}

void Connections::Connection::Wait(bool is_for_client) {
  const std::lock_guard lock(all_.mutex_);
  if (is_cut_off_) return;
  if (std::exchange(awaits_client_, is_for_client) != is_for_client) since_ = Clock::now();
  all_.open_.splice(all_.open_.end(), all_.open_, place_);
}

absl::Status Connections::Connection::Hold(int64_t bytes) {
  constexpr int64_t kLargestSmallBody = 64 * kKiB;
  if (bytes <= kLargestSmallBody) bytes = 0;
  const Time now = Clock::now();
  const std::lock_guard lock(all_.mutex_);
  if (is_cut_off_) return absl::CancelledError("the connection was too slow");
  // A few large bodies must not shut out all the usual ones.
  const int64_t limit = all_.limits_.bytes;
  const int64_t room = bytes > limit / 64 ? limit - limit / 8 : limit;
  if (bytes > room) {
    return Reject(
        Rejection::kTooLarge,
        absl::StrCat("this JSON needs ", FormatBytes(bytes), " of memory, but a request may take ",
                     FormatBytes(room), ", so send tensors as binary data"));
  }
  const auto fits = [&] { return bytes <= bytes_ || all_.bytes_ - bytes_ + bytes <= room; };
  for (auto next = all_.open_.begin(); next != all_.open_.end() && !fits();) {
    Connection& other = **next++;
    const bool is_slow = other.awaits_client_ && now - other.since_ >= all_.limits_.patience;
    if (&other != this && other.bytes_ > 0 && is_slow) other.CutOff();
  }
  if (!fits()) {
    return Reject(Rejection::kQueueFull,
                  absl::StrCat("the bodies of other HTTP requests leave no room for ",
                               FormatBytes(bytes), " among ", FormatBytes(limit)));
  }
  if (bytes_ == 0) since_ = now;
  all_.bytes_ += bytes - std::exchange(bytes_, bytes);
  return absl::OkStatus();
}

}  // namespace opkiln::http

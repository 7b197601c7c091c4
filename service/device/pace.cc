#include "service/device/pace.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/tensor/byte_size.h"

namespace opkiln {
namespace {

// A quarter of a gigabit link is enough, however much is held.
constexpr double kHighestLeastRate = 32 * kMiB;
// A call starts with this part of the stall timeout, which covers a round trip.
constexpr int kFirstCreditParts = 30;

}  // namespace

Pace::Pace(Duration stall_timeout, const Reading& start)
    : stall_timeout_(stall_timeout),
      last_(start),
      credit_seconds_(ToSeconds(stall_timeout) / kFirstCreditParts) {}

void Pace::Settle(const Reading& now, int64_t held_bytes, bool waited_on_client) {
  const Reading before = std::exchange(last_, now);
  held_bytes_ = held_bytes;
  if (held_bytes == 0) return;
  const int64_t own = now.own_bytes - before.own_bytes;
  // What can be ahead of it is the stream's inputs and then its results. Endless other calls must
  // not keep an idle one alive.
  const int64_t others =
      std::min(now.stream_bytes - before.stream_bytes - own, 2 * held_bytes - borrowed_bytes_);
  const int64_t borrowed = waited_on_client ? std::max<int64_t>(others, 0) : 0;
  borrowed_bytes_ += borrowed;
  const double earned = static_cast<double>(own + borrowed) / LeastRate();
  const double spent = waited_on_client ? std::max(ToSeconds(now.time - before.time), 0.0) : 0;
  credit_seconds_ =
      std::clamp(credit_seconds_ + earned - spent, -Grace(), ToSeconds(Patience(stall_timeout_)));
}

std::string Pace::DescribeLag() const {
  return absl::StrCat("under ", FormatBytes(static_cast<int64_t>(std::ceil(LeastRate()))),
                      "/s while it held ", FormatBytes(held_bytes_));
}

double Pace::Grace() const {
  return held_bytes_ > 0 ? static_cast<double>(std::min(held_bytes_, kMiB)) / LeastRate() : 0;
}

double Pace::LeastRate() const {
  return std::min(static_cast<double>(held_bytes_) / ToSeconds(stall_timeout_), kHighestLeastRate);
}

}  // namespace opkiln

// When to poll for a moment instead of going to sleep.
#pragma once

#include <algorithm>
#include <chrono>

namespace opkiln::transport {

// Waking a thread takes longer than a small call does. So a thread polls for a moment before it
// sleeps, and ever more rarely while that is in vain, as when the other end needs this very CPU.
class PollingPolicy {
 public:
  static constexpr auto kLongestPoll = std::chrono::microseconds(100);

  // Ask once for each wait.
  bool ShouldPoll() {
    if (sleeps_left_ == 0) return true;
    --sleeps_left_;
    return false;
  }
  void NotePaid() { penalty_ /= 2; }
  void NoteInVain() {
    sleeps_left_ = penalty_;
    penalty_ = std::min(2 * penalty_ + 1, kLargestPenalty);
  }

 private:
  static constexpr int kLargestPenalty = 512;

  // How many waits sleep at once after a poll in vain, and how many of those are left.
  int penalty_ = 0;
  int sleeps_left_ = 0;
};

}  // namespace opkiln::transport

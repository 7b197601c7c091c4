// Latencies in constant memory.
#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

namespace opkiln::cli::load {

// Counts durations in buckets that are each under 1% wide. Not thread-safe.
class Histogram {
 public:
  void Add(std::chrono::nanoseconds duration);
  // Takes back an earlier Add of this duration. max() does not change.
  void Remove(std::chrono::nanoseconds duration);
  void Merge(const Histogram& other);

  int64_t count() const { return count_; }
  std::chrono::nanoseconds max() const { return max_; }

  // The least duration that this fraction of all are within, rounded up to its bucket's end but
  // never past max(). 0 while it is empty.
  std::chrono::nanoseconds Quantile(double fraction) const;

 private:
  std::vector<int64_t> buckets_;
  int64_t count_ = 0;
  std::chrono::nanoseconds max_{};
};

}  // namespace opkiln::cli::load

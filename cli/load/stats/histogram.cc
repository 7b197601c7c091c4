#include "cli/load/stats/histogram.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace opkiln::cli::load {
namespace {

// A bucket holds the values that agree in their leading bit and in this many after it.
constexpr int kPrecisionBits = 7;

size_t BucketOf(uint64_t value) {
  const int dropped = std::max(static_cast<int>(std::bit_width(value)) - kPrecisionBits - 1, 0);
  return (dropped << kPrecisionBits) + (value >> dropped);
}

uint64_t LastOf(size_t bucket) {
  const size_t dropped = std::max<size_t>(bucket >> kPrecisionBits, 1) - 1;
  return ((bucket - (dropped << kPrecisionBits) + 1) << dropped) - 1;
}

}  // namespace

void Histogram::Add(std::chrono::nanoseconds duration) {
  const size_t bucket = BucketOf(std::max<int64_t>(duration.count(), 0));
  if (bucket >= buckets_.size()) buckets_.resize(bucket + 1);
  ++buckets_[bucket];
  ++count_;
  max_ = std::max(max_, duration);
}

void Histogram::Remove(std::chrono::nanoseconds duration) {
  --buckets_[BucketOf(std::max<int64_t>(duration.count(), 0))];
  --count_;
}

void Histogram::Merge(const Histogram& other) {
  buckets_.resize(std::max(buckets_.size(), other.buckets_.size()));
  for (size_t i = 0; i < other.buckets_.size(); ++i) buckets_[i] += other.buckets_[i];
  count_ += other.count_;
  max_ = std::max(max_, other.max_);
}

std::chrono::nanoseconds Histogram::Quantile(double fraction) const {
  const int64_t rank = std::max<int64_t>(std::ceil(fraction * count_), 1);
  int64_t seen = 0;
  for (size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    seen += buckets_[bucket];
    if (seen >= rank) return std::min(std::chrono::nanoseconds(LastOf(bucket)), max_);
  }
  return max_;
}

}  // namespace opkiln::cli::load

#include "cli/load/stats/tally.h"

#include <algorithm>

namespace opkiln::cli::load {

void Tally::Add(const Outcome& outcome) {
  if (outcome.send_delay) send_delay.Add(*outcome.send_delay);
  checked += outcome.checked;
  wrong += outcome.wrong;
  if (outcome.status.ok()) {
    latency.Add(outcome.latency);
    bytes += outcome.bytes;
    return;
  }
  if (absl::IsResourceExhausted(outcome.status)) refusal_latency.Add(outcome.latency);
  ErrorCount& errors = errors_by_code[outcome.status.code()];
  if (errors.count++ == 0) errors.example = std::string(outcome.status.message());
}

void Tally::MarkWrong(const Outcome& outcome, const absl::Status& why) {
  latency.Remove(outcome.latency);
  bytes -= outcome.bytes;
  Add({.wrong = true, .status = why});
}

void Tally::Merge(const Tally& other) {
  latency.Merge(other.latency);
  refusal_latency.Merge(other.refusal_latency);
  send_delay.Merge(other.send_delay);
  bytes += other.bytes;
  for (const auto& [code, others] : other.errors_by_code) {
    ErrorCount& errors = errors_by_code[code];
    if (errors.count == 0) errors.example = others.example;
    errors.count += others.count;
  }
  checked += other.checked;
  sampled += other.sampled;
  wrong += other.wrong;
  unsent += other.unsent;
}

int64_t Tally::errors() const {
  int64_t count = 0;
  for (const auto& [code, errors] : errors_by_code) count += errors.count;
  return count;
}

void Timeline::Add(const Outcome& outcome) {
  constexpr int64_t kMaxIntervals = 160;
  while (outcome.ended / width_ >= kMaxIntervals) {
    std::vector<Tally> wider((intervals_.size() + 1) / 2);
    for (size_t i = 0; i < intervals_.size(); ++i) wider[i / 2].Merge(intervals_[i]);
    intervals_ = std::move(wider);
    width_ *= 2;
  }
  const size_t index = outcome.ended / width_;
  if (index >= intervals_.size()) intervals_.resize(index + 1);
  intervals_[index].Add(outcome);
}

void Timeline::MarkWrong(const Outcome& outcome, const absl::Status& why) {
  intervals_[outcome.ended / width_].MarkWrong(outcome, why);
}

void Measurement::MarkWrong(const Outcome& outcome, const absl::Status& why) {
  entries[outcome.entry].MarkWrong(outcome, why);
  timeline.MarkWrong(outcome, why);
}

Tally Measurement::Total() const {
  Tally total;
  for (const Tally& entry : entries) total.Merge(entry);
  return total;
}

bool FellBehind(const Tally& tally) {
  // gRPC's timers count whole milliseconds, so a call on a busy stream may always be this late.
  constexpr Duration kTimerSlack = std::chrono::milliseconds(2);
  const Duration delay = tally.send_delay.Quantile(0.99);
  const auto shows_in = [&](const Histogram& latency) {
    return latency.count() > 0 && delay > std::max(kTimerSlack, latency.Quantile(0.99) / 10);
  };
  return tally.unsent > 0 || shows_in(tally.latency) || shows_in(tally.refusal_latency);
}

}  // namespace opkiln::cli::load

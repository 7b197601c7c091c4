#include "cli/load/generator/worker.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "cli/load/generator/interrupt.h"

namespace opkiln::cli::load {
namespace {

constexpr Clock::time_point kNever = Clock::time_point::max();

std::discrete_distribution<size_t> ByShare(const Mix& mix) {
  std::vector<double> shares(mix.size());
  std::ranges::transform(mix, shares.begin(), &Entry::share);
  return {shares.begin(), shares.end()};
}

// Sizes and checks go by tensors, wherever in a result they are.
void FlattenOutputs(absl::StatusOr<Result>& result) {
  if (result.ok()) result->outputs = Flatten(std::move(result->outputs));
}

}  // namespace

Worker::Worker(WorkerPlan plan, std::unique_ptr<Sender> sender, const Mix& mix,
               const std::vector<Checker>& checkers, uint64_t seed)
    : plan_(std::move(plan)),
      sender_(std::move(sender)),
      mix_(mix),
      checkers_(checkers),
      random_(seed),
      sampling_(~seed),
      pick_(ByShare(mix)) {}

absl::StatusOr<Result> Worker::Probe(size_t entry, Clock::time_point deadline) {
  sender_->Submit({.entry = entry}, mix_[entry].largest);
  std::optional<Request> request;
  while (!(request = sender_->WaitUntil(Clock::now() + kPollInterval))) {
    if (Interrupted() || Clock::now() >= deadline) sender_->DropAll();
  }
  if (plan_.discards_outputs && discarded_outputs_.empty() && request->result.ok()) {
    for (const Tensor& output : request->result->outputs) discarded_outputs_.push_back(output.data);
  }
  FlattenOutputs(request->result);
  if (!request->dropped) return std::move(request->result);
  return Interrupted()
             ? absl::CancelledError("interrupted before the server had answered")
             : absl::DeadlineExceededError("the first call had no answer; raise --drain-timeout");
}

void Worker::RunClosed(Period& period) {
  do {
    while (pending_ < plan_.depth) Submit(Clock::now(), /*announce=*/false);
    Collect(period, kNever);
  } while (Clock::now() < period.end());
  Drain(period);
}

void Worker::RunOpen(Period& period, Arrivals arrivals, double rate) {
  Schedule schedule(arrivals, rate * plan_.share, plan_.phase, random_());
  const auto due = [&] { return period.start() + schedule.next(); };
  for (auto now = Clock::now(); due() < period.end() && now < period.last_send();
       now = Clock::now()) {
    // Answers are read between bursts, so that a backlog does not leave them waiting.
    constexpr int kBurst = 8;
    for (int i = 0; i < kBurst && pending_ < plan_.depth && due() <= now && due() < period.end();
         ++i) {
      // Each call is announced at once, because separate users would not queue behind each other.
      Submit(due(), /*announce=*/true);
      schedule.Advance();
    }
    Collect(period, pending_ < plan_.depth ? std::min(due(), period.end()) : period.last_send());
  }
  period.RecordUnsent(*plan_.entry, schedule.CountBefore(period.end() - period.start()));
  while (pending_ > 0 && Clock::now() < period.last_send()) Collect(period, period.last_send());
  sender_->DropUnsent();
  Drain(period);
}

void Worker::Submit(Clock::time_point due, bool announce) {
  const size_t entry = plan_.entry ? *plan_.entry : pick_(random_);
  Request request{.entry = entry, .sizes = mix_[entry].DrawSizes(random_), .due = due};
  Call call = mix_[entry].CallWith(request.sizes);
  call.output_buffers = discarded_outputs_;
  // A size may depend on data, and a name may come to mean a graph with larger outputs.
  call.may_outgrow_buffers = true;
  request.input_bytes = InputBytes(call);
  call.announce = announce;
  sender_->Submit(std::move(request), std::move(call));
  ++pending_;
}

void Worker::Collect(Period& period, Clock::time_point deadline) {
  const Clock::time_point now = Clock::now();
  if (now >= next_record_ && !outcomes_.empty()) {
    period.Record(outcomes_);
    outcomes_.clear();
    next_record_ = now + kPollInterval;
  }
  deadline = std::min(deadline, now + kPollInterval);
  if (pending_ == 0) {
    std::this_thread::sleep_until(deadline);
    return;
  }
  std::optional<Request> request = sender_->WaitUntil(deadline);
  if (!request) return;
  --pending_;
  if (request->dropped && !request->sent) {
    period.RecordUnsent(request->entry, 1);
  } else {
    FlattenOutputs(request->result);
    outcomes_.push_back(Judge(*request, period));
  }
}

Outcome Worker::Judge(const Request& request, const Period& period) {
  Outcome outcome{.entry = request.entry,
                  .ended = request.ended - period.start(),
                  .latency = request.ended - request.due,
                  .bytes = request.input_bytes,
                  .status = request.dropped
                                ? absl::CancelledError("no answer had come when the run ended")
                                : request.result.status()};
  if (request.sent) outcome.send_delay = *request.sent - request.due;
  if (!outcome.status.ok()) return outcome;

  for (const Tensor& output : request.result->outputs) outcome.bytes += output.data.size();
  const Checker& checker = checkers_[request.entry];
  outcome.checked = checker.method() != CheckMethod::kNone;
  const Result& result = *request.result;
  outcome.status = checker.Check(request.sizes, result.outputs, result.stats.graph);
  outcome.wrong = !outcome.status.ok();
  if (!outcome.wrong)
    checker.OfferSample(outcome, request.sizes, result.outputs, sampling_, result.stats.graph);
  return outcome;
}

void Worker::Drain(Period& period) {
  while (pending_ > 0 && Clock::now() < period.last_answer()) Collect(period, period.last_answer());
  sender_->DropAll();
  while (pending_ > 0) Collect(period, kNever);
  period.Record(std::exchange(outcomes_, {}));
}

}  // namespace opkiln::cli::load

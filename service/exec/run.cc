#include "service/exec/run.h"

#include <algorithm>

#include "kernels/tensor/status.h"
#include "service/exec/batching.h"

namespace opkiln {
namespace {

// While bytes are waiting to come or to go, a round has about this much work for each worker.
constexpr int64_t kRoundCost = 1'000'000;

}  // namespace

Run::Run(const Executable& executable, CallBuffers& buffers, Device& device,
         absl::Span<const Buffer> prepared, const Options& options)
    : executable_(executable),
      buffers_(buffers),
      device_(device),
      options_(options),
      step_times_(options.times_steps ? executable.steps.size() : 0) {
  for (const Buffer& buffer : prepared) is_prepared_.push_back(buffer.size() > 0);
  step_ = SkipPrepared(0);
  MarkOutputsIfDone();
}

size_t Run::SkipPrepared(size_t step) const {
  for (; step < executable_.steps.size(); ++step) {
    const std::optional<int>& prepares = executable_.steps[step]->traits().prepares;
    if (!prepares || !is_prepared_[*prepares]) break;
  }
  return step;
}

bool Run::PickTiles() {
  spans_.clear();
  const bool awaits_input = buffers_.missing_bytes() > 0;
  for (size_t index = step_; index < executable_.steps.size(); index = SkipPrepared(index + 1)) {
    const Step& step = *executable_.steps[index];
    const Step::Traits& traits = step.traits();
    // Simulations have workers of their own.
    if (!spans_.empty() && traits.simulates != simulates()) break;
    const int64_t begin = spans_.empty() ? tile_ : 0;
    int64_t end = traits.tiles;
    if (awaits_input || (traits.streams_output && options_.sink == Sink::kSocket)) {
      const int64_t tiles = kRoundCost * options_.threads / traits.tile_cost;
      end = std::min(end, begin + std::max<int64_t>(tiles, 1));
    }
    if (awaits_input) end = std::min(end, step.TilesReady(buffers_.filled()));
    if (end > begin) spans_.push_back({index, begin, end});
    if (end < traits.tiles || awaits_input) break;
  }
  group_begin_ = 0;
  return !spans_.empty();
}

bool Run::is_brief() const {
  int64_t cost = 0;
  return std::ranges::all_of(spans_, [&](const Span& span) {
    return (cost += CappedCost(TraitsOf(span), span.end - span.begin)) <= kInlineCost;
  });
}

void Run::RunHere() {
  do {
    const Workers::Items items = StartGroup();
    RunGroup(items.begin, items.end);
  } while (EndGroup());
  EndRound();
}

// The workers go from one step to the next by themselves: a way back to the call's loop would take
// longer than many a kernel.
Workers::Job Run::AsJob(std::function<bool()> stops) {
  Workers::Job job{.items = StartGroup(),
                   .run = [this](int64_t begin, int64_t end) { RunGroup(begin, end); },
                   .cancelled = &cancelled_};
  if (group_end_ < spans_.size() || options_.times_steps || stops) {
    job.next = [this, stops = std::move(stops)]() -> std::optional<Workers::Items> {
      if (!EndGroup() || (stops && is_at_product() && stops())) return std::nullopt;
      return StartGroup();
    };
  }
  return job;
}

int Run::CountProducts() const {
  int count = 0;
  double of_products = 0;
  double of_all = 0;
  for (const Span& span : spans_) {
    const double cost =
        static_cast<double>(TraitsOf(span).tile_cost) * static_cast<double>(span.end - span.begin);
    of_all += cost;
    if (!IsProduct(span)) continue;
    of_products += cost;
    ++count;
  }
  // Calls that share must wait for each other's own steps too.
  return 4 * of_products >= of_all && !options_.times_steps && buffers_.missing_bytes() == 0 ? count
                                                                                             : 0;
}

ProductRows Run::NextProduct() const {
  const auto* span = spans_.begin() + group_begin_;
  while (!IsProduct(*span)) ++span;
  return executable_.steps[span->step]->RowsIn({buffers_.all()});
}

void Run::GiveProductAway() {
  NoteWork();
  ++group_begin_;
  ++shared_products_;
}

void Run::NoteWork() {
  if (is_busy_ || is_busy_.exchange(true)) return;
  const Time now = device_.StartWork();
  if (!first_tile_) first_tile_ = now;
}

// Each group takes the workers' lock, so a graph of many tiny kernels takes it once a turn and not
// once a kernel.
Workers::Items Run::StartGroup() {
  const auto batch = [this](const Span& span) {
    return BatchTiles(TraitsOf(span), span.begin, span.end, options_.threads);
  };
  int64_t cost = 0;
  for (group_end_ = group_begin_; group_end_ < spans_.size(); ++group_end_) {
    const Span& span = spans_[group_end_];
    const int64_t tiles = span.end - span.begin;
    cost += CappedCost(TraitsOf(span), tiles);
    if (options_.times_steps || cost > kTurnCost || tiles > batch(span).batch) break;
    if (group_end_ > group_begin_ && IsProduct(span)) break;
  }
  group_end_ = std::max(group_end_, group_begin_ + 1);
  if (options_.times_steps) group_started_ = Clock::now();
  return batch(spans_[group_begin_]);
}

void Run::RunGroup(int64_t begin, int64_t end) {
  NoteWork();
  RunTiles({spans_[group_begin_].step, begin, end});
  for (size_t i = group_begin_ + 1; i < group_end_ && fault_.ok(); ++i) RunTiles(spans_[i]);
}

bool Run::EndGroup() {
  if (options_.times_steps) step_times_[spans_[group_begin_].step] += Clock::now() - group_started_;
  group_begin_ = group_end_;
  return fault_.ok() && group_begin_ < spans_.size();
}

void Run::RunTiles(const Span& span) {
  if (span.begin > faulty_tile_) return;
  const Step::Context context{buffers_.all(), Workers::Yield, cancelled_,
                              &profile_,      options_.trace, options_.sink != Sink::kMemory};
  absl::Status status = executable_.steps[span.step]->Run(context, span.begin, span.end);
  if (status.ok()) return;
  const std::lock_guard lock(fault_mutex_);
  if (span.begin > faulty_tile_) return;
  faulty_tile_ = span.begin;
  fault_ = std::move(status);
}

void Run::EndRound() {
  if (is_busy_.exchange(false)) round_ended_ = device_.EndWork();
}

absl::Status Run::Commit() {
  RETURN_IF_ERROR(fault_);
  for (const Span& span : spans_) {
    executable_.steps[span.step]->NoteFinalBytes(span.end, buffers_.filled());
  }
  const Span& last = spans_.back();
  const bool ends_step = last.end == TraitsOf(last).tiles;
  step_ = ends_step ? SkipPrepared(last.step + 1) : last.step;
  tile_ = ends_step ? 0 : last.end;
  MarkOutputsIfDone();
  return absl::OkStatus();
}

void Run::MarkOutputsIfDone() {
  if (step_ < executable_.steps.size()) return;
  const BufferAssignment& memory = *executable_.memory;
  for (const auto& [desc, buffer, room] : memory.outputs) {
    // An output that only renames an input is as final as that input.
    if (buffer >= memory.inputs) buffers_.filled()[buffer] = memory.buffers[buffer].bytes;
  }
}

bool Run::is_complete() const {
  return step_ == executable_.steps.size() && buffers_.missing_bytes() == 0;
}

std::optional<Duration> Run::elapsed() const {
  return first_tile_ ? std::optional(round_ended_ - *first_tile_) : std::nullopt;
}

}  // namespace opkiln

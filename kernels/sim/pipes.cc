#include "kernels/sim/pipes.h"

#include <algorithm>

namespace opkiln::sim {

Pipes::Pipes(int core, int64_t start_cycle) : core_(core) {
  At(Pipe::kScalar).free_at = start_cycle;
}

Signal Pipes::Send(Pipe from) {
  Signal signal{At(from).known, StartOf(from)};
  signal.clock.Join(At(Pipe::kScalar).known);
  signal.clock[from] = At(from).epoch++;
  return signal;
}

Range Pipes::Receive(Pipe to, const Signal& signal) {
  const int64_t start = StartOf(to);
  At(to).known.Join(signal.clock);
  At(to).free_at = std::max(start, signal.cycle);
  return {start, At(to).free_at};
}

// What the scalar pipe has waited for has ended before it issues anything more.
bool Pipes::HasEnded(const Access& earlier, Pipe pipe) const {
  const auto knows = [&](Pipe waiter) {
    const Clock& clock = At(waiter).known;
    return earlier.epoch <= (earlier.core == core_ ? clock[earlier.pipe]
                                                   : clock.OfOtherCore(earlier.core, earlier.pipe));
  };
  return knows(pipe) || knows(Pipe::kScalar);
}

Range Pipes::Run(Pipe pipe, int64_t cycles, int64_t transfer_cycles) {
  const int64_t start = StartOf(pipe);
  int64_t end = start + cycles;
  if (transfer_cycles > 0) end = std::max(end, TakeBandwidth(start, transfer_cycles));
  At(pipe).free_at = end;
  busy_[static_cast<size_t>(pipe)] += end - start;
  return {start, end};
}

int64_t Pipes::end_cycle() const { return std::ranges::max(states_, {}, &State::free_at).free_at; }

int64_t Pipes::StartOf(Pipe pipe) const {
  return std::max(At(pipe).free_at, At(Pipe::kScalar).free_at);
}

// A later copy in may use the idle time before an earlier copy out, which waited for its data.
int64_t Pipes::TakeBandwidth(int64_t start, int64_t cycles) {
  int64_t end = start;
  for (const Range& idle : moving_.Gaps({start, INT64_MAX})) {
    end = idle.begin + std::min(cycles, idle.size());
    cycles -= end - idle.begin;
    if (cycles == 0) break;
  }
  moving_.Add({start, end});
  // Forgets the oldest idle time, so that a kernel without end takes bounded memory.
  constexpr size_t kMostRuns = 256;
  if (moving_.runs().size() > kMostRuns) moving_.Add({0, moving_.runs()[kMostRuns / 2].end});
  return end;
}

absl::string_view ShortName(Pipe pipe) {
  constexpr std::array<absl::string_view, kPipes.size()> kShort = {"MTE2", "V",    "M",  "MTE3",
                                                                   "S",    "MTE1", "FIX"};
  return kShort[static_cast<size_t>(pipe)];
}

std::string EventName(Pipe from, Pipe to) {
  return absl::StrCat(ShortName(from), "_", ShortName(to));
}

}  // namespace opkiln::sim

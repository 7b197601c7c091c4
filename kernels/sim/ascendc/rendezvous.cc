#include "kernels/sim/ascendc/rendezvous.h"

namespace opkiln::sim {
namespace {

constexpr int kCrossCoreIds = 16;
// A cross-core flag is a counter of four bits.
constexpr size_t kMostUnanswered = 15;

}  // namespace

std::vector<int> Rendezvous::CoresOfKind(bool is_cube, int begin, int end) const {
  std::vector<int> cores;
  for (int id = begin; id < end; ++id) {
    if (grid_.IsCubeCore(id) == is_cube) cores.push_back(id);
  }
  return cores;
}

std::optional<Signal> Rendezvous::Post(Core& core, const Key& channel, int senders, Pipe pipe) {
  auto& [sent, completed, rounds] = channels_[channel];
  // A core that comes late to a round of fewer than all joins the next one.
  int64_t& number = sent[core.id()];
  number = std::max(number, completed);
  const size_t index = number++ - completed;
  if (index == rounds.size()) rounds.emplace_back();
  const Signal own = core.Send(pipe);
  rounds[index].signal.Join({own.clock.SentFrom(core.id()), own.cycle});
  if (++rounds[index].senders < senders) return std::nullopt;
  Signal all = rounds.front().signal;
  rounds.pop_front();
  ++completed;
  return all;
}

void Rendezvous::Collect(Core& core, const Key& mailbox, const char* call, const char* awaited) {
  std::deque<Letter>& letters = mailboxes_[mailbox];
  await_([&] { return !letters.empty(); }, call, awaited);
  const Signal& signal = letters.front().signal;
  core.Receive(call, Pipe::kScalar, {signal.clock.ReceivedBy(core.id()), signal.cycle});
  letters.pop_front();
}

absl::Status Rendezvous::SyncAll(Core& core, bool vector_only, int cores) {
  const bool skips_cube = vector_only && grid_.is_mixed();
  if (skips_cube && grid_.IsCubeCore(core.id())) return absl::OkStatus();
  const int all = skips_cube ? grid_.blocks * grid_.vector_units : grid_.cores();
  if (cores < 0 || cores > all) {
    return Mistake(core.site(), "SyncAll waits for ", cores, " cores, and the launch has ", all);
  }
  core.Drain("SyncAll");
  const Key channel{Kind::kSyncAll, skips_cube, cores, 0};
  if (const auto signal = Post(core, channel, cores > 0 ? cores : all, Pipe::kScalar)) {
    const Channel& state = channels_[channel];
    for (const auto& [id, sent] : state.sent) {
      if (sent == state.completed) mailboxes_[{Kind::kSyncAll, id, 0, 0}].push_back({*signal});
    }
  }
  Collect(core, {Kind::kSyncAll, core.id(), 0, 0}, "SyncAll", "the other cores' SyncAll");
  return absl::OkStatus();
}

void Rendezvous::SetCoreFlag(Core& core, const abi::Global& flags, int block, int id) {
  std::deque<Letter>& letters = mailboxes_[{
      Kind::kCoreFlag, reinterpret_cast<intptr_t>(flags.base) + flags.offset, block, id}];
  await_([&] { return letters.empty(); }, "IBSet", "an IBWait to clear its flag");
  core.Drain("IBSet");
  const Signal own = core.Send(Pipe::kScalar);
  letters.push_back({{own.clock.SentFrom(core.id()), own.cycle}, core.site()});
}

void Rendezvous::WaitCoreFlag(Core& core, const abi::Global& flags, int block, int id) {
  core.Drain("IBWait");
  Collect(core, {Kind::kCoreFlag, reinterpret_cast<intptr_t>(flags.base) + flags.offset, block, id},
          "IBWait", "an IBSet of its block and id");
}

absl::Status Rendezvous::SetCrossCoreFlag(Core& core, int mode, Pipe pipe, int id) {
  constexpr const char* kCall = "CrossCoreSetFlag";
  if (mode > 2)
    return Mistake(core.site(), kCall, " has mode ", mode, ", and the modes are 0, 1 and 2");
  if (mode == 2 && !grid_.is_mixed()) {
    return Mistake(core.site(), kCall,
                   "'s mode 2 joins cube cores and vector cores, and this launch on ",
                   core.soc().name, " has one kind of core");
  }
  if (id >= kCrossCoreIds) {
    core.Report(Finding::Kind::kEventId, kCall, " has the id ", id, ", and those run from 0 to ",
                kCrossCoreIds - 1);
  }
  const bool is_cube = grid_.IsCubeCore(core.id());
  const int begin = mode == 0 ? 0 : grid_.BlockOf(core.id()) * grid_.cores_per_block();
  const int end = mode == 0 ? grid_.cores() : begin + grid_.cores_per_block();
  const int senders = (mode == 0 ? grid_.blocks : 1) * grid_.PeersOf(core.id());
  const Key channel{Kind::kCrossCoreFlag, begin, 2 * mode + (is_cube ? 1 : 0), id};
  const std::optional<Signal> signal = Post(core, channel, senders, pipe);
  if (!signal) return absl::OkStatus();
  for (const int receiver : CoresOfKind(mode == 2 ? !is_cube : is_cube, begin, end)) {
    mailboxes_[{Kind::kCrossCoreFlag, receiver, id, 0}].push_back({*signal, core.site()});
  }
  return absl::OkStatus();
}

void Rendezvous::WaitCrossCoreFlag(Core& core, int id) {
  constexpr const char* kCall = "CrossCoreWaitFlag";
  const Key mailbox{Kind::kCrossCoreFlag, core.id(), id, 0};
  // Cores take turns on the host, so only the signals' cycles tell how many have come by now.
  const std::deque<Letter>& letters = mailboxes_[mailbox];
  await_([&] { return !letters.empty(); }, kCall, "a CrossCoreSetFlag of its id");
  if (letters.size() > kMostUnanswered &&
      letters[kMostUnanswered].signal.cycle < core.Send(Pipe::kScalar).cycle) {
    core.Report(Finding::Kind::kFlagSetTwice, kCall, " finds flag ", id, " set more than ",
                kMostUnanswered, " times", letters.front().site.At(),
                ", which is all that its counter holds");
  }
  Collect(core, mailbox, kCall, "");
}

void Rendezvous::ReportLeftSet(Findings& findings) const {
  for (const auto& [key, letters] : mailboxes_) {
    if (std::get<Kind>(key) != Kind::kCrossCoreFlag || letters.empty()) continue;
    findings.Report(
        {Finding::Kind::kFlagLeftSet, letters.front().site, "",
         absl::StrCat(
             "CrossCoreSetFlag sets flag ", std::get<2>(key), " of ",
             grid_.NameOf(static_cast<int>(std::get<1>(key))),
             ", and no CrossCoreWaitFlag clears it. It would stay set for the next kernel")});
  }
}

}  // namespace opkiln::sim

#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <tuple>
#include <vector>

#include "absl/status/status.h"
#include "kernels/sim/ascendc/operands.h"
#include "kernels/sim/core.h"

namespace opkiln::sim {

// The signals between the cores of a launch: SyncAll, IBSet and IBWait, and the cross-core flags.
class Rendezvous {
 public:
  // Suspends the running core until the condition holds. The text says what it waits for, in case
  // that never comes.
  using Await = std::function<void(const std::function<bool()>& condition, const char* call,
                                   const char* awaited)>;

  Rendezvous(const Grid& grid, Await await) : grid_(grid), await_(std::move(await)) {}

  // `cores` is how many take part, or 0 for all.
  absl::Status SyncAll(Core& core, bool vector_only, int cores);

  void SetCoreFlag(Core& core, const abi::Global& flags, int block, int id);
  void WaitCoreFlag(Core& core, const abi::Global& flags, int block, int id);

  absl::Status SetCrossCoreFlag(Core& core, int mode, Pipe pipe, int id);
  void WaitCrossCoreFlag(Core& core, int id);

  // A flag outlasts its kernel.
  void ReportLeftSet(Findings& findings) const;

 private:
  enum class Kind : uint8_t { kSyncAll, kCoreFlag, kCrossCoreFlag };
  using Key = std::tuple<Kind, int64_t, int64_t, int64_t>;

  struct Letter {
    Signal signal;
    Site site;
  };

  // Gathers one signal from each of its senders into a round, for all of its receivers.
  struct Channel {
    struct Round {
      int senders = 0;
      Signal signal;
    };

    // How many signals each core has sent, and how many rounds are complete.
    std::map<int, int64_t> sent;
    int64_t completed = 0;
    std::deque<Round> rounds;
  };

  // Those of the cores from `begin` up to `end` that are cube cores, or that are not.
  std::vector<int> CoresOfKind(bool is_cube, int begin, int end) const;
  // Gives the round's signal if this one completes it.
  std::optional<Signal> Post(Core& core, const Key& channel, int senders, Pipe pipe);
  void Collect(Core& core, const Key& mailbox, const char* call, const char* awaited);

  const Grid grid_;
  const Await await_;
  std::map<Key, Channel> channels_;
  std::map<Key, std::deque<Letter>> mailboxes_;
};

}  // namespace opkiln::sim

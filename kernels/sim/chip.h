#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/sim/core.h"
#include "kernels/sim/profile.h"

namespace opkiln::sim {

// A SoC for the length of one call. In simulated time its cores run side by side, and its launches
// one after another. On the host all take turns on the calling thread.
//
//   Chip chip(soc, findings, {.trace = false});
//   chip.BeginLaunch("add", {.blocks = 8});
//   for (int id = 0; id < 8; ++id) {
//     Core& core = chip.Start(id);
//     core.Issue({.pipe = Pipe::kMte2, .name = "DataCopy", ...});
//     chip.End(core);
//   }
//   chip.EndLaunch();
//   return chip.Finish();
class Chip {
 public:
  struct Options {
    bool trace = false;
    bool has_auto_sync = true;
  };

  Chip(const Soc& soc, Findings& findings, Options options);

  void BeginLaunch(absl::string_view name, const Grid& grid);
  // Blocks beyond the SoC's cores take those in turn, so a block can start only once the one that
  // had its cores has ended.
  bool CanStart(int id) const { return lanes_[LaneOf(id)].core == nullptr; }
  Core& Start(int id);
  void End(Core& core);
  void EndLaunch();

  // Says in the profile that the vector unit could not do this.
  void NoteScalarFallback(const std::string& what) { profile_.Add({.scalar_fallbacks = {what}}); }

  Profile Finish() const;

 private:
  // A physical core.
  struct Lane {
    Core::Tally tally;
    std::unique_ptr<LocalMemory> memory;
    std::unique_ptr<Core> core;
  };

  int LaneOf(int id) const { return id % static_cast<int>(lanes_.size()); }
  PipeCycles BusyCyclesOfSlowest() const;
  std::vector<Profile::Line> SlowestLines() const;

  const Soc& soc_;
  Findings& findings_;
  const Options options_;
  std::optional<Trace> trace_;
  std::optional<Core::Launch> launch_;
  std::vector<Lane> lanes_;
  // Cores that run one after another share one memory.
  std::vector<std::unique_ptr<LocalMemory>> spare_memories_;
  Profile profile_;
};

}  // namespace opkiln::sim

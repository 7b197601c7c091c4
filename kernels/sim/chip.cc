#include "kernels/sim/chip.h"

#include <algorithm>
#include <map>

namespace opkiln::sim {

Chip::Chip(const Soc& soc, Findings& findings, Options options)
    : soc_(soc), findings_(findings), options_(options) {
  if (options.trace) trace_.emplace(soc);
}

void Chip::BeginLaunch(absl::string_view name, const Grid& grid) {
  const int cores = std::max(grid.ResidentBlocks(soc_), 1) * grid.cores_per_block();
  launch_.emplace(Core::Launch{soc_, grid, CostModel(soc_, cores), options_.has_auto_sync,
                               findings_, trace_ ? &*trace_ : nullptr});
  lanes_.clear();
  lanes_.resize(cores);
  for (Lane& lane : lanes_) lane.tally.end_cycle = profile_.cycles;
  if (trace_) trace_->BeginLaunch(name, grid, cores, profile_.cycles);
}

Core& Chip::Start(int id) {
  Lane& lane = lanes_[LaneOf(id)];
  if (spare_memories_.empty()) {
    lane.memory = std::make_unique<LocalMemory>(soc_);
  } else {
    lane.memory = std::move(spare_memories_.back());
    spare_memories_.pop_back();
    lane.memory->Clear();
  }
  lane.core = std::make_unique<Core>(*launch_, id, LaneOf(id), *lane.memory, lane.tally);
  return *lane.core;
}

void Chip::End(Core& core) {
  Lane& lane = lanes_[core.lane()];
  lane.tally.end_cycle = core.pipes().end_cycle();
  for (size_t pipe = 0; pipe < kPipes.size(); ++pipe) {
    lane.tally.busy_cycles[pipe] += core.pipes().busy_cycles()[pipe];
  }
  profile_.buffer_peak_bytes = std::max(profile_.buffer_peak_bytes, lane.memory->peak_bytes());
  lane.core.reset();
  spare_memories_.push_back(std::move(lane.memory));
}

void Chip::EndLaunch() {
  if (launch_->grid.blocks == 0) return;
  Profile launch{.cores = static_cast<int>(lanes_.size()),
                 .busy_cycles = BusyCyclesOfSlowest(),
                 .lines = SlowestLines()};
  for (const Lane& lane : lanes_) {
    launch.cycles = std::max(launch.cycles, lane.tally.end_cycle - profile_.cycles);
    launch.bytes_read += lane.tally.bytes_read;
    launch.bytes_written += lane.tally.bytes_written;
  }
  profile_.Add(launch);
}

// Cube cores and vector cores each have a slowest one.
PipeCycles Chip::BusyCyclesOfSlowest() const {
  std::map<bool, const Core::Tally*> slowest;
  for (int lane = 0; lane < std::ssize(lanes_); ++lane) {
    const Core::Tally*& tally = slowest[launch_->grid.IsCubeCore(lane)];
    if (tally == nullptr || tally->end_cycle < lanes_[lane].tally.end_cycle) {
      tally = &lanes_[lane].tally;
    }
  }
  PipeCycles busy{};
  for (const auto& [is_cube, tally] : slowest) {
    for (size_t pipe = 0; pipe < busy.size(); ++pipe) {
      busy[pipe] = std::max(busy[pipe], tally->busy_cycles[pipe]);
    }
  }
  return busy;
}

std::vector<Profile::Line> Chip::SlowestLines() const {
  const auto total = [](const Profile::Line& line) {
    return line.busy_cycles + line.waiting_cycles;
  };
  absl::flat_hash_map<Site, Profile::Line> slowest;
  for (const Lane& lane : lanes_) {
    for (const auto& [site, line] : lane.tally.lines) {
      if (Profile::Line& kept = slowest[site]; total(line) > total(kept)) kept = line;
    }
  }
  std::vector<Profile::Line> lines;
  for (auto& [site, line] : slowest) {
    line.file = site.file;
    line.line = site.line;
    lines.push_back(std::move(line));
  }
  // A profile keeps the first ones.
  std::ranges::sort(lines, std::greater(), total);
  return lines;
}

Profile Chip::Finish() const {
  Profile profile = profile_;
  profile.buffer_capacity_bytes = soc_.unified_buffer_bytes;
  if (trace_) profile.trace = trace_->Finish();
  return profile;
}

}  // namespace opkiln::sim

#include "kernels/sim/ascendc/scheduler.h"

#include <algorithm>

#include "kernels/sim/ascendc/host_calls.h"
#include "kernels/sim/ascendc/source_lines.h"
#include "kernels/tensor/status.h"

namespace opkiln::sim {
namespace {

// A core that polls device memory must let the core that it waits for run.
constexpr int kCallsInTurn = 1 << 16;

Grid GridOf(const Soc& soc, int blocks, abi::Task task) {
  const int vector_units = task == abi::Task::kCubeAndTwoVectors ? 2 : 1;
  return {blocks, task != abi::Task::kVector, task == abi::Task::kCube ? 0 : vector_units,
          soc.core.is_split};
}

abi::Self SelfOf(const Core& core) {
  const Grid& grid = core.grid();
  const int id = core.id();
  const Range unified = core.memory().Whole(Space::kUnified).range;
  return {.index = grid.IndexOf(id),
          .sub_index = grid.SubIndexOf(id),
          .sub_count = grid.PeersOf(id),
          .has_cube_unit = grid.is_split ? grid.IsCubeCore(id) : grid.uses_cube,
          .has_vector_unit = grid.vector_units > 0 && !grid.IsCubeCore(id),
          .local_begin = reinterpret_cast<uintptr_t>(core.memory().data(unified.begin)),
          .local_bytes = static_cast<uintptr_t>(unified.size()),
          .deq_scale = 1};
}

}  // namespace

Scheduler* Scheduler::current_ = nullptr;

Scheduler::Scheduler(const KernelLaunch& launch, Findings& findings, Declaration declared)
    : launch_(launch),
      findings_(findings),
      declared_(declared),
      grid_(GridOf(*launch.soc, launch.blocks, declared.task)),
      entry_(WithoutFolder(launch.kernel.entry.file, launch.kernel.entry.line)),
      chip_(*launch.soc, findings, {launch.trace, launch.has_auto_sync}),
      device_(launch.memory, launch.addresses),
      rendezvous_(grid_, std::bind_front(&Scheduler::Await, this)),
      host_(HostCalls()) {
  host_.block_count = launch.blocks;
  host_.tiling_key = launch.tiling_key;
  host_.workspace = reinterpret_cast<uint8_t*>(launch.workspace);
  host_.device_begin = launch.addresses.begin;
  host_.device_bytes = launch.addresses.size();
}

absl::Status Scheduler::Run() {
  current_ = this;
  chip_.BeginLaunch(launch_.name, grid_);
  // A core starts after the turns of the earlier ones, so most find a memory that is free again.
  for (int next = 0; next < grid_.cores() || !started_.empty();) {
    bool has_run = false;
    for (size_t i = 0; i < started_.size() || (next < grid_.cores() && chip_.CanStart(next));) {
      if (i == started_.size()) RETURN_IF_ERROR(Start(next++));
      Running& core = *started_[i];
      const bool can_run = core.condition == nullptr || (*core.condition)();
      const bool has_ended = can_run && Resume(core);
      if (ending_) return *ending_;
      has_run |= can_run;
      if (has_ended) {
        EndCore(core);
        started_.erase(started_.begin() + static_cast<ptrdiff_t>(i));
      } else {
        ++i;
      }
    }
    if (!has_run) return Deadlock();
  }
  chip_.EndLaunch();
  rendezvous_.ReportLeftSet(findings_);
  device_.CheckOutputs(findings_, grid_, entry_);
  findings_.ReportDeadReads();
  return absl::OkStatus();
}

absl::Status Scheduler::Start(int id) {
  Core& core = chip_.Start(id);
  Running& started = *started_.emplace_back(new Running{{core, device_}});
  started.self = SelfOf(core);
  if (spare_fibers_.empty()) {
    ASSIGN_OR_RETURN(spare_fibers_.emplace_back(), Fiber::Create());
  }
  started.fiber = std::move(spare_fibers_.back());
  spare_fibers_.pop_back();
  started.fiber->Reset([this] {
    Enter(entry_);
    Leave();
    launch_.kernel.run(&host_, launch_.arguments);
    is_in_kernel_ = false;
  });
  return absl::OkStatus();
}

bool Scheduler::Resume(Running& core) {
  running_ = &core;
  calls_in_turn_ = 0;
  launch_.on_core(grid_.SuffixOf(core.state.core.id()));
  host_.self = core.self;
  const bool has_ended = core.fiber->Resume();
  core.self = host_.self;
  return has_ended;
}

void Scheduler::EndCore(Running& core) {
  CoreState& state = core.state;
  ResetPipe();
  core.flags.ReportLeftSet();
  if (state.atomic) {
    state.core.set_site(state.atomic->site);
    state.core.Report(
        Finding::Kind::kAtomicLeftOn, "the atomic mode",
        " that starts here is still on at the kernel's end, and would last into the next"
        " kernel. Call SetAtomicNone");
  }
  device_.CleanCache(state.core.id(), /*keeps_stores=*/true);
  chip_.End(state.core);
  spare_fibers_.push_back(std::move(core.fiber));
  running_ = nullptr;
}

void Scheduler::Enter(Site site) {
  is_in_kernel_ = false;
  if (++calls_in_turn_ > kCallsInTurn) running_->fiber->Suspend();
  if (!site.known()) return;
  running_->state.core.set_site(site);
  launch_.on_call(site);
}

void Scheduler::Declare(Declaration declaration) {
  if (declared_.is_for_key && !declaration.is_for_key) return;
  const bool differs = declaration.task != declared_.task;
  if (differs && (running_->state.core.id() > 0 ||
                  (declared_.is_stated && declared_.is_for_key == declaration.is_for_key))) {
    Check(Mistake(running_->state.core.site(),
                  "the kernel states two task types, or only some of its cores state one"));
  }
  declared_ = declaration;
  if (!differs) return;
  ending_ = absl::OkStatus();
  running_->fiber->Suspend();
}

void Scheduler::Check(const absl::Status& status) {
  if (status.ok()) return;
  ending_ = Mistake({}, status.message(), grid_.SuffixOf(running_->state.core.id()));
  running_->fiber->Suspend();
}

void Scheduler::ResetPipe() {
  Running& core = *running_;
  for (; core.reset_queues < std::ssize(core.queues); ++core.reset_queues)
    core.queues[core.reset_queues].ReportLeaks();
  core.flags.ReleaseAllIds();
  // A destructor has no line of its own to charge with the wait.
  const Site site = core.state.core.site();
  core.state.core.set_site({});
  core.state.core.Drain("TPipe");
  core.state.core.set_site(site);
  core.state.core.memory().ForgetBuffers();
}

void Scheduler::Await(const std::function<bool()>& condition, const char* call,
                      const char* awaited) {
  if (condition()) return;
  Running& core = *running_;
  core.condition = &condition;
  core.call = call;
  core.awaited = awaited;
  core.fiber->Suspend();
  core.condition = nullptr;
}

absl::Status Scheduler::Deadlock() const {
  const int resident = grid_.ResidentBlocks(*launch_.soc);
  const std::string cause =
      resident < grid_.blocks
          ? absl::StrCat(". ", launch_.soc->name, " runs ", resident,
                         " blocks at once, and the other ", grid_.blocks - resident,
                         " cannot start before those end")
          : "";
  for (const auto& core : started_) {
    core->state.core.Report(Finding::Kind::kHang, core->call, " waits for ", core->awaited,
                            ", which never comes, so the device would hang", cause);
  }
  return Mistake({}, "no core can go on: ", started_.size(), " of the ", grid_.cores(),
                 " wait, and the others have ended or not started");
}

}  // namespace opkiln::sim

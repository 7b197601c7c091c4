#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "kernels/sim/ascendc/core_state.h"
#include "kernels/sim/ascendc/fibers.h"
#include "kernels/sim/ascendc/flags.h"
#include "kernels/sim/ascendc/launch.h"
#include "kernels/sim/ascendc/rendezvous.h"
#include "kernels/sim/chip.h"

namespace opkiln::sim {

// Runs the cores of one launch on the calling thread. Each has a fiber, and runs until it ends,
// waits for another core, or has made many calls. Only as many are under way as the SoC has cores,
// so a wait that would hang the device is found.
class Scheduler {
 public:
  struct Declaration {
    abi::Task task = abi::Task::kVector;
    // One for the launch's tiling key goes before the default.
    bool is_for_key = false;
    // Otherwise it is a guess.
    bool is_stated = false;
  };

  // A core that has started.
  struct Running {
    CoreState state;
    Flags flags{state.core};
    std::vector<TQue> queues;
    // The number of leading queues that were made before the TPipe's last reset.
    int32_t reset_queues = 0;
    abi::Self self{};
    std::unique_ptr<Fiber> fiber;
    // While it waits for another core: until when, in which call, and for what.
    const std::function<bool()>* condition = nullptr;
    const char* call = "";
    const char* awaited = "";
  };

  Scheduler(const KernelLaunch& launch, Findings& findings, Declaration declared);

  // It ends early if the kernel declares another task.
  absl::Status Run();
  Profile Finish() const { return chip_.Finish(); }
  Declaration declared() const { return declared_; }
  const Core* running_core() const { return running_ != nullptr ? &running_->state.core : nullptr; }

  // The rest is for the kernel's calls, on its fibers.
  static Scheduler& current() { return *current_; }
  Running& running() { return *running_; }
  Rendezvous& rendezvous() { return rendezvous_; }

  // Starts one of the kernel's calls, and may let other cores run first.
  void Enter(Site site);
  // The kernel's own code goes on. Only its loads and stores are its accesses.
  void Leave() { is_in_kernel_ = true; }
  bool is_in_kernel() const { return is_in_kernel_; }

  void Declare(Declaration declaration);
  // Unless the status is OK, the launch ends with it and this does not return.
  void Check(const absl::Status& status);
  // Reports the tensors that are not freed, and takes back the core's memory.
  void ResetPipe();

 private:
  absl::Status Start(int id);
  // Says whether the core has ended.
  bool Resume(Running& core);
  void EndCore(Running& core);
  void Await(const std::function<bool()>& condition, const char* call, const char* awaited);
  absl::Status Deadlock() const;

  static Scheduler* current_;

  const KernelLaunch& launch_;
  Findings& findings_;
  Declaration declared_;
  const Grid grid_;
  const Site entry_;
  Chip chip_;
  DeviceMemory device_;
  Rendezvous rendezvous_;
  abi::Host host_;
  std::vector<std::unique_ptr<Running>> started_;
  std::vector<std::unique_ptr<Fiber>> spare_fibers_;
  Running* running_ = nullptr;
  bool is_in_kernel_ = false;
  int calls_in_turn_ = 0;
  // Set when a core ends the launch.
  std::optional<absl::Status> ending_;
};

}  // namespace opkiln::sim

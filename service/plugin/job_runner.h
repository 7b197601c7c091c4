#pragma once

#include <string>

#include "kernels/sim/ascendc/include/opkiln_ascendc/tiling_abi.h"
#include "kernels/sim/ascendc/operands.h"
#include "transport/descriptor.h"

namespace opkiln::plugin {

// A plugin's library, in the process of a worker.
class JobRunner {
 public:
  // Does all that its jobs would otherwise repeat. If the library cannot load, each job fails.
  explicit JobRunner(const char* path);

  // Runs the job in this memory, in a process that then ends. After a crash it calls `end`, which
  // must not return.
  void Run(const Descriptor& memory, void (*end)()) const;

 private:
  // It has one of the two.
  const sim::abi::Kernel* kernel_ = nullptr;
  const sim::abi::HostCode* host_code_ = nullptr;
  std::string load_failure_;
};

}  // namespace opkiln::plugin

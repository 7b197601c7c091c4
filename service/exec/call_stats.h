// How a call ran.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/sim/profile.h"
#include "service/cache/kernel_cache.h"
#include "service/device/device.h"

namespace opkiln {

struct CallStats {
  // The wall time of each of an executable's steps, summed over its runs in this call.
  struct StepTimes {
    std::shared_ptr<const Executable> executable;
    std::vector<Duration> times;
    // Set if the executable is a plugin's: the title of the node that ran it.
    std::string plugin_node;
  };

  CacheOutcome cache = CacheOutcome::kPlan;
  const Device* device = nullptr;
  int64_t tiles = 0;
  Duration queue{};
  Duration compile{};
  Duration execute{};
  // A simulated call has one.
  std::optional<sim::Profile> profile;
  // Empty unless kernel times were asked for.
  std::vector<StepTimes> step_times;
  // Null unless the call is a graph's.
  std::shared_ptr<const Composite> graph;
  // The handle of a step's state.
  std::string state;
  int64_t shared_products = 0;
};

}  // namespace opkiln

// How the load is spread over clients and threads.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "cli/load/generator/lane.h"

namespace opkiln::cli::load {

// An open loop has a lane for each stream of each client and entry, so that no entry waits behind
// another. A closed loop divides its concurrency among its lanes.
absl::StatusOr<std::vector<LanePlan>> PlanLanes(const Settings& settings, const Mix& mix, int cpus);

}  // namespace opkiln::cli::load

// How the load is spread over clients and threads.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "cli/load/generator/worker.h"

namespace opkiln::cli::load {

// An open loop has a worker for each stream of each client and entry, so that no entry waits behind
// another. A closed loop divides its concurrency among its workers.
absl::StatusOr<std::vector<WorkerPlan>> PlanWorkers(const Settings& settings, const Mix& mix,
                                                    int cpus);

}  // namespace opkiln::cli::load

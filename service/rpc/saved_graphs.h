// Saved graphs on their way in and out: SaveGraph, LoadGraph and --graph-dir.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "service/exec/executor.h"

namespace opkiln::rpc {

// Offers each NAME.kiln in `folder` to every caller as NAME. An error names the file.
// `is_cancelled` may be null.
absl::Status ShareSavedGraphs(const std::string& folder, Executor& executor,
                              bool (*is_cancelled)());

}  // namespace opkiln::rpc

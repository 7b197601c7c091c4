// The list of calls that a server compiles before it serves.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "service/request/call_spec.h"

namespace opkiln::cli {

// Each line is a call as `opkiln explain` takes it, with descriptions for inputs:
//
//   Softmax float16[8,1024] --attr axis=-1 --soc Ascend310
//
// Gives each call with its place in the file.
absl::StatusOr<std::vector<std::pair<std::string, CallSpec>>> ReadWarmup(absl::string_view path);

}  // namespace opkiln::cli

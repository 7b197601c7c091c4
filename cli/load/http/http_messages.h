// The JSON that an HTTP client writes and reads.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "opkiln/call.h"

namespace opkiln::cli::load {

// What comes before the inputs' bytes. They go by the names of `listed` if it has enough, and
// otherwise by their order.
absl::StatusOr<std::string> HeadOfRequest(const Call& call, const std::vector<GraphInput>& listed);

// Its first `json_bytes` describe the outputs, which follow.
absl::StatusOr<Result> ResultIn(const Buffer& body, size_t json_bytes);

absl::StatusOr<std::vector<GraphInput>> InputsInConfig(const std::string& body);

// The message of a response with this status.
std::string ErrorIn(const std::string& body, int64_t status);

}  // namespace opkiln::cli::load

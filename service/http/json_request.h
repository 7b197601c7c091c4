// From the body of a REST request for an inference to the message that gRPC would carry.
#pragma once

#include <cstddef>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "inference/inference.pb.h"

namespace opkiln::http {

// Parsing takes up to so many times the JSON's size, beside the body.
inline constexpr int kMemoryOfJson = 7;

// The body is JSON. With Triton's binary extension only its first `json_bytes` are, and the inputs
// that have a `binary_data_size` follow in order. Each input ends up with raw contents. A parameter
// that is a list or an object becomes its text.
absl::Status ParseInferRequest(absl::string_view body, size_t json_bytes,
                               inference::ModelInferRequest& request);

}  // namespace opkiln::http

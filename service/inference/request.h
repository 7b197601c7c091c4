// From a request of the Open Inference Protocol to a call.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "inference/inference.pb.h"
#include "service/exec/server_core.h"
#include "service/request/call_spec.h"

namespace opkiln {

// What a response must repeat of its request.
struct InferEcho {
  std::string model;
  std::string id;
  // The operator's outputs that were asked for, in that order. Empty means all.
  std::vector<size_t> outputs;
  int64_t version = 1;
  // One of these is set, unless the model was not found.
  std::shared_ptr<const Composite> graph;
  const Operator* op = nullptr;
};

// Takes the payloads out of `request`. Even on failure, `echo` has the model and the id. It must
// stay in its place until the call is closed, and its `op` lasts only as long as the call.
absl::Status DecodeInference(ServerCore& core, const std::string& caller,
                             inference::ModelInferRequest& request, CallSpec& spec,
                             InferEcho& echo);

}  // namespace opkiln

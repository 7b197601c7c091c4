// From a request of the Open Inference Protocol to a call.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "inference/inference.pb.h"
#include "service/models/catalogue.h"
#include "service/request/call_spec.h"

namespace opkiln {

// What a response must repeat of its request.
struct InferEcho {
  std::string model;
  std::string id;
  // The operator's outputs that were asked for, in that order. Empty means all.
  std::vector<size_t> outputs;
  // Null unless the model is a graph.
  std::shared_ptr<const Composite> graph;
};

// Takes the payloads out of `request`. Even on failure, `echo` has the model and the id.
absl::Status DecodeInference(Catalogue& catalogue, const std::string& caller,
                             inference::ModelInferRequest& request, CallSpec& spec,
                             InferEcho& echo);

}  // namespace opkiln

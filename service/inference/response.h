// From a call's result to a response of the Open Inference Protocol.
#pragma once

#include <vector>

#include "inference/inference.pb.h"
#include "service/exec/call.h"
#include "service/inference/request.h"

namespace opkiln {

// The outputs' bytes stay out of the message, so that a transport can send them without a copy.
struct InferResult {
  inference::ModelInferResponse response;
  // One for each of the response's outputs.
  std::vector<Buffer> contents;
};

// Takes the outputs of a call that has ended. After a failure there are only the model and the id.
InferResult EncodeInference(Call& call, const InferEcho& echo);

}  // namespace opkiln

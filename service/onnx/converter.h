// Walks a model's graphs and the functions that they call, and drafts a graph.
#pragma once

#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "service/onnx/draft.h"
#include "service/onnx/external_data.h"
#include "service/onnx/problems.h"
#include "service/onnx/stand_ins.h"

namespace opkiln::onnx {

// Functions are inlined, and older operators rewritten. The initializers and the large constants of
// all graphs become weights, but the main graph's initializers in `overridden` become inputs.
//
// A node that cannot run stays, with its problem. Those of the inputs and outputs go to `problems`.
// It only fails if the model is too large or too deep to walk. The draft points into `model`.
absl::StatusOr<Draft> Convert(const ModelProto& model, const std::set<std::string>& overridden,
                              StandIns& stand_ins, ExternalData& data, Problems& problems);

}  // namespace opkiln::onnx

// From an ONNX model's files to a graph on a device.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "service/models/graph_loader.h"
#include "service/onnx/model_files.h"

namespace opkiln::onnx {

// An import has these steps, and reads a large weight only in the last:
//
//   1. ReadModel parses the file without its tensors' elements.
//   2. Convert drafts a graph of built-in operators and plugins, and the passes rewrite it.
//   3. Nodes, types, limits and files are checked.
//   4. What has no problem is linked, and its calls are tried. All problems are named at once.
//   5. The device grants room for the weights and the smallest call, and the weights are read.
//
// Step 4 names unknown operators, opsets and types; inputs, attributes and bodies that do not suit
// their operator; damaged tensors and missing files; broken limits; dangling names and cycles; and
// faults that would fail every call. Until then, no weight of over 4,096 elements is read.
//
// In its trial calls, an If that may go either way fails only if both branches do, and a fault in
// or behind a Loop's body only leaves a doubt. Only dtypes are checked behind a sequence, behind
// what a Loop stacks or reshapes, behind a shape that follows from a call's values, and for an
// input that declares no shape.
//
// The result is an ordinary graph, whose hash does not depend on how the model stores its tensors.
// These block, so they are not for a poller's thread.
struct ImportRequest {
  // The initializers that become inputs.
  std::set<std::string> overridden;
  // The plugin that stands in for each of these nodes or operators.
  std::map<std::string, std::string> plugins;
  // If there is no room for the weights, an equal graph of this caller stands in.
  std::string caller;
  GraphTable::Naming naming;
  GraphLoader::Request load;
};

absl::StatusOr<std::shared_ptr<const LoadedGraph>> Import(ModelFiles& files, GraphLoader& loader,
                                                          const ImportRequest& request);

// Stops before the last step. The graph's hash means nothing.
absl::StatusOr<std::shared_ptr<const Composite>> CheckModel(ModelFiles& files, GraphLoader& loader,
                                                            const ImportRequest& request);

}  // namespace opkiln::onnx

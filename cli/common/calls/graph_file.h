// Graphs from files: an ONNX model, a saved graph, or Protobuf's JSON or binary form of a Graph.
#pragma once

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "cli/common/flags/command.h"
#include "opkiln/client.h"

namespace opkiln::cli {

// Maps each weight's name to its text, which is written like an input.
using WeightOperands = std::map<std::string, std::string>;

// Maps a node's name, or an operator, to a plugin's name.
using PluginChoices = std::map<std::string, std::string>;

struct GraphFileOptions {
  std::string name;
  std::string soc;
  WeightOperands weights;
  PluginChoices plugins;
  // Whether a weight such as float32[4,3] gets random values.
  bool fills_weights = false;
};

// --weight
Flag WeightFlag(WeightOperands& weights);

// --plugin
Flag PluginFlag(PluginChoices& plugins);

// Whether an operand stands for a file, and not for an operator or a graph that the server has.
bool IsGraphFile(const std::string& operand);

// The path "-" is standard input. Errors name the path.
absl::StatusOr<GraphInfo> PutGraphFile(const Client& client, const std::string& path,
                                       const GraphFileOptions& options);

// Returns the `op` for a call: the operand itself, or for a file, its hash once it is registered.
absl::StatusOr<std::string> ResolveOperator(const Client& client, const std::string& operand,
                                            const GraphFileOptions& options);

}  // namespace opkiln::cli

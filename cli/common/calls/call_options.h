// What the subcommands that describe a call have in common.
#pragma once

#include <optional>
#include <vector>

#include "cli/common/calls/connection.h"
#include "cli/common/calls/graph_file.h"
#include "cli/common/flags/command.h"
#include "cli/common/tensors/inputs.h"
#include "opkiln/client.h"

namespace opkiln::cli {

// As many as a graph may have.
inline constexpr int kMostCountedOutputs = 4096;

struct CallOptions {
  Call call;  // Everything except the operator and its inputs.
  std::optional<DType> dtype;
  Format format = Format::kNd;
  WeightOperands weights;
  PluginChoices plugins;
  ConnectionOptions connection;
};

// Returns `own`, followed by the flags that describe a call and the connection's flags.
std::vector<Flag> WithCallFlags(std::vector<Flag> own, CallOptions& options);

// --format, for the subcommands that use MakeCall.
Flag FormatFlag(CallOptions& options);

// The operands are an operator or a graph, and then its inputs.
absl::StatusOr<Call> MakeCall(const Client& client, const Operands& operands,
                              const CallOptions& options, Descriptions descriptions);

}  // namespace opkiln::cli

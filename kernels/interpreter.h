// Runs a flow.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/compiler.h"
#include "kernels/flow/flow.h"

namespace opkiln {

// What a flow needs of the server that runs it. Any method may block.
class FlowHost {
 public:
  virtual ~FlowHost() = default;

  // As in HostArguments.
  virtual absl::StatusOr<Buffer> Allocate(int64_t bytes) = 0;
  virtual absl::StatusOr<Charge> Reserve(int64_t bytes) = 0;
  virtual absl::Status Checkpoint() = 0;

  // The request's executable, with its code.
  virtual absl::StatusOr<std::shared_ptr<const Executable>> Find(const PlanRequest& request) = 0;
  // Runs one that has steps, and gives its outputs. `inputs` are the request's.
  virtual absl::StatusOr<std::vector<RunTensor>> Execute(
      const std::shared_ptr<const Executable>& executable, const PlanRequest& request,
      const RunValues& inputs) = 0;

  // These plan an external operator's node, and give its results or only their descriptions. The
  // request has the node's inputs and the call's SoC.
  virtual absl::StatusOr<std::vector<RunTensor>> CallExternal(const Graph::Node& node,
                                                              PlanRequest request,
                                                              const RunValues& inputs) = 0;
  virtual Descriptions DescribeExternal(const Graph::Node& node, PlanRequest request) = 0;
};

// Runs the flow of a request whose inputs all have their contents, on the calling thread. It holds
// the inputs and the results to what the request's graph declares.
absl::StatusOr<RunValues> Interpret(const Flow& flow, const PlanRequest& request, FlowHost& host);

}  // namespace opkiln

// Between Kiln's messages about graphs and the server's own types. A saved graph holds such a
// message.
#pragma once

#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "opkiln/v1/kiln.pb.h"
#include "service/models/graph_table.h"

namespace opkiln {

// The nodes count those of bodies too, and the bytes leave out the weights' contents.
inline constexpr int kMostNodes = 1 << 18;
inline constexpr int kMostWeights = 1 << 18;
inline constexpr int kDeepestBody = 30;
inline constexpr int64_t kLargestGraph = 128 * kMiB;

using FindHandle = absl::FunctionRef<absl::StatusOr<std::shared_ptr<const ResidentTensor>>(
    const std::string& handle)>;

// These check the limits and link the graph. They take the payloads out of `message`.
//
// It hashes weights of any size, so it is not for a poller's thread.
absl::StatusOr<LinkedGraph> DecodeGraph(v1::Graph& message, FindHandle find_handle,
                                        const PluginSet& plugins);
// One that comes with a call has only small weights, and no handles.
absl::StatusOr<LinkedGraph> DecodeGraphOfCall(v1::Graph& message, const PluginSet& plugins);
// The weights that it lists are left without contents.
absl::StatusOr<LinkedGraph> DecodeSavedGraph(const GraphSource& source,
                                             const PluginSet& plugins = {});
// Likewise for a message whose weights have only descriptions. There is a digest for each.
absl::StatusOr<LinkedGraph> DecodeOutline(v1::Graph& message, absl::Span<const std::string> digests,
                                          const PluginSet& plugins);

// Only the inputs and the outputs.
void DescribeSignature(const Composite& graph, v1::GraphInfo& info);
void DescribeGraph(const GraphTable::Listed& listed, v1::GraphInfo& info);

// For clients that learn from ListOperators how to call anything.
void DescribeAsOperator(const Composite& graph, const std::string& name, v1::OperatorInfo& info);

}  // namespace opkiln

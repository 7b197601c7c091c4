#include "kernels/flow/external.h"

#include <algorithm>

#include "absl/strings/cord.h"
#include "absl/strings/strip.h"
#include "kernels/lower/lowering.h"
#include "kernels/ops/registry.h"
#include "kernels/tensor/status.h"

namespace opkiln {

bool IsExternal(const Graph::Node& node) { return OperatorOrNull(node.op) == nullptr; }

bool HasExternalNodes(const Composite& graph) {
  const auto is_in_body = [](const Graph::Body& body) { return HasExternalNodes(*body.graph); };
  return std::ranges::any_of(graph.nodes, [&](const Graph::Node& node) {
    return IsExternal(node) || std::ranges::any_of(node.bodies, is_in_body);
  });
}

absl::Status AtExternalNode(const Graph::Node& node, const absl::Status& failure) {
  if (failure.ok()) return failure;
  absl::Status bare(failure.code(), absl::StripPrefix(failure.message(), node.op + ": "));
  failure.ForEachPayload(
      [&](absl::string_view type, const absl::Cord& payload) { bare.SetPayload(type, payload); });
  return WithContext(TitleOf(node), bare);
}

}  // namespace opkiln

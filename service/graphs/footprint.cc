#include "service/graphs/footprint.h"

#include <algorithm>
#include <array>
#include <optional>
#include <ranges>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"

namespace opkiln {
namespace {

// One row is multiplied otherwise than many. The larger sizes are for networks that shrink images.
constexpr std::array<int64_t, 4> kTrialSizes{1, 8, 32, 224};

constexpr auto kFloatProducts = std::to_array<absl::string_view>(
    {"Attention", "Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"});
constexpr auto kByteProducts = std::to_array<absl::string_view>(
    {"ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul"});

bool HasFreeAxes(const Composite& graph) {
  return std::ranges::any_of(graph.inputs, [](const Composite::Input& input) {
    return input.shape && std::ranges::count(input.shape->sizes, kAnySize) > 0;
  });
}

// That of a call whose free axes all have this size, if there is such a call.
std::optional<Footprint> PlanFor(const HeldGraph& graph, int64_t size, const HoldOptions& options) {
  PlanRequest request{.soc = &graph.devices.front()->soc(),
                      .multiplier = options.multiplier,
                      .graph = graph.composite};
  for (const Composite::Input& input : graph.composite->inputs) {
    if (!input.dtype || !input.shape || input.decides_shape) return std::nullopt;
    TensorDesc desc{*input.dtype, input.shape->sizes};
    std::ranges::replace(desc.shape, kAnySize, size);
    if (!Validate(desc).ok()) return std::nullopt;
    request.inputs.emplace_back(Graph::Input{desc});
  }
  for (const auto& weight : graph.copies.front()) request.inputs.emplace_back(weight->AsInput());
  const absl::StatusOr<Plan> plan = MakePlan(request);
  if (!plan.ok()) return std::nullopt;
  Footprint footprint{.least_call_bytes =
                          plan->memory_bytes(options.threads) - graph.weight_bytes()};
  for (const Plan::Preparation& packed : plan->preparations) {
    footprint.packed_bytes += plan->buffers[packed.buffer].bytes;
  }
  return footprint;
}

// Any long axis may be the one that is packed in whole blocks.
int64_t PaddedElements(Shape shape) {
  for (int64_t& size : shape) size = size > kCubeLanes ? RoundUp(size, kCubeLanes) : size;
  return NumElements(shape);
}

// For each node, whether its results follow from weights and shapes alone.
std::vector<bool> FindFixedNodes(const Composite& graph) {
  std::vector<bool> is_fixed;
  const auto is_known = [&](const std::optional<Graph::Edge>& edge) {
    return !edge || (edge->node ? is_fixed[*edge->node] : edge->index >= std::ssize(graph.inputs));
  };
  for (const Graph::Node& node : graph.nodes) {
    is_fixed.push_back(node.op == "Shape" || std::ranges::all_of(node.inputs, is_known));
  }
  return is_fixed;
}

int PackedSizeOfInputs(const std::string& op, int of_results) {
  if (std::ranges::count(kByteProducts, op) > 0) return 1;
  if (std::ranges::count(kFloatProducts, op) > 0) return sizeof(float);
  return op == "Shape" ? 0 : of_results;
}

// Gives a weight one copy for each kind of use that leads to a product.
int64_t CountFactors(const HeldGraph& graph) {
  const Composite& composite = *graph.composite;
  const std::vector<bool> is_fixed = FindFixedNodes(composite);
  // The size of an element of a node's results once they are packed, or 0 if they never are.
  std::vector<int> packed_size(composite.nodes.size());
  std::set<std::string> uses;
  int64_t bytes = 0;
  for (size_t i = composite.nodes.size(); i-- > 0;) {
    const Graph::Node& node = composite.nodes[i];
    const int size = PackedSizeOfInputs(node.op, packed_size[i]);
    for (size_t input = 0; size > 0 && input < node.inputs.size(); ++input) {
      if (!node.inputs[input]) continue;
      const auto [source, index] = *node.inputs[input];
      if (source && is_fixed[*source]) packed_size[*source] = std::max(packed_size[*source], size);
      const int64_t weight = index - std::ssize(composite.inputs);
      if (source || weight < 0) continue;
      std::string use = absl::StrCat(weight, " ", input, " ", node.op);
      for (const auto& [name, value] : node.attributes)
        absl::StrAppend(&use, name, ToString(value));
      if (!uses.insert(std::move(use)).second) continue;
      const TensorDesc& desc = graph.copies.front()[weight]->desc;
      bytes += PaddedElements(desc.shape) * std::max(size, SizeOf(desc.dtype));
    }
  }
  return bytes;
}

}  // namespace

Footprint EstimateFootprint(const HeldGraph& graph, const HoldOptions& options) {
  std::optional<Footprint> known = PlanFor(graph, kTrialSizes.front(), options);
  if (HasFreeAxes(*graph.composite)) {
    for (int64_t size : kTrialSizes | std::views::drop(1)) {
      const std::optional<Footprint> larger = PlanFor(graph, size, options);
      if (!larger) continue;
      if (!known) known.emplace();
      known->packed_bytes = std::max(known->packed_bytes, larger->packed_bytes);
      break;
    }
  }
  return known ? *known : Footprint{.packed_bytes = CountFactors(graph)};
}

}  // namespace opkiln

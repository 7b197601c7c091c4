#include "service/models/footprint.h"

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/ops/quantised/low_bit_weights.h"
#include "kernels/shape_inference.h"
#include "kernels/tensor/status.h"
#include "service/models/input_patterns.h"

namespace opkiln {
namespace {

// The larger sizes are for windows, and for networks that take images of one size only.
constexpr auto kTrialSizes = std::to_array<int64_t>(
    {1, 3, 8, 16, 28, 32, 48, 64, 96, 128, 160, 192, 224, 256, 299, 320, 384, 448, 512, 640, 1024});
// From this many rows on, a product packs its weight.
constexpr int64_t kManyRows = 8;

constexpr auto kByteProducts = std::to_array<absl::string_view>(
    {"ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul",
     "com.microsoft.DynamicQuantizeMatMul", "com.microsoft.MatMulIntegerToFloat",
     "com.microsoft.QAttention", "com.microsoft.QGemm"});

// Plans calls of a graph, with sizes in place of the free axes of its inputs.
class Trials {
 public:
  Trials(const LoadedGraph& graph, const LoadOptions& options) : graph_(graph), options_(options) {}

  // The first valid call whose free sizes are at least `least`. A free first axis is most often the
  // batch, so it stays at `least` while the others grow, if it may.
  std::optional<Footprint> Smallest(const InputPatterns& patterns, int64_t least) {
    for (int64_t size : kTrialSizes) {
      if (size < least) continue;
      for (int64_t batch : {least, size}) {
        if (auto footprint = Try(patterns, batch, size)) return footprint;
      }
    }
    return std::nullopt;
  }

  bool is_cancelled() const { return options_.is_cancelled && options_.is_cancelled(); }
  // Set once a call had more operations than a plan may. That ends the search.
  const absl::Status& too_long() const { return too_long_; }

 private:
  // None if the call is not valid, or has been tried.
  std::optional<Footprint> Try(const InputPatterns& patterns, int64_t batch, int64_t size) {
    PlanRequest request{.soc = &graph_.devices.front()->soc(),
                        .multiplier = options_.multiplier,
                        .graph = graph_.composite,
                        .leeway = {.reorders = true, .guesses = true}};
    for (TensorDesc desc : patterns) {
      if (!desc.shape.empty() && desc.shape.front() == kAnySize) desc.shape.front() = batch;
      std::ranges::replace(desc.shape, kAnySize, size);
      if (!Validate(desc).ok()) return std::nullopt;
      const bool decides_shape = graph_.composite->inputs[request.inputs.size()].decides_shape;
      request.inputs.emplace_back(Graph::Input{desc, decides_shape ? Ones(desc) : std::nullopt});
    }
    for (const auto& weight : graph_.copies.front()) request.inputs.emplace_back(weight->AsInput());
    if (!too_long_.ok() || !tried_.insert(PlanKey(request)).second) return std::nullopt;
    const absl::StatusOr<Executable> executable =
        MakeExecutable(request, {.keep_going = [this](int64_t) { return !is_cancelled(); }});
    if (absl::IsResourceExhausted(executable.status())) too_long_ = executable.status();
    if (!executable.ok() || executable->flow) return std::nullopt;
    Footprint footprint{.least_call_bytes =
                            executable->DeviceBytes(options_.threads) - graph_.weight_bytes()};
    for (const auto& packed : executable->memory->preparations) {
      footprint.packed_bytes += executable->memory->buffers[packed.buffer].bytes;
    }
    return footprint;
  }

  const LoadedGraph& graph_;
  const LoadOptions& options_;
  std::set<std::string> tried_;
  absl::Status too_long_;
};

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
  if (UnpacksBits(op)) return 0;
  if (std::ranges::count(kByteProducts, op) > 0) return 1;
  const Operator* built_in = OperatorOrNull(op);
  // A plugin reads its inputs as they are.
  if (built_in == nullptr) return 0;
  if (built_in->multiplies) return sizeof(float);
  return op == "Shape" ? 0 : of_results;
}

// Those of the weights of `outer` that the body captures.
LoadedGraph::Weights WeightsOf(const Graph::Body& body, const Composite& outer,
                               const LoadedGraph::Weights& weights) {
  LoadedGraph::Weights captured;
  for (const Graph::Edge& edge : absl::MakeSpan(body.captures).last(body.graph->weights.size())) {
    captured.push_back(weights[edge.index - outer.inputs.size()]);
  }
  return captured;
}

// Gives a weight one copy for each kind of use that leads to a product. `weights` are those of the
// composite, which may be a body, and `uses` has the kinds that are counted already.
int64_t EstimatePackedBytes(const Composite& composite, const LoadedGraph::Weights& weights,
                            std::set<std::pair<const ResidentTensor*, std::string>>& uses) {
  const std::vector<bool> is_fixed = FindFixedNodes(composite);
  // The size of an element of a node's results once they are packed, or 0 if they never are.
  std::vector<int> packed_size(composite.nodes.size());
  int64_t bytes = 0;
  for (size_t i = composite.nodes.size(); i-- > 0;) {
    const Graph::Node& node = composite.nodes[i];
    for (const Graph::Body& body : node.bodies) {
      bytes += EstimatePackedBytes(*body.graph, WeightsOf(body, composite, weights), uses);
    }
    const int size = PackedSizeOfInputs(node.op, packed_size[i]);
    for (size_t input = 0; size > 0 && input < node.inputs.size(); ++input) {
      if (!node.inputs[input]) continue;
      const auto [source, index] = *node.inputs[input];
      if (source && is_fixed[*source]) packed_size[*source] = std::max(packed_size[*source], size);
      const int64_t weight = index - std::ssize(composite.inputs);
      if (source || weight < 0 || weights[weight]->packing) continue;
      std::string use = absl::StrCat(input, " ", node.op);
      for (const auto& [name, value] : node.attributes)
        absl::StrAppend(&use, name, ToString(value));
      if (!uses.emplace(weights[weight].get(), std::move(use)).second) continue;
      const TensorDesc& desc = weights[weight]->desc;
      bytes += PaddedElements(desc.shape) * std::max(size, SizeOf(desc.dtype));
    }
  }
  return bytes;
}

}  // namespace

absl::StatusOr<Footprint> EstimateFootprint(const LoadedGraph& graph, const LoadOptions& options) {
  Trials trials(graph, options);
  std::optional<Footprint> known;
  for (const InputPatterns& patterns :
       graph.composite->is_dynamic ? std::vector<InputPatterns>() : GuessInputPatterns(graph)) {
    known = trials.Smallest(patterns, 1);
    if (!known) continue;
    if (graph.copies.front().empty()) break;
    if (const std::optional<Footprint> larger = trials.Smallest(patterns, kManyRows)) {
      known->packed_bytes = std::max(known->packed_bytes, larger->packed_bytes);
    }
    break;
  }
  if (trials.is_cancelled()) return absl::CancelledError("loading the graph was cancelled");
  if (known) return *known;
  RETURN_IF_ERROR(trials.too_long());
  int64_t largest = 0;
  for (const auto& weight : graph.copies.front()) {
    const TensorDesc& desc = weight->desc;
    largest = std::max(largest, desc.elements() * std::max(SizeOf(desc.dtype), 4));
  }
  std::set<std::pair<const ResidentTensor*, std::string>> uses;
  const int64_t packed = EstimatePackedBytes(*graph.composite, graph.copies.front(), uses);
  return Footprint{packed, packed + 2 * largest};
}

}  // namespace opkiln

#include <algorithm>
#include <array>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "service/models/graph_messages.h"
#include "service/onnx/passes.h"
#include "service/request/checks.h"

namespace opkiln::onnx {
namespace {

constexpr absl::string_view kGatherBlocks = "com.microsoft.GatherBlockQuantized";

// The name of each 4-bit tensor's type.
using FourBitTypes = absl::flat_hash_map<std::string, absl::string_view>;

// Whether the node's results are elements of this input.
bool MovesInput(const Node& node, size_t input) {
  constexpr auto kMovements = std::to_array<absl::string_view>(
      {"Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "Reshape", "Slice",
       "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"});
  return node.op == "Concat" || (input == 0 && std::ranges::count(kMovements, node.op) > 0);
}

// Whether the node gives the same for a byte as for the 4-bit integer of that value.
bool ConsumesInput(const Node& node, size_t input) {
  if (node.op == "DequantizeLinear" || node.op == "com.microsoft.DequantizeLinear")
    return input == 0 || input == 2;
  if (node.op == kGatherBlocks) return input == 0 || input == 3;
  return input == 0 &&
         (node.op == "Cast" || node.op == "CastLike" || node.op == "Shape" || node.op == "Size");
}

// Gives the weights and what is unpacked of them.
FourBitTypes InsertUnpacking(Draft& draft, Problems& problems) {
  absl::flat_hash_map<std::string, StoredTensor::FourBit> packed;
  FourBitTypes types;
  for (const Weight& weight : draft.weights) {
    if (!weight.stored.four_bit) continue;
    packed[weight.name] = *weight.stored.four_bit;
    types[weight.name] = weight.stored.four_bit->is_signed ? "int4" : "uint4";
  }
  if (packed.empty()) return types;
  int64_t reads = 0;
  ForEachBody(draft.main, [&](Body& body) {
    for (Node& node : std::exchange(body.nodes, {})) {
      for (std::string& input : node.inputs) {
        const auto found = packed.find(input);
        if (found == packed.end() || ++reads > kMostNodes) continue;
        const auto& [shape, is_signed] = found->second;
        const absl::string_view type = types[input];
        input = Rewrite{draft, body, {node.name}}.Step(
            "Unpack4Bit", {input},
            {{"shape", std::vector<int64_t>(shape.begin(), shape.end())},
             {"signed", int64_t{is_signed}}});
        types[input] = type;
      }
      body.nodes.push_back(std::move(node));
    }
  });
  problems.Add(CheckLimit("the model", reads, kMostNodes, "reads of 4-bit weights"));
  return types;
}

// For each tensor, the nodes that read it, and as which input.
auto ReadersIn(Draft& draft) {
  absl::flat_hash_map<std::string, std::vector<std::pair<Node*, size_t>>> readers;
  ForEachBody(draft.main, [&](Body& body) {
    for (Node& node : body.nodes) {
      if (node.op == "Unpack4Bit") continue;
      for (size_t i = 0; i < node.inputs.size(); ++i)
        readers[node.inputs[i]].emplace_back(&node, i);
    }
  });
  return readers;
}

// Adds the results of movement to `types`, and refuses the readers that would see bytes.
void FollowFourBitTensors(Draft& draft, FourBitTypes& types) {
  auto readers = ReadersIn(draft);
  // Sorted, so that a refusal has the same text each time.
  std::vector<std::pair<std::string, absl::string_view>> waiting(types.begin(), types.end());
  std::ranges::sort(waiting);
  absl::flat_hash_set<const Node*> movers;
  const auto add_results = [&](const Node& node, absl::string_view type) {
    for (const std::string& output : node.outputs) {
      if (!output.empty() && types.emplace(output, type).second) waiting.emplace_back(output, type);
    }
  };
  while (!waiting.empty()) {
    const auto [name, type] = std::move(waiting.back());
    waiting.pop_back();
    for (const auto& [node, input] : readers[name]) {
      if (MovesInput(*node, input)) {
        if (movers.insert(node).second) add_results(*node, type);
      } else if (!ConsumesInput(*node, input)) {
        node->problem.Update(absl::UnimplementedError(absl::StrCat(node->op, " of ", type)));
      } else if (node->op == kGatherBlocks && input == 0) {
        node->attributes["unpacked"] = 1;
      }
    }
  }
}

}  // namespace

void UnpackFourBitWeights(Draft& draft, Problems& problems) {
  FourBitTypes types = InsertUnpacking(draft, problems);
  if (types.empty()) return;
  FollowFourBitTensors(draft, types);
  ForEachBody(draft.main, [&](const Body& body) {
    for (const Composite::Declared& output : body.outputs) {
      const auto type = types.find(output.name);
      if (type == types.end()) continue;
      problems.Add(absl::UnimplementedError(absl::StrCat("the type ", type->second)), "output",
                   output.name);
    }
  });
}

}  // namespace opkiln::onnx

#include <algorithm>

#include "service/onnx/passes.h"

namespace opkiln::onnx {

bool ShareEqualWeights(Draft& draft) {
  // The name of the first weight of each description and digest. The main graph's go first.
  absl::flat_hash_map<std::string, std::string> firsts;
  absl::flat_hash_map<std::string, std::string> replacements;
  for (const bool hoisted : {false, true}) {
    for (const Weight& weight : draft.weights) {
      if (weight.is_hoisted != hoisted) continue;
      const auto [first, is_new] =
          firsts.emplace(ToString(weight.stored.desc) + weight.digest, weight.name);
      if (hoisted && !is_new) replacements[weight.name] = first->second;
    }
  }
  const auto replace = [&](std::string& name) {
    if (const auto found = replacements.find(name); found != replacements.end())
      name = found->second;
  };
  ForEachBody(draft.main, [&](Body& body) {
    for (Node& node : body.nodes) std::ranges::for_each(node.inputs, replace);
    std::ranges::for_each(body.outputs, replace, &Composite::Declared::name);
  });
  const auto is_replaced = [&](const Weight& weight) { return replacements.contains(weight.name); };
  return std::erase_if(draft.weights, is_replaced) > 0;
}

}  // namespace opkiln::onnx

#include "absl/container/flat_hash_set.h"
#include "service/onnx/passes.h"

namespace opkiln::onnx {

void MarkTrainingDropouts(Draft& draft) {
  // An omitted training_mode is false too.
  absl::flat_hash_set<std::string> false_tensors{""};
  const auto note = [&](const std::string& name, const TensorDesc& desc, const void* element) {
    if (desc.dtype != DType::kBool || desc.elements() != 1) return;
    if (*static_cast<const char*>(element) == 0) false_tensors.insert(name);
  };
  for (const Weight& weight : draft.weights) {
    if (weight.contents) note(weight.name, weight.stored.desc, weight.contents->data());
  }
  ForEachBody(draft.main, [&](const Body& body) {
    for (const Node& node : body.nodes) {
      if (node.op != "Constant") continue;
      const auto& value = std::get<TensorValue>(node.attributes.at("value"));
      note(node.outputs[0], value.desc, value.bytes.data());
    }
  });
  ForEachBody(draft.main, [&](Body& body) {
    for (Node& node : body.nodes) {
      if (node.op == "Dropout" && node.inputs.size() > 2 && !false_tensors.contains(node.inputs[2]))
        node.op = "TrainingDropout";
    }
  });
}

}  // namespace opkiln::onnx

#include "service/onnx/expansion.h"

#include "absl/strings/str_cat.h"
#include "service/device/rejection.h"
#include "service/models/graph_messages.h"

namespace opkiln::onnx {
namespace {

constexpr int64_t kLargestExpansion = 4 * kLargestGraph;
// About what a name or an attribute takes beside its contents.
constexpr int64_t kBytesOfItem = 96;

size_t ContentBytes(const TensorValue& tensor) { return tensor.bytes.size(); }

template <typename Value>
size_t ContentBytes(const Value& value) {
  if constexpr (std::is_arithmetic_v<Value>) {
    return sizeof(value);
  } else {
    return value.size() * sizeof(value[0]);
  }
}

// A graph is charged when it is walked.
size_t MessageBytes(const AttributeProto& attribute) {
  if (!attribute.has_g()) return attribute.ByteSizeLong();
  return attribute.name().size() + attribute.ref_attr_name().size();
}

}  // namespace

absl::Status Expansion::AddNodes(size_t count) {
  nodes_ += static_cast<int64_t>(count);
  return Check();
}

absl::Status Expansion::Add(const NodeProto& node, const Frame& frame) {
  AddItem(frame.prefix.size() + node.name().size() + node.op_type().size() + node.domain().size() +
          node.overload().size());
  for (const std::string& name : node.input()) AddItem(frame.prefix.size() + name.size());
  for (const std::string& name : node.output()) AddItem(frame.prefix.size() + name.size());
  for (const AttributeProto& attribute : node.attribute()) {
    AddItem(MessageBytes(attribute));
    const auto argument = frame.arguments.find(attribute.ref_attr_name());
    if (argument != frame.arguments.end()) AddItem(MessageBytes(*argument->second.message));
    if (bytes_ > kLargestExpansion) break;
  }
  return AddNodes(1);
}

absl::Status Expansion::Add(const FunctionProto& function, const Frame& frame) {
  for (const std::string& name : function.input()) AddItem(frame.prefix.size() + name.size());
  for (const std::string& name : function.output()) AddItem(frame.prefix.size() + name.size());
  for (const AttributeProto& each : function.attribute_proto()) AddItem(MessageBytes(each));
  for (const OperatorSetIdProto& each : function.opset_import()) AddItem(each.domain().size());
  for (const auto& [domain, opset] : frame.opsets) AddItem(domain.size());
  return Check();
}

absl::Status Expansion::Add(const GraphProto& graph, const Frame& frame) {
  const auto add_all = [&](const auto& messages) {
    for (const auto& each : messages) AddItem(frame.prefix.size() + each.ByteSizeLong());
  };
  add_all(graph.input());
  add_all(graph.output());
  add_all(graph.initializer());
  add_all(graph.sparse_initializer());
  return Check();
}

absl::Status Expansion::Add(const Attribute& value) {
  AddItem(std::visit([](const auto& held) { return ContentBytes(held); }, value));
  return Check();
}

void Expansion::AddItem(size_t bytes) { bytes_ += kBytesOfItem + static_cast<int64_t>(bytes); }

absl::Status Expansion::Check() const {
  if (nodes_ <= kMostNodes && bytes_ <= kLargestExpansion) return absl::OkStatus();
  const std::string excess = nodes_ > kMostNodes
                                 ? absl::StrCat(kMostNodes, " nodes")
                                 : FormatBytes(kLargestExpansion) + " of names and attributes";
  return Reject(Rejection::kTooLarge,
                absl::StrCat("the model has over ", excess, ", with those of its functions"));
}

}  // namespace opkiln::onnx

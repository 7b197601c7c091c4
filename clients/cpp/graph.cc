#include "opkiln/graph.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "clients/cpp/encoded_graph.h"
#include "clients/cpp/input_entries.h"
#include "clients/cpp/messages.h"
#include "google/protobuf/util/json_util.h"
#include "kernels/tensor/byte_size.h"
#include "kernels/tensor/status.h"
#include "proto/convert.h"

namespace opkiln::inline client {
namespace {

absl::Status EncodeNode(const Node& node, v1::Node& message) {
  for (const auto& texts : {{node.name, node.op}, node.inputs, node.outputs}) {
    for (const std::string& text : texts) RETURN_IF_ERROR(CheckText(text));
  }
  RETURN_IF_ERROR(CheckTexts(node.attrs));
  message.set_name(node.name);
  message.set_op(node.op);
  message.mutable_inputs()->Add(node.inputs.begin(), node.inputs.end());
  message.mutable_outputs()->Add(node.outputs.begin(), node.outputs.end());
  for (const auto& [name, value] : node.attrs) {
    (*message.mutable_attrs())[name] = wire::EncodeAttribute(value);
  }
  for (const auto& [name, body] : node.graphs) {
    RETURN_IF_ERROR(CheckText(name));
    (*message.mutable_graphs())[name] = body.encoded().message();
  }
  if (node.out_dtype) message.set_out_dtype(std::string(Name(*node.out_dtype)));
  return absl::OkStatus();
}

template <typename Message>
absl::Status EncodeDeclaration(const GraphInput& declared, Message& message) {
  RETURN_IF_ERROR(CheckText(declared.name));
  if (declared.shape) {
    for (const std::string& name : declared.shape->names) RETURN_IF_ERROR(CheckText(name));
  }
  wire::EncodeDeclared(declared, message);
  message.set_sequence(declared.sequence);
  message.set_optional(declared.optional);
  return absl::OkStatus();
}

// Returns nothing for a weight without raw bytes, or an invalid one, which the server will refuse.
std::optional<Tensor> TakeContents(v1::Tensor& message) {
  const absl::StatusOr<TensorDesc> desc = wire::DecodeDesc(message);
  const bool has_more = !message.handle().empty() || !message.values().empty() ||
                        !message.int_values().empty() || !message.uint_values().empty();
  if (!desc.ok() || has_more || desc->bytes() != std::ssize(message.data())) return std::nullopt;
  return Tensor{*desc, Buffer::FromString(std::exchange(*message.mutable_data(), {}))};
}

void AddNamesRead(const v1::Graph& graph, std::set<absl::string_view>& names) {
  for (const v1::Node& node : graph.nodes()) {
    names.insert(node.inputs().begin(), node.inputs().end());
    for (const auto& [name, body] : node.graphs()) AddNamesRead(body, names);
  }
  for (const v1::GraphOutput& output : graph.outputs()) names.insert(output.name());
}

}  // namespace

Graph::Encoded::Encoded(v1::Graph message, Uploads more) : message_(std::move(message)) {
  // A graph that stays within this can come with a call.
  int64_t room = 2 * kMiB;
  // Small weights may overdraw that room by this much, which spares them an upload.
  constexpr int64_t kOverdraft = 16 * kMiB;
  for (int i = 0; i < message_.weights_size(); ++i) {
    v1::Tensor& tensor = *message_.mutable_weights(i)->mutable_tensor();
    const std::optional<Tensor> weight = more.contains(i) ? more[i] : TakeContents(tensor);
    if (!weight) continue;
    const int64_t most = std::max(room, room > -kOverdraft ? kLargestInputInHeader : 0);
    if (weight->data.size() > most) {
      uploads_[i] = *weight;
    } else if (weight->data.size() > 0) {
      room -= weight->data.size();
      tensor.set_data(weight->data.data(), weight->data.size());
    }
  }
  constexpr int kRoutedNodes = 12;
  for (int i = 0; i < std::min(message_.nodes_size(), kRoutedNodes); ++i) {
    absl::StrAppend(&route_, i == 0 ? "" : ".", message_.nodes(i).op());
  }
}

absl::StatusOr<Graph> Graph::Create(const std::vector<GraphInput>& inputs,
                                    const std::vector<Node>& nodes,
                                    const std::vector<GraphOutput>& outputs,
                                    const std::vector<Weight>& weights) {
  v1::Graph message;
  for (const GraphInput& input : inputs) {
    RETURN_IF_ERROR(EncodeDeclaration(input, *message.add_inputs()));
  }
  for (const Node& node : nodes) RETURN_IF_ERROR(EncodeNode(node, *message.add_nodes()));
  for (const GraphOutput& output : outputs) {
    RETURN_IF_ERROR(EncodeDeclaration(output, *message.add_outputs()));
  }
  return Graph(std::make_shared<Encoded>(std::move(message))).WithWeights(weights);
}

absl::StatusOr<Graph> Graph::WithWeights(const std::vector<Weight>& weights) const {
  v1::Graph message = encoded_->message();
  Encoded::Uploads contents = encoded_->uploads();
  auto& listed = *message.mutable_weights();
  std::set<absl::string_view> read;
  if (!weights.empty()) AddNamesRead(message, read);
  std::map<std::string, int> earlier;
  for (int i = 0; i < listed.size(); ++i) earlier.emplace(listed[i].name(), i);
  for (const auto& [name, tensor] : weights) {
    RETURN_IF_ERROR(CheckText(name));
    RETURN_IF_ERROR(CheckText(tensor.handle));
    if (!read.contains(name))
      return InvalidArgument("nothing in the graph reads a weight ", Quote(name));
    if (tensor.kind != Tensor::Kind::kTensor) {
      return InvalidArgument("the weight ", Quote(name), " is no tensor");
    }
    const auto replaced = earlier.find(name);
    const int index = replaced != earlier.end() ? replaced->second : listed.size();
    if (index == listed.size()) listed.Add()->set_name(name);
    v1::Tensor& encoded = *listed[index].mutable_tensor() = {};
    if (tensor.handle.empty()) {
      wire::EncodeDesc(tensor.desc, encoded);
      contents[index] = tensor;
    } else {
      encoded.set_handle(tensor.handle);
      contents.erase(index);
    }
  }
  return Graph(std::make_shared<Encoded>(std::move(message), std::move(contents)));
}

absl::StatusOr<Graph> Graph::FromBinary(const std::string& bytes) {
  v1::Graph message;
  const bool parses = message.ParseFromString(bytes);
  // Most other messages parse too, as fields that a Graph does not have.
  const size_t size = message.ByteSizeLong();
  message.DiscardUnknownFields();
  if (!parses || message.ByteSizeLong() != size) {
    return InvalidArgument("this is not a Graph message, or it has fields of a newer release");
  }
  return Graph(std::make_shared<Encoded>(std::move(message)));
}

absl::StatusOr<Graph> Graph::FromJson(const std::string& text) {
  v1::Graph message;
  const auto parsed = google::protobuf::util::JsonStringToMessage(text, &message);
  if (!parsed.ok()) {
    const std::string cause(parsed.message());
    const bool is_in_attribute = cause.find(".attrs[") != std::string::npos;
    return InvalidArgument(
        "this is not a graph's JSON: ", Quote(cause),
        is_in_attribute
            ? R"(; an attribute is like {"i": 1}, {"f": 0.5}, {"s": "text"} or {"ints": [1, 1]})"
            : "");
  }
  return Graph(std::make_shared<Encoded>(std::move(message)));
}

}  // namespace opkiln::inline client

#include "service/models/graph_messages.h"

#include <algorithm>

#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "kernels/ops/operator.h"
#include "kernels/tensor/status.h"
#include "proto/convert.h"
#include "service/host/digest.h"
#include "service/request/checks.h"
#include "service/request/field_limits.h"
#include "service/request/tensor_messages.h"

namespace opkiln {
namespace {

constexpr absl::string_view kGraph = "the graph";
// A call's own graph is linked on the thread that reads its socket.
constexpr int64_t kLargestGraphOfCall = 4 * kMiB;
constexpr int kMostPartsOfCall = 4096;

// Gives a weight its description and its digest, and its contents if they are at hand.
using WeightReader = absl::FunctionRef<absl::Status(CallSpec::Input&, GraphSpec::Weight&)>;

// Counts the nodes of the graph and of its bodies into `nodes`.
absl::Status CheckParts(const v1::Graph& message, int depth, int64_t& nodes) {
  RETURN_IF_ERROR(CheckLimit(kGraph, depth, kDeepestBody, "bodies inside each other"));
  RETURN_IF_ERROR(CheckLimit(kGraph, nodes += message.nodes_size(), kMostNodes, "nodes"));
  RETURN_IF_ERROR(CheckLimit(kGraph, message.weights_size(), kMostWeights, "weights"));
  RETURN_IF_ERROR(CheckLimit(kGraph, message.inputs_size(), kMostInputs, "inputs"));
  for (const v1::Node& node : message.nodes()) {
    for (const auto& [name, body] : node.graphs())
      RETURN_IF_ERROR(CheckParts(body, depth + 1, nodes));
  }
  return CheckLimit(kGraph, message.outputs_size(), kMostOutputs, "outputs");
}

absl::Status CheckSize(const v1::Graph& message, int64_t limit) {
  return CheckLimit(kGraph, static_cast<int64_t>(message.ByteSizeLong()), limit, "bytes");
}

// A map's entries come sorted, so that a graph is saved as the same bytes each time.
std::string SerializeDeterministically(const v1::Graph& message) {
  std::string bytes;
  google::protobuf::io::StringOutputStream sink(&bytes);
  google::protobuf::io::CodedOutputStream stream(&sink);
  stream.SetSerializationDeterministic(true);
  std::ignore = message.SerializeToCodedStream(&stream);  // Only a message of 2 GiB fails.
  stream.Trim();
  return bytes;
}

template <typename Message>
absl::StatusOr<Composite::Declared> DecodeDeclared(absl::string_view role, const Message& message) {
  const std::string title = absl::StrCat(role, " ", Quote(message.name()));
  Composite::Declared declared{
      .name = message.name(), .is_sequence = message.sequence(), .is_optional = message.optional()};
  ASSIGN_OR_RETURN(declared.dtype, DecodeDType(title, message.dtype()));
  if (!message.has_shape()) return declared;
  declared.shape = wire::DecodePattern(message.shape());
  RETURN_IF_ERROR(WithContext(title, Validate(*declared.shape)));
  return declared;
}

// Leaves only the description in `tensor`.
absl::Status DecodeWeight(v1::Tensor& tensor, WeightReader read, GraphSpec::Weight& weight) {
  CallSpec::Input input;
  RETURN_IF_ERROR(DecodeInput(tensor, input));
  if (!input.desc && input.handle.empty()) return InvalidArgument("it has no dtype");
  RETURN_IF_ERROR(read(input, weight));
  tensor = {};
  wire::EncodeDesc(weight.desc, tensor);
  return absl::OkStatus();
}

absl::Status TakeContents(const CallSpec::Input& input, GraphSpec::Weight& weight) {
  weight.desc = *input.desc;
  if (!input.contents && weight.desc.bytes() > 0) {
    return InvalidArgument("it has no contents; PutGraph also takes the handle of an upload");
  }
  weight.contents = input.contents.value_or(Buffer());
  weight.digest = Digest(*weight.contents);
  return absl::OkStatus();
}

absl::Status DecodeStructure(v1::Graph& message, GraphSpec& spec);

absl::StatusOr<GraphSpec::Node> DecodeNode(v1::Node& message) {
  RETURN_IF_ERROR(CheckLimit("it", message.inputs_size(), kMostInputs, "inputs"));
  RETURN_IF_ERROR(CheckLimit("it", message.outputs_size(), kMostOutputs, "outputs"));
  RETURN_IF_ERROR(CheckLimit("it", message.attrs_size(), kMostAttributes, "attributes"));
  GraphSpec::Node node{message.name(),
                       message.op(),
                       {message.inputs().begin(), message.inputs().end()},
                       {message.outputs().begin(), message.outputs().end()}};
  ASSIGN_OR_RETURN(node.attributes, DecodeAttributes(*message.mutable_attrs()));
  ASSIGN_OR_RETURN(node.out_dtype, DecodeDType("out_dtype", message.out_dtype()));
  for (auto& [name, body] : *message.mutable_graphs()) {
    if (!body.weights().empty()) {
      return InvalidArgument("its graph ", Quote(name),
                             " has weights; give them to the outermost graph");
    }
    node.bodies.push_back({name});
    const absl::Status status = DecodeStructure(body, node.bodies.back().graph);
    if (!status.ok()) return WithContext("its graph " + Quote(name), status);
  }
  std::ranges::sort(node.bodies, {}, &GraphSpec::Body::name);
  return node;
}

// All but the weights.
absl::Status DecodeStructure(v1::Graph& message, GraphSpec& spec) {
  for (const v1::GraphInput& input : message.inputs()) {
    ASSIGN_OR_RETURN(spec.inputs.emplace_back(), DecodeDeclared("input", input));
  }
  for (v1::Node& node : *message.mutable_nodes()) {
    absl::StatusOr<GraphSpec::Node> decoded = DecodeNode(node);
    if (!decoded.ok()) return WithContext("node " + Quote(node.name()), decoded.status());
    spec.nodes.push_back(*std::move(decoded));
  }
  for (const v1::GraphOutput& output : message.outputs()) {
    ASSIGN_OR_RETURN(spec.outputs.emplace_back(), DecodeDeclared("output", output));
  }
  return absl::OkStatus();
}

absl::StatusOr<LinkedGraph> Decode(v1::Graph& message, const PluginSet& plugins,
                                   WeightReader read_weight) {
  int64_t nodes = 0;
  RETURN_IF_ERROR(CheckParts(message, 0, nodes));
  GraphSpec spec;
  for (v1::GraphWeight& weight : *message.mutable_weights()) {
    spec.weights.push_back({weight.name()});
    const absl::Status status =
        DecodeWeight(*weight.mutable_tensor(), read_weight, spec.weights.back());
    if (!status.ok()) return WithContext("weight " + Quote(weight.name()), status);
  }
  RETURN_IF_ERROR(CheckSize(message, kLargestGraph));
  message.DiscardUnknownFields();
  spec.source = SerializeDeterministically(message);
  RETURN_IF_ERROR(DecodeStructure(message, spec));
  return Link(std::move(spec), plugins);
}

template <typename Message>
void Describe(const Composite::Declared& declared, Message& message) {
  wire::EncodeDeclared(declared, message);
  message.set_sequence(declared.is_sequence);
  message.set_optional(declared.is_optional);
}

absl::Status MalformedGraph() {
  return InvalidArgument("the saved graph's description is malformed");
}

}  // namespace

absl::StatusOr<LinkedGraph> DecodeGraph(v1::Graph& message, FindHandle find_handle,
                                        const PluginSet& plugins) {
  return Decode(message, plugins,
                [&](CallSpec::Input& input, GraphSpec::Weight& weight) -> absl::Status {
                  if (input.handle.empty()) return TakeContents(input, weight);
                  ASSIGN_OR_RETURN(weight.resident, find_handle(input.handle));
                  const TensorDesc& held = weight.resident->desc;
                  if (input.desc.value_or(held) != held) {
                    return InvalidArgument("it is described as ", ToString(*input.desc),
                                           ", but its handle holds ", ToString(held));
                  }
                  return TakeContents({held, weight.resident->contents}, weight);
                });
}

absl::StatusOr<LinkedGraph> DecodeGraphOfCall(v1::Graph& message, const PluginSet& plugins) {
  RETURN_IF_ERROR(CheckSize(message, kLargestGraphOfCall));
  int64_t nodes = 0;
  RETURN_IF_ERROR(CheckParts(message, 0, nodes));
  constexpr absl::string_view kOfCall = "a graph that comes with its call, and not by PutGraph,";
  RETURN_IF_ERROR(CheckLimit(kOfCall, nodes, kMostPartsOfCall, "nodes"));
  RETURN_IF_ERROR(CheckLimit(kOfCall, message.weights_size(), kMostPartsOfCall, "weights"));
  int64_t bytes = 0;
  return Decode(message, plugins, [&](CallSpec::Input& input, GraphSpec::Weight& weight) {
    if (!input.handle.empty()) return InvalidArgument("only PutGraph takes a handle as a weight");
    // Typed values may take fewer bytes in a message.
    if (input.contents) bytes += input.contents->size();
    RETURN_IF_ERROR(CheckLimit("a call's graph", bytes, kLargestGraphOfCall, "bytes of weights"));
    return TakeContents(input, weight);
  });
}

absl::StatusOr<LinkedGraph> DecodeSavedGraph(const GraphSource& source, const PluginSet& plugins) {
  v1::Graph message;
  RETURN_IF_ERROR(CheckLimit(kGraph, std::ssize(source.message), kLargestGraph, "bytes"));
  const auto bytes = static_cast<int>(source.message.size());
  google::protobuf::io::ArrayInputStream stream(source.message.data(), bytes);
  RETURN_IF_ERROR(CheckFields(stream, bytes, *v1::Graph::descriptor(), kFieldsOfGraph));
  if (!message.ParseFromString(source.message) ||
      message.weights_size() != std::ssize(source.digests)) {
    return MalformedGraph();
  }
  const size_t size = message.ByteSizeLong();
  message.DiscardUnknownFields();
  if (message.ByteSizeLong() != size) {
    return absl::UnimplementedError("the saved graph has fields that this opkiln does not know");
  }
  return DecodeOutline(message, source.digests, plugins);
}

absl::StatusOr<LinkedGraph> DecodeOutline(v1::Graph& message, absl::Span<const std::string> digests,
                                          const PluginSet& plugins) {
  const auto* digest = digests.begin();
  return Decode(message, plugins, [&](CallSpec::Input& input, GraphSpec::Weight& weight) {
    if (input.contents || !input.handle.empty()) return MalformedGraph();
    weight.desc = *input.desc;
    weight.digest = *digest++;
    return absl::OkStatus();
  });
}

void DescribeSignature(const Composite& graph, v1::GraphInfo& info) {
  for (const auto& input : graph.inputs) Describe(input, *info.add_inputs());
  for (const auto& output : graph.outputs) Describe(output, *info.add_outputs());
}

void DescribeGraph(const GraphTable::Listed& listed, v1::GraphInfo& info) {
  const Composite& graph = *listed.graph->composite;
  info.set_hash(graph.hash);
  for (const auto& [name, time] : listed.names) {
    info.add_names(name);
    info.add_named_at_us(time.time_since_epoch() / std::chrono::microseconds(1));
  }
  DescribeSignature(graph, info);
  info.set_nodes(graph.nodes.size());
  info.set_bytes(graph.bytes);
  info.set_weights(graph.weights.size());
  info.set_weight_bytes(listed.graph->weight_bytes());
  if (!graph.weights.empty()) info.set_device(listed.graph->devices.front()->name());
  info.set_read_only(listed.version.has_value());
  info.set_version(listed.version.value_or(1));
}

void DescribeAsOperator(const Composite& graph, const std::string& name, v1::OperatorInfo& info) {
  info.set_name(name);
  info.set_family("Graphs");
  info.set_summary(absl::StrCat("The graph ", graph.hash, "."));
  for (const Composite::Input& input : graph.inputs) {
    v1::ArgumentInfo& message = *info.add_inputs();
    message.set_name(input.name);
    for (DType dtype : (input.dtype ? DTypeSet{*input.dtype} : kAllDTypes).List()) {
      message.add_dtypes(std::string(Name(dtype)));
    }
    message.set_sequence(input.is_sequence);
    message.set_optional(input.is_optional);
    message.set_decides_shape(input.decides_shape);
    message.set_own_dtype(input.decides_shape || input.dtype);
  }
  for (const Composite::Output& output : graph.outputs) info.add_outputs()->set_name(output.name);
}

}  // namespace opkiln

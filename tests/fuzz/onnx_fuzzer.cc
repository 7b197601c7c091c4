// Any model's files give an error, or a graph that saves and loads with the same hash.
#include <array>

#include "absl/strings/str_cat.h"
#include "kernels/ops/registry.h"
#include "onnx/model.pb.h"
#include "service/exec/server_core.h"
#include "service/models/graph_messages.h"
#include "service/onnx/importer.h"
#include "tests/fuzz/bytes.h"

namespace opkiln::test {
namespace {

using onnx::AttributeProto;

// Every file of external data has the model's own bytes.
class MemoryFiles final : public onnx::ModelFiles {
 public:
  explicit MemoryFiles(std::string bytes) : bytes_(std::move(bytes)) {}

  int64_t size() const override { return std::ssize(bytes_); }

  absl::StatusOr<std::vector<Size>> SizesOf(absl::Span<const std::string> files) override {
    for (const std::string& file : files) {
      Require(!file.starts_with("/") &&
              absl::StrCat("/", file, "/").find("/../") == std::string::npos);
    }
    return std::vector<Size>(files.size(), size());
  }

  absl::Status Read(absl::Span<const Range> ranges) override {
    for (const Range& range : ranges) {
      Require(range.offset >= 0 && range.size >= 0 && range.size <= size() - range.offset);
      bytes_.copy(reinterpret_cast<char*>(range.to), range.size, range.offset);
    }
    return absl::OkStatus();
  }

 private:
  const std::string bytes_;
};

// Writes a model that is nearly right, which mutation alone would seldom reach.
class ModelWriter {
 public:
  explicit ModelWriter(Bytes& input) : input_(input) {}

  std::string Write() {
    onnx::ModelProto model;
    model.add_opset_import()->set_version(29 - static_cast<int>(input_.Below(24)));
    WriteGraph(*model.mutable_graph(), 0);
    if (input_.Coin()) {
      onnx::FunctionProto& function = *model.add_functions();
      function.set_name("F");
      function.add_input(Name());
      function.add_output(Name());
      for (size_t left = input_.Below(4); left > 0; --left) WriteNode(*function.add_node(), 1);
    }
    return model.SerializeAsString();
  }

 private:
  std::string Name() { return input_.OneOf(std::array{"a", "b", "c", "d", "e", "f", ""}); }
  int64_t Number() {
    return input_.OneOf(
        std::array<int64_t, 12>{1, 2, 3, 0, -1, 4, 7, 10, 200, 5000, INT64_MIN, INT64_MAX});
  }
  int DataType() { return input_.OneOf(std::array{1, 7, 9, 10, 2, 6, 11, 21, 22, 8}); }

  void WriteGraph(onnx::GraphProto& graph, int depth) {
    for (size_t left = input_.Below(4); left > 0; --left) WriteValue(*graph.add_input());
    for (size_t left = input_.Below(3); left > 0; --left) WriteTensor(*graph.add_initializer());
    if (input_.Below(8) == 1) {
      onnx::SparseTensorProto& sparse = *graph.add_sparse_initializer();
      WriteTensor(*sparse.mutable_values());
      WriteTensor(*sparse.mutable_indices());
      for (size_t left = input_.Below(3); left > 0; --left) sparse.add_dims(Number());
    }
    for (size_t left = input_.Below(5); left > 0; --left) WriteNode(*graph.add_node(), depth);
    for (size_t left = 1 + input_.Below(3); left > 0; --left) graph.add_output()->set_name(Name());
  }

  void WriteValue(onnx::ValueInfoProto& value) {
    value.set_name(Name());
    onnx::TypeProto* type = value.mutable_type();
    if (input_.Below(8) == 1) type = type->mutable_optional_type()->mutable_elem_type();
    if (input_.Below(8) == 1) type = type->mutable_sequence_type()->mutable_elem_type();
    type->mutable_tensor_type()->set_elem_type(DataType());
    onnx::TypeProto::Shape& shape = *type->mutable_tensor_type()->mutable_shape();
    for (size_t left = input_.Below(5); left > 0; --left) shape.add_dim()->set_dim_value(Number());
  }

  void WriteTensor(onnx::TensorProto& tensor) {
    tensor.set_name(Name());
    tensor.set_data_type(DataType());
    uint64_t elements = 1;
    for (size_t left = input_.Below(4); left > 0; --left) {
      tensor.add_dims(Number());
      elements *= *tensor.dims().rbegin();
    }
    const size_t form = input_.Below(4);
    if (form == 3) {
      tensor.set_data_location(onnx::TensorProto::EXTERNAL);
      for (const char* key : {"location", "offset"}) {
        onnx::TensorProto::Entry& entry = *tensor.add_external_data();
        entry.set_key(key);
        entry.set_value(input_.Below(8) == 1 ? "a/../.." : absl::StrCat(Number()));
      }
      return;
    }
    const absl::StatusOr<DType> dtype = DTypeFromOnnx(tensor.data_type());
    elements = std::min<uint64_t>(dtype.ok() ? elements : (elements + 1) / 2, 1 << 14);
    if (form == 0)
      tensor.set_raw_data(std::string(elements * (dtype.ok() ? SizeOf(*dtype) : 1), 0));
    for (uint64_t i = 0; form == 1 && i < elements; ++i) tensor.add_int64_data(Number());
    for (uint64_t i = 0; form == 2 && i < elements; ++i) tensor.add_int32_data(-1);
  }

  void WriteNode(onnx::NodeProto& node, int depth) {
    const Operator& op = input_.OneOf(input_.OneOf(AllFamilies()).operators);
    const std::string name(input_.Below(4) != 1
                               ? op.name
                               : input_.OneOf(std::array{"F", "Constant", "Scatter", "Upsample",
                                                         "ai.onnx.preview.FlexAttention"}));
    const size_t dot = name.rfind('.');
    if (dot != std::string::npos) node.set_domain(name.substr(0, dot));
    node.set_op_type(name.substr(dot + 1));
    for (size_t left = input_.Below(op.inputs.size() + 3); left > 0; --left) node.add_input(Name());
    for (size_t left = 1 + input_.Below(5); left > 0; --left) node.add_output(Name());
    for (const AttributeDef& def : op.attributes) {
      if (input_.Coin()) WriteAttribute(def, *node.add_attribute(), depth);
    }
    if (input_.Below(4) == 1) {
      const absl::string_view old = input_.OneOf(std::array{
          "value", "axis", "axes", "pads", "spatial", "scales", "directions", "score_mod"});
      const auto type = static_cast<AttributeType>(input_.Below(10));
      WriteAttribute({old, type}, *node.add_attribute(), depth);
    }
  }

  void WriteAttribute(const AttributeDef& def, AttributeProto& attribute, int depth) {
    attribute.set_name(std::string(def.name));
    if (input_.Below(8) == 1) attribute.set_ref_attr_name("value");
    if (def.type == AttributeType::kGraph && depth < 3) {
      attribute.set_type(AttributeProto::GRAPH);
      WriteGraph(*attribute.mutable_g(), depth + 1);
    } else if (def.type == AttributeType::kTensor) {
      attribute.set_type(AttributeProto::TENSOR);
      WriteTensor(*attribute.mutable_t());
    } else if (def.type == AttributeType::kString) {
      attribute.set_type(AttributeProto::STRING);
      attribute.set_s(def.choices.empty() ? Name() : std::string(input_.OneOf(def.choices)));
    } else if (def.type == AttributeType::kIntList || def.type == AttributeType::kFloatList) {
      attribute.set_type(AttributeProto::INTS);
      for (size_t left = input_.Below(5); left > 0; --left) attribute.add_ints(Number());
    } else {
      attribute.set_type(AttributeProto::INT);
      attribute.set_i(Number());
    }
  }

  Bytes& input_;
};

GraphLoader& Loader() {
  static ServerCore* const core = [] {
    ServerOptions options;
    options.threads = 1;
    options.device_memory = 64 * kMiB;
    options.cache_dir.clear();
    return ServerCore::Create(options).value().release();
  }();
  return core->loader();
}

void ImportModel(Bytes input) {
  const size_t form = input.Below(4);
  std::string bytes = form == 0 ? input.Rest() : ModelWriter(input).Write();
  for (size_t left = form == 1 ? 1 + input.Below(3) : 0; left > 0; --left) {
    const size_t high = input.Below(256);
    const size_t place = (high * 256 + input.Below(256)) % bytes.size();
    bytes[place] = static_cast<char>(input.Below(256));
  }
  MemoryFiles files(std::move(bytes));
  onnx::ImportRequest request;
  if (form == 2 && input.Coin()) request.overridden = {"a"};
  const auto graph = onnx::Import(files, Loader(), request);
  if (!graph.ok()) {
    Require(!absl::IsInternal(graph.status()) && !graph.status().message().empty());
    return;
  }
  const absl::StatusOr<LinkedGraph> saved = DecodeSavedGraph((*graph)->source);
  Require(saved.ok() && saved->composite->hash == (*graph)->composite->hash);
}

}  // namespace
}  // namespace opkiln::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  opkiln::test::ImportModel({data, size});
  return 0;
}

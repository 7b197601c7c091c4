#include "service/inference/model.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "kernels/compiler.h"
#include "kernels/tensor/number.h"

namespace opkiln {
namespace {

DType ListedDType(const Operator& op, const InputDef& def, DType asked) {
  // Range's inputs give its result their dtype. Other sizes are int64, as in ONNX.
  const bool counts = def.role == InputRole::kDecidesShape && def.type != AttributeType::kFloat &&
                      op.inputs.front().type != AttributeType::kNumber;
  for (DType dtype :
       {counts ? DType::kInt64 : asked, DType::kFloat32, DType::kInt64, DType::kUint8}) {
    if (def.dtypes.Contains(dtype)) return dtype;
  }
  return def.dtypes.List().front();
}

absl::StatusOr<Executable> PlanWhole(const PlanRequest& request, const PlanOptions& options) {
  ASSIGN_OR_RETURN(Executable executable, MakeExecutable(request, options));
  if (executable.flow) return absl::UnimplementedError("only a run tells its outputs");
  return executable;
}

// What a host operator says of its results, with its default attributes. None if it does not say.
std::vector<TensorDesc> DescribeExample(const InferenceModel& model) {
  const Operator& op = *model.op;
  if (!op.describe) return {};
  std::vector<std::optional<TensorDesc>> inputs;
  inputs.reserve(op.inputs.size());
  for (const InputDef& def : op.inputs)
    inputs.emplace_back(TensorDesc{ListedDType(op, def, model.dtype), {1}});
  Attributes defaults;
  for (const AttributeDef& def : op.attributes) {
    if (def.default_value) defaults.emplace(def.name, *def.default_value);
  }
  return op.describe({std::move(inputs), {std::move(defaults), 0}})
      .value_or(std::vector<TensorDesc>());
}

// The plan for inputs of this shape. Those that decide a shape are 1.
absl::StatusOr<Executable> PlanExample(const InferenceModel& model, const Shape& shape) {
  const Operator& op = *model.op;
  PlanRequest request{.op = &op, .outputs = std::ssize(op.outputs)};
  for (const InputDef& def : op.inputs) {
    std::optional<Graph::Input>& input = request.inputs.emplace_back();
    const DType dtype = ListedDType(op, def, model.dtype);
    if (def.role != InputRole::kDecidesShape) {
      input = Graph::Input{TensorDesc{dtype, shape}};
    } else if (def.presence != Presence::kOptional) {
      input = {{dtype, {1}}, Buffer::Allocate(SizeOf(dtype))};
      RETURN_IF_ERROR(StoreNumber(int64_t{1}, dtype, input->contents->data()));
    }
  }
  return PlanWhole(request, {});
}

std::shared_ptr<const Operator> SignatureOf(const Composite& graph) {
  Operator op{.name = "the graph"};
  for (const Composite::Input& input : graph.inputs) op.inputs.push_back({input.name});
  for (const Composite::Output& output : graph.outputs) op.outputs.emplace_back(output.name);
  return std::make_shared<const Operator>(std::move(op));
}

std::vector<InferenceModel::Tensor> InputsOfGraph(const InferenceModel& model) {
  std::vector<InferenceModel::Tensor> inputs;
  for (const Composite::Input& input : model.graph->composite->inputs) {
    const DType usual = input.decides_shape ? DType::kInt64 : model.dtype;
    inputs.push_back({input.name, input.dtype.value_or(usual)});
    if (!input.shape) continue;
    inputs.back().shape = input.shape->sizes;
    inputs.back().axis_names = input.shape->names;
  }
  return inputs;
}

// The plan for inputs as they are listed, with 1 for any size.
absl::StatusOr<Executable> PlanGraphExample(const InferenceModel& model,
                                            const PlanOptions& options) {
  PlanRequest request{.graph = model.graph->composite};
  for (InferenceModel::Tensor& input : InputsOfGraph(model)) {
    std::ranges::replace(input.shape, kAnySize, 1);
    const TensorDesc desc{input.dtype, input.shape};
    RETURN_IF_ERROR(Validate(desc));
    request.inputs.emplace_back(Graph::Input{desc});
  }
  if (!model.graph->copies.empty()) {
    for (const auto& weight : model.graph->copies.front()) {
      request.inputs.emplace_back(weight->AsInput());
    }
  }
  return PlanWhole(request, options);
}

// An example tells what the graph does not declare: a dtype, and a rank if the inputs have one.
std::vector<InferenceModel::Tensor> OutputsOfGraph(const InferenceModel& model,
                                                   const PlanOptions& options) {
  const Composite& graph = *model.graph->composite;
  const auto has_shape = [](const Composite::Declared& tensor) { return tensor.shape.has_value(); };
  const bool is_declared = std::ranges::all_of(
      graph.outputs, [&](const Composite::Output& one) { return one.dtype && has_shape(one); });
  const absl::StatusOr<Executable> plan =
      is_declared ? absl::StatusOr<Executable>() : PlanGraphExample(model, options);
  std::vector<InferenceModel::Tensor> outputs;
  for (const Composite::Output& declared : graph.outputs) {
    InferenceModel::Tensor output{declared.name, model.dtype};
    if (plan.ok()) {
      const TensorDesc& example = plan->memory->outputs[outputs.size()].desc;
      output.dtype = example.dtype;
      if (std::ranges::all_of(graph.inputs, has_shape)) {
        output.shape.assign(example.shape.size(), kAnySize);
      }
    }
    if (declared.dtype) output.dtype = *declared.dtype;
    if (declared.shape) output.shape = declared.shape->sizes;
    outputs.push_back(std::move(output));
  }
  return outputs;
}

}  // namespace

absl::StatusOr<InferenceName> InferenceName::Parse(absl::string_view name,
                                                   absl::string_view version) {
  std::pair<std::string, absl::string_view> parts = absl::StrSplit(name, absl::MaxSplits(':', 1));
  if (parts.first == "sha256") parts = {std::string(name), ""};
  InferenceName parsed{ModelKey::Parse(parts.first).name, parts.first};
  if (!version.empty()) {
    absl::StrAppend(&parsed.key, "@", version);
    if (!ModelKey::Parse(parsed.key).version) {
      return absl::NotFoundError(absl::StrCat(Quote(parsed.name), " has no version ",
                                              Quote(version), "; a version is a number"));
    }
  }
  if (parts.second.empty()) return parsed;
  const absl::StatusOr<DType> dtype = ParseDType(parts.second);
  if (!dtype.ok()) return WithContext(Quote(name), absl::NotFoundError(dtype.status().message()));
  parsed.dtype = *dtype;
  return parsed;
}

InferenceModel::InferenceModel(Callee callee, DType listed_dtype)
    : Callee(std::move(callee)), dtype(listed_dtype) {
  if (!graph) return;
  signature = SignatureOf(*graph->composite);
  op = signature.get();
}

std::vector<InferenceModel::Tensor> InferenceModel::Inputs() const {
  if (graph) return InputsOfGraph(*this);
  std::vector<Tensor> inputs;
  for (const InputDef& def : op->inputs) {
    const bool optional = def.presence == Presence::kOptional;
    if (optional && def.role == InputRole::kDecidesShape) continue;
    inputs.push_back({std::string(def.name), ListedDType(*op, def, dtype), optional});
  }
  return inputs;
}

std::vector<InferenceModel::Tensor> InferenceModel::Outputs(const RequestInfo& request) const {
  const auto is_wanted = [&](int64_t /*work*/) { return !request.is_cancelled(); };
  if (graph) return OutputsOfGraph(*this, {.keep_going = is_wanted});
  absl::StatusOr<Executable> plan = PlanExample(*this, {1});
  if (!plan.ok()) plan = PlanExample(*this, {1, 1, 1, 3});  // An image.
  // Operators that take neither example keep their input's dtype, unless they say otherwise.
  const DType kept = op->inputs.empty() ? dtype : ListedDType(*op, op->inputs.front(), dtype);
  const std::vector<TensorDesc> described = DescribeExample(*this);
  std::vector<Tensor> outputs;
  outputs.reserve(op->outputs.size());
  for (size_t i = 0; i < op->outputs.size(); ++i) {
    DType unplanned = i < described.size() ? described[i].dtype : kept;
    if (plugin != nullptr) unplanned = plugin->OutputDType(i, kept);
    outputs.push_back(
        {OutputName(*op, i), plan.ok() ? plan->memory->outputs[i].desc.dtype : unplanned});
  }
  return outputs;
}

std::string OutputName(const Operator& op, size_t position) {
  return op.variadic_outputs ? absl::StrCat(op.outputs.front(), "_", position)
                             : std::string(op.outputs[position]);
}

}  // namespace opkiln

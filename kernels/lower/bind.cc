#include "kernels/lower/bind.h"

#include <array>
#include <string>
#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/str_join.h"
#include "kernels/lower/coerce.h"
#include "kernels/ops/host/host_values.h"

namespace opkiln {
namespace {

using Inputs = std::vector<std::optional<NodeInput>>;

template <typename Defs>
std::string Names(const Defs& defs) {
  return absl::StrJoin(defs, ", ",
                       [](std::string* out, const auto& def) { absl::StrAppend(out, def.name); });
}

bool MayBeAttribute(const InputDef& def) {
  return def.role == InputRole::kDecidesShape || def.role == InputRole::kScalar;
}

constexpr absl::string_view kDTypesPayload = "opkiln/dtypes";

absl::Status OfDTypes(absl::Status refusal) {
  refusal.SetPayload(kDTypesPayload, {});
  return refusal;
}

absl::Status CheckCount(const Operator& op, size_t inputs) {
  if (inputs == 0 || op.InputAt(inputs - 1) != nullptr) return absl::OkStatus();
  return InvalidArgument("got ", inputs, " inputs, but takes at most ", op.inputs.size(), ": ",
                         Names(op.inputs));
}

absl::Status CheckDType(const InputDef& def, size_t position, const TensorDesc& desc) {
  if (def.dtypes.Contains(desc.dtype)) return absl::OkStatus();
  return OfDTypes(InvalidArgument("input ", position, " (", def.name, ") is ", ToString(desc),
                                  ", but its dtype must be one of ", def.dtypes.ToString()));
}

absl::Status CheckMayBeOmitted(const Operator& op, size_t position, const Attributes& attributes) {
  const InputDef& def = *op.InputAt(position);
  if (def.presence == Presence::kOptional || def.kind == InputKind::kAny ||
      (MayBeAttribute(def) && attributes.contains(def.attribute()))) {
    return absl::OkStatus();
  }
  return InvalidArgument("input ", position, " (", def.name, ") is missing; ",
                         MayBeAttribute(def)
                             ? absl::StrCat("it may also be the attribute ", def.attribute())
                             : "the inputs are " + Names(op.inputs));
}

absl::Status CheckInputs(const Operator& op, const Inputs& inputs, const Attributes& attributes) {
  RETURN_IF_ERROR(CheckCount(op, inputs.size()));
  for (size_t i = 0; i < std::max(inputs.size(), op.inputs.size()); ++i) {
    const InputDef& def = *op.InputAt(i);
    if (i >= inputs.size() || !inputs[i]) {
      RETURN_IF_ERROR(CheckMayBeOmitted(op, i, attributes));
      continue;
    }
    const TensorDesc& desc = inputs[i]->desc;
    // An empty list has no telling dtype.
    if (def.role == InputRole::kDecidesShape && desc.elements() == 0) continue;
    RETURN_IF_ERROR(CheckDType(def, i, desc));
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorValue> ReadValues(const InputDef& def, const NodeInput& input) {
  const TensorDesc& desc = input.desc;
  if (desc.shape.size() > 1 || desc.elements() > kLongestList) {
    return InvalidArgument(def.name, " is ", ToString(desc), ", but must be a list of at most ",
                           kLongestList);
  }
  if (desc.elements() == 0) return TensorValue{desc};
  if (input.contents) return ValueOf(desc, *input.contents);
  return InvalidArgument(
      def.name, " decides a shape, so its values must come in the header, or as an attribute");
}

// Turns each input that decides a shape into an attribute, and gives every attribute there is.
absl::StatusOr<std::vector<AttributeDef>> FoldShapeInputs(const Operator& op, const Inputs& inputs,
                                                          Attributes& attributes) {
  std::vector<AttributeDef> defs;
  defs.reserve(op.attributes.size() + std::ranges::count_if(op.inputs, MayBeAttribute));
  defs = op.attributes;
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    const InputDef& def = op.inputs[i];
    if (!MayBeAttribute(def)) continue;
    const bool decides = def.role == InputRole::kDecidesShape;
    defs.push_back(Optional(def.attribute(), decides ? def.type : AttributeType::kNumber));
    if (i >= inputs.size() || !inputs[i]) continue;
    if (attributes.contains(std::string(def.attribute()))) {
      return InvalidArgument(def.attribute(), " came both as an input and as an attribute");
    }
    if (!decides) continue;
    ASSIGN_OR_RETURN(attributes[std::string(def.attribute())], ReadValues(def, *inputs[i]));
  }
  return defs;
}

absl::Status CompleteAttributes(const std::vector<AttributeDef>& defs, Attributes& attributes) {
  for (auto next = attributes.begin(); next != attributes.end();) {
    const auto entry = next++;
    auto& [name, value] = *entry;
    const auto def = std::ranges::find(defs, name, &AttributeDef::name);
    if (def == defs.end()) {
      return InvalidArgument("unknown attribute ", Quote(name), "; it takes ",
                             defs.empty() ? "none" : Names(defs));
    }
    // ONNX's data type 0 is none.
    if (def->optional && def->type == AttributeType::kDType && value == Attribute(0)) {
      attributes.erase(entry);
      continue;
    }
    absl::StatusOr<Attribute> coerced = Coerce(value, *def);
    if (!coerced.ok()) return WithContext("attribute " + name, coerced.status());
    value = *std::move(coerced);
  }
  for (const AttributeDef& def : defs) {
    if ((def.optional && !def.default_value) || attributes.contains(def.name)) continue;
    if (!def.default_value) {
      return InvalidArgument("attribute ", def.name, " (", Name(def.type), ") is missing");
    }
    attributes.emplace(def.name, *def.default_value);
  }
  return absl::OkStatus();
}

absl::Status AddScalarInputs(const Operator& op, const Attributes& attributes, Inputs& inputs) {
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    if (op.inputs[i].role != InputRole::kScalar) continue;
    const auto given = attributes.find(std::string(op.inputs[i].name));
    if (given == attributes.end()) continue;
    const Number number = NumberOf(given->second);
    const dsl::Value first = inputs[0]->value;
    std::array<std::byte, sizeof(double)> element{};
    if (const absl::Status held = StoreNumber(number, first.dtype(), element.data()); !held.ok()) {
      return WithContext("attribute " + given->first, held);
    }
    inputs.resize(std::max(inputs.size(), i + 1));
    inputs[i] = NodeInput{{first.builder().Fill(number, first.dtype()), {first.dtype()}}};
  }
  return absl::OkStatus();
}

absl::Status WidenOperands(const Operator& op, Inputs& inputs) {
  absl::InlinedVector<dsl::Value*, 4> operands;
  DTypeSet dtypes{};
  for (size_t i = 0; i < inputs.size(); ++i) {
    const InputRole role = op.InputAt(i)->role;
    if (!inputs[i] || (role != InputRole::kOperand && role != InputRole::kScalar)) continue;
    operands.push_back(&inputs[i]->value);
    dtypes = dtypes | DTypeSet{inputs[i]->value.dtype()};
  }
  const std::optional<DType> common = CommonDType(dtypes);
  if (!common) {
    return OfDTypes(InvalidArgument("no dtype holds every value of the inputs' ", dtypes.ToString(),
                                    "; Cast them to one first"));
  }
  for (dsl::Value* operand : operands) *operand = Cast(*operand, *common);
  return absl::OkStatus();
}

}  // namespace

bool IsRefusalOfDTypes(const absl::Status& status) {
  return status.GetPayload(kDTypesPayload).has_value();
}

TensorValue ValueOf(const TensorDesc& desc, const Buffer& contents) {
  return {desc,
          {reinterpret_cast<const char*>(contents.data()), static_cast<size_t>(desc.bytes())}};
}

absl::StatusOr<Arguments> Bind(const Operator& op, Inputs inputs, const Graph::Node& node,
                               dsl::Builder& builder) {
  while (!inputs.empty() && !inputs.back()) inputs.pop_back();
  Attributes attributes = node.attributes;
  RETURN_IF_ERROR(CheckInputs(op, inputs, attributes));
  ASSIGN_OR_RETURN(const auto defs, FoldShapeInputs(op, inputs, attributes));
  RETURN_IF_ERROR(CompleteAttributes(defs, attributes));
  RETURN_IF_ERROR(AddScalarInputs(op, attributes, inputs));
  RETURN_IF_ERROR(WidenOperands(op, inputs));
  return Arguments(builder, {inputs.begin(), inputs.end()}, std::move(attributes), node.outputs);
}

absl::Status CheckNode(const Operator& op, const Graph::Node& node) {
  size_t count = node.inputs.size();
  while (count > 0 && !node.inputs[count - 1]) --count;
  RETURN_IF_ERROR(CheckCount(op, count));
  for (size_t i = 0; i < std::max(count, op.inputs.size()); ++i) {
    const InputDef& def = *op.InputAt(i);
    if (i >= count || !node.inputs[i]) {
      RETURN_IF_ERROR(CheckMayBeOmitted(op, i, node.attributes));
    } else if (MayBeAttribute(def) && node.attributes.contains(def.attribute())) {
      return InvalidArgument(def.attribute(), " came both as an input and as an attribute");
    }
  }
  if (!op.variadic_outputs && node.outputs > std::ssize(op.outputs)) {
    return InvalidArgument(node.outputs, " outputs were asked for, but it has ", op.outputs.size(),
                           ": ", absl::StrJoin(op.outputs, ", "));
  }
  for (const Graph::Body& body : node.bodies) {
    const auto def = std::ranges::find(op.attributes, body.name, &AttributeDef::name);
    if (def == op.attributes.end() || def->type != AttributeType::kGraph) {
      return InvalidArgument("it takes no graph ", Quote(body.name));
    }
  }
  if (op.run) return BindAttributes(op, node).status();
  Attributes attributes = node.attributes;
  ASSIGN_OR_RETURN(const auto defs, FoldShapeInputs(op, {}, attributes));
  return CompleteAttributes(defs, attributes);
}

absl::StatusOr<NodeAttributes> BindAttributes(const Operator& op, const Graph::Node& node) {
  std::vector<AttributeDef> defs;
  for (const AttributeDef& def : op.attributes) {
    if (def.type != AttributeType::kGraph) {
      defs.push_back(def);
    } else if (std::ranges::count(node.bodies, def.name, &Graph::Body::name) == 0) {
      return InvalidArgument("its graph ", def.name, " is missing; only a node of a graph has one");
    }
  }
  Attributes attributes = node.attributes;
  RETURN_IF_ERROR(CompleteAttributes(defs, attributes));
  return NodeAttributes(std::move(attributes), node.outputs);
}

absl::Status CheckValues(const Operator& op, const RunValues& inputs) {
  RETURN_IF_ERROR(CheckCount(op, inputs.size()));
  for (size_t i = 0; i < std::max(inputs.size(), op.inputs.size()); ++i) {
    const InputDef& def = *op.InputAt(i);
    if (def.kind == InputKind::kAny) continue;
    if (i >= inputs.size() || inputs[i].index() == 0) {
      RETURN_IF_ERROR(CheckMayBeOmitted(op, i, {}));
      continue;
    }
    const auto* tensor = std::get_if<RunTensor>(&inputs[i]);
    if ((tensor != nullptr) != (def.kind == InputKind::kTensor)) {
      return InvalidArgument("input ", i, " (", def.name, ") is ", ToString(inputs[i]),
                             ", but must be a ", tensor != nullptr ? "sequence" : "tensor");
    }
    if (tensor != nullptr) RETURN_IF_ERROR(CheckDType(def, i, tensor->desc));
  }
  return absl::OkStatus();
}

}  // namespace opkiln

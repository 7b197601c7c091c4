#include "service/plugin/spec.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "kernels/lower/coerce.h"
#include "kernels/ops/registry.h"
#include "service/host/json_reader.h"
#include "service/plugin/spec_checks.h"

namespace opkiln::plugin {
namespace {

using json_reader::AppendParsed;
using json_reader::AsText;
using json_reader::EachNamed;
using json_reader::EachOf;
using json_reader::Expected;
using json_reader::Json;
using json_reader::Reader;
using json_reader::ReadObject;

absl::Status Missing(absl::string_view key) { return InvalidArgument(Quote(key), " is missing"); }

// Names go into C++ source, a file's name and metrics.
absl::Status CheckName(absl::string_view name) {
  constexpr size_t kLongest = 96;
  const auto is_plain = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  if (!name.empty() && name.size() <= kLongest && !absl::ascii_isdigit(name.front()) &&
      std::ranges::all_of(name, is_plain)) {
    return absl::OkStatus();
  }
  return InvalidArgument("a name is up to ", kLongest,
                         " letters, digits and _ and starts with no digit, unlike ", Quote(name));
}

Reader AsName(std::string& name) {
  return AsText([&name](absl::string_view text) {
    name = std::string(absl::StripAsciiWhitespace(text));
    return CheckName(name);
  });
}

// Also takes C's "uint32_t".
absl::StatusOr<DType> ParseType(absl::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  return ParseDType(absl::EndsWith(text, "_t") ? text.substr(0, text.size() - 2) : text);
}

// An empty list is fine here, unlike in a list of dtypes.
Reader AnyNumberOf(const Reader& read) {
  return [read](const Json& json) {
    return json == Json::array() ? absl::OkStatus() : EachOf(read)(json);
  };
}

Reader AsExpression(std::optional<Expression>& expression) {
  return [&expression](const Json& json) -> absl::Status {
    if (json.is_object() || json.is_null()) return Expected("an expression", json);
    ASSIGN_OR_RETURN(expression, Expression::Parse(json_reader::TextOf(json)));
    return absl::OkStatus();
  };
}

Reader AsTruth(bool& truth) {
  return [&truth](const Json& json) {
    if (!json.is_boolean()) return Expected("true or false", json);
    truth = json.get<bool>();
    return absl::OkStatus();
  };
}

absl::StatusOr<AttributeType> ParseAttributeType(const std::string& name) {
  using enum AttributeType;
  const std::map<std::string, AttributeType> types{
      {"int", kInt},       {"float", kFloat},      {"bool", kBool},
      {"string", kString}, {"list_int", kIntList}, {"list_float", kFloatList}};
  if (const auto found = types.find(absl::AsciiStrToLower(name)); found != types.end())
    return found->second;
  return InvalidArgument("type: it must be int, float, bool, string, list_int or list_float, not ",
                         Quote(name));
}

absl::StatusOr<Attribute> AttributeOf(const Json& json) {
  if (json.is_string()) return json.get<std::string>();
  if (json.is_boolean()) return int64_t{json.get<bool>() ? 1 : 0};
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number()) return json.get<double>();
  if (json.is_array() && std::ranges::all_of(json, &Json::is_number_integer))
    return json.get<std::vector<int64_t>>();
  if (json.is_array() && std::ranges::all_of(json, &Json::is_number))
    return json.get<std::vector<double>>();
  return Expected("a number, a list of them or a string", json);
}

class SpecReader {
 public:
  absl::StatusOr<Spec> Read(const Json& json);

 private:
  absl::Status ReadTensor(const Json& json, bool is_output);
  absl::Status ReadAttribute(const Json& json);
  absl::Status ReadRequirement(const Json& json);
  absl::Status ReadLet(const std::string& name, const Json& json);
  static absl::Status ReadField(const Json& json, bool is_tiling, std::vector<Spec::Field>& fields);
  absl::Status CheckOutputsHaveShapes();
  void LayOutTiling();

  Spec spec_;
};

absl::StatusOr<Spec> SpecReader::Read(const Json& json) {
  std::optional<Expression> block_dim;
  std::optional<Expression> workspace;
  std::optional<Expression> tiling_key;
  const auto summarise = [&](absl::string_view text) {
    spec_.summary = std::string(text);
    absl::RemoveExtraAsciiWhitespace(&spec_.summary);
    return absl::OkStatus();
  };
  const auto allow = [&](absl::string_view name) -> absl::Status {
    ASSIGN_OR_RETURN(const sim::Finding::Kind kind, sim::ParseFindingKind(name));
    spec_.allowed.set(static_cast<size_t>(kind));
    return absl::OkStatus();
  };
  const auto add_argument = [&](const Json& item) {
    return AsName(spec_.arguments.emplace_back())(item.is_null() ? Json(kNull) : item);
  };
  RETURN_IF_ERROR(ReadObject(
      json, {{"name", AsName(spec_.name)},
             {"summary", AsText(summarise)},
             {"entry", AsName(spec_.entry)},
             {"inputs", AnyNumberOf([&](const Json& item) { return ReadTensor(item, false); })},
             {"outputs", EachOf([&](const Json& item) { return ReadTensor(item, true); })},
             {"attrs", AnyNumberOf([&](const Json& item) { return ReadAttribute(item); })},
             {"requires", AnyNumberOf([&](const Json& item) { return ReadRequirement(item); })},
             {"let", EachNamed([&](const std::string& name, const Json& item) {
                return ReadLet(name, item);
              })},
             {kBlockDim, AsExpression(block_dim)},
             {"scalars",
              AnyNumberOf([&](const Json& item) { return ReadField(item, false, spec_.scalars); })},
             {"tiling",
              AnyNumberOf([&](const Json& item) { return ReadField(item, true, spec_.tiling); })},
             {"tiling_struct", AsName(spec_.tiling_struct)},
             {"tiling_key", AsExpression(tiling_key)},
             {kWorkspace, AsExpression(workspace)},
             {"arguments", EachOf(add_argument)},
             {"allow", AnyNumberOf(AsText(allow))},
             {"auto_sync", AsTruth(spec_.has_auto_sync)},
             {"host_code", AsTruth(spec_.has_host_code)}}));
  if (spec_.name.empty()) return Missing("name");
  if (spec_.entry.empty()) return Missing("entry");
  if (spec_.outputs.empty()) return Missing("outputs");
  // ONNX's other operators may run here one day.
  if (!absl::IsNotFound(FindOperator(spec_.name).status())) {
    return InvalidArgument("name: ", spec_.name, " is a built-in operator's; try ", spec_.name,
                           "Custom");
  }
  if (spec_.summary.empty()) spec_.summary = "The Ascend C kernel " + spec_.entry;
  if (spec_.has_host_code && (block_dim || workspace || tiling_key || !spec_.tiling.empty())) {
    return InvalidArgument(
        "the host code gives block_dim, workspace, tiling and tiling_key, so leave them out");
  }
  RETURN_IF_ERROR(CheckOutputsHaveShapes());
  spec_.steps.push_back({kBlockDim, {kBlockDim, block_dim.value_or(*Expression::Parse("1"))}});
  if (workspace) spec_.workspace = {"workspace", *workspace};
  if (tiling_key) spec_.tiling_key = {"tiling_key", *tiling_key};
  LayOutTiling();
  RETURN_IF_ERROR(CheckAndOrder(spec_));
  return std::move(spec_);
}

absl::Status SpecReader::ReadTensor(const Json& json, bool is_output) {
  Spec::Tensor tensor;
  std::optional<Expression> shape;
  json_reader::Keys keys{{"name", AsName(tensor.name)},
                         {"dtype", AppendParsed(tensor.dtypes, ParseType)},
                         {"shape", AsExpression(shape)}};
  if (is_output)
    keys.insert({{"initial", AsName(tensor.initial)}, {"in_place", AsName(tensor.in_place)}});
  if (!is_output) keys["optional"] = AsTruth(tensor.is_optional);
  RETURN_IF_ERROR(ReadObject(json, keys));
  if (tensor.name.empty()) return Missing("name");
  if (tensor.dtypes.empty() && tensor.in_place.empty()) return Missing("dtype");
  if (!shape && !tensor.in_place.empty())
    shape = *Expression::Parse("shape(" + tensor.in_place + ")");
  if (is_output && shape) {
    spec_.steps.push_back({tensor.name, {"the shape of " + tensor.name, *shape}});
  } else if (shape) {
    RETURN_IF_ERROR(ReadRequirement(
        absl::StrCat(tensor.is_optional ? "numel(" + tensor.name + ") == 0 || " : "", "shape(",
                     tensor.name, ") == (", shape->text, ")")));
  }
  (is_output ? spec_.outputs : spec_.inputs).push_back(std::move(tensor));
  return absl::OkStatus();
}

absl::Status SpecReader::ReadAttribute(const Json& json) {
  Spec::Attribute& attribute = spec_.attributes.emplace_back();
  std::string type;
  std::optional<Json> given;
  const auto keep = [&](const Json& value) {
    given = value;
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(ReadObject(
      json, {{"name", AsName(attribute.name)}, {"type", AsName(type)}, {"default", keep}}));
  if (attribute.name.empty()) return Missing("name");
  ASSIGN_OR_RETURN(attribute.type, ParseAttributeType(type));
  if (!given) return absl::OkStatus();
  absl::StatusOr<Attribute> value = AttributeOf(*given);
  if (value.ok()) value = Coerce(*value, attribute.definition());
  if (value.ok()) attribute.default_value = *value;
  return value.ok() ? absl::OkStatus() : WithContext("default", value.status());
}

absl::Status SpecReader::CheckOutputsHaveShapes() {
  for (const Spec::Tensor& output : spec_.outputs) {
    if (spec_.has_host_code || std::ranges::count(spec_.steps, output.name, &Spec::Step::name) > 0)
      continue;
    return WithContext("output " + output.name, Missing("shape"));
  }
  return absl::OkStatus();
}

absl::Status SpecReader::ReadRequirement(const Json& json) {
  std::optional<Expression> condition;
  RETURN_IF_ERROR(AsExpression(condition)(json));
  spec_.steps.push_back({"", {"requires", *condition}});
  return absl::OkStatus();
}

absl::Status SpecReader::ReadLet(const std::string& name, const Json& json) {
  RETURN_IF_ERROR(CheckName(name));
  std::optional<Expression> value;
  RETURN_IF_ERROR(AsExpression(value)(json));
  spec_.steps.push_back({name, {"let " + name, *value}});
  return absl::OkStatus();
}

absl::Status SpecReader::ReadField(const Json& json, bool is_tiling,
                                   std::vector<Spec::Field>& fields) {
  Spec::Field field;
  std::optional<DType> dtype;
  std::vector<std::optional<Expression>> values;
  const auto read_dtype = [&](absl::string_view text) -> absl::Status {
    ASSIGN_OR_RETURN(dtype, ParseType(text));
    return absl::OkStatus();
  };
  const auto read_value = [&](const Json& value) {
    field.is_array = value.is_array();
    if (field.is_array && !is_tiling) return Expected("one expression", value);
    return EachOf([&](const Json& item) { return AsExpression(values.emplace_back())(item); })(
        value);
  };
  RETURN_IF_ERROR(ReadObject(
      json, {{"name", AsName(field.name)}, {"dtype", AsText(read_dtype)}, {"value", read_value}}));
  if (is_tiling && field.name.empty()) return Missing("name");
  if (!dtype) return Missing("dtype");
  if (values.empty()) return Missing("value");
  if (!field.name.empty() && std::ranges::count(fields, field.name, &Spec::Field::name) > 0) {
    return InvalidArgument("the name ", field.name, " comes twice");
  }
  field.dtype = *dtype;
  const std::string place =
      absl::StrCat(is_tiling ? "tiling field " : "scalar ",
                   field.name.empty() ? absl::StrCat(fields.size()) : field.name);
  for (const std::optional<Expression>& value : values) field.values.push_back({place, *value});
  fields.push_back(std::move(field));
  return absl::OkStatus();
}

void SpecReader::LayOutTiling() {
  int64_t end = 0;
  int alignment = 1;
  for (Spec::Field& field : spec_.tiling) {
    field.offset = RoundUp(end, SizeOf(field.dtype));
    end = field.offset + std::ssize(field.values) * SizeOf(field.dtype);
    alignment = std::max(alignment, SizeOf(field.dtype));
  }
  spec_.tiling_bytes = RoundUp(end, alignment);
}

}  // namespace

absl::StatusOr<Spec> Spec::Parse(const std::string& text) {
  ASSIGN_OR_RETURN(const Json json, json_reader::ParseJson(text));
  return SpecReader().Read(json);
}

std::map<std::string, Value> ValuesOf(const Soc& soc) {
  return {{"cores", int64_t{soc.vector_cores}}, {"ub_bytes", soc.unified_buffer_bytes}};
}

}  // namespace opkiln::plugin

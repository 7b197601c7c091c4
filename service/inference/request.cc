#include "service/inference/request.h"

#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>
#include <algorithm>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "kernels/tensor/layout.h"
#include "service/exec/resolve.h"
#include "service/inference/model.h"
#include "service/request/checks.h"

namespace opkiln {
namespace {

using inference::InferParameter;
using inference::ModelInferRequest;
using Parameters = google::protobuf::Map<std::string, InferParameter>;

template <typename T, typename Parser>
std::optional<std::vector<T>> ParseEach(const std::vector<absl::string_view>& items, Parser parse) {
  std::vector<T> values(items.size());
  for (size_t i = 0; i < items.size(); ++i) {
    if (!parse(items[i], &values[i])) return std::nullopt;
  }
  return values;
}

// The protocol has no lists, and some of its clients no reals, so text stands in for them.
Attribute FromText(const std::string& text) {
  absl::string_view inner = absl::StripAsciiWhitespace(text);
  const bool in_brackets = absl::StartsWith(inner, "[") && absl::EndsWith(inner, "]");
  if (in_brackets) inner = absl::StripAsciiWhitespace(inner.substr(1, inner.size() - 2));
  std::vector<absl::string_view> items;
  if (!inner.empty()) items = absl::StrSplit(inner, ',');
  const auto as_given = [&](const auto& values) {
    return in_brackets || values.size() != 1 ? Attribute(values) : Attribute(values[0]);
  };
  if (const auto ints = ParseEach<int64_t>(items, absl::SimpleAtoi<int64_t>))
    return as_given(*ints);
  if (const auto reals = ParseEach<double>(items, absl::SimpleAtod)) return as_given(*reals);
  return text;
}

absl::StatusOr<Attribute> ToAttribute(const InferParameter& parameter) {
  if (parameter.has_bool_param()) return Attribute(int64_t{parameter.bool_param()});
  if (parameter.has_int64_param()) return Attribute(parameter.int64_param());
  if (parameter.has_double_param()) return Attribute(parameter.double_param());
  if (parameter.has_string_param()) return FromText(parameter.string_param());
  if (parameter.has_uint64_param() && std::in_range<int64_t>(parameter.uint64_param())) {
    return Attribute(static_cast<int64_t>(parameter.uint64_param()));
  }
  return InvalidArgument("it has no value that fits int64, a double or a text");
}

int64_t TextBytesOf(const Parameters& parameters) {
  int64_t bytes = 0;
  for (const auto& [name, parameter] : parameters) bytes += std::ssize(parameter.string_param());
  return bytes;
}

// What an answer repeats is held, outside any budget, until the answer has left.
absl::Status CheckEcho(absl::string_view title, const std::string& text) {
  constexpr int64_t kLongestEcho = 4096;
  if (std::ssize(text) <= kLongestEcho) return absl::OkStatus();
  return CheckLimit(absl::StrCat(title, " ", Quote(text)), std::ssize(text), kLongestEcho, "bytes");
}

// Triton's and MLServer's clients send these by themselves, and they mean nothing to a call.
bool IsClientsOwn(const std::string& name) {
  return name == "priority" || name == "content_type" || name == "binary_data_output" ||
         absl::StartsWith(name, "triton_");
}

absl::Status DecodeParameter(const std::string& name, const InferParameter& parameter,
                             bool is_graph, CallSpec& spec) {
  const bool is_of_sequence = name == "sequence_id" || name == "sequence_start" ||
                              name == "sequence_end" || (name == "carry" && is_graph);
  if (IsClientsOwn(name) || is_of_sequence) return absl::OkStatus();
  ASSIGN_OR_RETURN(Attribute value, ToAttribute(parameter));
  const std::string text =
      parameter.has_string_param() ? parameter.string_param() : ToString(value);
  if (name == "soc") {
    spec.soc = text;
  } else if (name == "engine") {
    ASSIGN_OR_RETURN(spec.engine, ParseEngine(text));
  } else if (name == "trace") {
    spec.trace = value == Attribute(1);
    if (!spec.trace && value != Attribute(0)) return InvalidArgument("it must be a boolean");
  } else if (name == "out_dtype") {
    ASSIGN_OR_RETURN(spec.out_dtype, ParseDType(text));
  } else if (name == "outputs") {
    const auto* count = std::get_if<int64_t>(&value);
    if (count == nullptr || *count < 0) return InvalidArgument("it must be a count");
    spec.outputs = *count;
  } else if (name == "timeout") {
    const auto* microseconds = std::get_if<int64_t>(&value);
    if (microseconds == nullptr) return InvalidArgument("it must be whole microseconds");
    ASSIGN_OR_RETURN(spec.timeout, DecodeSeconds("it", static_cast<double>(*microseconds) / 1e6));
  } else {
    spec.attributes.emplace(name, std::move(value));
  }
  return absl::OkStatus();
}

// Exporters name a decoder's cache "present.0.key" on the way out, and on the way in
// "past_key_values.0.key" or "past.0.key".
std::vector<std::pair<std::string, std::string>> CarriesByName(const Composite& graph) {
  std::set<absl::string_view> inputs;
  for (const Composite::Input& input : graph.inputs) inputs.insert(input.name);
  std::vector<std::pair<std::string, std::string>> carries;
  for (const Composite::Output& output : graph.outputs) {
    absl::string_view rest = output.name;
    if (!absl::ConsumePrefix(&rest, "present")) continue;
    for (const absl::string_view stem : {"past_key_values", "past"}) {
      if (inputs.contains(absl::StrCat(stem, rest)))
        carries.emplace_back(output.name, absl::StrCat(stem, rest));
    }
  }
  return carries;
}

absl::StatusOr<std::vector<std::pair<std::string, std::string>>> ParseCarries(
    const std::string& json) {
  google::protobuf::Struct pairs;
  const auto is_name = [](const auto& pair) { return pair.second.has_string_value(); };
  if (!google::protobuf::util::JsonStringToMessage(json, &pairs).ok() ||
      !std::ranges::all_of(pairs.fields(), is_name)) {
    return InvalidArgument(R"(parameter "carry" must be JSON like {"present": "past"})");
  }
  std::vector<std::pair<std::string, std::string>> carries;
  for (const auto& [output, input] : pairs.fields())
    carries.emplace_back(output, input.string_value());
  return carries;
}

// Triton's sequences.
absl::Status DecodeSequence(const Parameters& parameters, CallSpec& spec) {
  const auto parameter = [&](const char* name) {
    const auto found = parameters.find(name);
    return found == parameters.end() ? InferParameter() : found->second;
  };
  const InferParameter id = parameter("sequence_id");
  const uint64_t number = id.has_uint64_param() ? id.uint64_param() : id.int64_param();
  if (id.has_double_param() || id.has_bool_param())
    return InvalidArgument(R"(parameter "sequence_id" must be an integer or a text)");
  if (number == 0 && id.string_param().empty()) return absl::OkStatus();
  spec.step = {.sequence = number != 0 ? absl::StrCat(number) : id.string_param()};
  for (const auto& [name, flag] : {std::pair{"sequence_start", &spec.step->starts},
                                   std::pair{"sequence_end", &spec.step->ends}}) {
    const Attribute value = ToAttribute(parameter(name)).value_or(Attribute(0));
    *flag = value == Attribute(1);
    if (!*flag && value != Attribute(0))
      return InvalidArgument("parameter ", Quote(name), " must be a boolean");
  }
  return CheckEcho("the sequence_id", *spec.step->sequence);
}

// A model that carries nothing has no state, and a sequence means nothing to it.
absl::Status DecodeCarries(const Parameters& parameters, const Composite& graph, CallSpec& spec) {
  if (const auto carry = parameters.find("carry"); carry != parameters.end()) {
    if (!spec.step) return InvalidArgument(R"(parameter "carry" needs a sequence_id)");
    ASSIGN_OR_RETURN(spec.step->carries, ParseCarries(carry->second.string_param()));
  } else if (spec.step && spec.step->starts) {
    spec.step->carries = CarriesByName(graph);
    if (spec.step->carries.empty()) spec.step.reset();
  }
  return absl::OkStatus();
}

absl::Status CheckNoExtension(const Parameters& parameters) {
  for (const auto& [name, parameter] : parameters) {
    if (name == "classification" || absl::StartsWith(name, "shared_memory")) {
      return absl::UnimplementedError("this server lacks Triton's extension for " + Quote(name));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Buffer> DecodeContents(const TensorDesc& desc,
                                      const inference::InferTensorContents& contents) {
  const auto pack = [&](absl::string_view field, const auto& values, auto wide) {
    const absl::StatusOr<Buffer> packed = PackNumbers(
        desc, values.size(), [&](int i) { return static_cast<decltype(wide)>(values[i]); });
    return packed.ok() ? packed : WithContext(field, packed.status());
  };
  const DType dtype = desc.dtype;
  if (dtype == DType::kBool) return pack("bool_contents", contents.bool_contents(), int64_t{});
  if (dtype == DType::kInt64) return pack("int64_contents", contents.int64_contents(), int64_t{});
  if (dtype == DType::kUint64)
    return pack("uint64_contents", contents.uint64_contents(), uint64_t{});
  if (dtype == DType::kFloat64) return pack("fp64_contents", contents.fp64_contents(), double{});
  if (IsFloat(dtype)) return pack("fp32_contents", contents.fp32_contents(), double{});
  if (IsSignedInt(dtype)) return pack("int_contents", contents.int_contents(), int64_t{});
  return pack("uint_contents", contents.uint_contents(), int64_t{});
}

// A tensor's format is in its parameters.
absl::Status DecodeLayout(const std::string& name, const InferParameter& parameter,
                          TensorDesc& desc) {
  if (name != "format" && name != "ori_format" && name != "ori_shape") return absl::OkStatus();
  if (!parameter.has_string_param()) return InvalidArgument("it must be a text");
  if (name != "ori_shape") {
    ASSIGN_OR_RETURN(const Format format, ParseFormat(parameter.string_param()));
    (name == "format" ? desc.format : desc.ori_format) = format;
    return absl::OkStatus();
  }
  const Attribute value = FromText(parameter.string_param());
  const auto* sizes = std::get_if<std::vector<int64_t>>(&value);
  if (sizes == nullptr) return InvalidArgument("it must be a list of sizes, such as [1,3,4,5]");
  desc.ori_shape.assign(sizes->begin(), sizes->end());
  return absl::OkStatus();
}

absl::Status DecodeInput(ModelInferRequest& request, int index, CallSpec::Input& input) {
  const ModelInferRequest::InferInputTensor& tensor = request.inputs(index);
  RETURN_IF_ERROR(CheckNoExtension(tensor.parameters()));
  RETURN_IF_ERROR(CheckAttributesLength(TextBytesOf(tensor.parameters())));
  if (input.desc) return InvalidArgument("it came twice");
  TensorDesc& desc = input.desc.emplace();
  desc.shape.assign(tensor.shape().begin(), tensor.shape().end());
  ASSIGN_OR_RETURN(desc.dtype, ParseDType(tensor.datatype()));
  for (const auto& [name, parameter] : tensor.parameters()) {
    RETURN_IF_ERROR(WithContext(name, DecodeLayout(name, parameter, desc)));
  }
  RETURN_IF_ERROR(Validate(desc));
  if (!IsBlocked(desc.format)) desc = Original(desc);
  if (request.raw_input_contents().empty()) {
    ASSIGN_OR_RETURN(input.contents, DecodeContents(desc, tensor.contents()));
  } else if (tensor.contents().ByteSizeLong() > 0) {
    return InvalidArgument("it has contents, but so does raw_input_contents");
  } else {
    ASSIGN_OR_RETURN(input.contents,
                     TakeBytes(desc, std::move(*request.mutable_raw_input_contents(index))));
  }
  return absl::OkStatus();
}

// The 2 of "data_2", where `variadic` is "data_0" or "data".
std::optional<size_t> RepeatOf(absl::string_view name, absl::string_view variadic, size_t limit) {
  const std::string stem = absl::StrCat(absl::StripSuffix(variadic, "_0"), "_");
  size_t repeat = 0;
  if (!absl::ConsumePrefix(&name, stem) || !absl::SimpleAtoi(name, &repeat)) return std::nullopt;
  return repeat < limit && name == absl::StrCat(repeat) ? std::optional(repeat) : std::nullopt;
}

// The position of the operator's input of this name.
std::optional<size_t> PositionOf(const Operator& op, const std::string& name) {
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    const InputDef& def = op.inputs[i];
    if (def.name == name) return i;
    if (def.presence != Presence::kVariadic) continue;
    if (const auto repeat = RepeatOf(name, def.name, kMostInputs)) return i + *repeat;
  }
  return std::nullopt;
}

std::optional<size_t> OutputPositionOf(const Operator& op, const std::string& name) {
  if (op.variadic_outputs) return RepeatOf(name, op.outputs.front(), kMostOutputs);
  const auto found = std::ranges::find(op.outputs, name);
  if (found == op.outputs.end()) return std::nullopt;
  return found - op.outputs.begin();
}

// Sub's "b" and "a" are surely not meant to go by their order.
absl::Status CheckNotMisspelt(const Operator& op, const ModelInferRequest& request) {
  for (int i = 0; i < std::min<int64_t>(request.inputs_size(), std::ssize(op.inputs)); ++i) {
    const std::string& name = request.inputs(i).name();
    for (int other = 0; other < i; ++other) {
      if (absl::EqualsIgnoreCase(name, op.inputs[other].name)) {
        return InvalidArgument(op.name, " has no input ", Quote(name), "; did you mean ",
                               Quote(op.inputs[other].name), "?");
      }
    }
  }
  return absl::OkStatus();
}

absl::Status DecodeInputs(const InferenceModel& model, ModelInferRequest& request, CallSpec& spec) {
  const Operator& op = *model.op;
  const int raw = request.raw_input_contents_size();
  if (raw != 0 && raw != request.inputs_size()) {
    return InvalidArgument(request.inputs_size(), " inputs came with ", raw, " raw contents");
  }
  // A model's next version may have other inputs, so names that it lacks must not go by position.
  const bool needs_names = model.graph && op.inputs.size() > 1;
  const bool by_name = std::ranges::any_of(request.inputs(), [&](const auto& input) {
    return needs_names ? !input.name().empty() : PositionOf(op, input.name()).has_value();
  });
  if (!by_name) RETURN_IF_ERROR(CheckNotMisspelt(op, request));
  for (int i = 0; i < request.inputs_size(); ++i) {
    const std::string& name = request.inputs(i).name();
    const std::optional<size_t> position = by_name ? PositionOf(op, name) : i;
    if (!position) {
      const auto append = [](std::string* out, const auto& def) { absl::StrAppend(out, def.name); };
      return InvalidArgument(op.name, " has no input ", Quote(name), "; its inputs are ",
                             absl::StrJoin(op.inputs, ", ", append));
    }
    spec.inputs.resize(std::max(spec.inputs.size(), *position + 1));
    const absl::Status status = DecodeInput(request, i, spec.inputs[*position]);
    if (!status.ok()) return WithContext("input " + Quote(name), status);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<size_t>> DecodeOutputs(const Operator& op,
                                                  const ModelInferRequest& request) {
  std::vector<size_t> positions;
  for (const auto& output : request.outputs()) {
    RETURN_IF_ERROR(CheckNoExtension(output.parameters()));
    const std::optional<size_t> position = OutputPositionOf(op, output.name());
    if (!position) {
      return InvalidArgument(op.name, " has no output ", Quote(output.name()), "; its outputs are ",
                             op.variadic_outputs ? absl::StrCat(OutputName(op, 0), ", ",
                                                                OutputName(op, 1), " and so on")
                                                 : absl::StrJoin(op.outputs, ", "));
    }
    if (std::ranges::count(positions, *position) > 0) {
      return InvalidArgument("output ", output.name(), " was asked for twice");
    }
    positions.push_back(*position);
  }
  return positions;
}

// The part of a request that only the spec's callee gives a meaning.
absl::Status DecodeTensors(ModelInferRequest& request, CallSpec& spec, InferEcho& echo) {
  const InferenceModel model(*spec.callee, DType::kFloat32);
  echo.version = model.version;
  echo.op = spec.callee->op;
  if (model.graph) {
    echo.graph = model.graph->composite;
    // So that an input that did not come is reported by its name.
    spec.inputs.resize(echo.graph->inputs.size());
  }
  RETURN_IF_ERROR(DecodeInputs(model, request, spec));
  ASSIGN_OR_RETURN(echo.outputs, DecodeOutputs(*model.op, request));
  if (echo.graph) {
    for (size_t position : echo.outputs)
      spec.output_names.push_back(echo.graph->outputs[position].name);
    return DecodeCarries(request.parameters(), *echo.graph, spec);
  }
  spec.step.reset();
  if (!echo.outputs.empty()) {
    spec.outputs = static_cast<int64_t>(std::ranges::max(echo.outputs)) + 1;
  } else if (!model.op->variadic_outputs && !request.parameters().contains("outputs")) {
    spec.outputs = std::ssize(model.op->outputs);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status DecodeInference(ServerCore& core, const std::string& caller,
                             ModelInferRequest& request, CallSpec& spec, InferEcho& echo) {
  RETURN_IF_ERROR(CheckEcho("the model's name", request.model_name()));
  RETURN_IF_ERROR(CheckEcho("the id", request.id()));
  echo = {.model = request.model_name(), .id = request.id()};
  ASSIGN_OR_RETURN(const InferenceName name,
                   InferenceName::Parse(request.model_name(), request.model_version()));
  spec.op = name.key;
  spec.caller = caller;
  spec.takes_only_tensors = true;
  RETURN_IF_ERROR(DecodeSequence(request.parameters(), spec));
  absl::StatusOr<Callee> callee = FindCallee(core, spec);
  if (!IsNotLoaded(callee.status())) RETURN_IF_ERROR(callee.status());
  const bool is_graph = !callee.ok() || callee->graph;
  RETURN_IF_ERROR(CheckCounts(request.inputs_size(), request.parameters_size()));
  RETURN_IF_ERROR(CheckAttributesLength(TextBytesOf(request.parameters())));
  for (const auto& [key, parameter] : request.parameters()) {
    const absl::Status status = DecodeParameter(key, parameter, is_graph, spec);
    if (!status.ok()) return WithContext("parameter " + Quote(key), status);
  }
  if (callee.ok()) {
    spec.callee = std::make_shared<const Callee>(*std::move(callee));
    return DecodeTensors(request, spec, echo);
  }
  const auto rest = std::make_shared<ModelInferRequest>(std::move(request));
  spec.finish_decoding = [rest, &echo](CallSpec& later) {
    return DecodeTensors(*rest, later, echo);
  };
  return absl::OkStatus();
}

}  // namespace opkiln

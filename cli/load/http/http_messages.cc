#include "cli/load/http/http_messages.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "cli/common/tensors/description.h"
#include "kernels/tensor/element.h"
#include "kernels/tensor/layout.h"
#include "kernels/tensor/status.h"
#include "nlohmann/json.hpp"

namespace opkiln::cli::load {
namespace {

using Tree = nlohmann::json;

// The library throws if a key is absent or of another type.
template <typename Reader>
auto ReadAnswer(Reader read) -> decltype(read()) {
  try {
    return read();
  } catch (const Tree::exception& error) {
    return absl::InternalError(absl::StrCat("the server's answer is malformed: ", error.what()));
  }
}

absl::StatusOr<Tree> ParametersOf(const Call& call) {
  Tree parameters{{"binary_data_output", true}, {"outputs", call.outputs}};
  for (const auto& [name, value] : call.attrs) {
    const auto set = [&, &key = name](const auto& held) {
      if constexpr (std::is_constructible_v<Tree, decltype(held)>) parameters[key] = held;
    };
    std::visit(set, value);
    if (!parameters.contains(name))
      return InvalidArgument("HTTP cannot carry the attribute ", name, ", which is a tensor");
    // JSON has no infinity, but the protocol reads numbers from text.
    if (!parameters[name].is_string() && absl::StrContains(parameters[name].dump(), "null"))
      parameters[name] = ToString(value);
  }
  if (!call.soc.empty()) parameters["soc"] = call.soc;
  if (!call.engine.empty()) parameters["engine"] = call.engine;
  if (call.out_dtype) parameters["out_dtype"] = std::string(Name(*call.out_dtype));
  if (call.exact) parameters["exact"] = true;
  return parameters;
}

Tree EntryOf(const Tensor& input, const std::string& name) {
  const TensorDesc& desc = input.desc;
  Tree entry{{"name", name},
             {"datatype", DatatypeName(desc.dtype)},
             {"shape", std::vector(desc.shape.begin(), desc.shape.end())},
             {"parameters", {{"binary_data_size", input.data.size()}}}};
  if (desc.format == Format::kNd) return entry;
  const TensorDesc original = Original(desc);
  entry["parameters"].update({{"format", std::string(Name(desc.format))},
                              {"ori_format", std::string(Name(original.format))},
                              {"ori_shape", ToString(original.shape)}});
  return entry;
}

Shape ShapeIn(const Tree& sizes) {
  const auto list = sizes.get<std::vector<int64_t>>();
  return {list.begin(), list.end()};
}

absl::StatusOr<TensorDesc> DescIn(const Tree& output) {
  TensorDesc desc{.shape = ShapeIn(output.at("shape"))};
  ASSIGN_OR_RETURN(desc.dtype, ParseDType(output.at("datatype").get<std::string>()));
  if (const Tree& layout = output.at("parameters"); layout.contains("format")) {
    ASSIGN_OR_RETURN(desc.format, ParseFormat(layout.at("format").get<std::string>()));
    if (!IsBlocked(desc.format)) return desc;
    ASSIGN_OR_RETURN(desc.ori_format, ParseFormat(layout.at("ori_format").get<std::string>()));
    ASSIGN_OR_RETURN(desc.ori_shape, ParseShape(layout.at("ori_shape").get<std::string>()));
  }
  return desc;
}

}  // namespace

absl::StatusOr<std::string> HeadOfRequest(const Call& call, const std::vector<GraphInput>& listed) {
  Tree head{{"inputs", Tree::array()}};
  ASSIGN_OR_RETURN(head["parameters"], ParametersOf(call));
  const bool by_name = call.inputs.size() <= listed.size();
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const std::optional<Tensor>& input = call.inputs[i];
    if (!input) continue;
    if (input->kind != Tensor::Kind::kTensor || (!by_name && head["inputs"].size() != i))
      return InvalidArgument("HTTP cannot carry input ", i, ": it is no tensor, or follows a gap");
    head["inputs"].push_back(EntryOf(*input, by_name ? listed[i].name : ""));
  }
  for (const std::string& name : call.output_names) head["outputs"].push_back({{"name", name}});
  return head.dump(-1, ' ', false, Tree::error_handler_t::replace);
}

absl::StatusOr<Result> ResultIn(const Buffer& body, size_t json_bytes) {
  return ReadAnswer([&]() -> absl::StatusOr<Result> {
    int64_t offset = static_cast<int64_t>(std::min<size_t>(json_bytes, body.size()));
    const auto* text = reinterpret_cast<const char*>(body.data());
    const Tree head = Tree::parse(text, text + offset);
    Result result;
    result.stats.graph = head.value(Tree::json_pointer("/parameters/graph"), "");
    for (const Tree& output : head.at("outputs")) {
      ASSIGN_OR_RETURN(const TensorDesc desc, DescIn(output));
      RETURN_IF_ERROR(Validate(desc));
      if (desc.bytes() > body.size() - offset)
        return absl::InternalError("the server's answer lacks some bytes of its outputs");
      result.outputs.push_back({desc, body.Slice(offset, desc.bytes())});
      offset += desc.bytes();
    }
    return result;
  });
}

absl::StatusOr<std::vector<GraphInput>> InputsInConfig(const std::string& body) {
  return ReadAnswer([&]() -> absl::StatusOr<std::vector<GraphInput>> {
    const Tree config = Tree::parse(body);
    const Tree parameters = config.value("parameters", Tree::object());
    std::vector<GraphInput> inputs;
    for (const Tree& listed : config.at("input")) {
      GraphInput& input = inputs.emplace_back(GraphInput{listed.at("name").get<std::string>()});
      const auto type = listed.at("data_type").get<std::string>();
      ASSIGN_OR_RETURN(input.dtype, ParseDType(absl::StripPrefix(type, "TYPE_")));
      input.shape = ShapePattern{ShapeIn(listed.at("dims"))};
      if (const auto axes = parameters.find("axes:" + input.name); axes != parameters.end())
        input.shape->names = absl::StrSplit(axes->at("string_value").get<std::string>(), '\n');
    }
    return inputs;
  });
}

std::string ErrorIn(const std::string& body, int64_t status) {
  const Tree answer = Tree::parse(body, nullptr, /*allow_exceptions=*/false);
  if (answer.contains("error") && answer["error"].is_string()) return answer["error"];
  return absl::StrCat("the server answered with HTTP's status ", status);
}

}  // namespace opkiln::cli::load

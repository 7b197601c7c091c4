#include "cli/check/python_host.h"

#include "cli/common/tensors/description.h"
#include "kernels/tensor/status.h"

namespace opkiln::cli::check {
namespace {

using json_reader::Json;

Json Describe(const CaseTensor& tensor) {
  const TensorDesc& desc = tensor.desc;
  Json json{{"dtype", std::string(Name(desc.dtype))},
            {"shape", desc.shape},
            {"format", std::string(Name(desc.format))},
            {"has_shape", tensor.has_shape},
            {"written_format", std::string(Name(tensor.written_format))}};
  if (!IsBlocked(desc.format)) return json;
  json["ori_shape"] = desc.ori_shape;
  json["written_ori_shape"] = tensor.written_ori_shape;
  json["ori_format"] = std::string(Name(desc.ori_format));
  return json;
}

// The case's tensors, and the attributes in their order.
Json Describe(const Case& each, const std::vector<CaseAttribute>& attributes) {
  Json json{{"inputs", Json::array()}, {"outputs", Json::array()}, {"attributes", Json::array()}};
  for (const auto& input : each.inputs) json["inputs"].push_back(input ? Describe(*input) : Json());
  for (const CaseTensor& output : each.outputs) json["outputs"].push_back(Describe(output));
  for (const CaseAttribute& attribute : attributes) {
    json["attributes"].push_back(Json::array({attribute.name, attribute.json}));
  }
  return json;
}

Json Describe(const ExpectFunction& function) {
  return {{"file", function.file}, {"function", function.name}, {"op", function.subject.op}};
}

}  // namespace

absl::StatusOr<std::vector<std::string>> PythonHost::ListOperators() {
  if (!options_.files.empty()) RETURN_IF_ERROR(EnsureStarted());
  return operators_;
}

absl::StatusOr<PythonHost::Traced> PythonHost::Trace(const Invocation& invocation,
                                                     const Case& tensors, const std::string& soc,
                                                     const std::string& engine) {
  RETURN_IF_ERROR(EnsureStarted());
  Json request = Describe(tensors, invocation.attributes);
  request.update({{"do", "trace"}, {"op", invocation.op}, {"soc", soc}, {"engine", engine}});
  ASSIGN_OR_RETURN(Json answer, Ask(invocation.op, request));
  const Json& text = answer["graph"];
  ASSIGN_OR_RETURN(Graph graph, Graph::FromJson(text.is_string() ? text.get<std::string>() : ""));
  Traced traced{std::move(graph), answer["takes_stored"] == true};
  for (const auto& [node, place] : answer["places"].items()) {
    if (place.is_string()) traced.places[node] = place;
  }
  return traced;
}

absl::Status PythonHost::Find(const ExpectFunction& function) {
  RETURN_IF_ERROR(EnsureStarted());
  Json request = Describe(function);
  request["do"] = "find";
  return Ask(function.text, request).status();
}

absl::StatusOr<std::vector<Tensor>> PythonHost::Expect(const Case& each, const Inputs& inputs) {
  RETURN_IF_ERROR(EnsureStarted());
  if (!each.expect) return absl::InternalError("the case has no calc_expect_func_file");
  Json request = Describe(each, each.expect->subject.attributes);
  request.update(Describe(*each.expect));
  request["do"] = "expect";
  std::vector<Buffer> elements;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<Tensor>& input = inputs[i];
    if (!input) continue;
    request["inputs"][i]["bytes"] = input->data.size();
    elements.push_back(input->data);
  }
  ASSIGN_OR_RETURN(Json answer, Ask(each.expect->text, request, elements));
  std::vector<Tensor> answers;
  for (const Json& description : answer["outputs"]) {
    absl::StatusOr<Tensor> tensor = ReadTensor(description);
    if (!tensor.ok()) {
      process_.reset();  // The rest of this answer must not pass for the next one.
      return WithContext(each.expect->text, tensor.status());
    }
    answers.push_back(*std::move(tensor));
  }
  if (answers.size() == each.outputs.size()) return answers;
  return absl::InternalError("Python answered with another number of outputs");
}

absl::Status PythonHost::EnsureStarted() {
  if (process_) return absl::OkStatus();
  ASSIGN_OR_RETURN(process_, PythonProcess::Start(options_.python));
  const ClientOptions& client = options_.client;
  const Json access{{"token", client.token},
                    {"tls", client.tls},
                    {"root_cert", client.root_cert},
                    {"client_cert", client.client_cert},
                    {"client_key", client.client_key}};
  absl::StatusOr<Json> answer = Ask("--operators", {{"do", "start"},
                                                    {"files", options_.files},
                                                    {"target", options_.target},
                                                    {"access", access}});
  if (!answer.ok()) {
    process_.reset();
    return answer.status();
  }
  operators_.clear();
  for (const Json& name : (*answer)["operators"]) {
    if (name.is_string()) operators_.push_back(name);
  }
  process_->SetTimeout(client.timeout);
  return absl::OkStatus();
}

absl::StatusOr<Json> PythonHost::Ask(absl::string_view subject, const Json& request,
                                     absl::Span<const Buffer> elements) {
  const absl::StatusOr<std::string> line =
      process_->Exchange(request.dump(-1, ' ', false, Json::error_handler_t::replace), elements);
  Json answer = Json::parse(line.value_or(""), nullptr, /*allow_exceptions=*/false);
  if (!answer.is_object()) {
    process_.reset();  // A late answer must not pass for the next one.
    return WithContext(subject, line.ok() ? absl::InternalError("Python answered " + Quote(*line))
                                          : line.status());
  }
  if (answer["error"].is_string()) return InvalidArgument(answer["error"].get<std::string>());
  return answer;
}

absl::StatusOr<Tensor> PythonHost::ReadTensor(const Json& description) {
  ASSIGN_OR_RETURN(TensorDesc desc, ParseDesc(json_reader::TextOf(description)));
  ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(std::move(desc)));
  RETURN_IF_ERROR(process_->Read(tensor.data));
  return tensor;
}

}  // namespace opkiln::cli::check

#include "service/http/response.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "kernels/tensor/element.h"
#include "kernels/tensor/number.h"
#include "kernels/tensor/status.h"
#include "nlohmann/json.hpp"
#include "service/device/rejection.h"

namespace opkiln::http {
namespace {

using Json = nlohmann::ordered_json;
using ParameterMap = google::protobuf::Map<std::string, inference::InferParameter>;

// A name or a message may hold any bytes.
std::string TextOf(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

unsigned CodeOf(const absl::Status& failure) {
  using absl::StatusCode;
  switch (failure.code()) {
    case StatusCode::kInvalidArgument:
    case StatusCode::kFailedPrecondition:
    case StatusCode::kOutOfRange:
      return 400;
    case StatusCode::kUnauthenticated:
      return 401;
    case StatusCode::kPermissionDenied:
      return 403;
    case StatusCode::kNotFound:
      return 404;
    case StatusCode::kAborted:
    case StatusCode::kAlreadyExists:
      return 409;
    case StatusCode::kResourceExhausted:
      if (RetryAfterMs(failure) > 0) return 429;
      return RejectionOf(failure).value_or(Rejection::kTooLarge) == Rejection::kTooLarge ? 413
                                                                                         : 507;
    case StatusCode::kUnimplemented:
      return 501;
    case StatusCode::kCancelled:
    case StatusCode::kUnavailable:
      return 503;
    case StatusCode::kDeadlineExceeded:
      return 504;
    default:
      return 500;
  }
}

bool FlagOf(const ParameterMap& parameters, const char* name, bool otherwise) {
  const auto found = parameters.find(name);
  return found != parameters.end() ? found->second.bool_param() || found->second.int64_param() != 0
                                   : otherwise;
}

// A response has only texts and integers.
Json ToJson(const ParameterMap& parameters) {
  std::map<std::string, Json> sorted;
  for (const auto& [name, parameter] : parameters) {
    sorted[name] = parameter.has_string_param() ? Json(parameter.string_param())
                                                : Json(parameter.int64_param());
  }
  return sorted;
}

// JSON has no words for what is not finite. These are Triton's, Python's and JavaScript's.
std::string FormatValue(DType dtype, const std::byte* element) {
  const double value = ToDouble(LoadNumber(dtype, element));
  if (dtype == DType::kBool) return value != 0 ? "true" : "false";
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  // The shortest text of a 16-bit float takes ten times as long to find as that of its float32.
  const auto single = static_cast<float>(value);
  std::string text =
      kHalfFloats.Contains(dtype)
          ? FormatElement(DType::kFloat32, reinterpret_cast<const std::byte*>(&single))
          : FormatElement(dtype, element);
  // Readers would take "-0" for the integer 0, and a long run of digits for one that overflows.
  if (IsFloat(dtype) && text.find_first_of(".e") == std::string::npos) text += ".0";
  return text;
}

// Ends an object's text with one more key, whose value is still to come.
void Reopen(std::string& text, const Json& object, absl::string_view key) {
  text += TextOf(object);
  text.back() = ',';
  absl::StrAppend(&text, "\"", key, "\":");
}

void AppendData(DType dtype, const Buffer& contents, std::string& text) {
  text += '[';
  for (int64_t offset = 0; offset < contents.size(); offset += SizeOf(dtype)) {
    if (offset > 0) text += ',';
    text += FormatValue(dtype, contents.data() + offset);
  }
  text += ']';
}

}  // namespace

Response JsonResponse(const Json& json) {
  return {.headers = {{"Content-Type", "application/json"}},
          .body = {Buffer::FromString(TextOf(json) + "\n")}};
}

Response ErrorResponse(const absl::Status& failure) {
  Response response = JsonResponse({{"error", std::string(Abridged(failure).message())}});
  response.code = CodeOf(failure);
  response.headers.emplace_back("opkiln-code", absl::StatusCodeToString(failure.code()));
  if (absl::IsUnauthenticated(failure)) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (RetryAfterMs(failure) > 0) response.headers.emplace_back("Retry-After", "1");
  return response;
}

BinaryOutputs::BinaryOutputs(const inference::ModelInferRequest& request)
    : others_(FlagOf(request.parameters(), "binary_data_output", false)) {
  for (const auto& output : request.outputs())
    asked_.push_back(FlagOf(output.parameters(), "binary_data", others_));
}

// The elements are written straight into the text, since a tree of them would take ten times more.
Response InferResponse(const InferResult& result, const BinaryOutputs& binary) {
  const inference::ModelInferResponse& message = result.response;
  Json head{{"model_name", message.model_name()}, {"model_version", message.model_version()}};
  if (!message.id().empty()) head["id"] = message.id();
  head["parameters"] = ToJson(message.parameters());
  std::string text;
  Reopen(text, head, "outputs");
  text += '[';
  std::vector<Buffer> raw;
  for (int i = 0; i < message.outputs_size(); ++i) {
    const auto& output = message.outputs(i);
    Json entry{{"name", output.name()},
               {"datatype", output.datatype()},
               {"shape", std::vector<int64_t>(output.shape().begin(), output.shape().end())}};
    if (!output.parameters().empty()) entry["parameters"] = ToJson(output.parameters());
    if (i > 0) text += ',';
    if (binary.Has(i)) {
      entry["parameters"]["binary_data_size"] = raw.emplace_back(result.contents[i]).size();
      text += TextOf(entry);
      continue;
    }
    Reopen(text, entry, "data");
    AppendData(*ParseDType(output.datatype()), result.contents[i], text);
    text += '}';
  }
  text += raw.empty() ? "]}\n" : "]}";
  Response response{.headers = {{"Content-Type", "application/json"}}};
  if (!raw.empty()) {
    response.headers = {{"Content-Type", "application/octet-stream"},
                        {kJsonLengthHeader, absl::StrCat(text.size())}};
  }
  response.body = std::move(raw);
  response.body.insert(response.body.begin(), Buffer::FromString(std::move(text)));
  return response;
}

}  // namespace opkiln::http

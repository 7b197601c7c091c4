#include "service/http/json_request.h"

#include <simdjson.h>

#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "kernels/tensor/element.h"
#include "kernels/tensor/status.h"
#include "kernels/tensor/text_file.h"
#include "proto/limits.h"
#include "service/device/rejection.h"
#include "service/request/checks.h"

namespace opkiln::http {
namespace {

namespace json = simdjson::ondemand;
using inference::InferParameter;
using inference::ModelInferRequest;
using Parameters = google::protobuf::Map<std::string, InferParameter>;

// Above any rank, so that the usual check names a shape's fault.
constexpr int kMostAxes = 64;

// A scalar as it is written, or the first character of a list or an object. The library refuses
// NaN and Infinity as numbers, but Python writes them and Triton reads them.
absl::string_view TokenOf(json::value value) {
  const std::string_view token = value.raw_json_token();
  return absl::StripTrailingAsciiWhitespace({token.data(), token.size()});
}

bool StartsWith(json::value value, char first) { return value.raw_json_token().starts_with(first); }

absl::Status Expected(absl::string_view what, json::value value) {
  return InvalidArgument("expected ", what, ", but found ", Quote(TokenOf(value)));
}

absl::Status ReadText(json::value value, std::string* text) {
  if (!StartsWith(value, '"')) return Expected("a string", value);
  *text = std::string_view(value.get_string());
  return absl::OkStatus();
}

// Calls `read` with each key and its value. A null is as good as absent.
template <typename Reader>
absl::Status ReadFields(json::object& object, Reader read) {
  for (json::field field : object) {
    const std::string key(std::string_view(field.unescaped_key()));
    if (TokenOf(field.value()) == "null") continue;
    const absl::Status status = read(key, field.value());
    if (!status.ok()) return WithContext(Quote(key), status);
  }
  return absl::OkStatus();
}

template <typename Reader>
absl::Status ReadObject(json::value value, Reader read) {
  if (!StartsWith(value, '{')) return Expected("an object", value);
  json::object object = value.get_object();
  return ReadFields(object, read);
}

template <typename Reader>
absl::Status ReadList(json::value value, int most_items, Reader read) {
  if (!StartsWith(value, '[')) return Expected("a list", value);
  int count = 0;
  for (const json::value item : value.get_array()) {
    RETURN_IF_ERROR(CheckLimit("it", ++count, most_items, "items"));
    RETURN_IF_ERROR(read(item));
  }
  return absl::OkStatus();
}

absl::Status ReadParameter(json::value value, InferParameter& parameter) {
  const absl::string_view token = TokenOf(value);
  if (StartsWith(value, '"')) return ReadText(value, parameter.mutable_string_param());
  if (token == "[" || token == "{") {
    *parameter.mutable_string_param() = std::string_view(simdjson::to_json_string(value));
  } else if (token == "true" || token == "false") {
    parameter.set_bool_param(token == "true");
  } else if (int64_t integer = 0; absl::SimpleAtoi(token, &integer)) {
    parameter.set_int64_param(integer);
  } else if (uint64_t large = 0; absl::SimpleAtoi(token, &large)) {
    parameter.set_uint64_param(large);
  } else if (double real = 0; absl::SimpleAtod(token, &real)) {
    parameter.set_double_param(real);
  } else {
    return Expected("a value", value);
  }
  return absl::OkStatus();
}

absl::Status ReadParameters(json::value value, Parameters& parameters) {
  return ReadObject(value, [&](const std::string& name, json::value item) {
    RETURN_IF_ERROR(CheckCounts(0, static_cast<int>(parameters.size())));
    return ReadParameter(item, parameters[name]);
  });
}

absl::Status ReadShape(json::value value, ModelInferRequest::InferInputTensor& tensor) {
  tensor.clear_shape();
  return ReadList(value, kMostAxes, [&](json::value item) {
    int64_t size = 0;
    if (!absl::SimpleAtoi(TokenOf(item), &size)) return Expected("a size", item);
    tensor.add_shape(size);
    return absl::OkStatus();
  });
}

class RequestReader {
 public:
  RequestReader(absl::string_view binary, ModelInferRequest& request)
      : binary_(binary), request_(request) {}

  absl::Status Read(json::object object) {
    bool has_inputs = false;
    RETURN_IF_ERROR(ReadFields(object, [&](const std::string& key, json::value value) {
      if (key == "id") return ReadText(value, request_.mutable_id());
      if (key == "parameters") return ReadParameters(value, *request_.mutable_parameters());
      if (key == "outputs")
        return ReadList(value, kMostInputs, [this](json::value item) { return ReadOutput(item); });
      if (key != "inputs") return absl::OkStatus();
      if (std::exchange(has_inputs, true)) return InvalidArgument("it came twice");
      return ReadList(value, kMostInputs, [this](json::value item) { return ReadInput(item); });
    }));
    if (!has_inputs) {
      return InvalidArgument(R"(the request has no "inputs"; it is like {"inputs": [{"name": "x",)",
                             R"( "datatype": "FP32", "shape": [2], "data": [1, 2]}]})");
    }
    if (binary_.empty()) return absl::OkStatus();
    return InvalidArgument(binary_.size(), " bytes of the body belong to no input");
  }

 private:
  absl::Status ReadOutput(json::value value) {
    auto& output = *request_.add_outputs();
    return ReadObject(value, [&](const std::string& key, json::value item) {
      if (key == "name") return ReadText(item, output.mutable_name());
      return key == "parameters" ? ReadParameters(item, *output.mutable_parameters())
                                 : absl::OkStatus();
    });
  }

  absl::Status ReadInput(json::value value) {
    if (!StartsWith(value, '{')) return Expected("an object", value);
    json::object object = value.get_object();
    auto& tensor = *request_.add_inputs();
    bool has_shape = false;
    bool has_data = false;
    absl::Status status = ReadFields(object, [&](const std::string& key, json::value item) {
      has_shape |= key == "shape";
      has_data |= key == "data";
      if (key == "name") return ReadText(item, tensor.mutable_name());
      if (key == "datatype") return ReadText(item, tensor.mutable_datatype());
      if (key == "shape") return ReadShape(item, tensor);
      return key == "parameters" ? ReadParameters(item, *tensor.mutable_parameters())
                                 : absl::OkStatus();
    });
    if (!has_shape) status.Update(InvalidArgument(R"(it has no "shape")"));
    if (tensor.datatype().empty()) status.Update(InvalidArgument(R"(it has no "datatype")"));
    // The data may come before its datatype, so it is read last.
    if (status.ok()) status = has_data ? ReadData(object, tensor) : TakeBinary(tensor);
    return status.ok() ? status : WithContext(Quote(tensor.name()), status);
  }

  absl::Status TakeBinary(const ModelInferRequest::InferInputTensor& tensor) {
    std::string& contents = *request_.add_raw_input_contents();
    // Decoding refuses that extension by its name.
    if (tensor.parameters().contains("shared_memory_region")) return absl::OkStatus();
    const auto given = tensor.parameters().find("binary_data_size");
    if (given == tensor.parameters().end() || !given->second.has_int64_param())
      return InvalidArgument(R"(it has no "data", and no parameter "binary_data_size")");
    const int64_t size = given->second.int64_param();
    if (size < 0 || size > std::ssize(binary_)) {
      return InvalidArgument("its binary_data_size is ", size, ", but ", binary_.size(),
                             " bytes are left after Inference-Header-Content-Length");
    }
    contents.assign(binary_.data(), size);
    binary_.remove_prefix(size);
    return absl::OkStatus();
  }

  absl::Status ReadData(json::object& object, const ModelInferRequest::InferInputTensor& tensor) {
    if (tensor.parameters().contains("binary_data_size"))
      return InvalidArgument(R"(it has both "data" and a binary_data_size)");
    TensorDesc desc{.shape = Shape(tensor.shape().begin(), tensor.shape().end())};
    ASSIGN_OR_RETURN(desc.dtype, ParseDType(tensor.datatype()));
    RETURN_IF_ERROR(Validate(desc));
    if ((decoded_bytes_ += desc.bytes()) > wire::kMaxMessageBytes) {
      return Reject(Rejection::kTooLarge, absl::StrCat("the inputs of a request may take ",
                                                       FormatBytes(wire::kMaxMessageBytes)));
    }
    std::string& contents = *request_.add_raw_input_contents();
    object.reset().value();
    int64_t count = 0;
    RETURN_IF_ERROR(ReadElements(object["data"], desc, /*depth=*/0, count, contents));
    if (count == desc.elements()) return absl::OkStatus();
    return InvalidArgument(ToString(desc), " needs ", desc.elements(), " values, but ", count,
                           " came");
  }

  // The contents grow with what has come, so that a shape alone takes no memory.
  static absl::Status ReadElements(json::value value, const TensorDesc& desc, int depth,
                                   int64_t& count, std::string& contents) {
    if (StartsWith(value, '[')) {
      RETURN_IF_ERROR(CheckLimit("its data", depth, kMostAxes, "levels"));
      for (const json::value item : value.get_array())
        RETURN_IF_ERROR(ReadElements(item, desc, depth + 1, count, contents));
      return absl::OkStatus();
    }
    std::array<std::byte, sizeof(double)> element{};
    RETURN_IF_ERROR(ParseElement(TokenOf(value), desc.dtype, element.data()));
    if (std::ssize(contents) < desc.bytes())
      contents.append(reinterpret_cast<const char*>(element.data()), SizeOf(desc.dtype));
    ++count;
    return absl::OkStatus();
  }

  absl::string_view binary_;
  ModelInferRequest& request_;
  int64_t decoded_bytes_ = 0;
};

}  // namespace

absl::Status ParseInferRequest(absl::string_view body, std::optional<size_t> json_bytes,
                               ModelInferRequest& request) {
  if (json_bytes > body.size()) {
    return InvalidArgument("Inference-Header-Content-Length is ", *json_bytes,
                           ", but the body has ", body.size(), " bytes");
  }
  const absl::string_view head = body.substr(0, json_bytes.value_or(body.size()));
  absl::StatusOr<std::string> text = DecodeText(std::string(head));
  if (!text.ok()) return WithContext("the request is not JSON", text.status());
  text->reserve(text->size() + simdjson::SIMDJSON_PADDING);
  try {
    json::parser parser;
    json::document document = parser.iterate(*text);
    RETURN_IF_ERROR(RequestReader(body.substr(head.size()), request).Read(document.get_object()));
    const bool has_more = document.current_location().error() == simdjson::SUCCESS;
    return has_more ? InvalidArgument("the request goes on after its JSON") : absl::OkStatus();
  } catch (const simdjson::simdjson_error& error) {
    return InvalidArgument("the request is not a JSON object: ", error.what());
  }
}

}  // namespace opkiln::http

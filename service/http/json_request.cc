#include "service/http/json_request.h"

#include <simdjson.h>

#include <array>
#include <set>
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

// These lie above the protocol's own limits, whose checks have more to say.
constexpr int kMostAxes = 64;
constexpr int kMostKeys = 1024;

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

absl::Status NoneOf(absl::string_view keys) { return InvalidArgument("the keys here are ", keys); }

absl::Status ReadText(json::value value, std::string* text) {
  if (!StartsWith(value, '"')) return Expected("a string", value);
  *text = std::string_view(value.get_string());
  return absl::OkStatus();
}

// Calls `read` with each key and its value. A null is as good as absent.
template <typename Reader>
absl::Status ReadFields(json::object& object, Reader read) {
  std::set<std::string> keys;
  for (json::field field : object) {
    const std::string key(std::string_view(field.unescaped_key()));
    if (!keys.insert(key).second) return InvalidArgument(Quote(key), " came twice");
    RETURN_IF_ERROR(CheckLimit("an object", std::ssize(keys), kMostKeys, "keys"));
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
    return ReadParameter(item, parameters[name]);
  });
}

absl::Status ReadShape(json::value value, ModelInferRequest::InferInputTensor& tensor) {
  tensor.clear_shape();
  return ReadList(value, kMostAxes, [&](json::value item) {
    int64_t size = 0;
    if (!ParseElement(TokenOf(item), DType::kInt64, reinterpret_cast<std::byte*>(&size)).ok())
      return Expected("a size", item);
    tensor.add_shape(size);
    return absl::OkStatus();
  });
}

absl::Status AppendElement(json::value value, DType dtype, std::string& contents) {
  std::array<std::byte, sizeof(double)> element{};
  RETURN_IF_ERROR(ParseElement(TokenOf(value), dtype, element.data()));
  contents.append(reinterpret_cast<const char*>(element.data()), SizeOf(dtype));
  return absl::OkStatus();
}

// A list has either a list for each index of `axis`, or all the values from that axis on. Any other
// nesting is of another shape, such as an image with its channels last. The contents grow with what
// has come, so that a shape alone takes no memory.
absl::Status ReadElements(json::value list, const TensorDesc& desc, int axis,
                          std::string& contents) {
  const int64_t values = NumElements(Shape(desc.shape.begin() + axis, desc.shape.end()));
  int64_t count = 0;
  bool is_nested = false;
  for (const json::value item : list.get_array()) {
    if (count++ == 0) is_nested = StartsWith(item, '[') && axis < std::ssize(desc.shape);
    if (is_nested != StartsWith(item, '['))
      return InvalidArgument("its data is not nested as ", ToString(desc.shape), " is");
    if (count > (is_nested ? desc.shape[axis] : values)) continue;
    RETURN_IF_ERROR(is_nested ? ReadElements(item, desc, axis + 1, contents)
                              : AppendElement(item, desc.dtype, contents));
  }
  const int64_t wanted = is_nested ? desc.shape[axis] : values;
  if (count == wanted) return absl::OkStatus();
  return InvalidArgument(ToString(desc), " needs ", wanted, is_nested ? " lists" : " values",
                         axis > 0 ? absl::StrCat(" in each list of depth ", axis) : "", ", but ",
                         count, " came");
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
      // KServe's clients repeat what the path says.
      if (std::string same; key == "model_name" || key == "model_version")
        return ReadText(value, &same);
      if (key != "inputs") return NoneOf("inputs, outputs, parameters and id");
      has_inputs = true;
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
                                 : NoneOf("name and parameters");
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
      if (key == "data") return absl::OkStatus();
      if (key == "name") return ReadText(item, tensor.mutable_name());
      if (key == "datatype") return ReadText(item, tensor.mutable_datatype());
      if (key == "shape") return ReadShape(item, tensor);
      return key == "parameters" ? ReadParameters(item, *tensor.mutable_parameters())
                                 : NoneOf("name, datatype, shape, data and parameters");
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
    decoded_bytes_ += desc.bytes();
    if (decoded_bytes_ > wire::kMaxMessageBytes) {
      return Reject(Rejection::kTooLarge, absl::StrCat("the inputs of a request may take ",
                                                       FormatBytes(wire::kMaxMessageBytes)));
    }
    std::string& contents = *request_.add_raw_input_contents();
    object.reset().value();
    json::value data = object["data"];
    if (StartsWith(data, '[')) return ReadElements(data, desc, /*axis=*/0, contents);
    return desc.elements() == 1 ? AppendElement(data, desc.dtype, contents)
                                : Expected("a list", data);
  }

  absl::string_view binary_;
  ModelInferRequest& request_;
  int64_t decoded_bytes_ = 0;
};

}  // namespace

absl::Status ParseInferRequest(absl::string_view body, size_t json_bytes,
                               ModelInferRequest& request) {
  if (json_bytes > body.size()) {
    return InvalidArgument("Inference-Header-Content-Length is ", json_bytes, ", but the body has ",
                           body.size(), " bytes");
  }
  constexpr const char* kHint =
      " Binary tensors need Inference-Header-Content-Length, and gzip needs Content-Encoding";
  const absl::string_view head = body.substr(0, json_bytes);
  absl::StatusOr<std::string> text = DecodeText(std::string(head));
  if (!text.ok())
    return InvalidArgument("the request is not JSON: ", text.status().message(), ".", kHint);
  text->reserve(text->size() + simdjson::SIMDJSON_PADDING);
  try {
    json::parser parser;
    json::document document = parser.iterate(*text);
    RETURN_IF_ERROR(RequestReader(body.substr(head.size()), request).Read(document.get_object()));
    const bool has_more = document.current_location().error() == simdjson::SUCCESS;
    return has_more ? InvalidArgument("the request goes on after its JSON.", kHint)
                    : absl::OkStatus();
  } catch (const simdjson::simdjson_error& error) {
    return InvalidArgument("the request is not a JSON object: ", error.what(), kHint);
  }
}

}  // namespace opkiln::http

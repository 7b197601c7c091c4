// The answers of the REST protocol.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "nlohmann/json_fwd.hpp"
#include "service/inference/response.h"

namespace opkiln::http {

inline constexpr const char* kJsonLengthHeader = "Inference-Header-Content-Length";

struct Response {
  unsigned code = 200;
  std::vector<std::pair<std::string, std::string>> headers;
  // Tensors are sent from where they are.
  std::vector<Buffer> body;
};

Response JsonResponse(const nlohmann::ordered_json& json);

// {"error": "…"}, with the status that suits the failure.
Response ErrorResponse(const absl::Status& failure);

// Which outputs are to follow the JSON as bytes, by Triton's binary extension.
class BinaryOutputs {
 public:
  explicit BinaryOutputs(const inference::ModelInferRequest& request);

  // `position` is among the outputs of the response.
  bool Has(size_t position) const { return position < asked_.size() ? asked_[position] : others_; }

 private:
  std::vector<bool> asked_;
  bool others_;
};

Response InferResponse(const InferResult& result, const BinaryOutputs& binary);

}  // namespace opkiln::http

// The Open Inference Protocol's REST form, apart from any HTTP library.
#pragma once

#include <functional>
#include <string>

#include "service/http/response.h"
#include "service/http/routes.h"
#include "service/inference/protocol.h"

namespace opkiln::http {

// A request whose body has come whole, or has been refused.
struct Request {
  Route route;
  RequestInfo info;
  std::string peer;
  // Why it is refused, if it is.
  absl::Status checked;
  std::string body;
  // The value of kJsonLengthHeader, or empty.
  std::string json_length;
  // Asks for room for so many bytes in all, outside the devices' budgets.
  std::function<absl::Status(int64_t bytes)> hold;
};

// Thread-safe. It blocks until it has the answer, and logs failures.
class RestService {
 public:
  RestService(ServerCore& core, InferenceProtocol& protocol, const Gate& gate)
      : core_(core), protocol_(protocol), gate_(gate) {}

  Response Answer(Request& request);

 private:
  Response Infer(Request& request);
  absl::Status Parse(const Request& request, inference::ModelInferRequest& message);
  // The body is the one input of the model, by Triton's raw binary form.
  absl::Status ParseRaw(const Request& request, inference::ModelInferRequest& message);
  absl::StatusOr<Response> Ask(const Request& request);

  ServerCore& core_;
  InferenceProtocol& protocol_;
  const Gate& gate_;
};

}  // namespace opkiln::http

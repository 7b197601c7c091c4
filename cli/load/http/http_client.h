// Calls a server over the REST form of the Open Inference Protocol.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "opkiln/client.h"

namespace opkiln::cli::load {

// Tensors travel as bytes, by Triton's binary extension. Each thread keeps a connection of its own.
// Thread-safe.
class HttpClient {
 public:
  // `target` is HOST:PORT, with or without http:// or https://.
  HttpClient(const std::string& target, ClientOptions options);

  // The inputs of a model or an operator, by whose names its calls then go.
  absl::StatusOr<std::vector<GraphInput>> Describe(const std::string& op);

  absl::StatusOr<Result> Execute(const Call& call) const;

 private:
  struct Reply {
    std::string body;
    // How much of the body is JSON.
    size_t json_bytes = 0;
  };

  // With a body it is a POST. `json_bytes` is as in Reply.
  absl::StatusOr<Reply> Send(const std::string& op, absl::string_view endpoint,
                             const std::string& body = "", size_t json_bytes = 0) const;

  const std::string url_;
  const ClientOptions options_;
  mutable std::mutex mutex_;
  std::map<std::string, std::vector<GraphInput>> inputs_;
};

bool IsUrl(absl::string_view target);

}  // namespace opkiln::cli::load

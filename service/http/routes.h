// The paths of the Open Inference Protocol's REST form.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace opkiln::http {

// Each is named as the RPC that it stands for.
enum class Endpoint : uint8_t {
  kServerLive,
  kServerReady,
  kServerMetadata,
  kModelReady,
  kModelMetadata,
  kModelConfig,
  kModelStatistics,
  kModelInfer,
  kRepositoryIndex,
  kRepositoryModelLoad,
  kRepositoryModelUnload,
};

struct Route {
  // `path` is unescaped, and has no query.
  static absl::StatusOr<Route> Match(absl::string_view path);

  bool needs_token() const { return endpoint > Endpoint::kServerReady; }

  Endpoint endpoint;
  // "GET" or "POST".
  absl::string_view method;
  // For the log: "ModelInfer".
  absl::string_view name;
  std::string model;
  std::string version;
};

}  // namespace opkiln::http

#include "service/http/routes.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/strings/str_split.h"
#include "kernels/tensor/status.h"

namespace opkiln::http {
namespace {

struct Pattern {
  absl::string_view method;
  absl::string_view path;
  absl::string_view name;
  Endpoint endpoint;
};

// MODEL stands for a name, which "versions" and a version may follow.
constexpr auto kPatterns = std::to_array<Pattern>({
    {"POST", "v2/models/MODEL/infer", "ModelInfer", Endpoint::kModelInfer},
    {"GET", "v2", "ServerMetadata", Endpoint::kServerMetadata},
    {"GET", "v2/health/live", "ServerLive", Endpoint::kServerLive},
    {"GET", "v2/health/ready", "ServerReady", Endpoint::kServerReady},
    {"GET", "v2/models/stats", "ModelStatistics", Endpoint::kModelStatistics},
    {"GET", "v2/models/MODEL", "ModelMetadata", Endpoint::kModelMetadata},
    {"GET", "v2/models/MODEL/ready", "ModelReady", Endpoint::kModelReady},
    {"GET", "v2/models/MODEL/config", "ModelConfig", Endpoint::kModelConfig},
    {"GET", "v2/models/MODEL/stats", "ModelStatistics", Endpoint::kModelStatistics},
    {"POST", "v2/repository/index", "RepositoryIndex", Endpoint::kRepositoryIndex},
    {"POST", "v2/repository/models/MODEL/load", "RepositoryModelLoad",
     Endpoint::kRepositoryModelLoad},
    {"POST", "v2/repository/models/MODEL/unload", "RepositoryModelUnload",
     Endpoint::kRepositoryModelUnload},
});

bool Fits(const Pattern& pattern, absl::Span<const absl::string_view> parts, Route& route) {
  for (const absl::string_view wanted : absl::StrSplit(pattern.path, '/')) {
    if (parts.empty() || (wanted != "MODEL" && wanted != parts.front())) return false;
    if (wanted == "MODEL") route.model = std::string(parts.front());
    parts.remove_prefix(1);
    if (wanted == "MODEL" && parts.size() >= 2 && parts.front() == "versions") {
      route.version = std::string(parts[1]);
      parts.remove_prefix(2);
    }
  }
  return parts.empty();
}

}  // namespace

absl::StatusOr<Route> Route::Match(absl::string_view path) {
  const std::vector<absl::string_view> parts = absl::StrSplit(path, '/', absl::SkipEmpty());
  for (const Pattern& pattern : kPatterns) {
    Route route{pattern.endpoint, pattern.method, pattern.name};
    if (Fits(pattern, parts, route)) return route;
  }
  for (const char* extension : {"systemsharedmemory", "cudasharedmemory", "trace", "logging"}) {
    if (std::ranges::count(parts, extension) > 0)
      return absl::UnimplementedError(absl::StrCat("this server lacks Triton's ", extension));
  }
  return absl::NotFoundError(absl::StrCat(
      "there is nothing at ", Quote(path),
      "; POST /v2/repository/index lists the models, GET /v2/models/NAME describes one, and POST "
      "/v2/models/NAME/infer calls it"));
}

}  // namespace opkiln::http

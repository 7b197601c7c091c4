#include "service/access/gate.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "service/host/digest.h"

namespace opkiln {
namespace {

bool IsPlainId(absl::string_view id) {
  constexpr size_t kLongest = 128;
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("._-:", c);
  };
  return !id.empty() && id.size() <= kLongest && std::ranges::all_of(id, is_plain);
}

std::string CallerOf(absl::string_view credentials) {
  constexpr absl::string_view kScheme = "Bearer ";
  if (!absl::StartsWithIgnoreCase(credentials, kScheme)) return {};
  return Digest(absl::StripAsciiWhitespace(credentials.substr(kScheme.size())));
}

}  // namespace

RequestInfo Gate::Enter(absl::string_view method, const Headers& headers) {
  const absl::string_view given = headers.request_id;
  return {method, IsPlainId(given) ? std::string(given) : absl::StrCat(replica_, "-", ++requests_),
          tokens_ ? CallerOf(headers.authorization) : ""};
}

absl::Status Gate::Check(const RequestInfo& request) const {
  if (!tokens_ || tokens_->current()->Allows(request.caller)) return absl::OkStatus();
  return absl::UnauthenticatedError(
      request.caller.empty()
          ? "this server needs a token, in the header `authorization: Bearer TOKEN`"
          : "the token is unknown, or was revoked");
}

void Gate::Report(const RequestInfo& request, const absl::Status& failure, const Site& site) const {
  // Enough of a digest to tell callers apart. A refused token may be another service's secret.
  const std::string caller = absl::IsUnauthenticated(failure) ? "" : request.caller.substr(0, 4);
  log_.Warn("request_failed", {{"request_id", request.request_id},
                               {"call", site.call},
                               {"rpc", request.method},
                               {"op", site.op},
                               {"code", absl::StatusCodeToString(failure.code())},
                               {"peer", site.peer},
                               {"caller", absl::BytesToHexString(caller)},
                               {"message", failure.message()}});
}

}  // namespace opkiln

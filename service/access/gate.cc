#include "service/access/gate.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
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

// The fields that every version of W3C's Trace Context starts with, or nothing if they are
// malformed.
absl::string_view TraceparentOf(absl::string_view header) {
  constexpr absl::string_view kForm = "00-00000000000000000000000000000000-0000000000000000-00";
  const auto fits = [](char c, char form) {
    return form == '-' ? c == '-' : absl::ascii_isxdigit(c) && !absl::ascii_isupper(c);
  };
  const absl::string_view known = header.substr(0, kForm.size());
  if (!std::ranges::equal(known, kForm, fits)) return {};
  const auto is_zeros = [&](size_t at, size_t size) {
    return known.substr(at, size) == kForm.substr(at, size);
  };
  const bool is_reserved = absl::StartsWith(known, "ff") || is_zeros(3, 32) || is_zeros(36, 16);
  return is_reserved ? absl::string_view() : known;
}

}  // namespace

RequestInfo Gate::Enter(absl::string_view method, const Headers& headers) {
  const absl::string_view given = headers.request_id;
  const absl::string_view trace = TraceparentOf(headers.traceparent);
  return {.method = method,
          .request_id =
              IsPlainId(given) ? std::string(given) : absl::StrCat(replica_, "-", ++requests_),
          .caller = rules_.tokens ? CallerOf(headers.authorization) : "",
          .admin = rules_.admin_tokens ? CallerOf(headers.authorization) : "",
          .traceparent = std::string(trace),
          .is_sampled = !trace.empty() && absl::StrContains("13579bdf", trace.back())};
}

bool Gate::HasAdminToken(const RequestInfo& request) const {
  return rules_.admin_tokens && rules_.admin_tokens->current()->Allows(request.admin);
}

absl::Status Gate::Check(const RequestInfo& request) const {
  if (!rules_.tokens || rules_.tokens->current()->Allows(request.caller) || HasAdminToken(request))
    return absl::OkStatus();
  return absl::UnauthenticatedError(
      request.caller.empty()
          ? "this server needs a token, in the header `authorization: Bearer TOKEN`"
          : "the token is unknown, or was revoked");
}

absl::Status Gate::CheckAdmin(const RequestInfo& request) const {
  if (rules_.admin_tokens ? HasAdminToken(request) : rules_.is_private) return absl::OkStatus();
  return absl::PermissionDeniedError(
      "this changes what every caller is served, so it needs a token of the server's "
      "--admin-token-file");
}

void Gate::Report(const RequestInfo& request, const absl::Status& status, const Site& site) const {
  // Enough of a digest to tell callers apart. A refused token may be another service's secret.
  const std::string caller = absl::IsUnauthenticated(status) ? "" : request.caller.substr(0, 4);
  const auto write = status.ok() ? &Log::Info : &Log::Warn;
  (log_.*write)(status.ok() ? "request_traced" : "request_failed",
                {{"request_id", request.request_id},
                 {"traceparent", request.traceparent},
                 {"call", site.call},
                 {"rpc", request.method},
                 {"op", site.op},
                 {"model", site.model},
                 {"code", absl::StatusCodeToString(status.code())},
                 {"seconds", site.elapsed ? absl::StrFormat("%.6f", ToSeconds(*site.elapsed)) : ""},
                 {"peer", site.peer},
                 {"caller", absl::BytesToHexString(caller)},
                 {"message", status.message()}});
}

}  // namespace opkiln

#include "service/rpc/gate.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "grpcpp/server_context.h"
#include "service/host/digest.h"

namespace opkiln::rpc {
namespace {

constexpr const char* kRequestIdHeader = "x-request-id";

absl::string_view Header(const grpc::ServerContext& context, const char* name) {
  const auto found = context.client_metadata().find(name);
  if (found == context.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
}

bool IsPlainId(absl::string_view id) {
  constexpr size_t kLongest = 128;
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("._-:", c);
  };
  return !id.empty() && id.size() <= kLongest && std::ranges::all_of(id, is_plain);
}

std::string CallerOf(const grpc::ServerContext& context) {
  constexpr absl::string_view kScheme = "Bearer ";
  const absl::string_view credentials = Header(context, "authorization");
  if (!absl::StartsWithIgnoreCase(credentials, kScheme)) return {};
  return Digest(absl::StripAsciiWhitespace(credentials.substr(kScheme.size())));
}

}  // namespace

Visit Gate::Enter(grpc::ServerContext& context, absl::string_view method) {
  const absl::string_view given = Header(context, kRequestIdHeader);
  Visit visit{&context, method,
              IsPlainId(given) ? std::string(given) : absl::StrCat(replica_, "-", ++requests_),
              tokens_ ? CallerOf(context) : ""};
  context.AddInitialMetadata(kRequestIdHeader, visit.request_id);
  // A proxy learns from this where each handle lives.
  context.AddInitialMetadata("opkiln-replica", replica_);
  return visit;
}

absl::Status Gate::Check(const Visit& visit) const {
  if (!tokens_ || tokens_->current()->Allows(visit.caller)) return absl::OkStatus();
  return absl::UnauthenticatedError(
      visit.caller.empty()
          ? "this server needs a token, in the header `authorization: Bearer TOKEN`"
          : "the token is unknown, or was revoked");
}

void Gate::Report(const Visit& visit, const absl::Status& failure, absl::string_view op,
                  absl::string_view call) const {
  // Enough of a digest to tell callers apart. A refused token may be another service's secret.
  const std::string caller = absl::IsUnauthenticated(failure) ? "" : visit.caller.substr(0, 4);
  log_.Warn("request_failed", {{"request_id", visit.request_id},
                               {"call", call},
                               {"rpc", visit.method},
                               {"op", op},
                               {"code", absl::StatusCodeToString(failure.code())},
                               {"peer", visit.context->peer()},
                               {"caller", absl::BytesToHexString(caller)},
                               {"message", failure.message()}});
}

}  // namespace opkiln::rpc

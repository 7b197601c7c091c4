#include "cli/load/http/http_client.h"

#include <curl/curl.h>

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "cli/load/http/http_messages.h"
#include "kernels/tensor/status.h"

namespace opkiln::cli::load {
namespace {

constexpr const char* kJsonLength = "Inference-Header-Content-Length";

std::string UrlOf(const std::string& target, const ClientOptions& options) {
  const absl::string_view scheme = options.UsesTls() ? "https://" : "http://";
  return absl::StrCat(IsUrl(target) ? "" : scheme, absl::StripSuffix(target, "/"), "/v2/models/");
}

// "m@2" is "m/versions/2".
std::string PathOf(const std::string& op) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(op, absl::MaxSplits('@', 1));
  const auto escape = [](const std::string& text) {
    const std::unique_ptr<char, void (*)(void*)> escaped(
        curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), curl_free);
    return std::string(escaped.get());
  };
  return absl::StrCat(escape(parts.first), parts.second.empty() ? "" : "/versions/",
                      escape(parts.second));
}

size_t AppendReceived(char* bytes, size_t /*size*/, size_t count, void* body) {
  static_cast<std::string*>(body)->append(bytes, count);
  return count;
}

absl::string_view ReplyHeader(CURL* curl, const char* name) {
  curl_header* header = nullptr;
  return curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK ? header->value
                                                                                 : "";
}

// A proxy's own answers, and other servers', have only HTTP's status.
absl::StatusCode CodeOfReply(CURL* curl, int64_t status) {
  constexpr int kLastCode = static_cast<int>(absl::StatusCode::kUnauthenticated);
  for (int number = 1; number <= kLastCode; ++number) {
    const auto code = static_cast<absl::StatusCode>(number);
    if (absl::StatusCodeToString(code) == ReplyHeader(curl, "opkiln-code")) return code;
  }
  return status < 500 ? absl::StatusCode::kInvalidArgument : absl::StatusCode::kUnavailable;
}

void SetAccess(CURL* curl, const ClientOptions& options) {
  for (const auto& [option, file] : {std::pair{CURLOPT_CAINFO, &options.root_cert},
                                     std::pair{CURLOPT_SSLCERT, &options.client_cert},
                                     std::pair{CURLOPT_SSLKEY, &options.client_key}}) {
    if (!file->empty()) curl_easy_setopt(curl, option, file->c_str());
  }
  if (options.token.empty()) return;
  curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
  curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, options.token.c_str());
}

}  // namespace

bool IsUrl(absl::string_view target) {
  return absl::StartsWithIgnoreCase(target, "http://") ||
         absl::StartsWithIgnoreCase(target, "https://");
}

HttpClient::HttpClient(const std::string& target, ClientOptions options)
    : url_(UrlOf(target, options)), options_(std::move(options)) {
  curl_global_init(CURL_GLOBAL_DEFAULT);
}

absl::StatusOr<HttpClient::Reply> HttpClient::Send(const std::string& op,
                                                   absl::string_view endpoint,
                                                   const std::string& body,
                                                   size_t json_bytes) const {
  thread_local const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl_easy_init(),
                                                                   curl_easy_cleanup);
  CURL* const curl = handle.get();
  curl_easy_reset(curl);
  Reply reply;
  const std::string url = absl::StrCat(url_, PathOf(op), "/", endpoint);
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  // A proxy of the environment would be measured too.
  curl_easy_setopt(curl, CURLOPT_PROXY, "");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS,
                   std::chrono::ceil<std::chrono::milliseconds>(options_.timeout).count());
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, AppendReceived);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &reply.body);
  SetAccess(curl, options_);
  // Waiting for leave to send a large body would cost a round trip.
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      curl_slist_append(nullptr, "Expect:"), curl_slist_free_all);
  if (!body.empty()) {
    curl_slist_append(headers.get(), "Content-Type: application/octet-stream");
    curl_slist_append(headers.get(), absl::StrCat(kJsonLength, ": ", json_bytes).c_str());
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.data());
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(body.size()));
  }
  if (const CURLcode sent = curl_easy_perform(curl); sent != CURLE_OK) {
    return absl::Status(sent == CURLE_OPERATION_TIMEDOUT ? absl::StatusCode::kDeadlineExceeded
                                                         : absl::StatusCode::kUnavailable,
                        absl::StrCat(url, ": ", curl_easy_strerror(sent)));
  }
  long status = 0;  // NOLINT(google-runtime-int): the library's type.
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  if (status != 200) {
    const absl::Status refusal(CodeOfReply(curl, status), ErrorIn(reply.body, status));
    return ReplyHeader(curl, "Retry-After").empty() ? refusal : WithRetryAfter(refusal, 1000);
  }
  if (!absl::SimpleAtoi(ReplyHeader(curl, kJsonLength), &reply.json_bytes))
    reply.json_bytes = reply.body.size();
  return reply;
}

absl::StatusOr<std::vector<GraphInput>> HttpClient::Describe(const std::string& op) {
  ASSIGN_OR_RETURN(const Reply reply, Send(op, "config"));
  ASSIGN_OR_RETURN(std::vector<GraphInput> inputs, InputsInConfig(reply.body));
  const std::lock_guard lock(mutex_);
  return inputs_[op] = std::move(inputs);
}

absl::StatusOr<Result> HttpClient::Execute(const Call& call) const {
  std::unique_lock lock(mutex_);
  const auto described = inputs_.find(call.op);
  const auto listed = described != inputs_.end() ? described->second : std::vector<GraphInput>();
  lock.unlock();
  ASSIGN_OR_RETURN(std::string body, HeadOfRequest(call, listed));
  const size_t json_bytes = body.size();
  for (const std::optional<Tensor>& input : call.inputs) {
    if (input) body.append(reinterpret_cast<const char*>(input->data.data()), input->data.size());
  }
  ASSIGN_OR_RETURN(Reply reply, Send(call.op, "infer", body, json_bytes));
  return ResultIn(Buffer::FromString(std::move(reply.body)), reply.json_bytes);
}

}  // namespace opkiln::cli::load

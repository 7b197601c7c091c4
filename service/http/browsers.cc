#include "service/http/browsers.h"

#include <arpa/inet.h>

#include <string>

#include "absl/strings/match.h"
#include "kernels/tensor/status.h"

namespace opkiln::http {

absl::string_view WithoutPort(absl::string_view address) {
  return absl::EndsWith(address, "]") ? address : address.substr(0, address.rfind(':'));
}

absl::Status CheckNotFromPage(const BrowserHeaders& headers, absl::string_view own_host) {
  // "none" means that the user has typed the address.
  if (!headers.origin.empty() || (!headers.fetch_site.empty() && headers.fetch_site != "none")) {
    return absl::PermissionDeniedError(
        "this request comes from a web page, which a server without --token-file does not serve");
  }
  const std::string host(WithoutPort(headers.host));
  in_addr address{};
  const bool is_address = host.starts_with('[') || inet_pton(AF_INET, host.c_str(), &address) == 1;
  if (own_host.empty() || host.empty() || is_address || absl::EqualsIgnoreCase(host, own_host) ||
      absl::EqualsIgnoreCase(host, "localhost")) {
    return absl::OkStatus();
  }
  return absl::PermissionDeniedError(absl::StrCat(
      "this request is for the host ", Quote(host),
      ", as a web page's would be; without --token-file, call localhost or an address"));
}

}  // namespace opkiln::http

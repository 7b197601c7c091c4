// Keeps web pages from calling a server that asks for no token.
#pragma once

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace opkiln::http {

// A page cannot forge these headers, which are empty if the request has none.
struct BrowserHeaders {
  absl::string_view host;
  absl::string_view origin;
  absl::string_view fetch_site;
};

// A browser lets any page POST to any address, and names that page. A page whose own name has been
// pointed at this host can also read answers, but must send that name as the host. So if `own_host`
// is not empty, the host must be that, an address, or localhost.
absl::Status CheckNotFromPage(const BrowserHeaders& headers, absl::string_view own_host);

// "example.org" of "example.org:8000".
absl::string_view WithoutPort(absl::string_view address);

}  // namespace opkiln::http

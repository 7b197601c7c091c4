// Tells the addresses that stay on this host.
#pragma once

#include <arpa/inet.h>

#include <cstdint>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"

namespace opkiln::transport {

// `address` is HOST:PORT. No name is looked up.
inline bool IsLoopback(absl::string_view address) {
  const std::string host(address.substr(0, address.rfind(':')));
  in_addr v4{};
  if (inet_pton(AF_INET, host.c_str(), &v4) == 1) return ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET;
  return host == "localhost" || host == "[::1]";
}

// Whether a client's target is on this host, in any spelling that gRPC takes: with or without a
// scheme or a port, or as a list of addresses. No name is looked up.
inline bool TargetsThisHost(absl::string_view target) {
  if (absl::StartsWith(target, "unix:") || absl::StartsWith(target, "unix-abstract:")) return true;
  for (const absl::string_view scheme : {"dns:", "ipv4:", "ipv6:"}) {
    if (absl::ConsumePrefix(&target, scheme)) target.remove_prefix(target.rfind('/') + 1);
  }
  target = target.substr(0, target.find(','));
  if (absl::ConsumePrefix(&target, "[")) {
    target = target.substr(0, target.find(']'));
  } else if (target.find(':') == target.rfind(':')) {
    target = target.substr(0, target.find(':'));
  }
  const std::string host = absl::AsciiStrToLower(absl::StripSuffix(target, "."));
  in6_addr v6{};
  if (inet_pton(AF_INET6, host.c_str(), &v6) != 1 &&
      inet_pton(AF_INET6, ("::ffff:" + host).c_str(), &v6) != 1) {
    return host == "localhost" || host.ends_with(".localhost");
  }
  if (!IN6_IS_ADDR_V4MAPPED(&v6)) return IN6_IS_ADDR_LOOPBACK(&v6) || IN6_IS_ADDR_UNSPECIFIED(&v6);
  const uint32_t v4 = ntohl(v6.s6_addr32[3]);
  return v4 >> 24 == IN_LOOPBACKNET || v4 == INADDR_ANY;
}

}  // namespace opkiln::transport

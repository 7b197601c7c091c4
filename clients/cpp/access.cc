#include "clients/cpp/access.h"

#include <algorithm>
#include <array>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "grpcpp/security/credentials.h"
#include "kernels/tensor/status.h"
#include "kernels/tensor/text_file.h"

namespace opkiln::inline client {
namespace {

// Reads and checks a PEM file, if there is a path. gRPC would take any text, and then fail without
// saying why.
absl::StatusOr<std::string> ReadPem(const std::string& path, absl::string_view label) {
  if (path.empty()) return "";
  ASSIGN_OR_RETURN(std::string text, ReadTextFile(path));
  if (!absl::StrContains(text, absl::StrCat(label, "-----"))) {
    return InvalidArgument(Quote(path), " holds no PEM ", absl::AsciiStrToLower(label));
  }
  // OpenSSL would ask the terminal for the key's password.
  if (absl::StrContains(text, "ENCRYPTED")) {
    return InvalidArgument(Quote(path), " needs a password; save the key without one");
  }
  return text;
}

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> MakeCredentials(
    const ClientOptions& options) {
  // gRPC would abort the process. The message must not show the secret.
  if (!std::ranges::all_of(options.token, absl::ascii_isgraph)) {
    return InvalidArgument("the token is not printable ASCII without spaces");
  }
  if (!options.UsesTls()) return grpc::InsecureChannelCredentials();
  if (options.client_cert.empty() != options.client_key.empty()) {
    return InvalidArgument("a client certificate and its key go together, but only one is given");
  }
  grpc::SslCredentialsOptions pem;
  ASSIGN_OR_RETURN(pem.pem_root_certs, ReadPem(options.root_cert, "CERTIFICATE"));
  ASSIGN_OR_RETURN(pem.pem_cert_chain, ReadPem(options.client_cert, "CERTIFICATE"));
  ASSIGN_OR_RETURN(pem.pem_private_key, ReadPem(options.client_key, "PRIVATE KEY"));
  return grpc::SslCredentials(pem);
}

absl::string_view LikelyCause(absl::string_view failure, const ClientOptions& options) {
  const auto says = [&](absl::string_view text) { return absl::StrContains(failure, text); };
  const bool hung_up =
      std::ranges::any_of(std::array{"Socket closed", "Connection reset", "Broken pipe",
                                     "Failed parsing HTTP/2", "Unwrap failed"},
                          says);
  if (!options.UsesTls()) {
    return hung_up ? "it probably expects TLS, which is turned off here, or is no gRPC port" : "";
  }
  if (says("wrong version number")) return "it probably does not use TLS, which is turned on here";
  if (says("is not in peer certificate")) return "its certificate is for another name";
  if (says("certificate verify failed")) {
    return options.root_cert.empty()
               ? "none of the system's authorities signed its certificate, or that has expired"
               : "the root certificate did not sign its certificate, or that has expired";
  }
  // How gRPC reports credentials that OpenSSL refused to load.
  if (says("empty address list")) {
    return "the client key is not that of the client certificate, or a PEM file is damaged";
  }
  if (!hung_up) return "";
  return options.client_cert.empty() ? "it probably asks for a client certificate"
                                     : "it probably does not trust the client certificate";
}

}  // namespace opkiln::inline client

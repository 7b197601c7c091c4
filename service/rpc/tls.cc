#include "service/rpc/tls.h"

#include "grpc/grpc.h"
#include "grpc/grpc_security.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/version_info.h"

namespace opkiln::rpc {
namespace {

// Gives gRPC the current certificates before each handshake. Its own file watcher would adopt a key
// that does not match its certificate.
class Fetcher {
 public:
  explicit Fetcher(std::shared_ptr<WatchedFiles<Certificates>> files) : files_(std::move(files)) {}

  // The caller releases them, and they must not outlive this.
  grpc_server_credentials* NewCredentials() {
    const auto clients = files_->current()->client_authorities.empty()
                             ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                             : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY;
    return grpc_ssl_server_credentials_create_with_options(
        grpc_ssl_server_credentials_create_options_using_config_fetcher(clients, Fetch, this));
  }

 private:
  static grpc_ssl_certificate_config_reload_status Fetch(
      void* self, grpc_ssl_server_certificate_config** config) {
    auto& fetcher = *static_cast<Fetcher*>(self);
    const std::lock_guard lock(fetcher.mutex_);
    const std::shared_ptr<const Certificates> pem = fetcher.files_->current();
    if (std::exchange(fetcher.given_, pem) == pem) {
      return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
    }
    const grpc_ssl_pem_key_cert_pair pair{pem->key.c_str(), pem->chain.c_str()};
    // gRPC aborts without roots, even where it asks no client for a certificate.
    const std::string& roots =
        pem->client_authorities.empty() ? pem->chain : pem->client_authorities;
    *config = grpc_ssl_server_certificate_config_create(roots.c_str(), &pair, 1);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
  }

  const std::shared_ptr<WatchedFiles<Certificates>> files_;
  std::mutex mutex_;
  std::shared_ptr<const Certificates> given_;
};

// From 1.64 on, gRPC's class wraps the C credentials by itself.
#if GRPC_CPP_VERSION_MINOR >= 64

class Reloading final : private Fetcher, public grpc::ServerCredentials {
 public:
  explicit Reloading(std::shared_ptr<WatchedFiles<Certificates>> files)
      : Fetcher(std::move(files)), ServerCredentials(NewCredentials()) {}
};

#else

class Reloading final : public grpc::ServerCredentials {
 public:
  explicit Reloading(std::shared_ptr<WatchedFiles<Certificates>> files)
      : fetcher_(std::move(files)) {}

  void SetAuthMetadataProcessor(
      const std::shared_ptr<grpc::AuthMetadataProcessor>& /*processor*/) override {}

 private:
  int AddPortToServer(const std::string& address, grpc_server* server) override {
    grpc_server_credentials* credentials = fetcher_.NewCredentials();
    const int port = grpc_server_add_http2_port(server, address.c_str(), credentials);
    grpc_server_credentials_release(credentials);
    return port;
  }

  Fetcher fetcher_;
};

#endif

}  // namespace

std::shared_ptr<grpc::ServerCredentials> TlsCredentials(
    std::shared_ptr<WatchedFiles<Certificates>> certificates) {
  return std::make_shared<Reloading>(std::move(certificates));
}

}  // namespace opkiln::rpc

// TLS for the HTTP port, whose library uses GnuTLS.
#pragma once

#include <gnutls/gnutls.h>

#include <memory>
#include <mutex>

#include "service/access/certificates.h"
#include "service/access/watched_files.h"

namespace opkiln::http {

// Gives each connection the certificates that are current when it opens. Thread-safe.
class TlsSessions {
 public:
  explicit TlsSessions(std::shared_ptr<WatchedFiles<Certificates>> files)
      : files_(std::move(files)) {}

  // Call it before the handshake. The result must outlive the session's use.
  std::shared_ptr<const void> Secure(gnutls_session_t session);

 private:
  const std::shared_ptr<WatchedFiles<Certificates>> files_;
  std::mutex mutex_;
  std::shared_ptr<const Certificates> pem_;
  std::shared_ptr<gnutls_certificate_credentials_st> credentials_;
};

}  // namespace opkiln::http

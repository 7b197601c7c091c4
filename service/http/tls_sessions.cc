#include "service/http/tls_sessions.h"

#include <gnutls/x509.h>

#include <string>

namespace opkiln::http {
namespace {

gnutls_datum_t DatumOf(const std::string& text) {
  return {reinterpret_cast<unsigned char*>(const_cast<char*>(text.data())),
          static_cast<unsigned>(text.size())};
}

// The texts have been checked. If GnuTLS still refuses one, each handshake fails.
std::shared_ptr<gnutls_certificate_credentials_st> CredentialsOf(const Certificates& pem) {
  gnutls_certificate_credentials_t credentials = nullptr;
  gnutls_certificate_allocate_credentials(&credentials);
  const gnutls_datum_t chain = DatumOf(pem.chain);
  const gnutls_datum_t key = DatumOf(pem.key);
  const gnutls_datum_t authorities = DatumOf(pem.client_authorities);
  gnutls_certificate_set_x509_key_mem(credentials, &chain, &key, GNUTLS_X509_FMT_PEM);
  if (authorities.size > 0)
    gnutls_certificate_set_x509_trust_mem(credentials, &authorities, GNUTLS_X509_FMT_PEM);
  return {credentials, gnutls_certificate_free_credentials};
}

}  // namespace

std::shared_ptr<const void> TlsSessions::Secure(gnutls_session_t session) {
  const std::lock_guard lock(mutex_);
  if (auto pem = files_->current(); pem != pem_) {
    credentials_ = CredentialsOf(*pem);
    pem_ = std::move(pem);
  }
  gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, credentials_.get());
  if (!pem_->client_authorities.empty()) {
    // OpenSSL checks the purpose too, on the gRPC port.
    static gnutls_typed_vdata_st purpose{
        GNUTLS_DT_KEY_PURPOSE_OID,
        reinterpret_cast<unsigned char*>(const_cast<char*>(GNUTLS_KP_TLS_WWW_CLIENT)), 0};
    gnutls_certificate_server_set_request(session, GNUTLS_CERT_REQUIRE);
    gnutls_session_set_verify_cert2(session, &purpose, 1, 0);
  }
  return credentials_;
}

}  // namespace opkiln::http

#include "service/host/digest.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

namespace opkiln {

std::string Digest(absl::string_view bytes) {
  std::string digest(kDigestBytes, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return digest;
}

std::string Digest(const Buffer& bytes) {
  return Digest(absl::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
}

bool SameDigest(absl::string_view a, absl::string_view b) {
  return a.size() == b.size() && CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace opkiln

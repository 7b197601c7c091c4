// TLS for the gRPC port.
#pragma once

#include <memory>

#include "service/access/certificates.h"
#include "service/access/watched_files.h"

namespace grpc {
class ServerCredentials;
}  // namespace grpc

namespace opkiln::rpc {

// Each handshake uses the certificates that are current. They serve one port, and must outlive it.
std::shared_ptr<grpc::ServerCredentials> TlsCredentials(
    std::shared_ptr<WatchedFiles<Certificates>> certificates);

}  // namespace opkiln::rpc

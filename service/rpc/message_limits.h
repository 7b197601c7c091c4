// What keeps a message's memory in proportion to its size.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "grpcpp/support/byte_buffer.h"

namespace google::protobuf {
class Descriptor;
}  // namespace google::protobuf

namespace opkiln::rpc {

// Decompresses a message if its client compressed it, and fails if it has over `most_bytes`. gRPC
// would decompress it to any size before it looked at a limit.
absl::Status Unpack(grpc::ByteBuffer& message, int64_t most_bytes);

// Fails if a message of this type would take far more memory parsed than it does on the wire, as
// one of millions of empty fields would. It builds nothing. Beside their contents, the fields may
// take 16 MiB, and `growth` times the message's size.
absl::Status CheckFields(grpc::ByteBuffer& message, const google::protobuf::Descriptor& type,
                         int growth = 4);

}  // namespace opkiln::rpc

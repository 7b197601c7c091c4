// Compressed messages.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "grpcpp/support/byte_buffer.h"

namespace opkiln::rpc {

// Decompresses a message if its client compressed it, and fails if it has over `most_bytes`. gRPC
// would decompress it to any size before it looked at a limit.
absl::Status Unpack(grpc::ByteBuffer& message, int64_t most_bytes);

}  // namespace opkiln::rpc

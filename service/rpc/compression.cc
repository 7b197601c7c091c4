#include "service/rpc/compression.h"

#include <utility>
#include <vector>

#include "kernels/tensor/byte_size.h"
#include "kernels/tensor/status.h"
#include "service/device/rejection.h"
#include "service/request/inflate.h"

namespace opkiln::rpc {
namespace {

// gRPC promises that a ByteBuffer is laid out as a pointer to its C buffer, and has no other way to
// tell.
bool IsCompressed(const grpc::ByteBuffer& message) {
  const grpc_byte_buffer* buffer = reinterpret_cast<grpc_byte_buffer* const&>(message);
  return buffer->data.raw.compression != GRPC_COMPRESS_NONE;
}

absl::Status CheckMessageSize(size_t bytes, int64_t most_bytes) {
  if (std::cmp_less_equal(bytes, most_bytes)) return absl::OkStatus();
  return Reject(Rejection::kTooLarge, absl::StrCat("a message of this RPC may have ",
                                                   FormatBytes(most_bytes), ", but this has more"));
}

}  // namespace

absl::Status Unpack(grpc::ByteBuffer& message, int64_t most_bytes) {
  if (!IsCompressed(message)) return CheckMessageSize(message.Length(), most_bytes);
  std::vector<grpc::Slice> slices;
  if (!message.Dump(&slices).ok()) return absl::InternalError("a message cannot be read");
  std::vector<absl::string_view> packed;
  packed.reserve(slices.size());
  for (const grpc::Slice& slice : slices)
    packed.emplace_back(reinterpret_cast<const char*>(slice.begin()), slice.size());
  std::vector<grpc::Slice> pieces;
  size_t bytes = 0;
  RETURN_IF_ERROR(Inflate(packed, [&](absl::string_view piece) {
    pieces.emplace_back(piece.data(), piece.size());
    return CheckMessageSize(bytes += piece.size(), most_bytes);
  }));
  message = grpc::ByteBuffer(pieces.data(), pieces.size());
  return absl::OkStatus();
}

}  // namespace opkiln::rpc

#include "service/rpc/compression.h"

#include <zlib.h>

#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "kernels/tensor/byte_size.h"
#include "kernels/tensor/status.h"
#include "service/device/rejection.h"

namespace opkiln::rpc {
namespace {

// gRPC promises that a ByteBuffer is laid out as a pointer to its C buffer, and has no other way to
// tell.
bool IsCompressed(const grpc::ByteBuffer& message) {
  const grpc_byte_buffer* buffer = reinterpret_cast<grpc_byte_buffer* const&>(message);
  return buffer->data.raw.compression != GRPC_COMPRESS_NONE;
}

// Stops once the result has over `most_bytes`.
absl::Status Inflate(grpc::ByteBuffer& message, int64_t most_bytes) {
  constexpr int kGzipOrDeflate = MAX_WBITS + 32;
  z_stream stream{};
  int state = inflateInit2(&stream, kGzipOrDeflate);
  const absl::Cleanup end = [&] { inflateEnd(&stream); };
  std::vector<grpc::Slice> packed;
  if (!message.Dump(&packed).ok()) state = Z_DATA_ERROR;
  std::vector<grpc::Slice> pieces;
  std::vector<Bytef> piece(64 * kKiB);
  for (auto next = packed.begin(); state == Z_OK;) {
    for (; stream.avail_in == 0 && next != packed.end(); ++next) {
      stream.next_in = const_cast<Bytef*>(next->begin());
      stream.avail_in = next->size();
    }
    stream.next_out = piece.data();
    stream.avail_out = piece.size();
    state = inflate(&stream, Z_NO_FLUSH);
    pieces.emplace_back(piece.data(), piece.size() - stream.avail_out);
    if (std::cmp_greater(stream.total_out, most_bytes)) state = Z_STREAM_END;
  }
  if (state != Z_STREAM_END) return InvalidArgument("a compressed message is damaged");
  message = grpc::ByteBuffer(pieces.data(), pieces.size());
  return absl::OkStatus();
}

}  // namespace

absl::Status Unpack(grpc::ByteBuffer& message, int64_t most_bytes) {
  if (IsCompressed(message)) RETURN_IF_ERROR(Inflate(message, most_bytes));
  if (std::cmp_less_equal(message.Length(), most_bytes)) return absl::OkStatus();
  return Reject(Rejection::kTooLarge, absl::StrCat("a message of this RPC may have ",
                                                   FormatBytes(most_bytes), ", but this has more"));
}

}  // namespace opkiln::rpc

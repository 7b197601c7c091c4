#include "service/request/inflate.h"

#include <zlib.h>

#include <vector>

#include "absl/cleanup/cleanup.h"
#include "kernels/tensor/byte_size.h"
#include "kernels/tensor/status.h"

namespace opkiln {

absl::Status Inflate(absl::Span<const absl::string_view> packed,
                     absl::FunctionRef<absl::Status(absl::string_view)> take) {
  constexpr int kGzipOrDeflate = MAX_WBITS + 32;
  z_stream stream{};
  int state = inflateInit2(&stream, kGzipOrDeflate);
  const absl::Cleanup end = [&] { inflateEnd(&stream); };
  std::vector<char> piece(64 * kKiB);
  while (state == Z_OK) {
    for (; stream.avail_in == 0 && !packed.empty(); packed.remove_prefix(1)) {
      stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(packed.front().data()));
      stream.avail_in = packed.front().size();
    }
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = piece.size();
    state = inflate(&stream, Z_NO_FLUSH);
    RETURN_IF_ERROR(take({piece.data(), piece.size() - stream.avail_out}));
  }
  return state == Z_STREAM_END ? absl::OkStatus()
                               : InvalidArgument("a compressed message is damaged");
}

}  // namespace opkiln

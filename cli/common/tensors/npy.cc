#include "cli/common/tensors/npy.h"

#include <cstring>

#include "absl/strings/match.h"
#include "cli/common/io/files.h"
#include "cli/common/tensors/npy_header.h"
#include "cli/common/tensors/reorder.h"
#include "kernels/tensor/byte_size.h"
#include "kernels/tensor/status.h"

namespace opkiln::cli {
namespace {

constexpr absl::string_view kMagic = "\x93NUMPY";

// Far above the header of any array of numbers.
constexpr int64_t kLongestHeader = 16 * kMiB;

absl::string_view AsText(const Buffer& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), static_cast<size_t>(bytes.size())};
}

absl::Status CheckMagic(absl::string_view start) {
  if (start == kMagic) return absl::OkStatus();
  if (start.empty()) return InvalidArgument("it is empty");
  if (absl::StartsWith(kMagic, start)) return InvalidArgument("it is truncated within its header");
  if (absl::StartsWith(start, "PK\3\4") || absl::StartsWith(start, "PK\5\6")) {
    return InvalidArgument("it is a zip archive, such as .npz; unzip it, and pass a .npy from it");
  }
  if (absl::StartsWith(start, "\x1f\x8b")) return InvalidArgument("it is gzipped; gunzip it first");
  if (start.front() == '\x80') return InvalidArgument("it is a pickle; save it with numpy.save");
  // A byte-order mark, or the magic's first byte as UTF-8 or as the replacement character.
  for (const char* mark : {"\xff\xfe\x93", "\xef\xbb\xbf\x93", "\xc2\x93N", "\xef\xbf\xbdN"}) {
    if (absl::StartsWith(start, mark)) {
      return InvalidArgument("it was damaged by being saved as text; copy it again as binary");
    }
  }
  return InvalidArgument("it is not a .npy file: it starts with ", Quote(start));
}

absl::StatusOr<Buffer> Take(ByteSource& source, int64_t size, absl::string_view what) {
  ASSIGN_OR_RETURN(Buffer bytes, source(size));
  if (bytes.size() == size) return bytes;
  return InvalidArgument("it is truncated: ", what, " takes ", size, " bytes, but only ",
                         bytes.size(), " are there");
}

absl::StatusOr<NpyHeader> ReadHeader(ByteSource& source) {
  ASSIGN_OR_RETURN(const Buffer magic, source(kMagic.size()));
  RETURN_IF_ERROR(CheckMagic(AsText(magic)));
  ASSIGN_OR_RETURN(const Buffer version, Take(source, 2, "the version"));
  const int major = std::to_integer<int>(version.data()[0]);
  const int minor = std::to_integer<int>(version.data()[1]);
  if (major < 1 || major > 3 || minor != 0) {
    return InvalidArgument("its format is version ", major, ".", minor, ", not 1.0, 2.0 or 3.0");
  }
  ASSIGN_OR_RETURN(const Buffer field, Take(source, major == 1 ? 2 : 4, "the header's length"));
  uint32_t length = 0;
  std::memcpy(&length, field.data(), field.size());
  if (length > kLongestHeader) {
    return InvalidArgument("its header claims ", FormatBytes(length), ", above the limit of ",
                           FormatBytes(kLongestHeader));
  }
  ASSIGN_OR_RETURN(const Buffer text, Take(source, length, "the header"));
  return ParseNpyHeader(AsText(text));
}

absl::StatusOr<Tensor> ReadArray(ByteSource source) {
  ASSIGN_OR_RETURN(const NpyHeader header, ReadHeader(source));
  Tensor tensor{.desc = header.desc};
  ASSIGN_OR_RETURN(tensor.data, Take(source, tensor.desc.bytes(), ToString(tensor.desc)));
  ASSIGN_OR_RETURN(const Buffer rest, source(kMagic.size()));
  if (AsText(rest) == kMagic) return InvalidArgument("it holds several arrays; save one a file");
  if (rest.size() > 0) {
    return InvalidArgument("it has trailing bytes after the data of ", ToString(tensor.desc));
  }
  if (header.big_endian) {
    ASSIGN_OR_RETURN(tensor, FromBigEndian(tensor));
  }
  return header.fortran_order ? FromColumnMajor(tensor) : tensor;
}

// All that comes before the elements, which start at a multiple of 64 bytes.
std::string Preamble(const TensorDesc& desc) {
  constexpr int64_t kFixedBytes = kMagic.size() + 4;
  std::string header = FormatNpyHeader(desc);
  header.resize(RoundUp(kFixedBytes + std::ssize(header) + 1, 64) - kFixedBytes, ' ');
  header.back() = '\n';
  const std::string version_and_length{1, 0, static_cast<char>(header.size() & 0xff),
                                       static_cast<char>(header.size() >> 8)};
  return absl::StrCat(kMagic, version_and_length, header);
}

}  // namespace

absl::StatusOr<Tensor> ParseNpy(Buffer bytes) { return ReadArray(SourceOf(std::move(bytes))); }

absl::StatusOr<Tensor> ReadNpy(const std::string& path) {
  absl::StatusOr<ByteSource> source = OpenForReading(path);
  absl::StatusOr<Tensor> tensor = source.ok() ? ReadArray(*std::move(source)) : source.status();
  if (tensor.ok()) return tensor;
  return WithContext(path == "-" ? "standard input" : Quote(path), tensor.status());
}

absl::Status WriteNpy(const std::string& path, const Tensor& tensor) {
  const absl::Status status =
      WriteFile(path, {Buffer::FromString(Preamble(tensor.desc)), tensor.data});
  return status.ok() ? status : WithContext(path == "-" ? "standard output" : Quote(path), status);
}

}  // namespace opkiln::cli

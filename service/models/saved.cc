#include "service/models/saved.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "kernels/tensor/byte_size.h"
#include "kernels/tensor/status.h"
#include "service/host/digest.h"

namespace opkiln {
namespace {

// A release that saves anything that an older one would misread must raise it, and go on reading
// every earlier one.
constexpr uint32_t kVersion = 1;
// Far more than any graph that a server takes.
constexpr int64_t kLargestHeader = 256 * kMiB;

struct Counts {
  uint32_t weights = 0;
  uint32_t message_bytes = 0;
};

static_assert(std::endian::native == std::endian::little);

template <typename T>
absl::string_view BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

template <typename T>
T LastOf(const std::string& bytes) {
  T value;
  std::memcpy(&value, bytes.data() + bytes.size() - sizeof(value), sizeof(value));
  return value;
}

template <typename... Parts>
absl::Status Damaged(const Parts&... parts) {
  return InvalidArgument("the saved graph is damaged: ", parts...);
}

}  // namespace

std::string EncodeSavedHeader(const GraphSource& source) {
  const Counts counts{static_cast<uint32_t>(source.digests.size()),
                      static_cast<uint32_t>(source.message.size())};
  std::string header =
      absl::StrCat(kSavedGraphMagic, BytesOf(kVersion), BytesOf(counts), source.message);
  for (const std::string& digest : source.digests) header += digest;
  return header + Digest(header);
}

absl::StatusOr<GraphSource> SavedGraphReader::ReadHeader() {
  std::string header(kSavedGraphMagic.size(), '\0');
  ASSIGN_OR_RETURN(const int64_t got, ReadUpTo(header.data(), std::ssize(header)));
  if (got == 0) return InvalidArgument("this is no saved graph: it is empty");
  if (header.substr(0, got) != kSavedGraphMagic.substr(0, got)) {
    return InvalidArgument("this is no saved graph, or it was copied as text: it starts with ",
                           Quote(header.substr(0, got)));
  }
  RETURN_IF_ERROR(AppendToHeader(sizeof(kVersion), header));
  const auto version = LastOf<uint32_t>(header);
  if (version == 0) return Damaged("its version is 0");
  if (version > kVersion) {
    return absl::UnimplementedError(absl::StrCat("the graph was saved in version ", version,
                                                 " of the format, and this opkiln reads up to ",
                                                 kVersion, "; use a newer release"));
  }
  RETURN_IF_ERROR(AppendToHeader(sizeof(Counts), header));
  const auto counts = LastOf<Counts>(header);
  const size_t start = header.size();
  const int64_t rest = counts.message_bytes + int64_t{kDigestBytes} * (int64_t{counts.weights} + 1);
  if (rest > kLargestHeader) return Damaged("its header claims ", rest, " bytes");
  RETURN_IF_ERROR(AppendToHeader(rest, header));
  const size_t end = header.size() - kDigestBytes;
  if (Digest(absl::string_view(header.data(), end)) != header.substr(end)) {
    return Damaged("its header does not match its checksum");
  }
  GraphSource source{header.substr(start, counts.message_bytes)};
  for (size_t at = start + counts.message_bytes; at < end; at += kDigestBytes) {
    source.digests.push_back(header.substr(at, kDigestBytes));
  }
  return source;
}

absl::Status SavedGraphReader::ReadWeight(const std::string& name, const std::string& digest,
                                          const Buffer& contents) {
  const std::string title = "weight " + Quote(name);
  ASSIGN_OR_RETURN(const int64_t got, ReadUpTo(contents.data(), contents.size()));
  if (got < contents.size()) return CutShort(title);
  if (Digest(contents) == digest) return absl::OkStatus();
  return Damaged(title, " does not match its checksum");
}

absl::Status SavedGraphReader::ReadEnd() {
  char extra = 0;
  ASSIGN_OR_RETURN(const int64_t got, ReadUpTo(&extra, 1));
  return got == 0 ? absl::OkStatus() : Damaged("more follows its end, at byte ", offset_ - 1);
}

absl::StatusOr<int64_t> SavedGraphReader::ReadUpTo(void* to, int64_t size) {
  int64_t filled = 0;
  while (filled < size) {
    ASSIGN_OR_RETURN(const int64_t got,
                     source_(static_cast<std::byte*>(to) + filled, size - filled));
    if (got == 0) break;
    filled += got;
  }
  offset_ += filled;
  return filled;
}

absl::Status SavedGraphReader::CutShort(absl::string_view where) const {
  return InvalidArgument("the saved graph is cut short: it ends in ", where, ", after ", offset_,
                         " bytes");
}

absl::Status SavedGraphReader::AppendToHeader(int64_t size, std::string& header) {
  // The header grows as its bytes come, and not by what it claims.
  for (int64_t left = size; left > 0; left -= kMiB) {
    const size_t start = header.size();
    const int64_t piece = std::min(left, kMiB);
    header.resize(start + piece);
    ASSIGN_OR_RETURN(const int64_t got, ReadUpTo(&header[start], piece));
    if (got < piece) return CutShort("its header");
  }
  return absl::OkStatus();
}

}  // namespace opkiln

// The bytes of a saved graph. docs/protocol.md gives the format.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/tensor/buffer.h"

namespace opkiln {

// How every saved graph starts, whatever its version. A transfer as text would change it.
inline constexpr absl::string_view kSavedGraphMagic = "\x89KILN\r\n\x1a";
inline constexpr absl::string_view kSavedGraphExtension = ".kiln";

// What a saved graph has before its weights' contents.
struct GraphSource {
  std::string message;
  // Of each weight that the message lists.
  std::vector<std::string> digests;
};

std::string EncodeSavedHeader(const GraphSource& source);

// Reads one from start to end: the header, each weight, and then the end. It trusts no byte.
class SavedGraphReader {
 public:
  // Copies up to `size` of the next bytes, and says how many. Only the end gives none.
  using Source = std::function<absl::StatusOr<int64_t>(std::byte* to, int64_t size)>;

  explicit SavedGraphReader(Source source) : source_(std::move(source)) {}

  absl::StatusOr<GraphSource> ReadHeader();
  absl::Status ReadWeight(const std::string& name, const std::string& digest,
                          const Buffer& contents);
  absl::Status ReadEnd();

 private:
  // Gives fewer than `size` only at the end.
  absl::StatusOr<int64_t> ReadUpTo(void* to, int64_t size);
  absl::Status CutShort(absl::string_view where) const;
  absl::Status AppendToHeader(int64_t size, std::string& header);

  const Source source_;
  int64_t offset_ = 0;
};

}  // namespace opkiln

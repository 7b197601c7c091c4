#include "kernels/tensor/text_file.h"

#include <iconv.h>

#include <array>
#include <cstdio>
#include <memory>
#include <system_error>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "kernels/tensor/byte_size.h"
#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

constexpr int64_t kLargestText = 16 * kMiB;

absl::StatusOr<std::string> ReadBytes(const std::string& path) {
  const auto failure = [] { return InvalidArgument(std::generic_category().message(errno)); };
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "re"), std::fclose);
  if (file == nullptr) return failure();
  std::string bytes;
  std::array<char, 4096> block{};
  while (const size_t count = std::fread(block.data(), 1, block.size(), file.get())) {
    bytes.append(block.data(), count);
    if (std::ssize(bytes) > kLargestText)
      return InvalidArgument("it is over ", FormatBytes(kLargestText));
  }
  if (std::ferror(file.get()) != 0) return failure();
  return bytes;
}

absl::StatusOr<std::string> ToUtf8(std::string bytes) {
  if (!absl::StartsWith(bytes, "\xff\xfe") && !absl::StartsWith(bytes, "\xfe\xff")) return bytes;
  std::string text(2 * bytes.size(), '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) != -1) {
    iconv(converter, &in, &in_left, &out, &out_left);
    iconv_close(converter);
  }
  if (in_left != 0) return InvalidArgument("it starts as UTF-16, but is not; save it as UTF-8");
  text.resize(text.size() - out_left);
  return text;
}

}  // namespace

absl::StatusOr<std::string> ReadTextFile(const std::string& path) {
  absl::StatusOr<std::string> text = ReadBytes(path);
  if (text.ok()) text = DecodeText(*std::move(text));
  return text.ok() ? text : WithContext("cannot read " + Quote(path), text.status());
}

absl::StatusOr<std::string> DecodeText(std::string bytes) {
  ASSIGN_OR_RETURN(const std::string text, ToUtf8(std::move(bytes)));
  return absl::StrReplaceAll(absl::StripPrefix(text, "\xef\xbb\xbf"),
                             {{"\r\n", "\n"}, {"\r", "\n"}});
}

}  // namespace opkiln

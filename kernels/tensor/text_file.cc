#include "kernels/tensor/text_file.h"

#include <array>
#include <cstdio>
#include <memory>
#include <system_error>

#include "absl/strings/str_replace.h"
#include "kernels/tensor/byte_size.h"
#include "kernels/tensor/status.h"
#include "unicode/ucnv.h"
#include "unicode/unistr.h"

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

// Bytes without a byte-order mark stay as they are.
absl::StatusOr<std::string> ToUtf8(std::string bytes) {
  const auto size = static_cast<int32_t>(bytes.size());
  int32_t mark = 0;
  UErrorCode error = U_ZERO_ERROR;
  const char* encoding = ucnv_detectUnicodeSignature(bytes.data(), size, &mark, &error);
  // UTF-7's mark is "+/v8", with which a token in base64 may start.
  if (encoding == nullptr || absl::string_view(encoding) == "UTF-7") return bytes;
  const icu::LocalUConverterPointer converter(ucnv_open(encoding, &error));
  ucnv_setToUCallBack(converter.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr,
                      &error);
  const icu::UnicodeString decoded(bytes.data() + mark, size - mark, converter.getAlias(), error);
  if (U_FAILURE(error)) {
    return InvalidArgument("it starts as ", encoding, ", but is not; save it as UTF-8");
  }
  std::string text;
  decoded.toUTF8String(text);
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
  return absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}});
}

}  // namespace opkiln

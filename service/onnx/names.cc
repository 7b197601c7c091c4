#include "service/onnx/names.h"

#include <unicode/ustring.h>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "service/host/digest.h"
#include "service/models/link.h"

namespace opkiln::onnx {

bool IsUtf8(absl::string_view text) {
  // With no room for a result, it only checks.
  UErrorCode status = U_ZERO_ERROR;
  u_strFromUTF8(nullptr, 0, nullptr, text.data(), static_cast<int32_t>(text.size()), &status);
  return status != U_INVALID_CHAR_FOUND;
}

std::string FitName(absl::string_view name) {
  if (name.size() <= kLongestName) {
    return IsUtf8(name) ? std::string(name) : FitName(absl::CHexEscape(name));
  }
  absl::string_view end = name.substr(name.size() - kLongestName / 2);
  while (!IsUtf8(end)) end.remove_prefix(1);
  return absl::StrCat(absl::BytesToHexString(Digest(name).substr(0, 8)), "...", end);
}

std::string UniqueNames::Like(absl::string_view wanted) {
  const std::string first = FitName(wanted);
  std::string name = first;
  while (!taken_.emplace(name, 0).second) name = FitName(absl::StrCat(first, "_", ++taken_[first]));
  return name;
}

}  // namespace opkiln::onnx

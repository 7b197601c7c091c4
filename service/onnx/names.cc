#include "service/onnx/names.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "google/protobuf/stubs/common.h"
#include "service/host/digest.h"
#include "service/models/link.h"

namespace opkiln::onnx {

bool IsUtf8(absl::string_view text) {
  return google::protobuf::internal::IsStructurallyValidUTF8(text.data(),
                                                             static_cast<int>(text.size()));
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

#include "service/onnx/external_data.h"

#include <algorithm>
#include <map>

#include "kernels/tensor/status.h"
#include "service/onnx/model_reader.h"

namespace opkiln::onnx {

absl::Status ExternalData::Survey(absl::Span<const StoredTensor* const> tensors) {
  std::vector<std::string> names;
  for (const StoredTensor* tensor : tensors) {
    for (const ModelFiles::Range& range : tensor->Ranges()) {
      if (range.file.empty()) continue;
      if (sizes_.try_emplace(range.file).second) names.emplace_back(range.file);
    }
  }
  if (names.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::vector<ModelFiles::Size> sizes, files_.SizesOf(names));
  // The first bytes of each file that is short enough to be a pointer.
  std::map<std::string, std::string> starts;
  std::vector<ModelFiles::Range> ranges;
  for (size_t i = 0; i < names.size(); ++i) {
    sizes_[names[i]] = sizes[i];
    if (!sizes[i].ok() || *sizes[i] > kLargestLfsPointer) continue;
    std::string& start = starts[names[i]] = std::string(std::min<int64_t>(*sizes[i], 32), '\0');
    ranges.push_back({names[i], 0, std::ssize(start), reinterpret_cast<std::byte*>(start.data())});
  }
  RETURN_IF_ERROR(files_.Read(ranges));
  for (const auto& [name, start] : starts) {
    if (StartsLikeLfsPointer(start)) sizes_[name] = InvalidArgument("it ", kIsLfsPointer);
  }
  return absl::OkStatus();
}

absl::Status ExternalData::Check(const StoredTensor& tensor) const {
  for (const ModelFiles::Range& range : tensor.Ranges()) {
    if (range.file.empty()) continue;
    const ModelFiles::Size& size = sizes_.at(range.file);
    if (!size.ok()) return WithContext("its file " + Quote(range.file), size.status());
    if (range.offset < 0 || range.offset > *size - range.size) {
      return InvalidArgument("it needs ", range.size, " bytes from ", range.offset, ", but ",
                             Quote(range.file), " has ", *size);
    }
  }
  return absl::OkStatus();
}

}  // namespace opkiln::onnx

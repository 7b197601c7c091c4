#include "service/onnx/weights.h"

#include <openssl/evp.h>

#include <algorithm>
#include <memory>
#include <tuple>

#include "kernels/tensor/byte_size.h"
#include "kernels/tensor/status.h"
#include "service/host/digest.h"

namespace opkiln::onnx {

absl::Status WeightReader::Read(absl::Span<Weight* const> weights) const {
  std::vector<ModelFiles::Range> ranges;
  std::vector<int64_t> sizes;
  for (const Weight* weight : weights) sizes.push_back(weight->stored.desc.bytes());
  ASSIGN_OR_RETURN(const std::vector<Buffer> places, buffers_.AllocateTogether(sizes));
  for (size_t i = 0; i < weights.size(); ++i) {
    RETURN_IF_ERROR(CheckGoesOn());
    Weight* weight = weights[i];
    const StoredTensor& stored = weight->stored;
    weight->contents = places[i];
    if (stored.form == StoredTensor::Form::kBytes) {
      ranges.push_back({stored.file, stored.offset, stored.size, weight->contents->data()});
    } else if (const absl::Status read = stored.Read(files_, *weight->contents); !read.ok()) {
      return WithContext(absl::StrCat(weight->kind, " ", Quote(weight->name)), read);
    }
  }
  std::ranges::sort(ranges, {},
                    [](const auto& range) { return std::pair(range.file, range.offset); });
  RETURN_IF_ERROR(files_.Read(ranges));
  for (Weight* weight : weights) {
    RETURN_IF_ERROR(CheckGoesOn());
    weight->digest = Digest(*weight->contents);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> WeightReader::DigestOf(const Weight& weight) const {
  const StoredTensor& stored = weight.stored;
  if (stored.form != StoredTensor::Form::kBytes) {
    Weight copy = weight;
    RETURN_IF_ERROR(Read({&copy}));
    return copy.digest;
  }
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> hasher(EVP_MD_CTX_new(),
                                                                       EVP_MD_CTX_free);
  ASSIGN_OR_RETURN(const Buffer piece, buffers_.Allocate(std::min(stored.size, 16 * kMiB)));
  EVP_DigestInit(hasher.get(), EVP_sha256());
  for (int64_t done = 0; done < stored.size; done += piece.size()) {
    const int64_t size = std::min(piece.size(), stored.size - done);
    RETURN_IF_ERROR(files_.Read({{stored.file, stored.offset + done, size, piece.data()}}));
    EVP_DigestUpdate(hasher.get(), piece.data(), size);
  }
  std::string digest(kDigestBytes, '\0');
  EVP_DigestFinal(hasher.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr);
  return digest;
}

absl::Status WeightReader::CheckGoesOn() const {
  if (is_cancelled_ && is_cancelled_()) return absl::CancelledError("the load was cancelled");
  return absl::OkStatus();
}

int64_t StoredBytes(absl::Span<Weight* const> weights) {
  int64_t bytes = 0;
  for (const Weight* weight : weights) {
    for (const ModelFiles::Range& range : weight->stored.Ranges()) bytes += range.size;
  }
  return bytes;
}

}  // namespace opkiln::onnx

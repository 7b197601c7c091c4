#include "cli/common/tensors/random.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "kernels/tensor/number.h"
#include "kernels/tensor/status.h"

namespace opkiln::cli {
namespace {

Number Draw(DType dtype, std::mt19937& random) {
  if (IsFloat(dtype)) return std::uniform_real_distribution(0.5, 1.5)(random);
  return dtype == DType::kBool ? std::uniform_int_distribution<int64_t>(0, 1)(random)
                               : std::uniform_int_distribution<int64_t>(1, 10)(random);
}

}  // namespace

absl::StatusOr<Tensor> RandomTensor(const TensorDesc& desc, uint32_t seed) {
  // For speed, only this many values are drawn and then repeated. It is prime, so that rows differ.
  constexpr int64_t kPeriod = 65'521;
  ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(desc));
  std::byte* const data = tensor.data.data();
  const int64_t drawn = std::min(desc.elements(), kPeriod) * SizeOf(desc.dtype);
  std::mt19937 random(seed);
  for (int64_t at = 0; at < drawn; at += SizeOf(desc.dtype)) {
    RETURN_IF_ERROR(StoreNumber(Draw(desc.dtype, random), desc.dtype, data + at));
  }
  for (int64_t at = drawn; at < tensor.data.size(); at += drawn) {
    std::memcpy(data + at, data, std::min(drawn, tensor.data.size() - at));
  }
  return tensor;
}

absl::StatusOr<Tensor> RandomIndices(const TensorDesc& desc, const Shape& bounds, uint32_t seed) {
  ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(desc));
  const int64_t limit = int64_t{1} << std::min(Digits(desc.dtype), 62);
  std::mt19937 random(seed);
  for (int64_t i = 0; i < desc.elements(); ++i) {
    const int64_t bound = std::clamp<int64_t>(bounds[i % bounds.size()], 1, limit);
    const int64_t index = std::uniform_int_distribution<int64_t>(0, bound - 1)(random);
    RETURN_IF_ERROR(StoreNumber(index, desc.dtype, tensor.data.data() + i * SizeOf(desc.dtype)));
  }
  return tensor;
}

}  // namespace opkiln::cli

#include "opkiln/tensor.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <iterator>
#include <new>

#include "kernels/tensor/byte_size.h"
#include "kernels/tensor/status.h"

namespace opkiln::inline client {
namespace {

constexpr int64_t kHugePage = 2 * kMiB;

// Faulting in a large tensor 4 KiB at a time costs more than receiving it.
void AskForHugePages(const Buffer& buffer) {
  void* start = buffer.data();
  size_t space = buffer.size();
  if (std::align(kHugePage, kHugePage, start, space) != nullptr) {
    madvise(start, space / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
}

absl::Status TooLarge(const TensorDesc& desc) {
  return absl::ResourceExhaustedError(absl::StrCat(
      ToString(desc), " takes ", FormatBytes(desc.bytes()), ", more than this process can hold"));
}

}  // namespace

Tensor Tensor::Sequence(std::vector<Tensor> tensors) {
  const DType dtype = tensors.empty() ? DType::kFloat32 : tensors.front().desc.dtype;
  return {.desc = {dtype, {0}}, .kind = Kind::kSequence, .items = std::move(tensors)};
}

Tensor Tensor::None() { return {.desc = {DType::kFloat32, {0}}, .kind = Kind::kNone}; }

absl::StatusOr<Tensor> Tensor::Allocate(TensorDesc desc) {
  RETURN_IF_ERROR(Validate(desc));
  // A system that overcommits would grant more, and kill the process later.
  static const int64_t machine_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (desc.bytes() > machine_bytes) return TooLarge(desc);
  try {
    Buffer data = Buffer::Allocate(desc.bytes());
    AskForHugePages(data);
    return Tensor{.desc = std::move(desc), .data = std::move(data)};
  } catch (const std::bad_alloc&) {
    return TooLarge(desc);
  }
}

std::vector<Tensor> Flatten(std::vector<Tensor> values) {
  const auto is_tensor = [](const Tensor& value) { return value.kind == Tensor::Kind::kTensor; };
  if (std::ranges::all_of(values, is_tensor)) return values;
  std::vector<Tensor> tensors;
  for (Tensor& value : values) {
    std::ranges::move(value.items, std::back_inserter(tensors));
    if (is_tensor(value)) tensors.push_back(std::move(value));
  }
  return tensors;
}

std::vector<std::string> HandlesIn(const std::vector<Tensor>& values) {
  std::vector<std::string> handles;
  for (Tensor& tensor : Flatten(values)) {
    if (!tensor.handle.empty()) handles.push_back(std::move(tensor.handle));
  }
  return handles;
}

}  // namespace opkiln::inline client

#include "service/request/checks.h"

#include <algorithm>
#include <cmath>

#include "kernels/tensor/status.h"
#include "service/device/rejection.h"

namespace opkiln {
namespace {

// Explains the two usual mix-ups about the shape of a scalar.
absl::Status CheckCount(const TensorDesc& desc, int64_t needed, int64_t given,
                        absl::string_view unit) {
  if (given == needed) return absl::OkStatus();
  absl::string_view hint;
  if (desc.shape == Shape{0}) hint = "; shape [0] is an empty tensor, and a scalar's shape is []";
  if (desc.shape.empty() && given > needed) hint = "; a tensor with no shape is a scalar";
  return InvalidArgument(ToString(desc), " needs ", needed, " ", unit, ", but ", given, " came",
                         hint);
}

}  // namespace

absl::Status CheckLimit(absl::string_view holder, int64_t count, int64_t limit,
                        absl::string_view what) {
  if (count <= limit) return absl::OkStatus();
  return Reject(Rejection::kTooLarge,
                absl::StrCat(holder, " has ", count, " ", what, ", but the limit is ", limit));
}

absl::Status CheckCounts(int inputs, int attributes) {
  RETURN_IF_ERROR(CheckLimit("the call", inputs, kMostTensorsOfCall, "inputs"));
  return CheckLimit("the call", attributes, kMostAttributes, "attributes");
}

absl::Status CheckAttributesLength(int64_t length) {
  return CheckLimit("the call", length, kLongestAttributes, "values and characters in attributes");
}

absl::Status CheckTensorAttribute(const TensorDesc& desc) {
  if (desc.bytes() <= kLargestTensorAttribute) return absl::OkStatus();
  return Reject(Rejection::kTooLarge,
                absl::StrCat(ToString(desc), " takes ", desc.bytes(), " bytes, but the limit is ",
                             kLargestTensorAttribute, "; send a larger tensor as an input"));
}

absl::StatusOr<std::optional<Duration>> DecodeSeconds(absl::string_view field, double seconds) {
  constexpr double kAsGoodAsForever = 1e9;
  if (std::isnan(seconds) || seconds < 0) {
    return InvalidArgument(field, " is ", seconds, ", but must not be negative");
  }
  if (seconds == 0) return std::nullopt;
  return std::chrono::ceil<Duration>(
      std::chrono::duration<double>(std::min(seconds, kAsGoodAsForever)));
}

absl::StatusOr<Buffer> TakeBytes(const TensorDesc& desc, std::string bytes) {
  RETURN_IF_ERROR(CheckCount(desc, desc.bytes(), std::ssize(bytes), "bytes"));
  return Buffer::FromString(std::move(bytes));
}

absl::StatusOr<Buffer> PackNumbers(const TensorDesc& desc, int count,
                                   absl::FunctionRef<Number(int)> number_at) {
  RETURN_IF_ERROR(CheckCount(desc, desc.elements(), count, "values"));
  Buffer buffer = Buffer::Allocate(desc.bytes());
  const int64_t size = SizeOf(desc.dtype);
  for (int i = 0; i < count; ++i) {
    RETURN_IF_ERROR(StoreNumber(number_at(i), desc.dtype, buffer.data() + i * size));
  }
  return buffer;
}

}  // namespace opkiln

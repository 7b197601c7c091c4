// The checks of a request that every protocol shares.
#pragma once

#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/tensor/buffer.h"
#include "kernels/tensor/number.h"
#include "kernels/tensor/shape.h"
#include "service/host/clock.h"

namespace opkiln {

// Of a graph or a node.
inline constexpr int kMostInputs = 4096;
// The entries among a call's inputs or outputs, where each tensor of a sequence is one. Their
// descriptions fit one message of a stream.
inline constexpr int kMostTensorsOfCall = 16384;
inline constexpr int kMostAttributes = 64;
// An attribute is part of its plan's key.
inline constexpr int64_t kLongestAttributes = 1 << 20;
inline constexpr int64_t kLargestTensorAttribute = 1 << 20;

// `holder` has `count` of `what`.
absl::Status CheckLimit(absl::string_view holder, int64_t count, int64_t limit,
                        absl::string_view what);
absl::Status CheckCounts(int inputs, int attributes);
// `length` counts the values of all lists, and the bytes of all texts.
absl::Status CheckAttributesLength(int64_t length);
absl::Status CheckTensorAttribute(const TensorDesc& desc);

// 0 means none.
absl::StatusOr<std::optional<Duration>> DecodeSeconds(absl::string_view field, double seconds);

// A tensor's contents, if exactly enough came: from its bytes, or from `count` numbers.
absl::StatusOr<Buffer> TakeBytes(const TensorDesc& desc, std::string bytes);
absl::StatusOr<Buffer> PackNumbers(const TensorDesc& desc, int count,
                                   absl::FunctionRef<Number(int)> number_at);

}  // namespace opkiln

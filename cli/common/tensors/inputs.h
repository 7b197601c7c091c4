// The inputs of a call, from the command line's operands.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "opkiln/server_info.h"
#include "opkiln/tensor.h"

namespace opkiln::cli {

// How to treat a description: an operand such as float16[4,3], which has no values.
enum class Descriptions : uint8_t { kRefuse, kLeaveEmpty, kFillRandomly };

struct InputOptions {
  // For literals that name no dtype of their own.
  std::optional<DType> dtype;
  Descriptions descriptions = Descriptions::kRefuse;
  // A plain format, for each input that has its number of axes and no suffix.
  Format format = Format::kNd;
};

// Each operand is a literal, DTYPE:LITERAL, a description, "none", or the path of a .npy file, and
// may end in a format's suffix. A sequence is a list of those in parentheses.
// `opkiln run --help` says how a literal's dtype is chosen. Bad text, unlike a bad file, is a usage
// error.
absl::StatusOr<std::vector<std::optional<Tensor>>> ReadInputs(
    absl::Span<const std::string> operands, const OperatorInfo& op, const InputOptions& options);

// Reads a tensor that is not an operator's input, such as a weight. Errors call it `title`.
absl::StatusOr<Tensor> ReadTensor(absl::string_view title, const std::string& operand,
                                  const InputOptions& options);

}  // namespace opkiln::cli

// Parses descriptions such as float16[4,3], and the suffix that gives any operand a format.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "kernels/tensor/shape.h"

namespace opkiln::cli {

// "[4,3]". It does not check the sizes.
absl::StatusOr<Shape> ParseShape(absl::string_view text);

// "x.npy:NC1HWC0:NHWC[1,4,5,3]" is the body "x.npy" and the suffix ":NC1HWC0:NHWC[1,4,5,3]".
struct SuffixedOperand {
  absl::string_view body;
  absl::string_view suffix;  // Empty if there is none.
};

// Looks only at the text, so the caller must first rule out a file whose name has such a suffix.
SuffixedOperand SplitSuffix(absl::string_view operand);

// Gives an ND description the format of `suffix`, if the two agree.
absl::StatusOr<TensorDesc> WithSuffix(TensorDesc desc, absl::string_view suffix);

// Empty for ND.
std::string SuffixOf(const TensorDesc& desc);

// "float16[4,3]", "int8[]" for a scalar, and either with a suffix.
absl::StatusOr<TensorDesc> ParseDesc(absl::string_view text);

}  // namespace opkiln::cli

// Parses tensors and attributes as people type them.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/tensor/attribute.h"
#include "kernels/tensor/element.h"
#include "opkiln/tensor.h"

namespace opkiln::cli {

// A scalar or nested lists. Its elements stay text until the dtype is known.
struct Literal {
  Shape shape;
  std::vector<std::string> elements;
  ValueKind kind = ValueKind::kBool;  // The widest among the elements.
};

// "3", "[[1, 2.5], [nan, -inf]]", "[true, false]", "[]"
absl::StatusOr<Literal> ParseLiteral(absl::string_view text);

absl::StatusOr<Tensor> ToTensor(const Literal& literal, DType dtype);

// A number, true or false, a list with or without its brackets, a tensor, or else text. A tensor is
// DTYPE:LITERAL, the path of a .npy file, or nested lists, which are int64 or float32.
absl::StatusOr<Attribute> ParseAttribute(absl::string_view text);

}  // namespace opkiln::cli

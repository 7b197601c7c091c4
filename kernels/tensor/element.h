// Parses, formats and fills in elements.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "kernels/tensor/dtype.h"

namespace opkiln {

// How a value is written. Each kind can stand for those before it.
enum class ValueKind : uint8_t { kBool, kInteger, kReal };

ValueKind KindOf(DType dtype);

// Nothing, unless the text is a number, nan, inf, true or false.
std::optional<ValueKind> KindOf(absl::string_view text);

// A float dtype takes the nearest value, but refuses to overflow. An integer dtype must be exact.
absl::Status ParseElement(absl::string_view text, DType dtype, std::byte* element);

// The shortest text that ParseElement reads back as this element. A bool is 0 or 1.
std::string FormatElement(DType dtype, const std::byte* element);

// Ones are valid as indices, lengths and masks alike, so they stand in for unknown values.
void FillWithOnes(DType dtype, absl::Span<std::byte> elements);

// As the Open Inference Protocol spells it: "FP32".
std::string DatatypeName(DType dtype);

}  // namespace opkiln

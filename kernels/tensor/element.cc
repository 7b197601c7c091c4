#include "kernels/tensor/element.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "kernels/tensor/number.h"
#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

std::optional<bool> ParseBool(absl::string_view text) {
  if (absl::EqualsIgnoreCase(text, "true")) return true;
  if (absl::EqualsIgnoreCase(text, "false")) return false;
  return std::nullopt;
}

absl::StatusOr<Number> ParseNumber(absl::string_view text, DType dtype) {
  if (const std::optional<bool> truth = ParseBool(text)) return Number(int64_t{*truth});
  if (!IsFloat(dtype)) {
    if (int64_t integer = 0; absl::SimpleAtoi(text, &integer)) return Number(integer);
    if (uint64_t integer = 0; absl::SimpleAtoi(text, &integer)) return Number(integer);
  }
  // A float32 is parsed directly, because going through a double would round it twice.
  if (float real = 0; dtype == DType::kFloat32 && absl::SimpleAtof(text, &real)) {
    return Number(double{real});
  }
  double real = 0;
  if (!absl::SimpleAtod(text, &real)) return InvalidArgument(Quote(text), " is not a number");
  // From 2^53 on, the double may be a neighbour of the integer that was meant.
  if (KindOf(dtype) == ValueKind::kInteger && std::abs(real) >= 0x1p53) {
    return InvalidArgument(Name(dtype), " cannot hold ", text, " exactly");
  }
  return Number(real);
}

std::string FormatHalf(double value, DType dtype) {
  std::string exact = ToString(Number(value));
  if (value == 0 || !std::isfinite(value)) return exact;
  const int leading = static_cast<int>(std::floor(std::log10(std::abs(value))));
  constexpr int kEnoughDigits = 5;
  for (int exponent = leading; exponent > leading - kEnoughDigits; --exponent) {
    const int64_t nearest = std::llrint(std::abs(value) / std::pow(10, exponent));
    // Above a power of two the gap is wider, so the next decimal up may fit if the nearest fails.
    for (const int64_t digits : {nearest, nearest + 1}) {
      const Number decimal =
          *ParseNumber(absl::StrCat(value < 0 ? "-" : "", digits, "e", exponent), dtype);
      std::array<std::byte, 2> element{};
      StoreNumber(decimal, dtype, element.data()).IgnoreError();
      if (ToDouble(LoadNumber(dtype, element.data())) != value) continue;
      std::string text = ToString(decimal);
      return text.size() < exact.size() ? text : exact;
    }
  }
  return exact;
}

}  // namespace

ValueKind KindOf(DType dtype) {
  if (dtype == DType::kBool) return ValueKind::kBool;
  return IsFloat(dtype) ? ValueKind::kReal : ValueKind::kInteger;
}

std::optional<ValueKind> KindOf(absl::string_view text) {
  if (ParseBool(text)) return ValueKind::kBool;
  if (double real = 0; !absl::SimpleAtod(text, &real)) return std::nullopt;
  return text.find_first_not_of("+-0123456789") == absl::string_view::npos ? ValueKind::kInteger
                                                                           : ValueKind::kReal;
}

absl::Status ParseElement(absl::string_view text, DType dtype, std::byte* element) {
  ASSIGN_OR_RETURN(const Number number, ParseNumber(text, dtype));
  RETURN_IF_ERROR(StoreNumber(number, dtype, element));
  const auto asks_for_infinity = [&] {
    return text.find_first_of("iI") != absl::string_view::npos;
  };
  if (std::isinf(ToDouble(LoadNumber(dtype, element))) && !asks_for_infinity()) {
    return InvalidArgument(Name(dtype), " cannot hold ", text, "; write inf, or use a wider dtype");
  }
  return absl::OkStatus();
}

std::string FormatElement(DType dtype, const std::byte* element) {
  const Number number = LoadNumber(dtype, element);
  const double value = ToDouble(number);
  if (kHalfFloats.Contains(dtype)) return FormatHalf(value, dtype);
  if (dtype != DType::kFloat32 || std::isnan(value)) return ToString(number);
  std::array<char, 32> text{};
  return {text.begin(), std::to_chars(text.begin(), text.end(), static_cast<float>(value)).ptr};
}

void FillWithOnes(DType dtype, absl::Span<std::byte> elements) {
  if (elements.empty()) return;
  // Every dtype holds a one.
  StoreNumber(int64_t{1}, dtype, elements.data()).IgnoreError();
  const auto size = static_cast<size_t>(SizeOf(dtype));
  for (size_t offset = size; offset < elements.size(); offset += size)
    std::copy_n(elements.data(), size, elements.data() + offset);
}

std::string DatatypeName(DType dtype) {
  return absl::AsciiStrToUpper(
      absl::StrReplaceAll(Name(dtype), {{"bfloat", "bf"}, {"float", "fp"}}));
}

}  // namespace opkiln

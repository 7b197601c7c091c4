#include "kernels/tensor/number.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

static_assert(std::endian::native == std::endian::little);
static_assert(std::numeric_limits<long double>::digits >= 64, "every Number must fit exactly");

// The layout of a 16-bit float.
struct HalfFormat {
  int fraction_bits;
  int min_exponent;  // Of a normal number.

  int infinity() const { return 0x7fff >> fraction_bits << fraction_bits; }
};

HalfFormat FormatOf(DType dtype) {
  return dtype == DType::kFloat16 ? HalfFormat{10, -14} : HalfFormat{7, -126};
}

// A request may hold millions of numbers, and ldexp takes longer than all the rest of each.
double PowerOfTwo(int exponent) { return std::bit_cast<double>(int64_t{1023 + exponent} << 52); }

uint16_t EncodeHalf(long double value, HalfFormat format) {
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) return format.infinity() | 1 << (format.fraction_bits - 1);
  if (std::isinf(value)) return sign | format.infinity();
  const auto field = static_cast<int>(std::bit_cast<uint64_t>(static_cast<double>(value)) >> 52);
  const int exponent = std::max((field & 0x7ff) - 1023, format.min_exponent);
  // A significand that rounds up to the next power of two carries into the exponent.
  const auto significand =
      std::lrint(std::abs(value) * PowerOfTwo(format.fraction_bits - exponent));
  const int64_t bits = ((exponent - format.min_exponent) << format.fraction_bits) + significand;
  return sign | std::min<int64_t>(bits, format.infinity());
}

double DecodeHalf(uint16_t bits, HalfFormat format) {
  const int magnitude = bits & 0x7fff;
  const double sign = (bits & 0x8000) != 0 ? -1 : 1;
  if (magnitude > format.infinity()) return std::numeric_limits<double>::quiet_NaN();
  if (magnitude == format.infinity()) return sign * std::numeric_limits<double>::infinity();
  const int steps = std::max((magnitude >> format.fraction_bits) - 1, 0);
  return sign * (magnitude - (steps << format.fraction_bits)) *
         PowerOfTwo(format.min_exponent + steps - format.fraction_bits);
}

template <typename T>
absl::Status Write(T value, std::byte* element) {
  std::memcpy(element, &value, sizeof(T));
  return absl::OkStatus();
}

template <typename T>
T Read(const std::byte* element, size_t bytes = sizeof(T)) {
  T value{};
  std::memcpy(&value, element, bytes);
  return value;
}

absl::Status StoreInteger(Number number, DType dtype, std::byte* element) {
  const double real = ToDouble(number);
  if (std::abs(real) <= 0x1p64 && real == std::trunc(real)) {
    const auto whole = std::visit([](auto held) { return static_cast<__int128>(held); }, number);
    const __int128 limit = __int128{1} << (8 * SizeOf(dtype) - (IsSignedInt(dtype) ? 1 : 0));
    if (whole < limit && whole >= (IsSignedInt(dtype) ? -limit : 0)) {
      std::memcpy(element, &whole, SizeOf(dtype));
      return absl::OkStatus();
    }
  }
  return InvalidArgument(Name(dtype), " cannot hold ", ToString(number));
}

}  // namespace

absl::Status StoreNumber(Number number, DType dtype, std::byte* element) {
  const auto value = std::visit([](auto held) { return static_cast<long double>(held); }, number);
  if (dtype == DType::kBool) return Write(value != 0, element);
  if (dtype == DType::kFloat32) return Write(static_cast<float>(value), element);
  if (dtype == DType::kFloat64) return Write(static_cast<double>(value), element);
  if (kHalfFloats.Contains(dtype)) return Write(EncodeHalf(value, FormatOf(dtype)), element);
  return StoreInteger(number, dtype, element);
}

Number LoadNumber(DType dtype, const std::byte* element) {
  if (dtype == DType::kFloat32) return double{Read<float>(element)};
  if (dtype == DType::kFloat64) return Read<double>(element);
  if (kHalfFloats.Contains(dtype)) return DecodeHalf(Read<uint16_t>(element), FormatOf(dtype));
  const auto bits = Read<uint64_t>(element, SizeOf(dtype));
  if (dtype == DType::kUint64) return bits;
  if (dtype == DType::kBool) return int64_t{bits != 0};
  const int unused = IsSignedInt(dtype) ? 64 - 8 * SizeOf(dtype) : 0;
  return static_cast<int64_t>(bits << unused) >> unused;
}

double ToDouble(Number number) {
  return std::visit([](auto held) { return static_cast<double>(held); }, number);
}

std::string ToString(Number number) {
  if (std::isnan(ToDouble(number))) return "nan";
  std::array<char, 32> text{};
  const auto print = [&](auto held) { return std::to_chars(text.begin(), text.end(), held).ptr; };
  return {text.begin(), std::visit(print, number)};
}

}  // namespace opkiln

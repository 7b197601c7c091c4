#include "kernels/ir/primitive.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

namespace opkiln {
namespace {

// Nothing computes in 16 bits: a node widens first.
constexpr DTypeSet kReals{DType::kFloat32, DType::kFloat64};
constexpr DTypeSet kArithmetic = kReals | kIntegers;
constexpr DTypeSet kBits = kIntegers | DTypeSet{DType::kBool};
constexpr DTypeSet kIndex{DType::kInt64};
constexpr DTypeSet kDouble{DType::kFloat64};

template <double (*function)(double)>
double OfFirst(double x, double /*unused*/) {
  return function(x);
}

// In long double, since the tail magnifies the rounding of x / √2.
double Gelu(double x) {
  const long double bounded = std::max(x, -50.0);
  return static_cast<double>(bounded / 2 *
                             std::erfc(-bounded / std::numbers::sqrt2_v<long double>));
}

// In the order of Primitive.
constexpr auto kTraits = std::to_array<PrimitiveTraits>({
    {"load", 0, kAllDTypes, 1},
    {"constant", 0, kAllDTypes, 1},
    {"scalar", 0, kAllDTypes, 0},
    {"position", 0, kIntegers, 1},
    {"store", 1, kAllDTypes, 1},
    {"reshape", 0, kAllDTypes, 0},
    {"view", 0, kAllDTypes, 1},
    {"gather", 1, kAllDTypes, 7},
    {"assemble", 0, kAllDTypes, 0},
    {"reduce", 1, kArithmetic, 1},
    {"scan", 1, kArithmetic, 16},
    {"sort", 2, kIndex, 256},
    {"scatter", 2, kAllDTypes, 32},
    {"contract", 2, kNumbers, 1},
    {"cast", 1, kAllDTypes, 3},
    {"bitcast", 1, kNumbers, 0},
    {"neg", 1, kArithmetic, 1},
    {"abs", 1, kArithmetic, 1},
    {"copy_sign", 2, kReals, 2},
    {"floor", 1, kReals, 1},
    {"ceil", 1, kReals, 1},
    {"rint", 1, kReals, 1},
    {"trunc", 1, kReals, 1},
    {"sqrt", 1, kReals, 16},
    {"add", 2, kArithmetic, 1},
    {"sub", 2, kArithmetic, 1},
    {"mul", 2, kArithmetic, 1},
    {"div", 2, kArithmetic, 16},
    {"max", 2, kArithmetic, 3},
    {"min", 2, kArithmetic, 3},
    {"max_number", 2, kReals, 1},
    {"mul_add", 3, kReals, 1},
    {"integer_pow", 2, kIntegers, 64},
    {"and", 2, kBits, 1},
    {"or", 2, kBits, 1},
    {"xor", 2, kBits, 1},
    {"shift_left", 2, kIntegers, 3},
    {"shift_right", 2, kIntegers, 3},
    {"less", 2, kArithmetic, 1},
    {"less_equal", 2, kArithmetic, 1},
    {"equal", 2, kArithmetic, 1},
    {"select", 3, kAllDTypes, 1},
    {"check_index", 3, kIndex | DTypeSet{DType::kUint64}, 6},
    {"guard", 2, kAllDTypes, 2},
    {"exp", 1, kReals, 16},
    {"expm1", 1, kReals, 20, OfFirst<::expm1>},
    {"log", 1, kReals, 24, OfFirst<::log>},
    {"log1p", 1, kReals, 40, OfFirst<::log1p>},
    {"pow", 2, kDouble, 128, ::pow},
    {"rough_pow", 2, kDouble, 80},
    {"fmod", 2, kReals, 64, ::fmod},
    {"erf", 1, kReals, 32, OfFirst<::erf>},
    {"gelu", 1, kReals, 48, OfFirst<Gelu>},
    {"sin", 1, kReals, 24, OfFirst<::sin>},
    {"cos", 1, kReals, 24, OfFirst<::cos>},
    {"tan", 1, kReals, 32, OfFirst<::tan>},
    {"asin", 1, kReals, 32, OfFirst<::asin>},
    {"acos", 1, kReals, 32, OfFirst<::acos>},
    {"atan", 1, kReals, 32, OfFirst<::atan>},
    {"sinh", 1, kReals, 32, OfFirst<::sinh>},
    {"cosh", 1, kReals, 32, OfFirst<::cosh>},
    {"tanh", 1, kReals, 32, OfFirst<::tanh>},
    {"asinh", 1, kReals, 64, OfFirst<::asinh>},
    {"acosh", 1, kReals, 64, OfFirst<::acosh>},
    {"atanh", 1, kReals, 56, OfFirst<::atanh>},
});
static_assert(kTraits.size() == static_cast<size_t>(Primitive::kAtanh) + 1);

constexpr auto kLibrary = [] {
  std::array<MathFunction, kTraits.size()> functions{};
  std::ranges::transform(kTraits, functions.begin(), &PrimitiveTraits::library);
  return functions;
}();

}  // namespace

const PrimitiveTraits& TraitsOf(Primitive primitive) {
  return kTraits[static_cast<size_t>(primitive)];
}

const MathFunction* MathLibrary() { return kLibrary.data(); }

Number IdentityOf(Primitive combiner, DType dtype) {
  if (combiner == Primitive::kAdd) return int64_t{0};
  if (combiner == Primitive::kMul) return int64_t{1};
  const bool highest = combiner == Primitive::kMin;
  if (IsFloat(dtype)) return (highest ? 1 : -1) * std::numeric_limits<double>::infinity();
  const int unused_bits = 64 - 8 * SizeOf(dtype);
  if (!IsSignedInt(dtype)) return highest ? UINT64_MAX >> unused_bits : 0;
  return (highest ? INT64_MAX : INT64_MIN) >> unused_bits;
}

}  // namespace opkiln

#include "kernels/tensor/dtype.h"

#include <algorithm>
#include <array>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

struct Traits {
  absl::string_view name;
  int bytes;
  int digits;         // Bits of magnitude, or of significand.
  int exponent_bits;  // 0 for integers.
  int onnx_number;
  std::array<absl::string_view, 4> spellings;
};

// In the order of DType.
constexpr std::array<Traits, 13> kTraits{{
    {"bool", 1, 1, 0, 9, {"boolean", "bool_"}},
    {"int8", 1, 7, 0, 3, {"i8", "s8"}},
    {"uint8", 1, 8, 0, 2, {"u8"}},
    {"int16", 2, 15, 0, 5, {"i16", "s16", "short"}},
    {"uint16", 2, 16, 0, 4, {"u16"}},
    {"int32", 4, 31, 0, 6, {"i32", "s32", "int"}},
    {"uint32", 4, 32, 0, 12, {"u32"}},
    {"int64", 8, 63, 0, 7, {"i64", "s64", "long"}},
    {"uint64", 8, 64, 0, 13, {"u64"}},
    {"float16", 2, 11, 5, 10, {"fp16", "f16", "half"}},
    {"bfloat16", 2, 8, 8, 16, {"bf16"}},
    {"float32", 4, 24, 8, 1, {"fp32", "f32", "float", "single"}},
    {"float64", 8, 53, 11, 11, {"fp64", "f64", "double"}},
}};

const Traits& TraitsOf(DType dtype) { return kTraits[static_cast<size_t>(dtype)]; }

template <typename Predicate>
std::optional<DType> FindDType(Predicate matches) {
  for (size_t i = 0; i < kTraits.size(); ++i) {
    if (matches(static_cast<DType>(i))) return static_cast<DType>(i);
  }
  return std::nullopt;
}

// Also as ml_dtypes spells it: "float8_e4m3fn".
bool IsOtherOnnxType(absl::string_view name) {
  constexpr std::array kNames{"int2",   "uint2",     "int4",      "uint4",
                              "string", "complex64", "complex128"};
  constexpr std::array kSmallFloats{"float4", "float6", "float8"};
  const auto is_of_family = [&](absl::string_view family) {
    absl::string_view rest = name;
    return absl::ConsumePrefix(&rest, family) &&
           absl::StartsWith(absl::StripPrefix(rest, "_"), "e");
  };
  return std::ranges::count(kNames, name) > 0 || std::ranges::any_of(kSmallFloats, is_of_family);
}

std::string Lacks(const absl::AlphaNum& onnx_type) {
  return absl::StrCat("ONNX's data type ", onnx_type, " is none of ", kAllDTypes.ToString());
}

}  // namespace

std::vector<DType> DTypeSet::List() const {
  std::vector<DType> dtypes;
  for (size_t i = 0; i < kTraits.size(); ++i) {
    if (Contains(static_cast<DType>(i))) dtypes.push_back(static_cast<DType>(i));
  }
  return dtypes;
}

std::string DTypeSet::ToString() const {
  return absl::StrJoin(List(), ", ",
                       [](std::string* out, DType dtype) { absl::StrAppend(out, Name(dtype)); });
}

absl::string_view Name(DType dtype) { return TraitsOf(dtype).name; }

int SizeOf(DType dtype) { return TraitsOf(dtype).bytes; }

absl::StatusOr<DType> ParseDType(absl::string_view name) {
  const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(name));
  const absl::string_view bare = absl::StripPrefix(lower, "dt_");
  const std::optional<DType> found = FindDType([&](DType dtype) {
    const Traits& traits = TraitsOf(dtype);
    return traits.name == bare || std::ranges::count(traits.spellings, bare) > 0;
  });
  if (found && !bare.empty()) return *found;
  if (IsOtherOnnxType(bare)) return absl::UnimplementedError(Lacks(Quote(name)));
  return InvalidArgument("unknown dtype ", Quote(name), "; the dtypes are ", kAllDTypes.ToString());
}

absl::StatusOr<DType> DTypeFromOnnx(int64_t number) {
  const auto found = FindDType([&](DType dtype) { return TraitsOf(dtype).onnx_number == number; });
  if (found) return *found;
  constexpr int kLastOnnxNumber = 28;
  return number > 0 && number <= kLastOnnxNumber ? absl::UnimplementedError(Lacks(number))
                                                 : InvalidArgument(Lacks(number));
}

int Digits(DType dtype) { return TraitsOf(dtype).digits; }

DType SignedOfSize(DType dtype) {
  return *FindDType([&](DType to) { return IsSignedInt(to) && SizeOf(to) == SizeOf(dtype); });
}

bool Holds(DType wide, DType narrow) {
  const auto has_sign = [](DType dtype) { return IsFloat(dtype) || IsSignedInt(dtype); };
  return TraitsOf(wide).digits >= TraitsOf(narrow).digits &&
         TraitsOf(wide).exponent_bits >= TraitsOf(narrow).exponent_bits &&
         (has_sign(wide) || !has_sign(narrow));
}

std::optional<DType> CommonDType(DTypeSet dtypes) {
  const std::vector<DType> list = dtypes.List();
  return FindDType([&](DType wide) {
    return std::ranges::all_of(list, [&](DType narrow) { return Holds(wide, narrow); });
  });
}

}  // namespace opkiln

// The element types of tensors.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace opkiln {

// Narrow types come before the types that can hold them.
enum class DType : uint8_t {
  kBool,
  kInt8,
  kUint8,
  kInt16,
  kUint16,
  kInt32,
  kUint32,
  kInt64,
  kUint64,
  kFloat16,
  kBfloat16,
  kFloat32,
  kFloat64,
};

class DTypeSet {
 public:
  constexpr DTypeSet(std::initializer_list<DType> dtypes) {
    for (DType dtype : dtypes) bits_ |= Bit(dtype);
  }
  constexpr bool Contains(DType dtype) const { return (bits_ & Bit(dtype)) != 0; }
  constexpr DTypeSet operator|(DTypeSet other) const {
    other.bits_ |= bits_;
    return other;
  }
  std::vector<DType> List() const;
  std::string ToString() const;

 private:
  static constexpr uint32_t Bit(DType dtype) { return 1U << static_cast<uint32_t>(dtype); }

  uint32_t bits_ = 0;
};

inline constexpr DTypeSet kHalfFloats{DType::kFloat16, DType::kBfloat16};
inline constexpr DTypeSet kFloats = kHalfFloats | DTypeSet{DType::kFloat32, DType::kFloat64};
inline constexpr DTypeSet kSignedInts{DType::kInt8, DType::kInt16, DType::kInt32, DType::kInt64};
inline constexpr DTypeSet kUnsignedInts{DType::kUint8, DType::kUint16, DType::kUint32,
                                        DType::kUint64};
inline constexpr DTypeSet kIntegers = kSignedInts | kUnsignedInts;
inline constexpr DTypeSet kNumbers = kFloats | kIntegers;
inline constexpr DTypeSet kAllDTypes = kNumbers | DTypeSet{DType::kBool};

constexpr bool IsFloat(DType dtype) { return kFloats.Contains(dtype); }
constexpr bool IsSignedInt(DType dtype) { return kSignedInts.Contains(dtype); }

absl::string_view Name(DType dtype);

// Bytes in one element.
int SizeOf(DType dtype);

// Takes any letter case and the usual spellings: "fp16", "half", "BF16", "DT_FLOAT".
// UNIMPLEMENTED for the names of ONNX's other types.
absl::StatusOr<DType> ParseDType(absl::string_view name);

// The dtype with this number in ONNX's TensorProto.DataType. UNIMPLEMENTED for ONNX's others.
absl::StatusOr<DType> DTypeFromOnnx(int64_t number);

// The bits of an integer's magnitude, or of a float's significand.
int Digits(DType dtype);

// The signed integer of the same size.
DType SignedOfSize(DType dtype);

// Whether `wide` has every value of `narrow`.
bool Holds(DType wide, DType narrow);

// The narrowest dtype that has every value of all of these, if there is one.
std::optional<DType> CommonDType(DTypeSet dtypes);

}  // namespace opkiln

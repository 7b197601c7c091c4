#include <array>
#include <cmath>
#include <cstring>

#include "kernels/soc/soc.h"
#include "kernels/tensor/byte_size.h"
#include "kernels/tensor/number.h"
#include "kernels/tensor/shape.h"
#include "kernels/tensor/status.h"
#include "tests/support/matchers.h"

namespace opkiln::test {
namespace {

using enum DType;

uint16_t HalfBits(Number number, DType dtype) {
  uint16_t bits = 0;
  EXPECT_THAT(StoreNumber(number, dtype, reinterpret_cast<std::byte*>(&bits)), IsOk());
  return bits;
}

TEST(DTypes, TheUsualSpellingsAreUnderstood) {
  for (const char* name : {"float16", "fp16", "half", "FP16", "DT_FLOAT16"}) {
    EXPECT_EQ(Must(ParseDType(name)), kFloat16) << name;
  }
  EXPECT_EQ(Must(ParseDType("float")), kFloat32);
  EXPECT_EQ(Must(ParseDType("bf16")), kBfloat16);
  for (DType dtype : kAllDTypes.List()) EXPECT_EQ(Must(ParseDType(Name(dtype))), dtype);
  EXPECT_THAT(ParseDType("float17"), IsInvalid("float17"));
}

TEST(DTypes, TheCommonDTypeLosesNothing) {
  EXPECT_EQ(CommonDType({kFloat16, kBfloat16}), kFloat32);
  EXPECT_EQ(CommonDType({kInt8, kUint8}), kInt16);
  EXPECT_EQ(CommonDType({kInt32, kFloat32}), kFloat64);
  EXPECT_EQ(CommonDType({kInt64, kFloat64}), std::nullopt);
  EXPECT_EQ(CommonDType({kInt8, kUint64}), std::nullopt);
}

TEST(Numbers, EverySixteenBitFloatSurvivesARoundTrip) {
  for (DType dtype : kHalfFloats.List()) {
    for (uint32_t bits = 0; bits <= UINT16_MAX; ++bits) {
      const Number number = LoadNumber(dtype, reinterpret_cast<const std::byte*>(&bits));
      if (std::isnan(ToDouble(number))) continue;
      ASSERT_EQ(HalfBits(number, dtype), bits) << Name(dtype);
    }
  }
}

TEST(Numbers, SixteenBitFloatsRoundOnceToNearestEven) {
  EXPECT_EQ(HalfBits(1 + 0x1p-11, kFloat16), 0x3c00);
  EXPECT_EQ(HalfBits(1 + 0x1p-11 + 0x1p-40, kFloat16), 0x3c01);
  EXPECT_EQ(HalfBits(1 + 0x3p-11, kFloat16), 0x3c02);
  EXPECT_EQ(HalfBits(65520.0, kFloat16), 0x7c00);
  EXPECT_EQ(HalfBits(0x1p-24, kFloat16), 0x0001);
  EXPECT_EQ(HalfBits(int64_t{(1LL << 62) + (1LL << 54) + 1}, kBfloat16), 0x5e81);
}

TEST(Numbers, AnIntegerDTypeRefusesWhatItCannotHold) {
  std::array<std::byte, 8> element{};
  EXPECT_THAT(StoreNumber(int64_t{128}, kInt8, element.data()), IsInvalid("128"));
  EXPECT_THAT(StoreNumber(int64_t{-1}, kUint64, element.data()), IsInvalid("-1"));
  EXPECT_THAT(StoreNumber(1.5, kInt32, element.data()), IsInvalid("1.5"));
  EXPECT_THAT(StoreNumber(0x1p63, kInt64, element.data()), IsInvalid("int64"));
  EXPECT_THAT(StoreNumber(UINT64_MAX, kUint64, element.data()), IsOk());
}

TEST(Shapes, BroadcastAsInNumPy) {
  EXPECT_EQ(Must(BroadcastShapes({4, 3, 1, 5}, {2, 1})), Shape({4, 3, 2, 5}));
  EXPECT_EQ(Must(BroadcastShapes({}, {7})), Shape({7}));
  EXPECT_EQ(Must(BroadcastShapes({0, 1}, {1, 3})), Shape({0, 3}));
  EXPECT_THAT(BroadcastShapes({4, 3}, {2, 3}), IsInvalid("axis 0 is 4 against 2"));
  EXPECT_THAT(BroadcastShapes({0}, {2}), IsInvalid("0 against 2"));
}

TEST(Shapes, SizesThatCouldOverflowAreRefused) {
  EXPECT_THAT(Validate({kFloat32, Shape(8, 2)}), IsOk());
  EXPECT_FALSE(Validate({kFloat32, Shape(13, 1)}).ok());
  EXPECT_THAT(Validate({kFloat32, {-1}}), IsInvalid("-1"));
  EXPECT_FALSE(Validate({kFloat32, {1LL << 32, 1LL << 32}}).ok());
  // Its strides would overflow, though it has no elements.
  EXPECT_FALSE(Validate({kFloat32, {0, 1LL << 40, 1LL << 40}}).ok());
}

TEST(ByteSizes, AreReadAsPeopleTypeThem) {
  for (const char* text : {"4GiB", "4g", " 4 gib ", "4096MiB", "4294967296"}) {
    EXPECT_EQ(Must(ParseBytes(text)), 4 * kGiB) << text;
  }
  EXPECT_EQ(Must(ParseBytes("4096MB")), 4'096'000'000);
  EXPECT_EQ(Must(ParseBytes("1.5k")), 1536);
  for (const char* text : {"", "GiB", "-1", "4x", "1.2.3", "9999999999t"}) {
    EXPECT_THAT(ParseBytes(text), IsInvalid("is not a size")) << text;
  }
  EXPECT_EQ(FormatBytes(192 * kKiB), "192 KiB");
}

TEST(Quoting, KeepsAUsersTextOnOneShortLine) {
  EXPECT_EQ(Quote("a\n\"b\""), R"("a\n\"b\"")");
  EXPECT_LT(Quote(std::string(100'000, 'x')).size(), 300);
}

TEST(Socs, AreFoundByAnyOfTheirNames) {
  for (const char* name : {"Ascend910B", "ascend910b", "910B", "Ascend910B1"}) {
    EXPECT_EQ(Must(FindSoc(name))->name, "Ascend910B") << name;
  }
  EXPECT_THAT(FindSoc("Ascend999"), Fails(absl::StatusCode::kNotFound, "Ascend310P"));
  EXPECT_FALSE(FindSoc("").ok());
}

}  // namespace
}  // namespace opkiln::test

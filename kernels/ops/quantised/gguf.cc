// DequantizePacked: the block formats of GGUF files. Offsets count bytes from a block's start.
#include <algorithm>
#include <array>

#include "kernels/ops/contrib.h"
#include "kernels/ops/families.h"
#include "kernels/ops/inlining.h"
#include "kernels/ops/quantised/bit_packing.h"
#include "kernels/ops/requirements.h"

namespace opkiln {
namespace {

// Reads the fields of every block at once. Each value broadcasts to [blocks, elements of one].
class GgufBlocks {
 public:
  GgufBlocks(Value bytes, const Shape& shape, int64_t block_bytes)
      : bytes_(bytes),
        start_(bytes.builder().Iota(shape, 0) * block_bytes),
        element_(bytes.builder().Iota(shape, 1)) {}

  // The number of the run of `length` elements that each element is in.
  Value Run(int64_t length) const { return OverPowerOfTwo(element_, length); }

  Value Byte(dsl::Term offset) const { return Cast(Raw(offset), DType::kInt32); }
  Value SignedByte(dsl::Term offset) const {
    return Cast(Bitcast(Raw(offset), DType::kInt8), DType::kInt32);
  }
  Value Half(int64_t offset) const {
    return Cast(Bitcast(Cast(Pair(offset), DType::kUint16), DType::kFloat16), DType::kFloat32);
  }
  Value Single(int64_t offset) const {
    const Value low = Pair(offset);
    return Bitcast(low | ShiftedLeft(Pair(offset + 2), 16), DType::kFloat32);
  }

  // The code of each run of `length` elements. Each `width` bytes hold `width` codes in their
  // lowest bits, then as many in the next bits, and so on.
  Value Code(int64_t offset, int64_t bits, int64_t width, int64_t length = 1) const {
    const Value index = Run(length);
    const Value plane = OverPowerOfTwo(index, width);
    const Value first = OverPowerOfTwo(plane, 8 / bits) * width;
    const Value byte = Byte(first + offset + (index & (width - 1)));
    return ShiftedRight(byte, Cast(plane & (8 / bits - 1), DType::kInt32) * bits) &
           ((1 << bits) - 1);
  }

 private:
  Value Raw(dsl::Term offset) const { return ElementsAt(bytes_, start_ + offset); }
  Value Pair(int64_t offset) const {
    const Value low = Byte(offset);
    return low | ShiftedLeft(Byte(offset + 1), 8);
  }

  Value bytes_;
  Value start_;
  Value element_;
};

Value TimesCode(Value scale, Value code) { return scale * Cast(code, DType::kFloat32); }

Value LookUpLevel(absl::Span<const double> levels, Value code) {
  return ElementsAt(code.builder().Constant(Float32List(levels)), AsIndex(code));
}

Value NonLinearLevel(Value code) {
  return LookUpLevel({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113},
                     code);
}

Value FiveBitCode(const GgufBlocks& b, int64_t offset) {
  return b.Code(offset, 1, 1) * 16 + b.Code(offset + 4, 4, 16);
}

// Q4_K and Q5_K have a scale and a minimum of 6 bits for each 32 elements. The last four of each
// have their high bits above the first four.
Value WithSixBitScales(const GgufBlocks& b, Value code) {
  const Value run = b.Run(32);
  const auto six_bits = [&](int64_t which) {
    const Value own = b.Byte((run & 3) + (4 + 4 * which));
    const Value low = ShiftedRight(b.Byte((run & 3) + 12), 4 * which) & 15;
    return Select(run < 4, own & 63, low | ShiftedRight(own, 6) * 16);
  };
  return TimesCode(TimesCode(b.Half(0), six_bits(0)), code) - TimesCode(b.Half(2), six_bits(1));
}

Value DecodeQ2K(const GgufBlocks& b) {
  const Value both = b.Byte(b.Run(16));
  return TimesCode(TimesCode(b.Half(80), both & 15), b.Code(16, 2, 32)) -
         TimesCode(b.Half(82), ShiftedRight(both, 4));
}

Value DecodeQ3K(const GgufBlocks& b) {
  const Value scale = b.Code(104, 2, 4, 16) * 16 + b.Code(96, 4, 8, 16) - 32;
  return TimesCode(TimesCode(b.Half(108), scale), b.Code(0, 1, 32) * 4 + b.Code(32, 2, 32) - 4);
}

Value DecodeQ6K(const GgufBlocks& b) {
  const Value code = b.Code(128, 2, 32) * 16 + b.Code(0, 4, 64) - 32;
  return TimesCode(TimesCode(b.Half(208), b.SignedByte(b.Run(16) + 192)), code);
}

Value DecodeIq4Xs(const GgufBlocks& b) {
  const Value scale = b.Code(2, 2, 1, 32) * 16 + b.Code(4, 4, 1, 32) - 32;
  return TimesCode(b.Half(0), scale) * NonLinearLevel(b.Code(8, 4, 16));
}

// The levels are twice those of a 4-bit float, so the scale is 2^(exponent - 128).
Value DecodeMxfp4(const GgufBlocks& b) {
  const Value exponent = b.Byte(0);
  const Value bits =
      Select(exponent < 2, ShiftedLeft(1 << 21, exponent), ShiftedLeft(exponent - 1, 23));
  return Bitcast(bits, DType::kFloat32) *
         LookUpLevel({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, b.Code(1, 4, 16));
}

struct GgufFormat {
  absl::string_view name;
  // Of one block.
  int64_t elements;
  int64_t bytes;
  Value (*decode)(const GgufBlocks&);
};

using Gguf = const GgufBlocks&;
constexpr auto kGgufFormats = std::to_array<GgufFormat>({
    {"gguf:q1_0", 128, 18, [](Gguf b) { return TimesCode(b.Half(0), b.Code(2, 1, 1) * 2 - 1); }},
    {"gguf:q2_0", 64, 18, [](Gguf b) { return TimesCode(b.Half(0), b.Code(2, 2, 1) - 1); }},
    {"gguf:q4_0", 32, 18, [](Gguf b) { return TimesCode(b.Half(0), b.Code(2, 4, 16) - 8); }},
    {"gguf:q4_1", 32, 20,
     [](Gguf b) { return TimesCode(b.Half(0), b.Code(4, 4, 16)) + b.Half(2); }},
    {"gguf:q5_0", 32, 22, [](Gguf b) { return TimesCode(b.Half(0), FiveBitCode(b, 2) - 16); }},
    {"gguf:q5_1", 32, 24,
     [](Gguf b) { return TimesCode(b.Half(0), FiveBitCode(b, 4)) + b.Half(2); }},
    {"gguf:q8_0", 32, 34, [](Gguf b) { return TimesCode(b.Half(0), b.SignedByte(b.Run(1) + 2)); }},
    {"gguf:q8_1", 32, 36, [](Gguf b) { return TimesCode(b.Half(0), b.SignedByte(b.Run(1) + 4)); }},
    {"gguf:q2_k", 256, 84, DecodeQ2K},
    {"gguf:q3_k", 256, 110, DecodeQ3K},
    {"gguf:q4_k", 256, 144, [](Gguf b) { return WithSixBitScales(b, b.Code(16, 4, 32)); }},
    {"gguf:q5_k", 256, 176,
     [](Gguf b) { return WithSixBitScales(b, b.Code(16, 1, 32) * 16 + b.Code(48, 4, 32)); }},
    {"gguf:q6_k", 256, 210, DecodeQ6K},
    {"gguf:q8_k", 256, 292,
     [](Gguf b) { return TimesCode(b.Single(0), b.SignedByte(b.Run(1) + 4)); }},
    {"gguf:tq2_0", 256, 66, [](Gguf b) { return TimesCode(b.Half(64), b.Code(0, 2, 32) - 1); }},
    {"gguf:iq4_nl", 32, 18, [](Gguf b) { return b.Half(0) * NonLinearLevel(b.Code(2, 4, 16)); }},
    {"gguf:iq4_xs", 256, 136, DecodeIq4Xs},
    {"gguf:mxfp4", 32, 17, DecodeMxfp4},
});

Results DequantizePacked(const Arguments& in) {
  const auto* format = std::ranges::find(kGgufFormats, in.String("format"), &GgufFormat::name);
  const Shape shape = in.Ints("shape");
  const DType dtype = in.Type("output_dtype");
  in.Require(IsFloat(dtype), "output_dtype must be a float dtype, not ", Name(dtype));
  if (!Unsupported(in, format == kGgufFormats.end(), "the format " + Quote(in.String("format"))) ||
      !in.builder().Allows(shape) ||
      !in.Require(!shape.empty() && shape.back() % format->elements == 0, "shape is ",
                  ToString(shape), ", but its last size must be a multiple of ",
                  format->elements)) {
    return {};
  }
  const int64_t blocks = NumElements(shape) / format->elements;
  if (!RequireShape(in, 0, "x", {blocks * format->bytes})) return {};
  const Value decoded = format->decode({in[0], {blocks, format->elements}, format->bytes});
  return {Reshape(Cast(decoded, dtype), shape)};
}

}  // namespace

Operator DequantizePackedOperator() {
  return {.name = "DequantizePacked",
          .summary = "The tensor that blocks of a GGUF format hold.",
          .inputs = {{"x", kOnlyUint8}},
          .outputs = {"y"},
          .attributes = {{"format", AttributeType::kString},
                         {"shape", AttributeType::kIntList},
                         {"output_dtype", AttributeType::kDType, "float32"}},
          .define = DequantizePacked,
          .layouts = Layouts::kRearranging};
}

}  // namespace opkiln

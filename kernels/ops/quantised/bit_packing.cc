#include "kernels/ops/quantised/bit_packing.h"

#include <bit>

#include "kernels/dsl/padding.h"
#include "kernels/ops/contrib.h"
#include "kernels/ops/families.h"

namespace opkiln {
namespace {

constexpr absl::string_view kUnpack4Bit = "Unpack4Bit";

Value FieldsAt(dsl::Builder& builder, dsl::Notes::BitFields fields, Value positions) {
  const Value codes = CodesAt({builder, fields.bytes, DType::kUint8}, fields.bits, positions);
  const int sign = 1 << (fields.bits - 1);
  return fields.is_signed ? Bitcast((codes ^ sign) - sign, DType::kInt8) : codes;
}

Results Unpack4Bit(const Arguments& in) {
  const Shape shape = in.Ints("shape");
  if (!in.Require(shape.size() <= kMaxRank, "shape has over ", kMaxRank, " axes") ||
      !in.builder().Allows(shape) ||
      !in.Require(in[0].shape() == Shape{CeilDiv(NumElements(shape), 2)}, "the input is ",
                  ToString(in.Desc(0)), ", but ", ToString(shape), " takes a list of ",
                  CeilDiv(NumElements(shape), 2), " bytes")) {
    return {};
  }
  return {UnpackedCodes(in[0], 4, in.Bool("signed"), shape)};
}

// Pack and Unpack take groups of codes as the digits of a number, and join those numbers' bits.
struct DigitGroups {
  // The weight of each digit.
  Shape powers;
  int64_t radix = 0;
  int64_t bits = 0;

  int64_t digits() const { return std::ssize(powers); }
  int64_t WordsFor(int64_t codes, int64_t word_bits) const {
    return CeilDiv(CeilDiv(codes, digits()) * bits, word_bits);
  }
  // As uint64 [digits, 1].
  Value Weights(dsl::Builder& builder) const {
    return Cast(Reshape(builder.Constant(Int64List(powers)), {digits(), 1}), DType::kUint64);
  }
};

DigitGroups ReadDigitGroups(const Arguments& in) {
  const bool by_bits = in.Given("bits");
  if (!in.Require(by_bits != in.Given("radix") && by_bits != in.Given("group_size"),
                  "give either bits, or both radix and group_size") ||
      (by_bits && !in.Require(in.Int("bits") >= 1 && in.Int("bits") <= 8, "bits is ",
                              in.Int("bits"), ", but must be from 1 to 8"))) {
    return {};
  }
  DigitGroups groups{.radix = by_bits ? int64_t{1} << in.Int("bits") : in.Int("radix")};
  const int64_t digits = by_bits ? 1 : in.Int("group_size");
  in.Require(groups.radix >= 2 && groups.radix <= 256 && digits > 0, "radix is ", groups.radix,
             " and group_size is ", digits, ", but they must be from 2 to 256, and positive");
  int64_t power = 1;
  while (groups.digits() < digits && in.ok() &&
         in.Require(power <= INT64_MAX / groups.radix, "radix ^ group_size must fit in an int64")) {
    groups.powers.push_back(std::exchange(power, power * groups.radix));
  }
  groups.bits = static_cast<int64_t>(std::bit_width<uint64_t>(power - 1));
  return groups;
}

// The same stream of bits along the middle of three axes, as `count` uint64 fields of another
// width.
Value Regrouped(Value x, int64_t from_bits, int64_t to_bits, int64_t count) {
  const Shape shape{x.size(0), count, x.size(2)};
  const Value first_bit = x.builder().Iota(shape, 1) * to_bits;
  const Value first = first_bit / from_bits;
  const Value skipped = Cast(first_bit - first * from_bits, DType::kUint64);
  const auto field = [&](int64_t later) {
    const Value place = Min(first + later, x.size(1) - 1);
    const Value held = Gather(x, shape, {{x.size(1) * x.size(2), 0, 1}}, place * x.size(2));
    return Select(first + later < x.size(1), Cast(held, DType::kUint64), 0);
  };
  Value bits = ShiftedRight(field(0), skipped);
  for (int64_t later = 1; (later - 1) * from_bits + 1 < to_bits; ++later)
    bits = bits | ShiftedLeft(field(later), later * from_bits - skipped);
  return bits & (INT64_MAX >> (63 - to_bits));
}

Value AroundAxis(Value x, size_t axis) {
  return Reshape(x, {NumElements(SizesOf(x, 0, axis)), x.size(axis),
                     NumElements(SizesOf(x, axis + 1, x.rank()))});
}

Value WithSizeAlong(Value y, Shape shape, size_t axis, int64_t size) {
  shape[axis] = size;
  return Reshape(y, shape);
}

Results PackCodes(const Arguments& in) {
  const size_t axis = in.Axis("axis", in[0]);
  const DigitGroups groups = ReadDigitGroups(in);
  const DType word = in.Type("output_type");
  if (!in.Require(word == DType::kUint8 || word == DType::kUint32,
                  "output_type must be uint8 or uint32, not ", Name(word))) {
    return {};
  }
  const int64_t words = groups.WordsFor(in[0].size(axis), 8 * SizeOf(word));
  const Value codes = Completed(AroundAxis(in[0], axis), 1, groups.digits());
  const Value digits = Cast(SplitAxis(codes, 1, groups.digits()), DType::kUint64);
  const AxisSet within = AxisSet().set(2);
  const Value numbers = Squeeze(ReduceSum(digits * groups.Weights(in.builder()), within), within);
  const Value packed = Cast(Regrouped(numbers, groups.bits, 8 * SizeOf(word), words), word);
  return {WithSizeAlong(packed, in[0].shape(), axis, words)};
}

Results UnpackCodes(const Arguments& in) {
  const size_t axis = in.Axis("axis", in[0]);
  const DigitGroups groups = ReadDigitGroups(in);
  const int64_t count = in.Int("count");
  const int64_t word_bits = 8 * SizeOf(in[0].dtype());
  if (!in.builder().Allows({count}) ||
      !in.Require(in[0].size(axis) == groups.WordsFor(count, word_bits), "the input is ",
                  ToString(in.Desc(0)), ", but ", count, " codes take ",
                  groups.WordsFor(count, word_bits), " words along axis ", axis)) {
    return {};
  }
  const Value words = AroundAxis(in[0], axis);
  const Value numbers = Regrouped(words, word_bits, groups.bits, CeilDiv(count, groups.digits()));
  Value codes = numbers;
  if (groups.digits() > 1) {
    const Value high = Arrange(numbers, "ogi", "ogdi") / groups.Weights(in.builder());
    const Value digits = Cast(high - high / groups.radix * groups.radix, DType::kUint8);
    const Shape padded{digits.size(0), digits.size(1) * digits.size(2), digits.size(3)};
    codes = Slice(Reshape(digits, padded), 1, 0, count);
  }
  return {WithSizeAlong(Cast(codes, DType::kUint8), in[0].shape(), axis, count)};
}

}  // namespace

Value OverPowerOfTwo(Value x, int64_t divisor) {
  return divisor == 1 ? x : ShiftedRight(x, std::countr_zero<uint64_t>(divisor));
}

Value ElementsAt(Value x, Value positions) {
  if (const auto* fields = dsl::NoteOf(x.builder().notes.bit_fields, x.id()))
    return Cast(FieldsAt(x.builder(), *fields, positions), x.dtype());
  return Gather(x, positions.shape(), {Shape(positions.rank())}, positions);
}

Value CodesAt(Value bytes, int64_t bits, Value positions) {
  const int64_t per_byte = 8 / bits;
  const Value byte = ElementsAt(bytes, OverPowerOfTwo(positions, per_byte));
  if (per_byte == 1) return byte;
  const Value shift = (Cast(positions, DType::kUint8) & (per_byte - 1)) * bits;
  return ShiftedRight(byte, shift) & ((1 << bits) - 1);
}

// One formula over the result's own shape, so that it joins the kernel that reads it.
Value UnpackedCodes(Value bytes, int bits, bool is_signed, const Shape& shape) {
  dsl::Builder& builder = bytes.builder();
  if (bits == 8 || !builder.Allows(shape)) return Reshape(bytes, shape);
  Stage positions{{Primitive::kPosition, DType::kInt64}, shape};
  positions.window = Window::Dense(shape);
  const dsl::Notes::BitFields fields{bytes.id(), bits, is_signed};
  const Value codes = FieldsAt(builder, fields, {builder, positions, DType::kInt64});
  if (builder.status.ok()) builder.notes.bit_fields[codes.id()] = fields;
  return codes;
}

std::vector<Operator> BitPackingOperators() {
  const std::vector<AttributeDef> of_groups{{"axis", AttributeType::kInt, -1},
                                            Optional("bits", AttributeType::kInt),
                                            Optional("radix", AttributeType::kInt),
                                            Optional("group_size", AttributeType::kInt)};
  std::vector<AttributeDef> with_word = of_groups;
  with_word.push_back({"output_type", AttributeType::kDType, "uint8"});
  return {
      {.name = "Pack",
       .summary = "Packs codes of a few bits, or groups of digits, into words along the axis.",
       .inputs = {{"X", kOnlyUint8}},
       .outputs = {"Y"},
       .attributes = with_word,
       .define = PackCodes,
       .layouts = Layouts::kRearranging},
      {.name = "Unpack",
       .summary = "The first count codes that Pack has put along the axis.",
       .inputs = {{"X", {DType::kUint8, DType::kUint32}},
                  Deciding("count", Presence::kRequired, AttributeType::kInt)},
       .outputs = {"Y"},
       .attributes = of_groups,
       .define = UnpackCodes,
       .layouts = Layouts::kRearranging},
      {.name = kUnpack4Bit,
       .summary = "The bytes of ONNX's uint4 or int4 tensor of this shape, as uint8 or int8.",
       .inputs = {{"packed", kOnlyUint8}},
       .outputs = {"Y"},
       .attributes = {{"shape", AttributeType::kIntList}, {"signed", AttributeType::kBool, 0}},
       .define = Unpack4Bit,
       .layouts = Layouts::kRearranging},
  };
}

}  // namespace opkiln

// Operators on weights of a few bits, with a scale and a zero point for each block of them.
//
// The weights stay packed. A product is written as one of the floats that they stand for, and the
// cube decodes them as it multiplies.
#include "kernels/ops/quantised/low_bit_weights.h"

#include <algorithm>
#include <array>
#include <bit>

#include "kernels/dsl/contraction.h"
#include "kernels/dsl/padding.h"
#include "kernels/dsl/quantised.h"
#include "kernels/ops/contrib.h"
#include "kernels/ops/families.h"
#include "kernels/ops/inlining.h"
#include "kernels/ops/quantised/bit_packing.h"
#include "kernels/ops/requirements.h"

namespace opkiln {
namespace {

Value AsFloat32(Value x) { return Cast(x, DType::kFloat32); }

Value AsRows(Value a) {
  return Reshape(a, {NumElements(SizesOf(a, 0, a.rank() - 1)), a.shape().back()});
}

Shape WithColumns(Value a, int64_t columns) {
  Shape shape = a.shape();
  shape.back() = columns;
  return shape;
}

void RequireTerms(const Arguments& in, int64_t terms) {
  const int64_t given = in[0].rank() > 0 ? in[0].shape().back() : 0;
  if (in[0].rank() > 0 && given == terms) return;
  Refuse(in.builder(), {"terms", given, terms}, "A is ", ToString(in.Desc(0)),
         ", but its last size must be K, which is ", terms);
}

bool HasBitsAndBlocks(const Arguments& in, int64_t bits) {
  const int64_t block = in.Int("block_size");
  in.Require(block >= 16 && std::has_single_bit<uint64_t>(block), "block_size is ", block,
             ", but must be a power of two from 16 on");
  return Unsupported(in, bits != 2 && bits != 4 && bits != 8, absl::StrCat("bits = ", bits));
}

// The weights are the left factor, since the cube reads that one as it lies.
Value TimesWritten(Value a, Value weights) {
  return Transpose(MatMul(weights, Transpose(a, {1, 0})), {1, 0});
}

class NBitProduct {
 public:
  // The attributes have been checked.
  explicit NBitProduct(const Arguments& in)
      : in_(in),
        bits_(in.Int("bits")),
        per_byte_(8 / bits_),
        block_(in.Int("block_size")),
        columns_(in.Int("N")),
        blocks_(CeilDiv(in.Int("K"), block_)) {}

  // As float32.
  Value Of(Value a) const {
    if (!in_.builder().Allows({columns_, blocks_, block_}) || IsOmitted())
      return in_.builder().Fill(0.0, DType::kFloat32, WithColumns(a, columns_));
    RequireShape(in_, 1, "B", {columns_, blocks_, block_ / per_byte_});
    RequireEachColumn(2, "scales", blocks_);
    RequireEachColumn(3, "zero_points", HasPackedZeros() ? CeilDiv(blocks_, per_byte_) : blocks_);
    if (in_.Has(4) && in_[4].shape() != Shape{blocks_ * block_})
      RequireShape(in_, 4, "g_idx", {a.shape().back()});
    if (!in_.ok()) return a;
    if (in_.Has(4)) return MatMul(a, Transpose(ByGroupIndex(a.shape().back()), {1, 0}));

    const Shape each{columns_, blocks_};
    const Value codes =
        UnpackedCodes(in_[1], static_cast<int>(bits_), false, {columns_, blocks_ * block_});
    const Value column = in_.builder().Iota(each, 0);
    const Value zeros = ZeroPointAt(column, in_.builder().Iota(each, 1));
    const Value weights =
        dsl::Dequantise({codes, Reshape(in_[2], each), zeros, 1, block_}, DType::kFloat32);
    return MatMul(Completed(a, a.rank() - 1, block_), Transpose(weights, {1, 0}));
  }

 private:
  // A model leaves out a projection by giving it no bytes.
  bool IsOmitted() const { return in_[1].rank() == 3 && in_[1].elements() == 0; }
  bool HasPackedZeros() const { return in_.Has(3) && in_[3].dtype() == DType::kUint8; }

  void RequireEachColumn(size_t input, absl::string_view name, int64_t count) const {
    if (in_.Has(input) && in_[input].shape() != Shape{columns_ * count})
      RequireShape(in_, input, name, {columns_, count});
  }

  Value ZeroPointAt(Value column, Value block) const {
    if (!in_.Has(3)) return in_.builder().Fill(int64_t{1} << (bits_ - 1), DType::kFloat32);
    if (!HasPackedZeros()) return ElementsAt(in_[3], column * blocks_ + block);
    return CodesAt(in_[3], bits_, column * RoundUp(blocks_, per_byte_) + block);
  }

  // The weights [columns, terms], where g_idx says which block's scale each term has.
  Value ByGroupIndex(int64_t terms) const {
    const Value block = CheckIndex(Slice(in_[4], 0, 0, terms), blocks_);
    const Value column = in_.builder().Iota({columns_, 1}, 0);
    const Value first = column * (blocks_ * block_);
    const Value codes = AsFloat32(CodesAt(in_[1], bits_, first + in_.builder().Iota({terms}, 0)));
    const Value steps = codes - AsFloat32(ZeroPointAt(column, block));
    return steps * AsFloat32(ElementsAt(in_[2], column * blocks_ + block));
  }

  const Arguments& in_;
  const int64_t bits_;
  const int64_t per_byte_;
  const int64_t block_;
  const int64_t columns_;
  const int64_t blocks_;
};

// It multiplies in float32 whatever accuracy_level allows.
Results MatMulNBits(const Arguments& in) {
  const Value a = in[0];
  Unsupported(in, in.Int("weight_prepacked") != 0, "weight_prepacked");
  RequireTerms(in, in.Int("K"));
  RequireShape(in, 5, "bias", {in.Int("N")});
  if (!HasBitsAndBlocks(in, in.Int("bits")) || !in.builder().Allows({in.Int("N")})) return {};
  Value y = NBitProduct(in).Of(AsFloat32(a));
  if (in.Has(5)) y = y + AsFloat32(in[5]);
  return {RoundLater(y, a.dtype())};
}

// What the 16 codes of bitsandbytes stand for, in FP4 and in NF4.
constexpr std::array<std::array<double, 16>, 2> kBnbLevels{
    {{0.0, 1.0 / 192, 2.0 / 3, 1, 1.0 / 3, 0.5, 1.0 / 6, 0.25, -0.0, -1.0 / 192, -2.0 / 3, -1,
      -1.0 / 3, -0.5, -1.0 / 6, -0.25},
     {-1, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635,
      -0.18477343022823334, -0.09105003625154495, 0, 0.07958029955625534, 0.16093020141124725,
      0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941,
      0.7229568362236023, 1}}};

// Its blocks run through all of B [N, K], and the first code of a byte is its high half.
Results MatMulBnb4(const Arguments& in) {
  const auto [rows, columns] = std::pair(in.Int("N"), in.Int("K"));
  const int64_t type = in.Int("quant_type");
  const bool transposes = in.Bool("transB");
  in.Require(type == 0 || type == 1, "quant_type is ", type,
             ", but must be 0 for FP4 or 1 for NF4");
  if (!HasBitsAndBlocks(in, 4) || !in.builder().Allows({rows, columns})) return {};
  RequireTerms(in, transposes ? columns : rows);
  RequireShape(in, 1, "B", {CeilDiv(rows * columns, 2)});
  if (!RequireShape(in, 2, "absmax", {CeilDiv(rows * columns, in.Int("block_size"))})) return {};
  const Value levels = in.builder().Constant(Float32List(kBnbLevels[type]));
  const Value position = in.builder().Iota({rows * columns}, 0);
  const Value weights =
      Reshape(ElementsAt(levels, AsIndex(CodesAt(in[1], 4, position ^ 1))) *
                  AsFloat32(ElementsAt(in[2], OverPowerOfTwo(position, in.Int("block_size")))),
              {rows, columns});
  const Value y =
      TimesWritten(AsFloat32(AsRows(in[0])), transposes ? weights : Transpose(weights, {1, 0}));
  return {RoundLater(Reshape(y, WithColumns(in[0], y.size(1))), in[0].dtype())};
}

// The position in a tensor of `shape` that has these coordinates.
Value PositionOf(const std::vector<Value>& coordinates, const Shape& shape) {
  Value position = coordinates[0];
  for (size_t axis = 1; axis < shape.size(); ++axis)
    position = position * shape[axis] + coordinates[axis];
  return position;
}

Results GatherBlockQuantized(const Arguments& in) {
  const Value data = in[0];
  const size_t gathered = in.Axis("gather_axis", data);
  const size_t blocked = in.Axis("quantize_axis", data);
  const bool is_packed = !in.Bool("unpacked");
  in.Require(!is_packed || (data.dtype() == DType::kUint8 && gathered == 0),
             "packed data must be uint8, and be gathered along axis 0");
  in.Require(!in.Has(3) || in[3].dtype() == data.dtype(), "zero_points must have data's dtype");
  if (!HasBitsAndBlocks(in, in.Int("bits"))) return {};
  const int64_t bits = is_packed ? in.Int("bits") : 8;
  Unsupported(in, bits < 8 && (blocked + 1 != data.rank() || blocked == gathered),
              "packed data whose blocks do not lie along a last axis that is not gathered");
  Shape of_data = data.shape();
  of_data.back() *= 8 / bits;
  Shape of_scales = of_data;
  of_scales[blocked] = CeilDiv(of_data[blocked], in.Int("block_size"));
  Shape of_zeros = of_scales;
  of_zeros.back() = CeilDiv(of_scales.back(), 8 / bits);
  RequireShape(in, 2, "scales", of_scales);
  RequireShape(in, 3, "zero_points", of_zeros);
  of_zeros.back() *= 8 / bits;
  Shape shape = of_data;
  shape[gathered] = in[1].elements();
  if (!in.builder().Allows(shape)) return {};
  Shape result = of_data;
  const Shape picks = in[1].shape();
  result.insert(result.erase(result.begin() + gathered), picks.begin(), picks.end());
  if (data.elements() == 0) return {in.builder().Fill(0.0, in[2].dtype(), result)};

  // An index that is out of range gives zeros.
  const Value given = AsIndex(AlongAxis(in[1], gathered, shape.size()));
  const Value wrapped = Select(given < 0, given + of_data[gathered], given);
  const Value index = Clip(wrapped, 0, of_data[gathered] - 1);
  std::vector<Value> coordinates;
  coordinates.reserve(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis)
    coordinates.push_back(axis == gathered ? index : in.builder().Iota(shape, axis));
  const auto codes_of = [&](Value x, const Shape& of) {
    return AsFloat32(CodesAt(x, bits, PositionOf(coordinates, of)));
  };
  const Value codes = codes_of(data, of_data);
  coordinates[blocked] = OverPowerOfTwo(coordinates[blocked], in.Int("block_size"));
  const Value steps =
      in.Has(3) ? codes - codes_of(in[3], of_zeros) : codes - (is_packed ? 1 << (bits - 1) : 0);
  const Value y = steps * AsFloat32(ElementsAt(in[2], PositionOf(coordinates, of_scales)));
  return {RoundLater(Reshape(Select(Equal(index, wrapped), y, 0), result), in[2].dtype())};
}

}  // namespace

bool UnpacksBits(absl::string_view op) {
  constexpr auto kUnpacking = std::to_array<absl::string_view>(
      {"DequantizePacked", "Unpack", "Unpack4Bit", "com.microsoft.MatMulNBits",
       "com.microsoft.MatMulBnb4", "com.microsoft.GatherBlockQuantized"});
  return std::ranges::find(kUnpacking, op) != kUnpacking.end();
}

std::vector<Operator> LowBitOperators() {
  constexpr Presence kMaybe = Presence::kOptional;
  const AttributeDef bits{"bits", AttributeType::kInt, 4};
  return {
      {.name = "com.microsoft.MatMulNBits",
       .summary = "A times the transpose of B, plus bias. B has 2, 4 or 8 bits, in scaled blocks. "
                  "It multiplies in float32 at any accuracy_level, where ONNX Runtime may round A "
                  "to int8. The result has the bits of a MatMul with the weights written out.",
       .inputs = {{"A", kUpToFloat32},
                  Separate("B", kOnlyUint8),
                  {"scales", kUpToFloat32},
                  Separate("zero_points", kUpToFloat32 | kOnlyUint8, kMaybe),
                  Separate("g_idx", kOnlyInt32, kMaybe),
                  {"bias", kUpToFloat32, kMaybe}},
       .outputs = {"Y"},
       .attributes = {{"K", AttributeType::kInt},
                      {"N", AttributeType::kInt},
                      bits,
                      {"block_size", AttributeType::kInt},
                      {"accuracy_level", AttributeType::kInt, 0},
                      {"weight_prepacked", AttributeType::kInt, 0}},
       .define = MatMulNBits,
       .layouts = Layouts::kRearranging,
       .multiplies = true},
      {.name = "com.microsoft.MatMulBnb4",
       .summary = "A times B, or its transpose. B has codes of FP4 or NF4, in scaled blocks.",
       .inputs = {{"A", kUpToFloat32}, Separate("B", kOnlyUint8), {"absmax", kUpToFloat32}},
       .outputs = {"Y"},
       .attributes = {{"K", AttributeType::kInt},
                      {"N", AttributeType::kInt},
                      {"block_size", AttributeType::kInt},
                      {"quant_type", AttributeType::kInt},
                      {"training_mode", AttributeType::kBool, 0},
                      {"transB", AttributeType::kBool, 1}},
       .define = MatMulBnb4,
       .layouts = Layouts::kRearranging,
       .multiplies = true},
      {.name = "com.microsoft.GatherBlockQuantized",
       .summary = "Gather, from data in scaled blocks. Unless unpacked, a byte holds 8 / bits "
                  "codes. An index out of range gives zeros.",
       .inputs = {Separate("data", kBytes), Separate("indices", kIntegers),
                  Separate("scales", kUpToFloat32), Separate("zero_points", kBytes, kMaybe)},
       .outputs = {"output"},
       .attributes = {bits,
                      {"block_size", AttributeType::kInt, 128},
                      {"gather_axis", AttributeType::kInt, 0},
                      {"quantize_axis", AttributeType::kInt, 1},
                      {"unpacked", AttributeType::kBool, 0}},
       .define = GatherBlockQuantized,
       .layouts = Layouts::kRearranging},
  };
}

}  // namespace opkiln

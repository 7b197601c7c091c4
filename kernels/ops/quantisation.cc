#include <algorithm>
#include <cmath>

#include "kernels/ops/families.h"

namespace opkiln {
namespace {

constexpr DTypeSet kQuantised{DType::kInt8, DType::kUint8, DType::kInt16, DType::kUint16};
constexpr DTypeSet kInt32{DType::kInt32};

// Where scales and zero points have one value for each block along an axis.
struct BlockAxis {
  size_t axis = 0;
  int64_t block = 1;
};

BlockAxis BlockAxisOf(const Arguments& in) {
  if (in.Int("block_size") <= 0) return {};
  const size_t axis = in.Axis("axis", in[0]);
  if (!in.ok()) return {};
  return {axis, std::clamp<int64_t>(in[0].size(axis), 1, in.Int("block_size"))};
}

// A scale or a zero point, over the axes of x: for all of it, for each index along the axis, or for
// each block of those.
Value ScaleOrZero(const Arguments& in, size_t input) {
  const Value x = in[0];
  const Value given = in[input];
  const int64_t block = in.Int("block_size");
  in.Require(block >= 0, "block_size is ", block, ", but must not be negative");
  if (given.elements() == 1 && given.rank() <= 1 && block == 0) return Reshape(given, {});
  const size_t axis = in.Axis("axis", x);
  if (!in.ok()) return given;
  const int64_t size = x.size(axis);
  Shape shape = block == 0 ? Shape{size} : x.shape();
  if (block != 0) shape[axis] = CeilDiv(size, BlockAxisOf(in).block);
  in.Require(given.shape() == shape, "input ", input, " is ", ToString(given.desc()),
             ", but along axis ", axis, " of ", ToString(x.desc()), " it must be ",
             ToString(shape));
  return in.ok() && block == 0 ? AlongAxis(given, axis, x.rank()) : given;
}

// The same, to broadcast with x.
Value Spread(const Arguments& in, size_t input) {
  const Value given = ScaleOrZero(in, input);
  const auto [axis, block] = BlockAxisOf(in);
  return in.ok() ? Repeated(given, in[0].shape(), axis, block) : given;
}

// The float that holds both x and its scale.
DType ExactFloat(const Arguments& in) {
  return *CommonDType({DType::kFloat32, in[0].dtype(), in[1].dtype()});
}

Value Quantise(Value ratio, dsl::Term zero_point, DType dtype) {
  return Cast(Rint(ratio) + zero_point, dtype);
}

// Whether `x` has just been made of an integer product, and the plan has leeway. Its last bit is
// then the engine's own anyway, so a product with the scale's inverse can take the place of a
// division.
bool Requantises(Value x, int depth = 0) {
  // Far enough for a residual sum after a layer's own quantisation.
  constexpr int kDeepest = 14;
  const dsl::Builder& builder = x.builder();
  if (!builder.target.leeway.reorders || depth > kDeepest) return false;
  const Stage& stage = x.stage();
  if (stage.contraction) return stage.dtype == DType::kInt32;
  // Of two tensors, the later is the layer's own.
  int latest = -1;
  for (int id : stage.operands) {
    if (builder.program->stages[id].shape == stage.shape) latest = std::max(latest, id);
  }
  return latest >= 0 && Requantises({x.builder(), latest, x.dtype()}, depth + 1);
}

Results QuantizeLinear(const Arguments& in) {
  DType dtype = in.Has(2) ? in[2].dtype() : DType::kUint8;
  if (in.Given("output_dtype")) {
    in.Require(!in.Has(2) || dtype == in.Type("output_dtype"),
               "output_dtype must be y_zero_point's, ", Name(dtype));
    dtype = in.Type("output_dtype");
  }
  const DType precision = in.Given("precision") ? in.Type("precision") : ExactFloat(in);
  in.Require(IsFloat(precision), "precision must be a float dtype, not ", Name(precision));
  if (!in.Require(kQuantised.Contains(dtype), "output_dtype must be one of ",
                  kQuantised.ToString()))
    return {};
  const Value x = Cast(in[0], precision);
  const Value scale = Cast(Spread(in, 1), precision);
  const double known =
      precision == DType::kFloat32 && Requantises(x) ? KnownValue(scale).value_or(0) : 0;
  const Value ratio =
      Cast(known > 0x1p-100 && known < 0x1p100 ? x * (1 / known) : x / scale, precision);
  if (!in.Has(2)) return {Quantise(ratio, 0, dtype)};
  return {Quantise(ratio, Cast(Spread(in, 2), dsl::Working(precision)), dtype)};
}

Results DequantizeLinear(const Arguments& in) {
  const DType dtype = in.Given("output_dtype") ? in.Type("output_dtype") : in[1].dtype();
  if (!in.Require(IsFloat(dtype), "output_dtype must be a float dtype, not ", Name(dtype)))
    return {};
  const DType real = *CommonDType({ExactFloat(in), dtype});
  const std::optional<Value> zero = in.Has(2) ? std::optional(ScaleOrZero(in, 2)) : std::nullopt;
  const Value scale = ScaleOrZero(in, 1);
  const auto [axis, block] = BlockAxisOf(in);
  if (!in.ok()) return {};
  return {RoundLater(dsl::Dequantise({in[0], scale, zero, axis, block}, real), dtype)};
}

Results DynamicQuantizeLinear(const Arguments& in) {
  const Value x = Cast(in[0], DType::kFloat32);
  const AxisSet all = AxisRange(0, x.rank());
  const Value lowest = Min(Squeeze(ReduceMin(x, all), all), 0);
  const Value highest = Max(Squeeze(ReduceMax(x, all), all), 0);
  const Value span = highest - lowest;
  // The span of finite values may overflow, and a 255th of a tiny one may vanish.
  const Value step = Select(span < INFINITY, span / 255, (highest * 0.5 - lowest * 0.5) / 127.5);
  const Value scale = Select(Equal(step, 0), 1, step);
  const Value zero_point = Quantise(-lowest / scale, 0, DType::kUint8);
  return {Quantise(x / scale, Cast(zero_point, DType::kFloat32), DType::kUint8), scale, zero_point};
}

}  // namespace

std::vector<Operator> QuantisationOperators() {
  const AttributeDef axis{"axis", AttributeType::kInt, 1};
  const AttributeDef block_size{"block_size", AttributeType::kInt, 0};
  const AttributeDef output_dtype = Optional("output_dtype", AttributeType::kDType);
  return {
      {.name = "QuantizeLinear",
       .summary =
           "x / y_scale, rounded to even, plus y_zero_point, and saturated. Unless precision says "
           "otherwise, it divides in float32, or for int32 and float64 in float64.",
       .inputs = {Separate("x", kFloats | kInt32), Separate("y_scale", kFloats | kInt32),
                  Separate("y_zero_point", kQuantised, Presence::kOptional)},
       .outputs = {"y"},
       .attributes = {axis,
                      block_size,
                      output_dtype,
                      Optional("precision", AttributeType::kDType),
                      {"saturate", AttributeType::kBool, 1}},
       .define = QuantizeLinear,
       .layouts = Layouts::kChannelwise,
       .is_pointwise = true},
      {.name = "DequantizeLinear",
       .summary = "(x - x_zero_point) * x_scale.",
       .inputs = {{"x", kQuantised | kInt32},
                  Separate("x_scale", kFloats),
                  {"x_zero_point", kQuantised | kInt32, Presence::kOptional}},
       .outputs = {"y"},
       .attributes = {axis, block_size, output_dtype},
       .define = DequantizeLinear,
       .layouts = Layouts::kChannelwise,
       .is_pointwise = true},
      {.name = "DynamicQuantizeLinear",
       .summary = "x as uint8, with the scale and zero point that span its values and 0. The scale "
                  "is 1 where it would be 0, as for all zeros.",
       .inputs = {{"x", kHalfFloats | DTypeSet{DType::kFloat32}}},
       .outputs = {"y", "y_scale", "y_zero_point"},
       .define = DynamicQuantizeLinear,
       .layouts = Layouts::kChannelwise,
       .required_outputs = 3,
       .is_pointwise = true},
  };
}

}  // namespace opkiln

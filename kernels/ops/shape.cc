#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "kernels/dsl/clash.h"
#include "kernels/ops/families.h"

namespace opkiln {
namespace {

// With a size to infer, the elements must be a multiple of the others' product. Without one, only
// the ratio of the two matters, whatever factors they share.
Clash ClashOfReshape(int64_t elements, int64_t known, bool infers) {
  const int64_t common = std::max<int64_t>(std::gcd(elements, known), 1);
  if (!infers) return {"ratio", elements / common, known / common};
  const Shape multiple{elements, known / common};
  return {"multiple", elements, CheckSizes(multiple).ok() ? NumElements(multiple) : 0};
}

Results Reshape(const Arguments& in) {
  const Value x = in[0];
  const Shape asked = in.Ints("shape");
  Shape shape = asked;
  std::optional<size_t> inferred;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0 && !in.Bool("allowzero")) {
      if (!in.Require(axis < x.rank(), "the 0 in shape ", ToString(asked), " copies axis ", axis,
                      ", which ", ToString(x.desc()), " lacks"))
        return {};
      shape[axis] = x.size(axis);
    } else if (shape[axis] == -1) {
      in.Require(!inferred, "shape ", ToString(asked), " has more than one -1");
      inferred = axis;
      shape[axis] = 1;
    }
  }
  if (!in.builder().Allows(shape)) return {};
  const int64_t known = NumElements(shape);
  if (inferred && known != 0) shape[*inferred] = x.elements() / known;
  const bool fits = NumElements(shape) == x.elements() && (!inferred || known != 0);
  if (fits) return {Reshape(x, shape)};
  Refuse(in.builder(), ClashOfReshape(x.elements(), known, inferred.has_value()), "cannot reshape ",
         ToString(x.desc()), ", of ", x.elements(), " elements, to ", ToString(asked));
  return {};
}

Results Flatten(const Arguments& in) {
  const Value x = in[0];
  const size_t axis = std::cmp_equal(in.Int("axis"), x.rank()) ? x.rank() : in.Axis("axis", x);
  return {Reshape(x, {NumElements(SizesOf(x, 0, axis)), NumElements(SizesOf(x, axis, x.rank()))})};
}

Results Squeeze(const Arguments& in) {
  const Value x = in[0];
  AxisSet axes = in.Axes("axes", x);
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    if (!in.Given("axes")) axes[axis] = x.size(axis) == 1;
    if (!axes[axis] || x.size(axis) == 1) continue;
    Refuse(in.builder(), {absl::StrCat("axis ", axis), x.size(axis), 1}, "axis ", axis, " of ",
           ToString(x.desc()), " has size ", x.size(axis), ", not 1");
  }
  return {Squeeze(x, axes)};
}

Results Unsqueeze(const Arguments& in) {
  const size_t added = in.Ints("axes").size();
  if (!in.Require(added <= kMaxRank, "rank ", in[0].rank() + added, " is above the limit of ",
                  kMaxRank)) {
    return {};
  }
  Shape axes = in.AxisList("axes", in[0], added);
  std::ranges::sort(axes);
  Shape shape = in[0].shape();
  for (int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return {Reshape(in[0], shape)};
}

Results ShapeOf(const Arguments& in) {
  const auto rank = static_cast<int64_t>(in[0].rank());
  const auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = bound(in.Int("start"));
  const int64_t end = std::max(in.Given("end") ? bound(in.Int("end")) : rank, start);
  return {in.builder().Constant(Int64List(SizesOf(in[0], start, end)))};
}

constexpr auto kConstantForms = std::to_array<absl::string_view>(
    {"value", "value_float", "value_floats", "value_int", "value_ints"});

Results Constant(const Arguments& in) {
  const auto given = [&](absl::string_view name) { return in.Given(name); };
  if (!in.Require(std::ranges::count_if(kConstantForms, given) == 1,
                  "give exactly one of its attributes"))
    return {};
  if (given("value")) return {in.builder().Constant(in.Tensor("value"))};
  if (given("value_int")) return {in.builder().Fill(in.Int("value_int"), DType::kInt64)};
  if (given("value_float")) return {in.builder().Fill(in.Float("value_float"), DType::kFloat32)};
  if (given("value_floats")) return {in.builder().Constant(Float32List(in.Floats("value_floats")))};
  return {in.builder().Constant(Int64List(in.Ints("value_ints")))};
}

Results ConstantOfShape(const Arguments& in) {
  if (!in.Given("value")) return {in.builder().Fill(0.0, DType::kFloat32, in.Ints("shape"))};
  const Value value = in.builder().Constant(in.Tensor("value"));
  if (!in.Require(value.elements() == 1, "value is ", ToString(value.desc()),
                  ", but must have one element"))
    return {};
  return {Expand(Reshape(value, {}), in.Ints("shape"))};
}

Results EyeLike(const Arguments& in) {
  const Shape shape = in[0].shape();
  if (!in.Require(shape.size() == 2, "the input is ", ToString(in.Desc(0)),
                  ", but must be a matrix"))
    return {};
  const DType whole = dsl::IndexDType(shape[0] + shape[1]);
  const Value diagonal =
      in.builder().Iota(shape, 0, whole) + std::clamp(in.Int("k"), -shape[0], shape[1]);
  return {Cast(Equal(diagonal, in.builder().Iota(shape, 1, whole)),
               in.Given("dtype") ? in.Type("dtype") : in[0].dtype())};
}

// That of the inputs, or for attributes int64 if all are integers, and otherwise float32.
DType RangeDType(const Arguments& in, bool is_whole) {
  DTypeSet dtypes{};
  for (size_t i = 0; i < in.size(); ++i) {
    if (in.Has(i)) dtypes = dtypes | DTypeSet{in[i].dtype()};
  }
  if (dtypes.List().empty()) return is_whole ? DType::kInt64 : DType::kFloat32;
  const std::optional<DType> common = CommonDType(dtypes);
  in.Require(common && (is_whole || IsFloat(*common)),
             "no dtype holds start, limit and delta; give them one");
  return common.value_or(DType::kFloat64);
}

Results Range(const Arguments& in) {
  const std::array numbers{in.Numeric("start"), in.Numeric("limit"), in.Numeric("delta")};
  const auto& [start, limit, delta] = numbers;
  const DType dtype = RangeDType(in, std::ranges::all_of(numbers, [](Number n) {
                                   return std::holds_alternative<int64_t>(n);
                                 }));
  // Long double holds the difference of two int64s.
  const auto exact = [](Number n) {
    return std::visit([](auto v) { return static_cast<long double>(v); }, n);
  };
  const long double count = IsFloat(dtype)
                                ? std::ceil((ToDouble(limit) - ToDouble(start)) / ToDouble(delta))
                                : std::ceil((exact(limit) - exact(start)) / exact(delta));
  in.Require(ToDouble(delta) != 0, "delta must not be 0");
  if (!in.Require(count < 0x1p62, "cannot count from ", ToString(start), " to ", ToString(limit),
                  " by ", ToString(delta)))
    return {};
  const auto size = static_cast<int64_t>(std::max(count, 0.0L));
  if (!IsFloat(dtype)) {
    const long double last = exact(start) + (size - 1) * exact(delta);
    const Number end = last >= -0x1p63 && last < 0x1p63 ? Number(static_cast<int64_t>(last))
                                                        : static_cast<double>(last);
    std::array<std::byte, sizeof(int64_t)> element{};
    for (const Number& each : {start, end}) {
      if (size > 0) in.builder().status.Update(StoreNumber(each, dtype, element.data()));
    }
    return {Cast(in.builder().Iota({size}, 0) * delta + start, dtype)};
  }
  const Value index = Cast(in.builder().Iota({size}, 0, dsl::IndexDType(size)), DType::kFloat64);
  return {RoundLater(MulAdd(index, delta, start), dtype)};
}

Operator Reshaping(absl::string_view name, absl::string_view summary, std::vector<InputDef> inputs,
                   absl::string_view output, std::vector<AttributeDef> attributes,
                   Results (*define)(const Arguments&)) {
  return {name,
          summary,
          std::move(inputs),
          {output},
          std::move(attributes),
          define,
          Layouts::kRearranging};
}

}  // namespace

std::vector<Operator> ShapeOperators() {
  const InputDef data{"data", kAllDTypes};
  const auto number = [](absl::string_view name) {
    return Deciding(name, Presence::kRequired, AttributeType::kNumber);
  };
  return {
      Reshaping(
          "Reshape", "The same elements in another shape. -1 is inferred, and 0 copies a size.",
          {data, Deciding("shape")}, "reshaped", {{"allowzero", AttributeType::kBool, 0}}, Reshape),
      Reshaping("Flatten", "A matrix, whose rows are the axes before the axis.",
                {{"input", kAllDTypes}}, "output", {{"axis", AttributeType::kInt, 1}}, Flatten),
      Reshaping("Squeeze",
                "Removes the axes, or all of size 1. An empty list of axes removes none, as in "
                "NumPy, where ONNX Runtime removes all of size 1.",
                {data, Deciding("axes", Presence::kOptional)}, "squeezed", {}, Squeeze),
      Reshaping("Unsqueeze", "Inserts axes of size 1.", {data, Deciding("axes")}, "expanded", {},
                Unsqueeze),
      Reshaping("Shape", "The sizes from axis start up to end, as int64.", {data}, "shape",
                {{"start", AttributeType::kInt, 0}, Optional("end", AttributeType::kInt)}, ShapeOf),
      Reshaping("Size", "The number of elements, as int64.", {data}, "size", {},
                [](const Arguments& in) {
                  return Results{in.builder().Fill(in[0].elements(), DType::kInt64)};
                }),
      Reshaping("Constant", "The value of its one attribute.", {}, "output",
                {Optional("value", AttributeType::kTensor),
                 Optional("value_float", AttributeType::kFloat),
                 Optional("value_floats", AttributeType::kFloatList),
                 Optional("value_int", AttributeType::kInt),
                 Optional("value_ints", AttributeType::kIntList)},
                Constant),
      Reshaping("ConstantOfShape",
                "A tensor of this shape, filled with the value, or with float32 0.",
                {Deciding("input", Presence::kRequired, AttributeType::kIntList, "shape")},
                "output", {Optional("value", AttributeType::kTensor)}, ConstantOfShape),
      Reshaping("EyeLike", "A matrix of the input's shape, with 1 on diagonal k and 0 elsewhere.",
                {{"input", kAllDTypes}}, "output",
                {Optional("dtype", AttributeType::kDType), {"k", AttributeType::kInt, 0}}, EyeLike),
      Reshaping("Range",
                "start + i * delta, for each i that stays short of the limit. Each element is "
                "rounded once.",
                {number("start"), number("limit"), number("delta")}, "output",
                {{"stash_type", AttributeType::kDType, "float32"}}, Range),
  };
}

}  // namespace opkiln

// Random numbers. Each operator is a host operator that only picks a key, and a compiled part that
// is a pure function of that key. An element's bits are a hash of the key and of its index, so they
// do not depend on the tiles, the threads or the instruction set.
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <numbers>
#include <random>

#include "kernels/ops/families.h"
#include "kernels/ops/host/host_arrays.h"
#include "kernels/ops/host/host_values.h"
#include "kernels/ops/requirements.h"

namespace opkiln {
namespace {

// The finaliser of SplitMix64 (Steele, Lea and Flood, 2014).
Value MixBits(Value x) {
  const auto folded = [](Value y, int shift) {
    return y ^ dsl::Apply(Primitive::kShiftRight, {y, shift});
  };
  x = folded(x, 30) * Number(uint64_t{0xbf58476d1ce4e5b9});
  x = folded(x, 27) * Number(uint64_t{0x94d049bb133111eb});
  return folded(x, 31);
}

// SplitMix64's number at `index`, from this state.
Value RandomBits(Value state, dsl::Term index) {
  const Value gamma = state.builder().Fill(uint64_t{0x9e3779b97f4a7c15}, DType::kUint64);
  return MixBits(state + gamma + gamma * index);
}

// A list of float64 from 0 up to 1. Each stream is independent of the others. A part's first input
// is its key: a seed, and the number of the node's run.
Value UnitUniform(const Arguments& in, int64_t count, int stream = 0) {
  if (!in.Require(in[0].shape() == Shape{2}, "the key must be a list of 2"))
    return in.builder().Fill(0.0, DType::kFloat64, {count});
  const Value of_run = RandomBits(MixBits(Slice(in[0], 0, 0, 1)), Slice(in[0], 0, 1, 1));
  const Value bits =
      RandomBits(RandomBits(of_run, stream), in.builder().Iota({count}, 0, DType::kUint64));
  // The fraction of a float64 from 1 up to 2.
  const Value fraction = dsl::Apply(Primitive::kShiftRight, {bits, 12});
  return Bitcast(fraction | Number(std::bit_cast<uint64_t>(1.0)), DType::kFloat64) - 1;
}

bool RequireFloatsOfShape(const Arguments& in) {
  in.Require(IsFloat(in.Type("dtype")), "dtype must be a float dtype, not ", in.String("dtype"));
  in.builder().status.Update(Validate({in.Type("dtype"), in.Ints("shape")}));
  return in.ok();
}

bool IsFiniteAs(double value, DType dtype) {
  std::array<std::byte, sizeof(double)> element{};
  return StoreNumber(value, dtype, element.data()).ok() &&
         std::isfinite(ToDouble(LoadNumber(dtype, element.data())));
}

Results DrawUniform(const Arguments& in) {
  if (!RequireFloatsOfShape(in)) return {};
  const DType dtype = in.Type("dtype");
  const double low = in.Float("low");
  const double high = in.Float("high");
  in.Require(low <= high && IsFiniteAs(low, dtype) && IsFiniteAs(high, dtype), "low is ", low,
             " and high is ", high, ", but they must ascend, and be finite as ", Name(dtype));
  const Value u = UnitUniform(in, NumElements(in.Ints("shape")));
  const Value y = Cast(Max(u * high + (1 - u) * low, low), dtype);
  // What rounds up to `high` goes to `low`, to which only half as much rounds.
  return {Reshape(Select(Cast(y, DType::kFloat64) < high, y, low), in.Ints("shape"))};
}

// By Box and Muller's transform.
Results DrawNormal(const Arguments& in) {
  if (!RequireFloatsOfShape(in)) return {};
  const DType working = dsl::Working(in.Type("dtype"));
  const int64_t count = NumElements(in.Ints("shape"));
  const Value radius = Sqrt(Log(Cast(1 - UnitUniform(in, count), working)) * -2);
  const Value angle = Cast((UnitUniform(in, count, 1) - 0.5) * std::numbers::pi, working);
  const Value z = radius * dsl::Apply(Primitive::kSin, {angle});
  const Value y = MulAdd(z, in.Float("scale"), in.Float("mean"));
  return {Reshape(Cast(y, in.Type("dtype")), in.Ints("shape"))};
}

Results DrawBernoulli(const Arguments& in) {
  const int64_t count = in[1].elements();
  const Value hits = UnitUniform(in, count) < Cast(Reshape(in[1], {count}), DType::kFloat64);
  return {Reshape(Cast(hits, in.Given("dtype") ? in.Type("dtype") : in[1].dtype()), in[1].shape())};
}

// A binary search in each row's running sums. Those are of integers, and so are exact: a class
// without weight is never drawn.
Results DrawMultinomial(const Arguments& in) {
  const DType dtype = in.Type("dtype");
  const int64_t samples = in.Int("sample_size");
  in.Require(dtype == DType::kInt32 || dtype == DType::kInt64, "dtype must be int32 or int64, not ",
             Name(dtype));
  in.Require(samples >= 0, "sample_size is ", samples, ", but must not be negative");
  if (!in.Require(in[1].rank() == 2 && in[1].size(1) > 0, "input is ", ToString(in[1].desc()),
                  ", but must be [batch,classes], with at least one class")) {
    return {};
  }
  const int64_t classes = in[1].size(1);
  const Shape shape{in[1].size(0), samples};
  in.Require(dtype == DType::kInt64 || classes <= INT32_MAX, "int32 cannot count its classes");
  if (!in.builder().Allows(shape)) return {};
  const Value x = Cast(in[1], DType::kFloat64);
  const Value greatest = ReduceMax(x, AxisSet().set(1));
  const Value weights = Select(Equal(x, greatest), 1, Exp(x - greatest));
  const Value sums =
      RunningSum(Cast(weights * (0x1p62 / static_cast<double>(classes)), DType::kInt64), 1);
  const Value total = Slice(sums, 1, classes - 1, 1);
  const Value u = Reshape(UnitUniform(in, NumElements(shape)), shape);
  const Value target = Min(Cast(u * Cast(total, DType::kFloat64), DType::kInt64), total - 1);
  Value passed = in.builder().Fill(int64_t{0}, DType::kInt64, shape);
  for (auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(classes)); step > 0; step /= 2) {
    const Value sum = GatherAlong(sums, 1, Min(passed + (step - 1), classes - 1));
    passed = Select(sum <= target, passed + step, passed);
  }
  return {Cast(passed, dtype), ReduceMin(greatest > -INFINITY, AxisRange(0, 2))};
}

Results DrawDropout(const Arguments& in) {
  const double ratio = in.Float("ratio");
  in.Require(ratio >= 0 && ratio < 1, "ratio is ", ratio, ", but must be at least 0 and below 1");
  const Value x = Reshape(in[1], {in[1].elements()});
  if (!RequireShape(in, 2, "mask", x.shape())) return {};
  const Value mask = in.Has(2) ? in[2] : UnitUniform(in, x.elements()) >= ratio;
  const Value y = Select(mask, x * (1 / (1 - ratio)), 0);
  return {Reshape(y, in[1].shape()), Reshape(mask, in[1].shape())};
}

uint64_t SeedOf(const HostArguments& in) {
  static std::atomic<uint64_t> unused = [] {
    std::random_device device;
    return std::uniform_int_distribution<uint64_t>()(device);
  }();
  if (!in.Given("seed")) return unused++;
  return std::visit([](auto seed) { return std::bit_cast<uint64_t>(seed); }, in.Numeric("seed"));
}

// Calls a part with a new key, the input, and the node's other attributes after these.
absl::StatusOr<RunValues> CallWithKey(HostArguments& in, absl::string_view part,
                                      RunValue input = {}, Attributes attributes = {},
                                      int64_t outputs = 1) {
  ASSIGN_OR_RETURN(RunTensor key, in.Allocate({DType::kUint64, {2}}));
  ElementsOf<uint64_t>(key)[0] = SeedOf(in);
  ElementsOf<uint64_t>(key)[1] = in.CountRun();
  attributes.insert(in.attributes().begin(), in.attributes().end());
  attributes.erase("seed");
  ASSIGN_OR_RETURN(
      const std::vector<RunTensor> results,
      in.Call(part, {std::move(key), std::move(input)}, std::move(attributes), outputs));
  return RunValues(results.begin(), results.end());
}

absl::StatusOr<RunValues> CallLikeInput(HostArguments& in, absl::string_view part) {
  const TensorDesc& desc = in[0].desc;
  const DType dtype = in.Given("dtype") ? in.Type("dtype") : desc.dtype;
  return CallWithKey(in, part, {},
                     {{"shape", std::vector(desc.shape.begin(), desc.shape.end())},
                      {"dtype", std::string(Name(dtype))}});
}

absl::StatusOr<RunValues> Multinomial(HostArguments& in) {
  ASSIGN_OR_RETURN(RunValues results, CallWithKey(in, "Multinomial.draw", in[0], {}, 2));
  ASSIGN_OR_RETURN(const int64_t is_valid, AsInteger(results.back(), "its check"));
  if (is_valid == 0) return InvalidArgument("a row of the input has a NaN, or nothing but -inf");
  results.pop_back();
  return results;
}

// ONNX's reference and its test cases fix the mask of a seed: the draws are those of NumPy's
// RandomState, each of which takes 53 bits of two numbers of MT19937. They come one after another.
absl::StatusOr<RunValues> SeededDropout(HostArguments& in, double ratio) {
  const auto seed = static_cast<uint64_t>(in.Int("seed"));
  const auto run = static_cast<uint64_t>(in.CountRun());
  std::mt19937 twister(seed);
  // NumPy has no larger seed, and a node in a Loop must draw anew.
  if (seed > UINT32_MAX || run > 0) {
    std::seed_seq words{seed, seed >> 32, run, run >> 32};
    twister.seed(words);
  }
  ASSIGN_OR_RETURN(const RunTensor mask, in.Allocate({DType::kBool, {in[0].desc.elements()}}));
  bool* keeps = ElementsOf<bool>(mask).data();
  RETURN_IF_ERROR(Pacer(in).For(mask.desc.elements(), [&](int64_t i) {
    const uint64_t high = twister() >> 5;
    keeps[i] =
        static_cast<double>(static_cast<int64_t>((high << 26) | (twister() >> 6))) * 0x1p-53 >=
        ratio;
  }));
  ASSIGN_OR_RETURN(const RunTensor unused_key, ScalarOf(in, int64_t{0}, DType::kUint64));
  ASSIGN_OR_RETURN(
      const std::vector<RunTensor> results,
      in.Call("TrainingDropout.draw", {unused_key, in[0], mask}, {{"ratio", ratio}}, 2));
  return RunValues(results.begin(), results.end());
}

absl::StatusOr<RunValues> TrainingDropout(HostArguments& in) {
  if (in.Has(1) && in[1].desc.elements() != 1) {
    return InvalidArgument("ratio is ", ToString(in[1].desc), ", but must be one number");
  }
  ASSIGN_OR_RETURN(const int64_t trains, in.Has(2) ? AsInteger(in.value(2), "training_mode") : 1);
  const double ratio = in.Has(1) ? ToDouble(in[1].NumberAt(0)) : 0.5;
  if (trains != 0 && in.Given("seed")) return SeededDropout(in, ratio);
  return CallWithKey(in, "TrainingDropout.draw", in[0], {{"ratio", trains != 0 ? ratio : 0}}, 2);
}

// The shape and the dtype are the attributes', or else the input's.
Descriptions DescribeDraws(const DescribedArguments& in) {
  const Shape shape = in.Has(0) ? in[0].shape : in.Ints("shape");
  RETURN_IF_ERROR(CheckSizes(shape));
  return std::vector{TensorDesc{in.Given("dtype") ? in.Type("dtype") : in[0].dtype, shape}};
}

Descriptions DescribeMultinomial(const DescribedArguments& in) {
  const int64_t rows = in[0].shape.empty() ? 1 : in[0].shape[0];
  return std::vector{TensorDesc{in.Type("dtype"), {rows, in.Int("sample_size")}}};
}

Descriptions DescribeDropout(const DescribedArguments& in) {
  return std::vector<TensorDesc>{{in[0].dtype, in[0].shape}, {DType::kBool, in[0].shape}};
}

// Gives a host operator its part, which takes a key, and at most one tensor of floats.
Operator WithDraw(Operator op, absl::string_view part, Results (*define)(const Arguments&)) {
  Operator draw{.name = part,
                .inputs = {Separate("key", {DType::kUint64})},
                .outputs = op.outputs,
                .attributes = op.attributes,
                .define = define,
                .layouts = Layouts::kRearranging};
  if (!op.inputs.empty()) draw.inputs.push_back(Separate("input", kFloats));
  op.parts.push_back(std::move(draw));
  return op;
}

}  // namespace

std::vector<Operator> RandomOperators() {
  using enum AttributeType;
  const AttributeDef seed = Optional("seed", kFloat);
  const AttributeDef shape{"shape", kIntList};
  const AttributeDef dtype{"dtype", kDType, "float32"};
  const AttributeDef own_dtype = Optional("dtype", kDType);
  const AttributeDef low{"low", kFloat, 0.0};
  const AttributeDef high{"high", kFloat, 1.0};
  const AttributeDef mean{"mean", kFloat, 0.0};
  const AttributeDef scale{"scale", kFloat, 1.0};

  Operator multinomial =
      WithDraw(HostOperator("Multinomial",
                            "Classes drawn for each row, with the Softmax of the row as odds.",
                            {{"input", kFloats}}, {"output"},
                            {{"sample_size", kInt, 1}, {"dtype", kDType, "int32"}, seed},
                            Multinomial, DescribeMultinomial),
               "Multinomial.draw", DrawMultinomial);
  multinomial.parts.front().outputs.emplace_back("is_valid");
  Operator dropout = WithDraw(
      HostOperator("TrainingDropout",
                   "Dropout that trains, unless training_mode is false: each element is 0 with the "
                   "chance of the ratio, and else is divided by 1 - ratio. With a seed, the mask "
                   "is that of ONNX's reference, from MT19937.",
                   {{"data", kFloats},
                    {"ratio", kFloats, Presence::kOptional},
                    {"training_mode", {DType::kBool}, Presence::kOptional}},
                   {"output", "mask"}, {Optional("seed", kInt)}, TrainingDropout, DescribeDropout),
      "TrainingDropout.draw", DrawDropout);
  dropout.parts.front().attributes = {{"ratio", kFloat}};
  dropout.parts.front().inputs.push_back(Separate("mask", {DType::kBool}, Presence::kOptional));

  return {
      WithDraw(
          HostOperator(
              "RandomUniform", "Numbers drawn evenly from low up to high, which is never reached.",
              {}, {"output"}, {shape, low, high, dtype, seed},
              [](HostArguments& in) { return CallWithKey(in, "RandomUniform.draw"); },
              DescribeDraws),
          "RandomUniform.draw", DrawUniform),
      HostOperator(
          "RandomUniformLike", "RandomUniform, in the input's shape.", {{"input", kAllDTypes}},
          {"output"}, {low, high, own_dtype, seed},
          [](HostArguments& in) { return CallLikeInput(in, "RandomUniform.draw"); }, DescribeDraws),
      WithDraw(HostOperator(
                   "RandomNormal", "Numbers drawn from a normal distribution.", {}, {"output"},
                   {shape, mean, scale, dtype, seed},
                   [](HostArguments& in) { return CallWithKey(in, "RandomNormal.draw"); },
                   DescribeDraws),
               "RandomNormal.draw", DrawNormal),
      HostOperator(
          "RandomNormalLike", "RandomNormal, in the input's shape.", {{"input", kAllDTypes}},
          {"output"}, {mean, scale, own_dtype, seed},
          [](HostArguments& in) { return CallLikeInput(in, "RandomNormal.draw"); }, DescribeDraws),
      WithDraw(HostOperator(
                   "Bernoulli", "1 with the chance that the input gives, and else 0.",
                   {{"input", kFloats}}, {"output"}, {own_dtype, seed},
                   [](HostArguments& in) { return CallWithKey(in, "Bernoulli.draw", in[0]); },
                   DescribeDraws),
               "Bernoulli.draw", DrawBernoulli),
      std::move(multinomial),
      std::move(dropout),
  };
}

}  // namespace opkiln

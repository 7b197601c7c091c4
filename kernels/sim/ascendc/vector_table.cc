#include "kernels/sim/ascendc/vector_table.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "absl/strings/str_join.h"
#include "kernels/eval/sweeps.h"
#include "kernels/sim/cost.h"
#include "kernels/sim/engine/instruction_set.h"
#include "kernels/tensor/buffer.h"

namespace opkiln::sim {
namespace {

using enum DType;
using enum Primitive;
using enum VectorOp::Form;
using eval::Elements;
using Job = VectorOp::Job;

// A number as an operand.
class Constant {
 public:
  Constant(Number value, DType dtype) : dtype_(dtype) {
    StoreNumber(value, dtype, bytes_.data()).IgnoreError();
  }
  Elements get() const { return {dtype_, bytes_.data(), true}; }

 private:
  DType dtype_;
  alignas(int64_t) std::array<std::byte, sizeof(int64_t)> bytes_{};
};

// Room for an intermediate.
struct Scratch {
  Scratch(DType type, int64_t count) : dtype(type), bytes(Buffer::Allocate(count * SizeOf(type))) {}
  Elements get() const { return {dtype, bytes.data()}; }

  DType dtype;
  Buffer bytes;
};

Scratch Apply(Primitive primitive, DType result, absl::Span<const Elements> operands,
              int64_t count) {
  Scratch out(result, count);
  eval::Evaluate(primitive, result, operands, out.bytes.data(), count);
  return out;
}

void Finish(const Job& job, Primitive primitive, absl::Span<const Elements> operands) {
  eval::Evaluate(primitive, job.result, operands, job.out, job.count);
}

void Plain(const Job& job) { Finish(job, job.primitive, job.sources); }

void Fill(const Job& job) { eval::Duplicate(job.sources[0], job.out, job.count); }

void Relu(const Job& job) { Finish(job, kMax, {job.sources[0], Constant(0.0, job.result).get()}); }

void ThenRelu(const Job& job) {
  const Scratch plain = Apply(job.primitive, job.result, job.sources, job.count);
  Finish(job, kMax, {plain.get(), Constant(0.0, job.result).get()});
}

void LeakyRelu(const Job& job) {
  const Elements x = job.sources[0];
  const Scratch is_negative = Apply(kLess, kBool, {x, Constant(0.0, x.dtype).get()}, job.count);
  const Scratch scaled = Apply(kMul, job.result, job.sources, job.count);
  Finish(job, kSelect, {is_negative.get(), scaled.get(), x});
}

// Rounds once. The last source is the destination, which is the term or else a factor.
template <bool kAddsDestination, bool kHasRelu>
void MultiplyAdd(const Job& job) {
  const DType wide = IsFloat(job.result) ? kFloat32 : job.result;
  const auto widened = [&](int source) {
    return Apply(kCast, wide, {job.sources[source]}, job.count);
  };
  const Scratch sum = Apply(kMulAdd, wide,
                            {widened(0).get(), widened(kAddsDestination ? 1 : 2).get(),
                             widened(kAddsDestination ? 2 : 1).get()},
                            job.count);
  Finish(job, kCast,
         {kHasRelu ? Apply(kMax, wide, {sum.get(), Constant(0.0, wide).get()}, job.count).get()
                   : sum.get()});
}

// The library's functions are worked out in float64, and rounded once.
void InFloat64(const Job& job,
               absl::FunctionRef<double(int64_t index, double x, double y)> function) {
  const Scratch x = Apply(kCast, kFloat64, {job.sources.front()}, job.count);
  const Scratch y = Apply(kCast, kFloat64, {job.sources.back()}, job.count);
  auto* const values = reinterpret_cast<double*>(x.bytes.data());
  for (int64_t i = 0; i < job.count; ++i) {
    values[i] =
        function(job.first + i, values[i], reinterpret_cast<const double*>(y.bytes.data())[i]);
  }
  Finish(job, kCast, {x.get()});
}

template <double (*kFunction)(double)>
void OfOne(const Job& job) {
  InFloat64(job, [](int64_t, double x, double) { return kFunction(x); });
}

template <double (*kFunction)(double, double)>
void OfTwo(const Job& job) {
  InFloat64(job, [](int64_t, double x, double y) { return kFunction(x, y); });
}

// The step is the second source, or else 1.
void Progression(const Job& job) {
  InFloat64(job, [&](int64_t index, double first, double step) {
    return first + static_cast<double>(index) * (job.sources.size() > 1 ? step : 1);
  });
}

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double Swish(double x, double beta) { return x * Sigmoid(beta * x); }
double Silu(double x) { return Swish(x, 1); }
double Gelu(double x) { return x * Sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x)); }
double FasterGelu(double x) { return Swish(x, 1.702); }
double Frac(double x) { return x - std::trunc(x); }
double Sign(double x) { return x == 0 || std::isnan(x) ? 0 : std::copysign(1.0, x); }

void Same(const Job& job) {
  std::memcpy(job.out, job.sources[0].data, job.count * SizeOf(job.result));
}

void Reciprocal(const Job& job) {
  Finish(job, kDiv, {Constant(1.0, job.result).get(), job.sources[0]});
}

void Rsqrt(const Job& job) {
  const Scratch wide = Apply(kCast, kFloat32, job.sources, job.count);
  const Scratch root = Apply(kSqrt, kFloat32, {wide.get()}, job.count);
  const Scratch inverse =
      Apply(kDiv, kFloat32, {Constant(1.0, kFloat32).get(), root.get()}, job.count);
  Finish(job, kCast, {inverse.get()});
}

// These work on bits, whatever the dtype.
void OnBytes(const Job& job) {
  const Constant ones(255.0, kUint8);
  const Elements other =
      job.sources.size() > 1 ? Elements{kUint8, job.sources[1].data} : ones.get();
  eval::Evaluate(job.primitive, kUint8, {{kUint8, job.sources[0].data}, other}, job.out,
                 job.count * SizeOf(job.result));
}

void Compare(const Job& job) {
  enum Mode : uint8_t { kLt, kGt, kEq, kLe, kGe, kNe };
  constexpr std::array kByMode{kLess, kLess, kEqual, kLessEqual, kLessEqual, kEqual};
  const int first = job.mode == kGt || job.mode == kGe ? 1 : 0;
  Finish(job, kByMode[job.mode % kByMode.size()], {job.sources[first], job.sources[1 - first]});
  if (job.mode == kNe) Finish(job, kXor, {{kBool, job.out}, Constant(1.0, kBool).get()});
}

// A float that is too large to have a fraction stays as it is, as does NaN.
void RoundInPlace(const Job& job, dsl::Rounding rounding) {
  const Scratch x = Apply(kCast, kFloat32, {job.sources[0]}, job.count);
  const Scratch integers(kInt32, job.count);
  eval::Round(x.get(), kInt32, rounding, integers.bytes.data(), job.count);
  const Scratch whole = Apply(kCast, kFloat32, {integers.get()}, job.count);
  const Scratch with_sign = Apply(kCopySign, kFloat32, {whole.get(), x.get()}, job.count);
  const Scratch size = Apply(kAbs, kFloat32, {x.get()}, job.count);
  const Scratch is_small =
      Apply(kLess, kBool, {size.get(), Constant(0x1p23, kFloat32).get()}, job.count);
  const Scratch result =
      Apply(kSelect, kFloat32, {is_small.get(), with_sign.get(), x.get()}, job.count);
  Finish(job, kCast, {result.get()});
}

// Both dtypes are signed.
void Saturate(const Job& job) {
  const DType wide = job.sources[0].dtype;
  const int64_t most = (int64_t{1} << Digits(job.result)) - 1;
  const Scratch below = Apply(kMin, wide, {job.sources[0], Constant(most, wide).get()}, job.count);
  const Scratch within =
      Apply(kMax, wide, {below.get(), Constant(-most - 1, wide).get()}, job.count);
  Finish(job, kCast, {within.get()});
}

// The second source is SetDeqScale's, if it is a float.
void Cast(const Job& job) {
  using enum dsl::Rounding;
  constexpr std::array kByMode{
      kTiesToEven,           kTiesToEven, dsl::Rounding::kFloor, dsl::Rounding::kCeil, kTiesAway,
      dsl::Rounding::kTrunc, kOdd};
  const dsl::Rounding rounding = kByMode[job.mode % kByMode.size()];
  const DType from = job.sources[0].dtype;
  if (job.sources[1].dtype == kFloat32) {
    const Scratch scale = Apply(kCast, kFloat64, {job.sources[1]}, job.count);
    const Scratch wide = Apply(kCast, kFloat64, {job.sources[0]}, job.count);
    const Scratch scaled = Apply(kMul, kFloat64, {wide.get(), scale.get()}, job.count);
    eval::Round(scaled.get(), job.result, rounding, job.out, job.count);
  } else if (from == job.result && IsFloat(from) && job.mode != 0) {
    RoundInPlace(job, rounding);
  } else if (IsSignedInt(from) && IsSignedInt(job.result) && !Holds(job.result, from)) {
    Saturate(job);
  } else {
    eval::Round(job.sources[0], job.result, rounding, job.out, job.count);
  }
}

// `count` is that of the terms.
void Reduce(const Job& job) {
  const Scratch terms = Apply(kCast, kFloat32, job.sources, job.count);
  const Scratch total(kFloat32, 1);
  eval::Reduce(job.primitive, {kFloat32, terms.bytes.data(), job.count}, total.bytes.data());
  eval::Evaluate(kCast, job.result, {total.get()}, job.out, 1);
}

DTypeSet Arithmetic(const VectorUnit& unit) { return unit.arithmetic; }
DTypeSet WithScalar(const VectorUnit& unit) { return unit.scalar_arithmetic; }
DTypeSet Division(const VectorUnit& unit) { return unit.division; }
DTypeSet Transcendental(const VectorUnit& unit) { return unit.transcendental; }
DTypeSet Reals(const VectorUnit& /*unit*/) { return {kFloat16, kFloat32}; }
DTypeSet Shifted(const VectorUnit& /*unit*/) { return {kInt16, kUint16, kInt32, kUint32}; }
DTypeSet Counted(const VectorUnit& /*unit*/) { return {kInt16, kInt32, kFloat16, kFloat32}; }
DTypeSet Any(const VectorUnit& /*unit*/) { return kAllDTypes; }

constexpr int64_t kSlow = CostModel::kSlowRepeat;
constexpr int64_t kAcross = CostModel::kReduceRepeat;
// A polynomial or two.
constexpr int64_t kLibrary = 16;

// clang-format off
constexpr auto kOps = std::to_array<VectorOp>({
    {"Add",              kMap,          Arithmetic,     kAdd,        1,        Plain},
    {"Sub",              kMap,          Arithmetic,     kSub,        1,        Plain},
    {"Mul",              kMap,          Arithmetic,     kMul,        1,        Plain},
    {"Max",              kMap,          Arithmetic,     kMax,        1,        Plain},
    {"Min",              kMap,          Arithmetic,     kMin,        1,        Plain},
    {"Relu",             kMap,          Arithmetic,     kMax,        1,        Relu},
    {"Adds",             kMap,          WithScalar,     kAdd,        1,        Plain},
    {"Muls",             kMap,          WithScalar,     kMul,        1,        Plain},
    {"Maxs",             kMap,          WithScalar,     kMax,        1,        Plain},
    {"Mins",             kMap,          WithScalar,     kMin,        1,        Plain},
    {"Div",              kMap,          Division,       kDiv,        kSlow,    Plain},
    {"Sqrt",             kMap,          Division,       kSqrt,       kSlow,    Plain},
    {"Rsqrt",            kMap,          Division,       kSqrt,       kSlow,    Rsqrt},
    {"Reciprocal",       kMap,          Division,       kDiv,        kSlow,    Reciprocal},
    {"Abs",              kMap,          Division,       kAbs,        1,        Plain},
    {"Exp",              kMap,          Transcendental, kExp,        kSlow,    Plain},
    {"Ln",               kMap,          Transcendental, kLog,        kSlow,    Plain},
    {"And",              kMap,          Any,            kAnd,        1,        OnBytes},
    {"Or",               kMap,          Any,            kOr,         1,        OnBytes},
    {"Not",              kMap,          Any,            kXor,        1,        OnBytes},
    {"Duplicate",        kMap,          Any,            kScalar,     1,        Fill},
    {"AddRelu",          kMap,          Arithmetic,     kAdd,        1,        ThenRelu},
    {"SubRelu",          kMap,          Arithmetic,     kSub,        1,        ThenRelu},
    {"LeakyRelu",        kMap,          Reals,          kMul,        1,        LeakyRelu},
    {"Axpy",             kMap,          Reals,          kMulAdd,     1,        MultiplyAdd<true, false>},
    {"MulAddDst",        kMap,          Reals,          kMulAdd,     1,        MultiplyAdd<true, false>},
    {"FusedMulAdd",      kMap,          Reals,          kMulAdd,     1,        MultiplyAdd<false, false>},
    {"FusedMulAddRelu",  kMap,          Reals,          kMulAdd,     1,        MultiplyAdd<false, true>},
    {"ShiftLeft",        kMap,          Shifted,        kShiftLeft,  1,        Plain},
    {"ShiftRight",       kMap,          Shifted,        kShiftRight, 1,        Plain},
    {"Xor",              kMap,          Any,            kXor,        kSlow,    OnBytes},
    {"Copy",             kMap,          Any,            kBitcast,    1,        Same},
    {"CreateVecIndex",   kMap,          Counted,        kCast,       1,        Progression},
    {"ArithProgression", kMap,          Counted,        kCast,       1,        Progression},
    {"Power",            kMap,          Counted,        kCast,       kLibrary, OfTwo<std::pow>},
    {"Fmod",             kMap,          Reals,          kCast,       kLibrary, OfTwo<std::fmod>},
    {"Swish",            kMap,          Reals,          kCast,       kLibrary, OfTwo<Swish>},
    {"Sigmoid",          kMap,          Reals,          kCast,       kLibrary, OfOne<Sigmoid>},
    {"Silu",             kMap,          Reals,          kCast,       kLibrary, OfOne<Silu>},
    {"Gelu",             kMap,          Reals,          kCast,       kLibrary, OfOne<Gelu>},
    {"FasterGelu",       kMap,          Reals,          kCast,       kLibrary, OfOne<FasterGelu>},
    {"Tanh",             kMap,          Reals,          kCast,       kLibrary, OfOne<std::tanh>},
    {"Erf",              kMap,          Reals,          kCast,       kLibrary, OfOne<std::erf>},
    {"Erfc",             kMap,          Reals,          kCast,       kLibrary, OfOne<std::erfc>},
    {"Sin",              kMap,          Reals,          kCast,       kLibrary, OfOne<std::sin>},
    {"Cos",              kMap,          Reals,          kCast,       kLibrary, OfOne<std::cos>},
    {"Tan",              kMap,          Reals,          kCast,       kLibrary, OfOne<std::tan>},
    {"Asin",             kMap,          Reals,          kCast,       kLibrary, OfOne<std::asin>},
    {"Acos",             kMap,          Reals,          kCast,       kLibrary, OfOne<std::acos>},
    {"Atan",             kMap,          Reals,          kCast,       kLibrary, OfOne<std::atan>},
    {"Sinh",             kMap,          Reals,          kCast,       kLibrary, OfOne<std::sinh>},
    {"Cosh",             kMap,          Reals,          kCast,       kLibrary, OfOne<std::cosh>},
    {"Asinh",            kMap,          Reals,          kCast,       kLibrary, OfOne<std::asinh>},
    {"Acosh",            kMap,          Reals,          kCast,       kLibrary, OfOne<std::acosh>},
    {"Atanh",            kMap,          Reals,          kCast,       kLibrary, OfOne<std::atanh>},
    {"Log",              kMap,          Reals,          kCast,       kSlow,    OfOne<std::log>},
    {"Log2",             kMap,          Reals,          kCast,       kSlow,    OfOne<std::log2>},
    {"Log10",            kMap,          Reals,          kCast,       kSlow,    OfOne<std::log10>},
    {"Floor",            kMap,          Reals,          kCast,       kSlow,    OfOne<std::floor>},
    {"Ceil",             kMap,          Reals,          kCast,       kSlow,    OfOne<std::ceil>},
    {"Round",            kMap,          Reals,          kCast,       kSlow,    OfOne<std::nearbyint>},
    {"Trunc",            kMap,          Reals,          kCast,       kSlow,    OfOne<std::trunc>},
    {"Frac",             kMap,          Reals,          kCast,       kSlow,    OfOne<Frac>},
    {"Sign",             kMap,          Reals,          kCast,       kSlow,    OfOne<Sign>},
    {"Cast",             kConvert,      Any,            kCast,       1,        Cast},
    {"Compare",          kCompare,      Transcendental, kLess,       1,        Compare},
    {"CompareScalar",    kCompare,      Transcendental, kLess,       1,        Compare},
    {"Select",           kChoose,       Transcendental, kSelect,     1,        Plain},
    {"ReduceSum",        kReduceAll,    Reals,          kAdd,        kAcross,  Reduce},
    {"ReduceMax",        kReduceAll,    Reals,          kMax,        kAcross,  Reduce},
    {"ReduceMin",        kReduceAll,    Reals,          kMin,        kAcross,  Reduce},
    {"WholeReduceSum",   kReduceRepeat, Reals,          kAdd,        kAcross,  Reduce},
    {"WholeReduceMax",   kReduceRepeat, Reals,          kMax,        kAcross,  Reduce},
    {"WholeReduceMin",   kReduceRepeat, Reals,          kMin,        kAcross,  Reduce},
    {"BlockReduceSum",   kReduceBlock,  Reals,          kAdd,        kAcross,  Reduce},
    {"BlockReduceMax",   kReduceBlock,  Reals,          kMax,        kAcross,  Reduce},
    {"BlockReduceMin",   kReduceBlock,  Reals,          kMin,        kAcross,  Reduce},
    {"PairReduceSum",    kReducePair,   Reals,          kAdd,        kAcross,  Reduce},
});
// clang-format on

// "Ascend310B, Ascend910B"
template <typename Predicate>
std::string SocsWhere(Predicate holds) {
  std::vector<absl::string_view> names;
  for (const Soc& soc : AllSocs()) {
    if (!soc.is_variant && holds(soc.vector_unit)) names.push_back(soc.name);
  }
  return absl::StrJoin(names, ", ");
}

std::string OnTheScalarPipe(const std::string& socs) {
  return absl::StrCat(socs.empty() ? "Work" : "Use one of " + socs + ", or work",
                      " on the scalar pipe, with GetValue and SetValue");
}

void CheckCast(const Core& core, DType from, DType to) {
  const VectorUnit& unit = core.soc().vector_unit;
  if (Converts(unit, from, to)) return;
  std::string remedy = OnTheScalarPipe(
      SocsWhere([&](const VectorUnit& other) { return Converts(other, from, to); }));
  for (const DType step : {kFloat16, kFloat32}) {
    if (Converts(unit, from, step) && Converts(unit, step, to)) {
      remedy = absl::StrCat("Cast to ", Name(step), " first");
    }
  }
  core.Report(Finding::Kind::kUnsupported, "Cast", " does not take ", Name(from), " to ", Name(to),
              " on ", core.soc().name, ". ", remedy);
}

std::string Remedy(const VectorUnit& unit, const VectorOp& op, DType dtype) {
  const auto way_through = [&](const VectorUnit& some) -> std::optional<DType> {
    for (const DType other : {kFloat16, kFloat32, kInt32}) {
      const bool keeps_values = Holds(other, dtype) || (dtype == kFloat32 && other == kFloat16);
      if (keeps_values && op.dtypes(some).Contains(other) && Converts(some, dtype, other))
        return other;
    }
    return std::nullopt;
  };
  if (const std::optional<DType> other = way_through(unit)) {
    return absl::StrCat("Cast to ", Name(*other), " in a TBuf with CAST_NONE, call ", op.name,
                        " there, and Cast the result back with CAST_RINT",
                        Holds(*other, dtype) ? "" : "; that loses precision");
  }
  const std::string converting = SocsWhere(way_through);
  if (dtype == kBfloat16) {
    return absl::StrCat("Nor can this SoC Cast it to float32, as ", converting, " can. ",
                        OnTheScalarPipe(""));
  }
  return OnTheScalarPipe(
      SocsWhere([&](const VectorUnit& other) { return op.dtypes(other).Contains(dtype); }));
}

}  // namespace

const VectorOp* FindVectorOp(absl::string_view name) {
  const auto* const op = std::ranges::find(kOps, name, &VectorOp::name);
  return op == kOps.end() ? nullptr : op;
}

absl::Status CheckDTypes(const Core& core, const VectorOp& op, DType source, DType result) {
  const VectorUnit& unit = core.soc().vector_unit;
  if (op.form == kConvert) CheckCast(core, source, result);
  if (op.dtypes(unit).Contains(source)) return absl::OkStatus();
  const std::string lack =
      absl::StrCat(" does not take ", Name(source), " on ", core.soc().name, "; it takes ",
                   op.dtypes(unit).ToString(), ". ", Remedy(unit, op, source));
  if (!op.dtypes(DefaultSoc().vector_unit).Contains(source == kBfloat16 ? kFloat32 : source)) {
    return Mistake(core.site(), op.name, lack);
  }
  core.Report(Finding::Kind::kUnsupported, op.name, lack);
  return absl::OkStatus();
}

int64_t IndexOf(Elements extreme, Elements terms, int64_t count) {
  const double wanted = ToDouble(LoadNumber(extreme.dtype, extreme.data));
  for (int64_t i = 0; i < count; ++i) {
    const double term = ToDouble(LoadNumber(terms.dtype, terms.data + i * SizeOf(terms.dtype)));
    if (term == wanted || std::isnan(term)) return i;
  }
  return 0;
}

}  // namespace opkiln::sim

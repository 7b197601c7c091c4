#include "cli/load/verify/reference.h"

#include <algorithm>
#include <bitset>
#include <cmath>
#include <map>
#include <numeric>
#include <vector>

#include "kernels/tensor/number.h"

namespace opkiln::cli::load {
namespace {

using Real = long double;
using Reals = std::vector<Real>;
using Axes = std::bitset<kMaxRank>;
using Expect = std::function<void(const Expectation&)>;

constexpr Real kInfinity = std::numeric_limits<Real>::infinity();

bool HasOnly(const Call& call, std::initializer_list<absl::string_view> attributes) {
  return std::ranges::all_of(call.attrs, [&](const auto& attribute) {
    return std::ranges::count(attributes, attribute.first) > 0;
  });
}

// The numbers of an attribute, or `absent`.
Reals NumbersOf(const Call& call, const char* name, Reals absent) {
  const auto found = call.attrs.find(name);
  if (found == call.attrs.end()) return absent;
  return std::visit(
      []<typename T>(const T& held) -> Reals {
        if constexpr (std::is_arithmetic_v<T>) {
          return {static_cast<Real>(held)};
        } else if constexpr (std::is_same_v<T, TensorValue>) {
          return {};
        } else {
          return {held.begin(), held.end()};
        }
      },
      found->second);
}

Real NumberOf(const Call& call, const char* name, Real absent) {
  const Reals numbers = NumbersOf(call, name, {});
  return numbers.empty() ? absent : numbers.front();
}

std::optional<size_t> AxisOf(Real axis, const Shape& shape) {
  const auto rank = static_cast<Real>(shape.size());
  if (axis >= -rank && axis < rank) return static_cast<size_t>(axis < 0 ? axis + rank : axis);
  return std::nullopt;
}

// The element of `input` that broadcasting puts at `index` of a tensor of this shape.
Real BroadcastElement(const Tensor& input, const Shape& shape, int64_t index) {
  const Shape& own = input.desc.shape;
  if (own == shape) return ElementOf(input, index);
  int64_t own_index = 0;
  int64_t stride = 1;
  for (size_t back = 1; back <= own.size(); ++back) {
    const int64_t size = shape[shape.size() - back];
    own_index += index % size % own[own.size() - back] * stride;
    stride *= own[own.size() - back];
    index /= size;
  }
  return ElementOf(input, own_index);
}

// The indices of the elements that differ only along `axes`: the `row`th such set.
std::vector<int64_t> RowIndices(const Shape& shape, Axes axes, int64_t row) {
  std::vector<int64_t> indices{0};
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
    if (axes[axis]) {
      const size_t inner = indices.size();
      indices.resize(inner * shape[axis]);
      for (size_t i = inner; i < indices.size(); ++i) indices[i] = indices[i - inner] + stride;
    } else {
      for (int64_t& index : indices) index += row % shape[axis] * stride;
      row /= shape[axis];
    }
  }
  return indices;
}

// A reference whose parts are the rows of `x` along `axes`.
template <typename Compute>
Reference ByRows(const Tensor& x, Axes axes, Shape result, Compute compute) {
  int64_t rows = 1;
  for (size_t axis = 0; axis < x.desc.shape.size(); ++axis) {
    if (!axes[axis]) rows *= x.desc.shape[axis];
  }
  // Of an empty input, only the result's dtype and shape are checked.
  if (x.desc.elements() == 0) rows = 0;
  return {{x.desc.dtype, std::move(result)},
          rows,
          [&x, axes, compute](int64_t row, const Expect& expect) {
            const std::vector<int64_t> indices = RowIndices(x.desc.shape, axes, row);
            Reals values(indices.size());
            std::ranges::transform(indices, values.begin(),
                                   [&](int64_t index) { return ElementOf(x, index); });
            compute(row, indices, values, expect);
          }};
}

Real Sum(const Reals& x) { return std::accumulate(x.begin(), x.end(), Real{0}); }
Real Mean(const Reals& x) { return Sum(x) / x.size(); }
bool HasNan(const Reals& x) {
  return std::ranges::any_of(x, [](Real value) { return std::isnan(value); });
}
Real Greatest(const Reals& x) { return HasNan(x) ? NAN : std::ranges::max(x); }
Real Least(const Reals& x) { return HasNan(x) ? NAN : std::ranges::min(x); }

Reals Magnitudes(Reals x) {
  for (Real& value : x) value = std::abs(value);
  return x;
}

// What an integer dtype makes of a value that may not fit.
Real Wrap(Real value, DType dtype) {
  // Past this, an integer is no longer exact here. A NaN among integers is left unchecked.
  if (std::abs(value) >= 0x1p64L && std::isfinite(value)) return NAN;
  if (!std::isfinite(value)) return 0;  // Only division by zero gives this.
  const Real span = std::ldexp(Real{1}, 8 * SizeOf(dtype));
  Real wrapped = std::fmod(std::trunc(value), span);
  if (wrapped < 0) wrapped += span;
  return IsSignedInt(dtype) && wrapped >= span / 2 ? wrapped - span : wrapped;
}

Real InDType(Real value, DType dtype) {
  if (dtype == DType::kBool) return value != 0 ? 1 : 0;
  return IsFloat(dtype) ? value : Wrap(value, dtype);
}

Real Saturate(Real value, DType dtype) {
  const Real limit = std::ldexp(Real{1}, 8 * SizeOf(dtype) - (IsSignedInt(dtype) ? 1 : 0));
  return std::isnan(value) ? 0 : std::clamp(value, IsSignedInt(dtype) ? -limit : 0, limit - 1);
}

struct Formula {
  size_t least_inputs;
  std::function<Real(const Reals&)> value;
  bool compares = false;
  bool approximate = false;
};

// An approximate function of one input.
Formula Function(Real (*function)(Real)) {
  return {1, [function](const Reals& x) { return function(x[0]); }, false, true};
}

const std::map<std::string, Formula>& Formulas() {
  static const auto& formulas = *new std::map<std::string, Formula>{
      {"Add", {2, [](const Reals& x) { return x[0] + x[1]; }}},
      {"Sub", {2, [](const Reals& x) { return x[0] - x[1]; }}},
      {"Mul", {2, [](const Reals& x) { return x[0] * x[1]; }}},
      {"Div", {2, [](const Reals& x) { return x[0] / x[1]; }}},
      {"Max", {1, Greatest}},
      {"Min", {1, Least}},
      {"Neg", {1, [](const Reals& x) { return -x[0]; }}},
      {"Abs", {1, [](const Reals& x) { return std::abs(x[0]); }}},
      {"Relu", {1, [](const Reals& x) { return x[0] < 0 ? 0 : x[0]; }}},
      {"Sqrt", {1, [](const Reals& x) { return std::sqrt(x[0]); }}},
      {"Reciprocal", {1, [](const Reals& x) { return 1 / x[0]; }}},
      {"Floor", {1, [](const Reals& x) { return std::floor(x[0]); }}},
      {"Ceil", {1, [](const Reals& x) { return std::ceil(x[0]); }}},
      {"Round", {1, [](const Reals& x) { return std::nearbyint(x[0]); }}},
      {"Exp", Function(expl)},
      {"Log", Function(logl)},
      {"Erf", Function(erfl)},
      {"Sin", Function(sinl)},
      {"Cos", Function(cosl)},
      {"Tan", Function(tanl)},
      {"Asin", Function(asinl)},
      {"Acos", Function(acosl)},
      {"Atan", Function(atanl)},
      {"Sinh", Function(sinhl)},
      {"Cosh", Function(coshl)},
      {"Tanh", Function(tanhl)},
      {"Asinh", Function(asinhl)},
      {"Acosh", Function(acoshl)},
      {"Atanh", Function(atanhl)},
      {"Sigmoid", Function([](Real x) { return 1 / (1 + std::exp(-x)); })},
      {"Identity", {1, [](const Reals& x) { return x[0]; }}},
      {"Where", {3, [](const Reals& x) { return x[0] != 0 ? x[1] : x[2]; }}},
      {"Less", {2, [](const Reals& x) { return x[0] < x[1]; }, true}},
      {"Greater", {2, [](const Reals& x) { return x[0] > x[1]; }, true}},
      {"LessOrEqual", {2, [](const Reals& x) { return x[0] <= x[1]; }, true}},
      {"GreaterOrEqual", {2, [](const Reals& x) { return x[0] >= x[1]; }, true}},
      {"Equal", {2, [](const Reals& x) { return x[0] == x[1]; }, true}},
  };
  return formulas;
}

// The dtype is that of the inputs, unless one is given.
std::optional<Reference> Elementwise(const Call& call, Formula formula,
                                     std::optional<DType> dtype) {
  if (call.inputs.size() < formula.least_inputs) return std::nullopt;
  Shape shape;
  DTypeSet dtypes{};
  for (const std::optional<Tensor>& input : call.inputs) {
    if (!input) return std::nullopt;
    const absl::StatusOr<Shape> wider = BroadcastShapes(shape, input->desc.shape);
    if (!wider.ok()) return std::nullopt;
    shape = *wider;
    dtypes = dtypes | DTypeSet{input->desc.dtype};
  }
  if (!dtype) dtype = CommonDType(dtypes);
  if (!dtype || (formula.approximate && !IsFloat(*dtype))) return std::nullopt;

  constexpr int64_t kPart = 64;
  const TensorDesc desc{*dtype, shape};
  const auto compute = [&call, desc, formula = std::move(formula)](int64_t part,
                                                                   const Expect& expect) {
    Reals x(call.inputs.size());
    const int64_t end = std::min((part + 1) * kPart, desc.elements());
    for (int64_t index = part * kPart; index < end; ++index) {
      for (size_t i = 0; i < x.size(); ++i)
        x[i] = BroadcastElement(*call.inputs[i], desc.shape, index);
      const Real value = InDType(formula.value(x), desc.dtype);
      expect({index, value, formula.approximate ? std::abs(value) : 0});
    }
  };
  return Reference{desc, CeilDiv(desc.elements(), kPart), compute};
}

std::optional<Reference> Cast(const Call& call) {
  if (!call.attrs.contains("to") || !HasOnly(call, {"to"})) return std::nullopt;
  const auto* name = std::get_if<std::string>(&call.attrs.at("to"));
  const auto* number = std::get_if<int64_t>(&call.attrs.at("to"));
  const absl::StatusOr<DType> to = name ? ParseDType(*name) : DTypeFromOnnx(number ? *number : 0);
  if (!to.ok()) return std::nullopt;
  const bool saturates =
      IsFloat(call.inputs[0]->desc.dtype) && !IsFloat(*to) && *to != DType::kBool;
  const auto convert = [saturates, dtype = *to](const Reals& x) {
    return saturates ? Saturate(x[0], dtype) : x[0];
  };
  return Elementwise(call, {1, convert}, *to);
}

std::optional<Reference> Reduction(const Call& call, Real (*reduce)(const Reals&), bool rounds) {
  if (!HasOnly(call, {"axes", "keepdims"})) return std::nullopt;
  const Tensor& x = *call.inputs[0];
  // An integer mean wraps before it divides, or after, and ONNX does not say which.
  if (reduce == Mean && !IsFloat(x.desc.dtype)) return std::nullopt;
  Reals listed = NumbersOf(call, "axes", {});
  if (call.inputs.size() > 1 && call.inputs[1]) {
    for (int64_t i = 0; i < call.inputs[1]->desc.elements(); ++i) {
      listed.push_back(ElementOf(*call.inputs[1], i));
    }
  }
  Axes axes = listed.empty() ? ~Axes() : Axes();
  for (const Real written : listed) {
    const std::optional<size_t> axis = AxisOf(written, x.desc.shape);
    if (!axis) return std::nullopt;
    axes.set(*axis);
  }
  Shape shape;
  for (size_t axis = 0; axis < x.desc.shape.size(); ++axis) {
    if (!axes[axis]) shape.push_back(x.desc.shape[axis]);
    if (axes[axis] && NumberOf(call, "keepdims", 1) != 0) shape.push_back(1);
  }
  return ByRows(
      x, axes, shape,
      [=, dtype = x.desc.dtype](int64_t row, const auto&, const Reals& values,
                                const Expect& expect) {
        expect({row, InDType(reduce(values), dtype), rounds ? reduce(Magnitudes(values)) : 0});
      });
}

std::optional<Reference> Softmax(const Call& call) {
  const Tensor& x = *call.inputs[0];
  const std::optional<size_t> axis = AxisOf(NumberOf(call, "axis", -1), x.desc.shape);
  if (!axis || !HasOnly(call, {"axis"})) return std::nullopt;
  const auto compute = [](int64_t, const auto& indices, const Reals& values, const Expect& expect) {
    const Real greatest = Greatest(values);
    Reals weights = values;
    for (Real& weight : weights) weight = std::exp(weight - greatest);
    const Real total = Sum(weights);
    for (size_t i = 0; i < values.size(); ++i) {
      // The rounding of the shifted input is magnified by its size.
      const Real shift = values[i] == -kInfinity ? 0 : greatest - values[i];
      expect({indices[i], weights[i] / total, weights[i] / total * (1 + shift)});
    }
  };
  return ByRows(x, Axes().set(*axis), x.desc.shape, compute);
}

std::optional<Reference> LayerNormalization(const Call& call) {
  const Tensor& x = *call.inputs[0];
  const std::optional<size_t> axis = AxisOf(NumberOf(call, "axis", -1), x.desc.shape);
  if (!axis || !HasOnly(call, {"axis", "epsilon"})) return std::nullopt;
  if (call.inputs.size() < 2 || !call.inputs[1]) return std::nullopt;
  for (const std::optional<Tensor>& input : call.inputs) {
    if (!input) continue;
    const absl::StatusOr<Shape> shape = BroadcastShapes(x.desc.shape, input->desc.shape);
    if (!shape.ok() || TensorDesc{input->desc.dtype, *shape} != x.desc) return std::nullopt;
  }
  const auto compute = [&call, &x](int64_t, const auto& indices, const Reals& values,
                                   const Expect& expect) {
    const Real mean = Mean(values);
    Reals squares = values;
    for (Real& square : squares) square = (square - mean) * (square - mean);
    const Real deviation = std::sqrt(Mean(squares) + NumberOf(call, "epsilon", 1e-5L));
    const Real magnitude = Mean(Magnitudes(values));
    const bool has_bias = call.inputs.size() > 2 && call.inputs[2];
    for (size_t i = 0; i < values.size(); ++i) {
      const Real scale = BroadcastElement(*call.inputs[1], x.desc.shape, indices[i]) / deviation;
      const Real bias = has_bias ? BroadcastElement(*call.inputs[2], x.desc.shape, indices[i]) : 0;
      expect({indices[i], (values[i] - mean) * scale + bias,
              (std::abs(values[i]) + magnitude) * std::abs(scale)});
    }
  };
  return ByRows(x, ~Axes() << *axis, x.desc.shape, compute);
}

}  // namespace

std::optional<Reference> ReferenceFor(const Call& call) {
  // The simulator gives a device's own answer, which may be a rougher one.
  if (!call.engine.empty() && call.engine != "jit") return std::nullopt;
  if (call.inputs.empty() || !call.inputs[0]) return std::nullopt;
  // The formulas know neither formats nor tensor attributes.
  for (const std::optional<Tensor>& input : call.inputs) {
    if (input && input->desc.format != Format::kNd) return std::nullopt;
  }
  for (const auto& [name, value] : call.attrs) {
    if (std::holds_alternative<TensorValue>(value)) return std::nullopt;
  }

  const auto formula = Formulas().find(call.op);
  const bool is_elementwise = formula != Formulas().end() && call.attrs.empty();
  if (is_elementwise && formula->second.compares) {
    return Elementwise(call, formula->second, call.out_dtype.value_or(DType::kBool));
  }
  if (call.out_dtype) return std::nullopt;
  if (is_elementwise) return Elementwise(call, formula->second, std::nullopt);
  if (call.op == "Cast") return Cast(call);
  if (call.op == "ReduceSum") return Reduction(call, Sum, /*rounds=*/true);
  if (call.op == "ReduceMean") return Reduction(call, Mean, /*rounds=*/true);
  if (call.op == "ReduceMax") return Reduction(call, Greatest, /*rounds=*/false);
  if (call.op == "ReduceMin") return Reduction(call, Least, /*rounds=*/false);
  if (call.op == "Softmax") return Softmax(call);
  if (call.op == "LayerNormalization") return LayerNormalization(call);
  return std::nullopt;
}

long double ElementOf(const Tensor& tensor, int64_t index) {
  const DType dtype = tensor.desc.dtype;
  return std::visit([](auto held) { return static_cast<Real>(held); },
                    LoadNumber(dtype, tensor.data.data() + index * SizeOf(dtype)));
}

}  // namespace opkiln::cli::load

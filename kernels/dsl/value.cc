#include "kernels/dsl/value.h"

#include <cmath>

namespace opkiln::dsl {
namespace {

// Ahead of a reshape or an assembly, which only place elements, a cast can fuse with the producer.
Value CastAheadOfPlacing(Value x, DType dtype, int& placings_left) {
  Builder& builder = x.builder();
  const Primitive primitive = x.stage().primitive;
  const bool only_places =
      primitive == Primitive::kReshape || (primitive == Primitive::kAssemble && !x.stage().source);
  if (!only_places || x.stage().dtype == dtype || builder.program->IsGiven(x.id()) ||
      --placings_left < 0) {
    return {builder, x.HeldAs(dtype), dtype};
  }
  Stage stage = x.stage();
  stage.dtype = dtype;
  Stage::ForEachInput(stage, [&](int& id) {
    id = CastAheadOfPlacing({builder, id, x.dtype()}, dtype, placings_left).id();
  });
  return {builder, std::move(stage), dtype};
}

}  // namespace

int Builder::Add(Stage stage) {
  if (status.ok() && program->stages.size() >= most_stages) {
    status = absl::ResourceExhaustedError(
        absl::StrCat("the graph needs over ", most_stages, " primitive operations"));
  }
  if (!Allows(stage.shape))
    stage = {{Primitive::kScalar, stage.dtype}, Shape(stage.shape.size(), 1)};
  program->stages.push_back(std::move(stage));
  return static_cast<int>(program->stages.size()) - 1;
}

bool Builder::Allows(const Shape& shape) {
  if (status.ok()) status = CheckSizes(shape);
  return status.ok();
}

Value Builder::Fill(Number value, DType dtype, const Shape& shape) {
  return {*this, Add({{Primitive::kScalar, dtype}, shape, value}), dtype};
}

Value Builder::Constant(const TensorValue& tensor) {
  if (tensor.desc.elements() == 1) {
    const auto* element = reinterpret_cast<const std::byte*>(tensor.bytes.data());
    const Number value = LoadNumber(tensor.desc.dtype, element);
    // A Number would lose a NaN's payload.
    if (!std::isnan(ToDouble(value))) return Fill(value, tensor.desc.dtype, tensor.desc.shape);
  }
  Stage stage{{Primitive::kConstant, tensor.desc.dtype}, tensor.desc.shape};
  stage.contents = Buffer::FromString(tensor.bytes);
  return {*this, std::move(stage), tensor.desc.dtype};
}

Value Builder::Iota(const Shape& shape, size_t axis, DType dtype) {
  Stage stage{{Primitive::kPosition, dtype}, Shape(shape.size(), 1)};
  stage.shape[axis] = shape[axis];
  stage.window = Window::Dense(stage.shape);
  return {*this, std::move(stage), dtype};
}

int Value::HeldAs(DType dtype) const {
  if (stage().dtype == dtype) return id_;
  return builder_->Add({{Primitive::kCast, dtype, {id_}}, shape()});
}

std::optional<double> KnownValue(Value x) {
  if (!x.builder().status.ok()) return std::nullopt;
  if (x.stage().primitive == Primitive::kScalar) return ToDouble(x.stage().value);
  const std::optional<Buffer> elements =
      x.builder().evaluate ? x.builder().evaluate(x.id()) : std::nullopt;
  if (!elements || elements->size() == 0) return std::nullopt;
  const DType dtype = x.stage().dtype;
  const std::byte* const first = elements->data();
  if (!std::equal(first + SizeOf(dtype), first + elements->size(), first)) return std::nullopt;
  return ToDouble(LoadNumber(dtype, first));
}

DType Working(DType dtype) {
  if (dtype == DType::kBool) return DType::kUint8;
  return kHalfFloats.Contains(dtype) ? DType::kFloat32 : dtype;
}

DType IndexDType(int64_t size) { return size < INT32_MAX / 2 ? DType::kInt32 : DType::kInt64; }

Value Cast(Value x, DType dtype) {
  // Without a limit, each cast after a long chain of Concats would copy the whole chain.
  int placings_left = 16;
  return CastAheadOfPlacing(x, dtype, placings_left);
}

Value Bitcast(Value x, DType dtype) {
  return {x.builder(), {{Primitive::kBitcast, dtype, {x.HeldAs(x.dtype())}}, x.shape()}, dtype};
}

}  // namespace opkiln::dsl

// The language that operators are written in. Each function adds stages to a program.
//
// Arithmetic on 16-bit floats happens in float32, and stays there until the compiler rounds the
// node's outputs.
#pragma once

#include <cstdint>
#include <functional>

#include "absl/status/status.h"
#include "kernels/dsl/notes.h"
#include "kernels/ir/leeway.h"
#include "kernels/ir/program.h"
#include "kernels/tensor/attribute.h"
#include "kernels/tensor/status.h"

namespace opkiln::dsl {

class Value;

// What a plan is made for.
struct Target {
  // The host's cube skips margins, decodes weights and reads them packed. A SoC's does not.
  bool is_host = false;
  Leeway leeway;
};

// The program that one node adds to, and its first mistake.
//
// Every stage enters through Add, which checks its sizes. From the first mistake on, Add builds
// nothing that it is asked for. It gives a placeholder instead: a single element, with the dtype
// and the rank of the stage. So the rest of a definition finds every axis that it expects and no
// size that could overflow, and it need not check each step.
struct Builder {
  Program* program;
  Target target;
  // The node's number, for a Fault.
  int64_t node = 0;
  absl::Status status;
  // A longer program is refused.
  size_t most_stages = SIZE_MAX;
  Notes notes;
  // Gives the elements of a small stage that follows from what planning knows. It may be unset.
  std::function<std::optional<Buffer>(int)> evaluate;

  // Gives the number of the stage, or of its placeholder.
  int Add(Stage stage);

  // Refuses the node, with this message, unless `holds`. Says whether all is still well.
  template <typename... Parts>
  bool Require(bool holds, const Parts&... message) {
    if (!holds) status.Update(InvalidArgument(message...));
    return status.ok();
  }
  // The same for CheckSizes. Only arithmetic on sizes that no value has yet needs it.
  bool Allows(const Shape& shape);

  // A tensor that is `value` throughout. The value is an argument of the machine code, so a new
  // one costs no compile.
  Value Fill(Number value, DType dtype, const Shape& shape = {});
  Value Constant(const TensorValue& tensor);
  // Each element is its index along `axis`. The other axes have size 1.
  Value Iota(const Shape& shape, size_t axis, DType dtype = DType::kInt64);
};

// A tensor inside a definition.
class Value {
 public:
  Value(Builder& builder, int id, DType dtype) : builder_(&builder), id_(id), dtype_(dtype) {}
  Value(Builder& builder, Stage stage, DType dtype)
      : Value(builder, builder.Add(std::move(stage)), dtype) {}

  // As the definition sees it. The stage may hold it wider.
  DType dtype() const { return dtype_; }
  Shape shape() const { return stage().shape; }
  size_t rank() const { return stage().shape.size(); }
  int64_t size(size_t axis) const { return stage().shape[axis]; }
  int64_t elements() const { return NumElements(stage().shape); }
  TensorDesc desc() const { return {dtype_, shape()}; }
  Builder& builder() const { return *builder_; }
  int id() const { return id_; }
  // Valid until the next stage is added.
  const Stage& stage() const { return builder_->program->stages[id_]; }

  // The stage that holds it as `dtype`.
  int HeldAs(DType dtype) const;

 private:
  Builder* builder_;
  int id_;
  DType dtype_;
};

// The number that all elements of `x` are, if planning knows that.
std::optional<double> KnownValue(Value x);

// The dtype that arithmetic on `dtype` happens in.
DType Working(DType dtype);

// The dtype that counts up to `size` fastest.
DType IndexDType(int64_t size);

Value Cast(Value x, DType dtype);
// Like Cast, but a wider `x` is only rounded with the node's outputs.
inline Value RoundLater(Value x, DType dtype) { return {x.builder(), x.id(), dtype}; }
// The same bits as another dtype of that size.
Value Bitcast(Value x, DType dtype);

}  // namespace opkiln::dsl

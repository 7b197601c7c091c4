// The primitives that every operator is made of.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "absl/strings/string_view.h"
#include "kernels/tensor/dtype.h"
#include "kernels/tensor/number.h"

namespace opkiln {

enum class Primitive : uint8_t {
  // Sources and sinks. ir/program.h says what each reads and writes.
  kLoad,
  kConstant,
  kScalar,
  kPosition,
  kStore,
  // Movement.
  kReshape,
  kView,
  kGather,
  kAssemble,
  // Along axes.
  kReduce,
  kScan,      // The running sum.
  kSort,      // (keys, k): the indices of the k least keys, in order; ties go by index.
  kScatter,   // (displacement, update)
  kContract,  // (left, right), as ir/contraction.h says.
  // Elementwise.
  kCast,
  kBitcast,
  kNeg,
  kAbs,
  kCopySign,
  kFloor,
  kCeil,
  kRint,
  kTrunc,
  kSqrt,
  kAdd,
  kSub,
  kMul,
  kDiv,
  kMax,
  kMin,
  kMaxNumber,  // A cheaper maximum that may drop a NaN, and may give either zero.
  kMulAdd,
  kIntegerPow,
  kAnd,
  kOr,
  kXor,
  kShiftLeft,
  kShiftRight,
  kLess,
  kLessEqual,
  kEqual,
  kSelect,
  kCheckIndex,  // (index, size, node): the index from the front, or a Fault.
  kGuard,       // (condition, value): the value, or a Fault for a wrong guess.
  // Math functions.
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kPow,
  kRoughPow,  // Of float64, for a base and a result of float32.
  kFmod,
  kErf,
  kGelu,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kTanh,
  kAsinh,
  kAcosh,
  kAtanh,
};

// A function of one argument ignores the second.
using MathFunction = double (*)(double, double);

struct PrimitiveTraits {
  absl::string_view name;
  int arity;
  // The dtypes of its operands, but for a condition or a displacement.
  DTypeSet dtypes;
  // Roughly its vector instructions.
  int cost;
  // What float64 code calls for each element, where it has no vector code.
  MathFunction library = nullptr;
};

const PrimitiveTraits& TraitsOf(Primitive primitive);

// Every PrimitiveTraits::library, by the primitive's number.
const MathFunction* MathLibrary();

constexpr bool Compares(Primitive primitive) {
  return primitive >= Primitive::kLess && primitive <= Primitive::kEqual;
}

// Whether it works along axes, which then decide the loop of its kernel.
constexpr bool Sweeps(Primitive primitive) {
  return primitive >= Primitive::kReduce && primitive <= Primitive::kContract;
}

// What reducing nothing with `combiner` gives.
Number IdentityOf(Primitive combiner, DType dtype);

// Stands in for a node's number, on the casts that widen a node's operands to one dtype.
inline constexpr int kInsertedCast = -1;

// The node that an expression was lowered from. A SoC's recipes and reports go by it.
struct Origin {
  absl::string_view op;
  // Of its first input, once the operands have one dtype.
  DType dtype = DType::kFloat32;
  // Its number in the graph.
  std::optional<int> node;
};

// One use of a primitive, in a list where each names its operands by their earlier positions.
struct Expr {
  Primitive primitive = Primitive::kScalar;
  DType dtype = DType::kFloat32;
  absl::InlinedVector<int, 3> operands;
  // Which input, scalar or access this is.
  int slot = 0;
  // How a reduction or a scatter combines. With kStore, an update replaces the element.
  Primitive combiner = Primitive::kAdd;
  Origin origin;

  bool calls_library() const {
    return dtype == DType::kFloat64 && TraitsOf(primitive).library != nullptr;
  }
  // Whether kernels/math writes it out in simpler primitives.
  bool has_formula() const {
    return primitive >= Primitive::kExp && primitive != Primitive::kFmod && !calls_library();
  }
  // These three describe it inside a kernel.
  bool writes() const { return primitive == Primitive::kStore || primitive == Primitive::kScatter; }
  bool reads() const { return primitive == Primitive::kLoad || primitive == Primitive::kGather; }
  bool has_access() const { return writes() || reads() || primitive == Primitive::kPosition; }
};

}  // namespace opkiln

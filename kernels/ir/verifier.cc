#include "kernels/ir/verifier.h"

#include <algorithm>

#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

absl::Status Broken(size_t id, absl::string_view rule) {
  return absl::InternalError(absl::StrCat("%", id, " ", rule));
}

DType FirstOperandDType(const Expr& expr, DType others) {
  if (expr.primitive == Primitive::kSelect || expr.primitive == Primitive::kGuard)
    return DType::kBool;
  const bool displaces =
      expr.primitive == Primitive::kGather || expr.primitive == Primitive::kScatter;
  return displaces ? DType::kInt64 : others;
}

bool ResultFollows(const Expr& expr, DType operand) {
  if (expr.primitive == Primitive::kCast || expr.primitive == Primitive::kGather) return true;
  if (expr.primitive == Primitive::kBitcast) return SizeOf(expr.dtype) == SizeOf(operand);
  return expr.dtype == (Compares(expr.primitive) ? DType::kBool : operand);
}

bool ContractsLogically(DType left, DType right, DType result) {
  if (left == DType::kUint8) return right == DType::kInt8 && result == DType::kInt32;
  const auto widens = [&](DType factor) {
    return factor == result || (kHalfFloats.Contains(factor) && result == DType::kFloat32);
  };
  return widens(left) && widens(right);
}

bool ContractsOnCube(DType left, DType right, DType result) {
  if (left == DType::kUint8) {
    return (right == DType::kInt8 || right == DType::kUint32) && result == DType::kInt32;
  }
  if (left == DType::kBfloat16) return right == DType::kUint32 && result == DType::kFloat32;
  return left == result &&
         (right == left || (kHalfFloats.Contains(right) && left == DType::kFloat32));
}

template <typename Exprs>
absl::Status VerifyOperands(const Exprs& exprs, int id, const Contraction* sum) {
  const Expr& expr = exprs[id];
  const PrimitiveTraits& traits = TraitsOf(expr.primitive);
  const bool contracts = expr.primitive == Primitive::kContract;
  if (std::ssize(expr.operands) != traits.arity + (contracts ? std::ssize(sum->form.extras) : 0))
    return Broken(id, "has the wrong arity");
  if (std::ranges::any_of(expr.operands,
                          [&](int operand) { return operand < 0 || operand >= id; })) {
    return Broken(id, "uses a value that does not come before it");
  }
  if (expr.operands.empty()) return absl::OkStatus();

  const DType dtype = exprs[expr.operands.back()].dtype;
  if (contracts) {
    const DType left = exprs[expr.operands[0]].dtype;
    // Codes stand for floats.
    const DType right = sum->form.codes ? DType::kFloat32 : exprs[expr.operands[1]].dtype;
    const bool agree = sum->layout
                           ? ContractsOnCube(left, right, expr.dtype) &&
                                 (sum->form.Find(Extra::kIsExact) || left != DType::kBfloat16)
                           : ContractsLogically(left, right, expr.dtype);
    return agree ? absl::OkStatus() : Broken(id, "mixes dtypes");
  }
  if (!traits.dtypes.Contains(dtype)) return Broken(id, absl::StrCat("cannot take ", Name(dtype)));
  for (size_t i = 0; i < expr.operands.size(); ++i) {
    if (exprs[expr.operands[i]].dtype != (i == 0 ? FirstOperandDType(expr, dtype) : dtype)) {
      return Broken(id, "mixes dtypes");
    }
  }
  return ResultFollows(expr, dtype) ? absl::OkStatus() : Broken(id, "has the wrong dtype");
}

bool Broadcasts(const Shape& from, const Shape& to) {
  const auto fits = [](int64_t size, int64_t whole) { return size == whole || size == 1; };
  return from.size() <= to.size() && std::equal(from.rbegin(), from.rend(), to.rbegin(), fits);
}

bool ShapeFollows(const Stage& stage, const Shape& operand) {
  if (stage.primitive == Primitive::kScatter || stage.primitive == Primitive::kSort) return true;
  if (stage.primitive != Primitive::kReduce) return Broadcasts(operand, stage.shape);
  if (stage.shape.size() != operand.size()) return false;
  for (size_t axis = 0; axis < operand.size(); ++axis) {
    const bool holds_segments = stage.axes[axis] && stage.segment != 0;
    if (!holds_segments && stage.shape[axis] != (stage.axes[axis] ? 1 : operand[axis]))
      return false;
  }
  return true;
}

// A gap would hand the caller whatever the buffer held before.
bool MovesWhole(const Stage& stage, const Program& program) {
  int64_t elements = 0;
  for (const Stage::Piece& piece : stage.pieces) {
    elements += NumElements(program.stages[piece.stage].shape);
  }
  const bool is_in_place = stage.primitive == Primitive::kAssemble && stage.source;
  if (is_in_place || stage.primitive == Primitive::kReshape ||
      stage.primitive == Primitive::kScatter) {
    elements = NumElements(program.stages[*stage.source].shape);
  } else if (stage.primitive != Primitive::kAssemble) {
    return true;
  }
  return elements == NumElements(stage.shape);
}

// A displacement is not covered: it comes from checked indices.
bool StaysInside(const Access& access, const Loop& loop, const BufferAssignment& memory) {
  if (!access.buffer) return true;
  if (*access.buffer >= std::ssize(memory.buffers)) return false;
  const int64_t elements = memory.buffers[*access.buffer].bytes / SizeOf(access.dtype);
  if (loop.sweep == Primitive::kSort && access.is_store) {
    Shape extents = loop.extents;
    extents[loop.swept_begin] = loop.kept;
    return access.StaysInside(extents, elements);
  }
  if (loop.segment == 0) return access.StaysInside(loop.extents, elements);
  const auto* extents = loop.extents.begin();
  const int64_t terms = NumElements({extents + loop.swept_begin, extents + loop.swept_end});
  const int64_t last_segment = (terms - 1) / loop.segment * access.segment_stride;
  return Window{access.strides, access.offset + last_segment}.StaysInside(loop.extents, elements);
}

// Codes, scales and zeros are read in whole blocks of columns.
bool CodesStayInside(const Kernel& kernel, const Expr& sum, const BufferAssignment& memory) {
  const Contraction& contraction = *kernel.loop.contraction;
  const int64_t terms = NumElements(contraction.terms);
  const auto stays_inside = [&](size_t operand, int64_t block_stride, int64_t elements) {
    Access access = kernel.accesses[kernel.exprs[sum.operands[operand]].slot];
    Shape extents = kernel.loop.extents;
    extents.back() = CeilDiv(extents.back(), kCubeLanes);
    access.strides.back() = block_stride;
    extents.push_back(elements * kCubeLanes);
    access.strides.push_back(1);
    return StaysInside(access, {extents}, memory);
  };
  const auto scales_stay_inside = [&](Extra extra) {
    const std::optional<size_t> operand = contraction.form.Find(extra);
    return !operand || stays_inside(*operand, contraction.scale_block_stride,
                                    ((terms - 1) >> contraction.scale_shift) + 1);
  };
  return stays_inside(1, *contraction.packed_block_stride,
                      terms * contraction.form.codes->bits / 8) &&
         scales_stay_inside(Extra::kScales) && scales_stay_inside(Extra::kZeros);
}

// Each factor is checked over a loop that has the terms as further axes.
bool FactorsStayInside(const Kernel& kernel, const Expr& sum, const BufferAssignment& memory) {
  const Contraction& contraction = *kernel.loop.contraction;
  Access left = kernel.accesses[kernel.exprs[sum.operands[0]].slot];
  Shape extents = kernel.loop.extents;
  extents.insert(extents.end(), contraction.terms.begin(), contraction.terms.end());
  left.strides.insert(left.strides.end(), contraction.left_strides.begin(),
                      contraction.left_strides.end());
  if (!contraction.margins && !StaysInside(left, {extents}, memory)) return false;

  Access right = kernel.accesses[kernel.exprs[sum.operands[1]].slot];
  if (contraction.form.codes) return CodesStayInside(kernel, sum, memory);
  if (contraction.form.staging == Staging::kTurned) {
    extents = kernel.loop.extents;
    extents.push_back(NumElements(contraction.terms));
    right.strides.push_back(1);
    return StaysInside(right, {extents}, memory);
  }
  if (!contraction.layout) {
    right.strides.insert(right.strides.end(), contraction.right_strides.begin(),
                         contraction.right_strides.end());
    return StaysInside(right, {extents}, memory);
  }
  const Contraction::Layout& layout = *contraction.layout;
  const int64_t group = TermsAtOnce(left.dtype);
  extents = kernel.loop.extents;
  const int64_t last_block = (extents.back() - 1) / kCubeLanes;
  right.offset += last_block * layout.block_stride;
  right.strides.back() = 1;
  right.strides.push_back(layout.term_stride * group);
  extents.back() =
      (extents.back() - last_block * kCubeLanes) * (right.dtype == DType::kUint32 ? 1 : group);
  const bool is_filled = layout.multiplier == Multiplier::kMatrices;
  const int64_t grain = is_filled ? kMatrixRowBytes / SizeOf(left.dtype) : 1;
  extents.push_back(RoundUp(NumElements(contraction.terms), grain) / group);
  return StaysInside(right, {extents}, memory);
}

}  // namespace

absl::Status Verify(const Program& program) {
  for (int id = 0; id < std::ssize(program.stages); ++id) {
    const Stage& stage = program.stages[id];
    RETURN_IF_ERROR(VerifyOperands(program.stages, id, stage.contraction.get()));
    for (int operand : stage.operands) {
      if (!ShapeFollows(stage, program.stages[operand].shape)) {
        return Broken(id, "has the wrong shape");
      }
    }
    if (!MovesWhole(stage, program)) return Broken(id, "has the wrong number of elements");
  }
  for (int output : program.outputs) {
    if (output < 0 || output >= std::ssize(program.stages)) return Broken(output, "does not exist");
  }
  return absl::OkStatus();
}

absl::Status Verify(const Kernel& kernel, const BufferAssignment& memory) {
  const auto sum = std::ranges::find(kernel.exprs, Primitive::kContract, &Expr::primitive);
  // The left factor's first term may lie in a margin.
  const int left = sum == kernel.exprs.end() ? -1 : sum->operands.front();
  for (int id = 0; id < std::ssize(kernel.exprs); ++id) {
    RETURN_IF_ERROR(VerifyOperands(kernel.exprs, id, kernel.loop.contraction.get()));
    const Expr& expr = kernel.exprs[id];
    if (Sweeps(expr.primitive) && kernel.loop.sweep != expr.primitive) {
      return Broken(id, "is in the wrong loop");
    }
    if (expr.has_access() && id != left &&
        !StaysInside(kernel.accesses[expr.slot], kernel.loop, memory)) {
      return Broken(id, "reaches outside its buffer");
    }
    if (expr.primitive == Primitive::kContract && !FactorsStayInside(kernel, expr, memory)) {
      return Broken(id, "reaches outside its factors");
    }
  }
  return absl::OkStatus();
}

}  // namespace opkiln

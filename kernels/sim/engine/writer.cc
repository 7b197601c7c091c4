#include "kernels/sim/engine/writer.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "kernels/sim/engine/instruction_set.h"
#include "kernels/sim/engine/places.h"
#include "kernels/soc/soc.h"

namespace opkiln::sim {
namespace {

using enum Script::Opcode;
using Instruction = Script::Instruction;
using Kind = Script::Place::Kind;
using Tensor = Script::Tensor;

// Gives every value a scratch place of its own. SharePlaces then packs them.
class Writer {
 public:
  Writer(const LoopNest& nest, const VectorUnit& unit, bool in_chunks)
      : nest_(nest),
        exprs_(nest.routine.exprs),
        unit_(unit),
        in_chunks_(in_chunks),
        tile_(ExtentsOf(nest, nest.tile)),
        values_(exprs_.size()),
        queues_(exprs_.size()) {}

  Script Write() && {
    const std::vector<Routine::Walk> movement = nest_.routine.Movement();
    std::vector<int> once;
    std::vector<int> repeated;
    for (int id = 0; id < std::ssize(exprs_); ++id) {
      if (in_chunks_ && exprs_[id].primitive == Primitive::kReduce) WritePass({id}, true);
      if (!exprs_[id].writes()) continue;
      (in_chunks_ && movement[id].along_steps ? repeated : once).push_back(id);
    }
    WritePass(once, false);
    WritePass(repeated, true);
    return std::move(script_);
  }

 private:
  void WritePass(const std::vector<int>& roots, bool repeats) {
    if (roots.empty()) return;
    script_.passes.push_back({repeats});
    for (int id = 0; id < std::ssize(exprs_); ++id) {
      if (exprs_[id].primitive != Primitive::kReduce) values_[id].reset();
    }
    for (int root : roots) ValueOf(root);
    for (const Instruction& in : pass().copy_in) {
      if (in.opcode == kCopyIn) Add({kFreeTensor, in.result});
    }
  }

  Tensor ValueOf(int id) {
    if (!values_[id]) values_[id] = Define(id);
    return *values_[id];
  }

  Tensor Define(int id) {
    const Expr& expr = exprs_[id];
    switch (expr.primitive) {
      case Primitive::kScalar:
        return {std::nullopt, expr.dtype, nest_.scalars[expr.slot]};
      case Primitive::kLoad:
        return Load(id);
      case Primitive::kStore:
        return Store(id);
      case Primitive::kBitcast:
        return {ValueOf(expr.operands[0]).place, expr.dtype};
      case Primitive::kPosition:
        return Add(Planned(kPosition, expr, Scratch(expr.dtype, Walked(expr))));
      case Primitive::kGather:
        return Gather(expr);
      case Primitive::kScatter:
        return Add(Planned(kScatter, expr, {}, {Whole(expr.operands[0]), Whole(expr.operands[1])}));
      case Primitive::kReduce:
        return Reduce(expr);
      case Primitive::kScan:
        return Scan(expr);
      default:
        return Compute(expr);
    }
  }

  Tensor Load(int id) {
    const Expr& expr = exprs_[id];
    const Axes axes = Walked(expr);
    Axes copied = axes;
    copied.is_turned =
        axes.lines && axes.run && nest_.routine.walks[expr.slot].pace == Routine::Pace::kCrosswise;
    if (!queues_[id]) queues_[id] = NewPlace(Kind::kIn, expr.dtype, copied);
    const Tensor in = *queues_[id];
    Add({kAllocTensor, in}, pass().copy_in);
    Add({.opcode = kCopyIn, .result = in, .access = expr.slot}, pass().copy_in);
    Add({kEnQue, in}, pass().copy_in);
    Add({kDeQue, in});
    return copied.is_turned ? Add({kTranspose, Scratch(expr.dtype, axes), {in}}) : in;
  }

  Tensor Store(int id) {
    const Expr& expr = exprs_[id];
    const Expr& source = exprs_[expr.operands[0]];
    if (source.primitive == Primitive::kSort) {
      Instruction sort =
          Planned(kSort, source, {}, {Whole(source.operands[0]), ValueOf(source.operands[1])});
      sort.access = expr.slot;
      return Add(std::move(sort));
    }
    const Tensor value = Spread(ValueOf(expr.operands[0]), Walked(expr));
    const Tensor out = NewPlace(Kind::kOut, expr.dtype, Walked(expr));
    Add({kAllocTensor, out});
    Add({kCompute, out, {value}, Primitive::kBitcast});
    Add({kEnQue, out});
    Add({kDeQue, out}, pass().copy_out);
    Add({.opcode = kCopyOut, .operands = {out}, .access = expr.slot}, pass().copy_out);
    return Add({kFreeTensor, out}, pass().copy_out);
  }

  Tensor Compute(const Expr& expr) {
    const bool checks = expr.primitive == Primitive::kCheckIndex;
    Instruction instruction = Planned(checks ? kCheckIndex : kCompute, expr, {});
    Axes axes;
    for (int id : expr.operands) axes = axes | AxesOf(ValueOf(id));
    for (int id : expr.operands) {
      const Tensor x = ValueOf(id);
      const bool stays_number = !x.place && (!instruction.fallback.empty() ||
                                             TakesScalar(unit_, expr.primitive, x.dtype));
      instruction.operands.push_back(stays_number ? x : Spread(x, axes));
    }
    if (checks) instruction.operands[0] = Spread(instruction.operands[0], axes);
    instruction.result = Scratch(expr.dtype, axes);
    return Add(std::move(instruction));
  }

  // A whole run from one place is a copy. Anything else goes element by element.
  Tensor Gather(const Expr& expr) {
    const Tensor displacement = ValueOf(expr.operands[0]);
    const Axes axes = Walked(expr) | AxesOf(displacement);
    const bool is_scattered = AxesOf(displacement).run;
    Instruction gather =
        Planned(kGather, expr, {}, {Spread(displacement, {axes.rows, axes.lines, is_scattered})});
    gather.result = Scratch(expr.dtype, axes);
    if (is_scattered) return Add(std::move(gather));
    gather.fallback.clear();
    Add({kVectorToMte2});
    const Tensor gathered = Add(std::move(gather));
    Add({kMte2ToVector});
    return gathered;
  }

  Tensor Reduce(const Expr& expr) {
    const Tensor terms = Whole(expr.operands[0]);
    const Tensor part = Add(Planned(kReduce, expr, Scratch(expr.dtype, AcrossSteps()), {terms}));
    if (!in_chunks_) return part;
    return Add(Planned(kJoin, expr, NewPlace(Kind::kTree, expr.dtype, AcrossSteps()), {part}));
  }

  Tensor Scan(const Expr& expr) {
    const Tensor terms = Whole(expr.operands[0]);
    const Tensor carry = NewPlace(Kind::kCarry, expr.dtype, AcrossSteps());
    return Add(Planned(kScan, expr, Scratch(expr.dtype, AxesOf(terms)), {terms, carry}));
  }

  Instruction Planned(Script::Opcode opcode, const Expr& expr, Tensor result,
                      absl::InlinedVector<Tensor, 3> operands = {}) const {
    Instruction instruction{opcode, result, std::move(operands),
                            Sweeps(expr.primitive) ? expr.combiner : expr.primitive, expr.slot};
    const DType operand = expr.operands.empty() ? expr.dtype : exprs_[expr.operands.back()].dtype;
    if (RunsOnVectorPipe(unit_, expr, operand)) return instruction;
    instruction.fallback = absl::StrCat(expr.origin.op, ": ", TraitsOf(expr.primitive).name);
    if (expr.primitive == Primitive::kCast) {
      absl::StrAppend(&instruction.fallback, " of ", Name(operand), " to ", Name(expr.dtype));
    } else if (opcode != kGather && opcode != kScatter && opcode != kSort) {
      absl::StrAppend(&instruction.fallback, " of ", Name(operand));
    }
    return instruction;
  }

  // A place holding `x`, repeated along `axes`.
  Tensor Spread(Tensor x, const Axes& axes) {
    if (x.place && AxesOf(x) == axes) return x;
    return Add({kBroadcast, Scratch(x.dtype, axes), {x}});
  }

  Tensor Whole(int id) { return Spread(ValueOf(id), Present({true, true, true})); }

  Axes AcrossSteps() const {
    return Present({true, false, !VectorsRunAlongSteps(nest_.routine.schedule)});
  }

  Axes Walked(const Expr& expr) const {
    const LoopNest::Operand& walk = nest_.operands[expr.slot];
    const bool rows = std::ranges::any_of(walk.row_strides, [](int64_t step) { return step != 0; });
    if (VectorsRunAlongSteps(nest_.routine.schedule)) {
      return Present({rows, false, walk.step_stride != 0});
    }
    return Present({rows, walk.step_stride != 0, walk.column_stride != 0});
  }

  // Nothing needs repeating along an axis of size 1.
  Axes Present(const Axes& axes) const {
    return {axes.rows && tile_.rows > 1, axes.lines && tile_.lines > 1, axes.run && tile_.run > 1};
  }

  Axes AxesOf(const Tensor& x) const { return x.place ? script_.places[*x.place].axes : Axes(); }

  Tensor Scratch(DType dtype, const Axes& axes) { return NewPlace(Kind::kScratch, dtype, axes); }

  Tensor NewPlace(Kind kind, DType dtype, const Axes& axes) {
    if (axes.run) script_.grain = std::max(script_.grain, kBlockBytes / SizeOf(dtype));
    script_.places.push_back({kind, SizeOf(dtype), axes});
    return {static_cast<int>(script_.places.size()) - 1, dtype};
  }

  Tensor Add(Instruction instruction) { return Add(std::move(instruction), pass().compute); }

  static Tensor Add(Instruction instruction, std::vector<Instruction>& stage) {
    instruction.name = NameOf(instruction);
    return stage.emplace_back(std::move(instruction)).result;
  }

  Script::Pass& pass() { return script_.passes.back(); }

  const LoopNest& nest_;
  const std::vector<Expr>& exprs_;
  const VectorUnit& unit_;
  const bool in_chunks_;
  const Extents tile_;
  Script script_;
  // By expression: its value in this pass, and a load's queue.
  std::vector<std::optional<Tensor>> values_;
  std::vector<std::optional<Tensor>> queues_;
};

}  // namespace

Script WriteScript(const LoopNest& nest, const VectorUnit& unit, bool in_chunks) {
  return SharePlaces(Writer(nest, unit, in_chunks).Write());
}

}  // namespace opkiln::sim

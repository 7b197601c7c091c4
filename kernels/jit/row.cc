#include "kernels/jit/row.h"

#include <algorithm>
#include <bit>

#include "kernels/jit/primitives.h"

namespace opkiln::jit {
namespace {

constexpr size_t kMostFetchedAccesses = 6;
// The processor's own fetching stops at each page, and starts late for stores.
constexpr int64_t kFetchedAheadBytes = 2048;

int64_t TurnCost(const Routine& routine) {
  // Even a cheap turn may wait for memory.
  constexpr int64_t kLeast = 128;
  int64_t cost = 0;
  for (int id = 0; id < std::ssize(routine.exprs); ++id) cost += routine.CostOf(id);
  return std::max(cost, kLeast);
}

}  // namespace

Row::Row(const Routine& routine, Isa isa, Builder& builder, llvm::Value* arguments)
    : routine_(routine),
      movement_(routine.Movement()),
      isa_(isa),
      builder_(builder),
      arguments_(arguments) {
  rows_ = Field(arguments, offsetof(RoutineArguments, rows));
  steps_ = Field(arguments, offsetof(RoutineArguments, steps));
  columns_ = Field(arguments, offsetof(RoutineArguments, columns));
  scratch_ = Pointer(arguments, offsetof(RoutineArguments, scratch));
  scratch_line_bytes_ = Field(arguments, offsetof(RoutineArguments, scratch_line_bytes));
  llvm::Value* operands = Pointer(arguments, offsetof(RoutineArguments, operands));
  for (size_t i = 0; i < routine.walks.size(); ++i) {
    const size_t start = i * sizeof(RoutineOperand);
    operands_.push_back({Pointer(operands, start + offsetof(RoutineOperand, address)),
                         Field(operands, start + offsetof(RoutineOperand, row_stride)),
                         Field(operands, start + offsetof(RoutineOperand, step_stride)),
                         Field(operands, start + offsetof(RoutineOperand, column_stride))});
  }
  llvm::Value* scalars = Pointer(arguments, offsetof(RoutineArguments, scalars));
  scalars_.lanes.index = Index(0);
  int widest = 1;
  for (const Expr& expr : routine.exprs) {
    widest = std::max(widest, SizeOf(expr.dtype));
    scalars_.values.push_back(expr.primitive == Primitive::kScalar
                                  ? Field(scalars, expr.slot * sizeof(uint64_t), expr.dtype)
                                  : Vec());
  }
  lanes_ = TraitsOf(isa).vector_bytes / widest;
  // Elements that move one by one gain nothing from more lanes, and a panel is often no wider.
  const auto jumps = [](Routine::Walk walk) { return walk.pace != Routine::Pace::kContiguous; };
  if (std::ranges::any_of(routine.walks, jumps)) lanes_ = std::min<int>(lanes_, kPanelSteps);
}

void Row::EmitAll(const Routine& routine, Isa isa, llvm::Function& function,
                  absl::FunctionRef<void(Row&)> schedule) {
  Builder builder(llvm::BasicBlock::Create(function.getContext(), "", &function), isa);
  Row row(routine, isa, builder, function.getArg(0));
  if (routine.has_checkpoints) {
    builder.preemption = row.Pointer(row.arguments_, offsetof(RoutineArguments, preemption));
    builder.turn_cost = TurnCost(routine);
  }
  if (IsCube(routine.schedule)) {
    schedule(row);
  } else {
    Repeat(row.Index(0), row.rows_, 1, {}, [&](Vec index, Carried none) {
      for (Operand& at : row.operands_) at.data = Offset(at.data, index * at.row_stride);
      schedule(row);
      return none;
    });
  }
  builder.CreateRet(builder.getInt8(1));
}

std::vector<int> Row::Find(Primitive primitive) const {
  std::vector<int> ids;
  for (int id = 0; id < std::ssize(routine_.exprs); ++id) {
    if (routine_.exprs[id].primitive == primitive) ids.push_back(id);
  }
  return ids;
}

int Row::Unroll(const std::vector<int>& roots) const {
  // Enough to hide a cheap body's loop overhead. More would only slow the compile.
  constexpr unsigned kTurnCost = 32;
  constexpr unsigned kTurnRegisters = 4;
  unsigned most = kTurnRegisters * TraitsOf(isa_).register_bytes / TraitsOf(isa_).vector_bytes;
  // A turn that reaches all of a row's partial sums need not rotate them.
  if (routine_.schedule == Schedule::kRowReduce &&
      routine_.exprs[roots.front()].primitive == Primitive::kReduce) {
    most = kTurnRegisters;
  }
  unsigned cost = 1;
  for (int root : roots) {
    const std::vector<bool> needed = routine_.PassOf(root);
    for (int id = 0; id < root; ++id) {
      const bool moves = movement_[id].along_steps || movement_[id].along_columns;
      if (needed[id] && moves) cost += routine_.CostOf(id);
    }
  }
  return static_cast<int>(std::bit_floor(std::clamp(kTurnCost / cost, 1U, most)));
}

Row::Scope Row::Hoist(const std::vector<int>& roots, int count, Vec step) {
  Scope scope{.step = step, .values = std::vector<Vec>(routine_.exprs.size())};
  Scope of_step{scalars_.lanes, step, scalars_.values};
  for (int root : roots) {
    const std::vector<bool> needed = routine_.PassOf(root);
    for (int id = 0; id < root; ++id) {
      if (!needed[id] || movement_[id].along_columns) continue;
      if (movement_[id].along_steps && !step) continue;
      scope.values[id] = Splat(Evaluate(id, step ? of_step : scalars_), count);
    }
  }
  return scope;
}

Vec Row::Evaluate(int id, Scope& scope) {
  if (scope.values[id]) return scope.values[id];
  const Expr& expr = routine_.exprs[id];
  if (expr.reads()) return scope.values[id] = Read(id, scope);
  if (expr.writes()) return scope.values[id] = Write(id, scope);
  return scope.values[id] = expr.has_access() ? Position(id, scope) : Compute(expr, scope);
}

bool Row::MovesAlongVectors(Routine::Walk walk) const {
  return VectorsRunAlongSteps(routine_.schedule) ? walk.along_steps : walk.along_columns;
}

// An access that is the same in every lane gets the place of one scalar.
Place Row::Locate(int id, Scope& scope) {
  const Expr& expr = routine_.exprs[id];
  const Operand& at = operand(id);
  const Routine::Walk walk = routine_.walks[expr.slot];
  const bool along_steps = VectorsRunAlongSteps(routine_.schedule);
  const Vec stride = along_steps ? at.step_stride : at.column_stride;
  Place place{at.data, MovesAlongVectors(walk) ? scope.lanes : scalars_.lanes};
  if (walk.along_steps && !along_steps) place.array = Offset(at.data, scope.step * at.step_stride);
  if (walk.pace != Routine::Pace::kContiguous) place.stride = stride;
  if (expr.primitive != Primitive::kGather && expr.primitive != Primitive::kScatter) return place;

  const Vec displacement = Evaluate(expr.operands[0], scope);
  const Vec bytes = displacement << std::countr_zero<unsigned>(SizeOf(expr.dtype));
  if (!MovesAlongVectors(movement_[expr.operands[0]])) {
    place.array = Offset(place.array, bytes.Lane(uint64_t{0}));
    return place;
  }
  if (!MovesAlongVectors(walk)) return {place.array, scope.lanes, {}, bytes};
  return {Offset(place.array, scope.lanes.index * stride),
          scope.lanes,
          {},
          bytes + LaneNumbers(bytes) * Splat(stride, scope.lanes.count)};
}

Vec Row::Read(int id, Scope& scope) {
  const Vec value = Load(Locate(id, scope), routine_.exprs[id].dtype, isa_);
  return value.lanes() == 1 ? Splat(value, scope.lanes.count) : value;
}

Vec Row::Write(int id, Scope& scope) {
  const Expr& expr = routine_.exprs[id];
  Vec value = Evaluate(expr.operands.back(), scope);
  const Place place = Locate(id, scope);
  if (expr.primitive == Primitive::kScatter && expr.combiner != Primitive::kStore) {
    value = Combine(id, Load(place, expr.dtype, isa_), value);
  }
  Store(place, value, isa_);
  return value;
}

// A position is the address of its access, in an array of bytes at 0.
Vec Row::Position(int id, Scope& scope) {
  const Place place = Locate(id, scope);
  const DType dtype = routine_.exprs[id].dtype;
  const int count = scope.lanes.count;
  const Vec start(builder_, builder_.CreatePtrToInt(place.array, builder_.getInt64Ty()),
                  DType::kInt64);
  if (place.lanes.count == 1) return Splat(start.To(dtype), count);
  const Vec stride = place.stride ? place.stride : Index(1);
  const Vec first = Splat((start + place.lanes.index * stride).To(dtype), count);
  return first + LaneNumbers(first) * Splat(stride.To(dtype), count);
}

Vec Row::Compute(const Expr& expr, Scope& scope) {
  llvm::SmallVector<Vec, 3> operands;
  for (int id : expr.operands) operands.push_back(Evaluate(id, scope));
  if (expr.primitive == Primitive::kCheckIndex) {
    return CheckIndex(operands[0], operands[1], operands[2], scope.lanes);
  }
  if (expr.calls_library()) return CallLibrary(expr.primitive, operands.front(), operands.back());
  return EmitPrimitive(expr.primitive, expr.dtype, operands);
}

Vec Row::CheckIndex(Vec index, Vec size, Vec node, const Lanes& lanes) const {
  const Vec from_front = Select(index < index.Int(0), index + size, index);
  Vec is_outside = from_front.As(DType::kUint64) >= size.As(DType::kUint64);
  if (lanes.is_tail()) is_outside = is_outside & lanes.mask;
  FailIf(Any(is_outside), [&] {
    llvm::Value* fault = Pointer(arguments_, offsetof(RoutineArguments, fault));
    const auto report = [&](size_t offset, Vec value) {
      const Vec first = value.Lane(LowZeros(LaneBits(is_outside)).value());
      Store(Offset(fault, Index(offset)), first, scalars_.lanes, isa_);
    };
    report(offsetof(Fault, index), index);
    report(offsetof(Fault, size), size);
    report(offsetof(Fault, node), node);
    report(offsetof(Fault, is_unsigned), Index(index.dtype() == DType::kUint64 ? 1 : 0));
  });
  return from_front;
}

Vec Row::CallLibrary(Primitive primitive, Vec a, Vec b) const {
  llvm::Value* library = Pointer(arguments_, offsetof(RoutineArguments, library));
  llvm::Value* function = Pointer(library, static_cast<size_t>(primitive) * sizeof(MathFunction));
  llvm::Type* real = builder_.getDoubleTy();
  auto* type = llvm::FunctionType::get(real, {real, real}, false);
  const Lanes all{Index(0), a.lanes()};
  const auto spill = [&](Vec value) {
    llvm::Value* slot = StackSlot(builder_, all.count * sizeof(double));
    Store(slot, value, all, isa_);
    return slot;
  };
  llvm::Value* firsts = spill(a);
  llvm::Value* seconds = spill(b);
  For(Index(0), Index(all.count), 1, [&](Vec lane) {
    const auto load = [&](llvm::Value* slot) {
      return Load(slot, a.dtype(), {lane}, isa_).value();
    };
    Store(firsts, a.With(builder_.CreateCall(type, function, {load(firsts), load(seconds)})),
          {lane}, isa_);
  });
  return Load(firsts, a.dtype(), all, isa_);
}

void Row::MoveTo(llvm::Value* addresses) {
  for (size_t slot = 0; slot < operands_.size(); ++slot) {
    operands_[slot].data = Pointer(addresses, slot * sizeof(intptr_t));
  }
}

Vec Row::Combine(int id, Vec a, Vec b) const {
  return EmitPrimitive(routine_.exprs[id].combiner, a.dtype(), {a, b});
}

Vec Row::Identity(int id, int count) const {
  const Expr& expr = routine_.exprs[id];
  const Number identity = IdentityOf(expr.combiner, expr.dtype);
  const Vec like(builder_, llvm::PoisonValue::get(ElementType(builder_, expr.dtype)), expr.dtype);
  if (IsFloat(expr.dtype)) return Splat(like.Real(ToDouble(identity)), count);
  return Splat(like.Int(std::visit([](auto n) { return static_cast<uint64_t>(n); }, identity)),
               count);
}

void Row::FetchAhead(const Scope& scope, int turn, Cache cache, Distance distance) const {
  // When there are many accesses, most are neighbours, as a window's taps are, and need no
  // prefetch.
  if (scope.lanes.is_tail() || routine_.walks.size() > kMostFetchedAccesses) return;
  for (const Expr& expr : routine_.exprs) {
    if (expr.primitive != Primitive::kStore && expr.primitive != Primitive::kLoad) continue;
    const Routine::Walk walk = routine_.walks[expr.slot];
    if (!MovesAlongVectors(walk) || walk.pace != Routine::Pace::kContiguous) continue;
    const Operand& at = operands_[expr.slot];
    const int size = SizeOf(expr.dtype);
    if (turn * scope.lanes.count * size % kLineBytes != 0) continue;
    Vec place = scope.lanes.index * Index(size) + distance(expr, at);
    if (scope.step) place = place + scope.step * at.step_stride;
    for (int line = 0; line < scope.lanes.count * size; line += kLineBytes) {
      Fetch(builder_, Offset(at.data, place + Index(line)), cache);
    }
  }
}

void Row::FetchAhead(const Scope& scope, int turn) const {
  FetchAhead(scope, turn, Cache::kFirst,
             [&](const Expr&, const Operand&) { return Index(kFetchedAheadBytes); });
}

Vec Row::Field(llvm::Value* record, size_t offset, DType dtype) const {
  const Vec at(builder_, builder_.getInt64(offset), DType::kInt64);
  return Load(Offset(record, at), dtype, {at.Int(0)}, isa_);
}

llvm::Value* Row::Pointer(llvm::Value* record, size_t offset) const {
  return builder_.CreateLoad(builder_.getPtrTy(),
                             builder_.CreateConstGEP1_64(builder_.getInt8Ty(), record, offset));
}

}  // namespace opkiln::jit

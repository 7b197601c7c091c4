#include "kernels/jit/row.h"

#include <algorithm>
#include <bit>

#include "kernels/jit/primitives.h"
#include "llvm/Support/SaveAndRestore.h"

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

// The expressions whose loads LLVM must not touch. A client may rewrite shared memory at any time,
// so what is checked or clamped, and then makes an address, a divisor or a loop's length, must come
// from one load.
// And a load that is folded into a choice gets a mask, which hides it from the hardware's fetching.
std::vector<bool> LoadedOnce(const Routine& routine) {
  std::vector<bool> is_guarded(routine.exprs.size());
  std::vector<bool> once(routine.exprs.size());
  for (size_t id = routine.exprs.size(); id-- > 0;) {
    using enum Primitive;
    const Expr& expr = routine.exprs[id];
    const bool addresses = expr.primitive == kGather || expr.primitive == kScatter;
    if (addresses || expr.primitive == kCheckIndex) is_guarded[expr.operands.front()] = true;
    if (expr.primitive == kDiv && !IsFloat(expr.dtype)) is_guarded[expr.operands.back()] = true;
    const bool loops = expr.primitive == kIntegerPow || expr.primitive == kFmod;
    for (int operand : expr.operands) {
      if (is_guarded[id] || loops) is_guarded[operand] = true;
      if (is_guarded[operand] || expr.primitive == kSelect) once[operand] = true;
    }
  }
  return once;
}

}  // namespace

Row::Row(const Routine& routine, Isa isa, Builder& builder, llvm::Value* arguments)
    : routine_(routine),
      movement_(routine.Movement()),
      is_loaded_once_(LoadedOnce(routine)),
      isa_(isa),
      builder_(builder),
      arguments_(arguments) {
  rows_ = Field(arguments, offsetof(RoutineArguments, rows));
  steps_ = Field(arguments, offsetof(RoutineArguments, steps));
  columns_ = Field(arguments, offsetof(RoutineArguments, columns));
  scratch_ = Pointer(arguments, offsetof(RoutineArguments, scratch));
  scratch_line_bytes_ = Field(arguments, offsetof(RoutineArguments, scratch_line_bytes));
  llvm::Value* operands = Pointer(arguments, offsetof(RoutineArguments, operands));
  const Vec streamed = Field(arguments, offsetof(RoutineArguments, streamed));
  for (size_t i = 0; i < routine.walks.size(); ++i) {
    const uint64_t bit = i < kStreamableOperands ? uint64_t{1} << i : 0;
    const size_t start = i * sizeof(RoutineOperand);
    operands_.push_back({Pointer(operands, start + offsetof(RoutineOperand, address)),
                         Field(operands, start + offsetof(RoutineOperand, row_stride)),
                         Field(operands, start + offsetof(RoutineOperand, step_stride)),
                         Field(operands, start + offsetof(RoutineOperand, column_stride)),
                         (streamed & streamed.Int(bit)) != streamed.Int(0)});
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
  if (IsCube(routine.schedule) || routine.schedule == Schedule::kRowReduce) {
    schedule(row);
  } else {
    row.ForRows(row.Index(0), row.rows_, [&](Vec) { schedule(row); });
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

void Row::ForRows(Vec begin, Vec end, absl::FunctionRef<void(Vec)> body) {
  const std::vector<Operand> of_first_row = operands_;
  const Scope of_all_rows = scalars_;
  Repeat(begin, end, 1, {}, [&](Vec index, Carried none) {
    for (Operand& at : operands_) at.data = Offset(at.data, index * at.row_stride);
    body(index);
    return none;
  });
  operands_ = of_first_row;
  scalars_ = of_all_rows;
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
  const Place place = Locate(id, scope);
  const llvm::SaveAndRestore once(builder_.loads_once, bool{is_loaded_once_[id]});
  const Vec value = Load(place, routine_.exprs[id].dtype, isa_);
  return value.lanes() == 1 ? Splat(value, scope.lanes.count) : value;
}

Vec Row::Write(int id, Scope& scope) {
  const Expr& expr = routine_.exprs[id];
  Vec value = Evaluate(expr.operands.back(), scope);
  const Place place = Locate(id, scope);
  if (expr.primitive == Primitive::kScatter && expr.combiner != Primitive::kStore) {
    value = Combine(id, Load(place, expr.dtype, isa_), value);
  }
  const bool walks_rows =
      routine_.schedule == Schedule::kMap || routine_.schedule == Schedule::kRowReduce;
  if (walks_rows && !place.stride) {
    StoreOrStream(place.array, value, place.lanes, operand(id).streams, isa_);
  } else {
    Store(place, value, isa_);
  }
  return value;
}

// A position is the address of its access, in an array of bytes at 0.
Vec Row::Position(int id, Scope& scope) {
  const Place place = Locate(id, scope);
  const DType dtype = routine_.exprs[id].dtype;
  const int count = scope.lanes.count;
  const Vec start = AddressOf(builder_, place.array);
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
  if (expr.primitive == Primitive::kGuard) return Guard(operands[0], operands[1], scope.lanes);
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

Vec Row::Guard(Vec condition, Vec value, const Lanes& lanes) const {
  FailIf(Any(lanes.is_tail() ? ~condition & lanes.mask : ~condition), [&] {
    llvm::Value* fault = Pointer(arguments_, offsetof(RoutineArguments, fault));
    Store(Offset(fault, Index(offsetof(Fault, node))), Index(Fault::kGuard), scalars_.lanes, isa_);
  });
  return value;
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

void Row::FetchAhead(int id, const Scope& scope, int turn, Vec distance) const {
  const Expr& expr = routine_.exprs[id];
  if (expr.primitive != Primitive::kStore && expr.primitive != Primitive::kLoad) return;
  // When there are many accesses, most are neighbours, as a window's taps are, and need no
  // prefetch.
  if (scope.lanes.is_tail() || routine_.walks.size() > kMostFetchedAccesses) return;
  const Routine::Walk walk = routine_.walks[expr.slot];
  if (!MovesAlongVectors(walk) || walk.pace != Routine::Pace::kContiguous) return;
  const Operand& at = operand(id);
  const int size = SizeOf(expr.dtype);
  if (turn * scope.lanes.count * size % kLineBytes != 0) return;
  Vec place = scope.lanes.index * Index(size) + distance;
  if (scope.step) place = place + scope.step * at.step_stride;
  llvm::Value* address = Offset(at.data, place);
  if (expr.writes() && FetchesWellUnasked()) return;
  // A streamed store must not find its line in the cache.
  if (expr.writes()) address = builder_.CreateSelect(at.streams.value(), arguments_, address);
  for (int line = 0; line < scope.lanes.count * size; line += kLineBytes) {
    Fetch(builder_, Offset(address, Index(line)), Cache::kFirst);
  }
}

void Row::FetchAhead(const Scope& scope, int turn) const {
  for (int id = 0; id < std::ssize(routine_.exprs); ++id) {
    FetchAhead(id, scope, turn, Index(kFetchedAheadBytes));
  }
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

// The expression emitter that every schedule shares.
#pragma once

#include <vector>

#include "kernels/ir/routine.h"
#include "kernels/jit/memory.h"

namespace opkiln::jit {

// One row of a routine while its code is emitted: its sizes, its memory, and its expressions.
class Row {
 public:
  // The expressions that have a value at one point of the code. A copy is a nested scope.
  struct Scope {
    Lanes lanes;
    // Set where vectors run along the columns, but for a map.
    Vec step;
    std::vector<Vec> values;
  };

  // A RoutineOperand.
  struct Operand {
    llvm::Value* data;
    Vec row_stride;
    Vec step_stride;
    Vec column_stride;
    // Whether its stores may bypass the caches.
    Vec streams;
  };

  // Emits the function's body: a loop over the rows, around what `schedule` emits.
  static void EmitAll(const Routine& routine, Isa isa, llvm::Function& function,
                      absl::FunctionRef<void(Row&)> schedule);

  const Routine& routine() const { return routine_; }
  Isa isa() const { return isa_; }
  Vec rows() const { return rows_; }
  Vec steps() const { return steps_; }
  Vec columns() const { return columns_; }
  Vec Index(int64_t value) const { return steps_.Int(value); }
  Routine::Walk movement(int id) const { return movement_[id]; }
  // The lanes of one vector of the routine's widest dtype.
  int lanes() const { return lanes_; }

  // The expressions with this primitive, in order.
  std::vector<int> Find(Primitive primitive) const;

  // Runs `body` for each row from `begin` up to `end`, of which there is at least one.
  void ForRows(Vec begin, Vec end, absl::FunctionRef<void(Vec)> body);

  // The scope of values that hold for the whole row, as scalars.
  Scope& scalars() { return scalars_; }

  // Evaluates what `roots` need that is the same over the whole row, and gives it as vectors of
  // `count` lanes, for a loop to start from. With a step, it is what is the same over that step.
  Scope Hoist(const std::vector<int>& roots, int count, Vec step = {});

  // Emits expression `id`, and whatever it needs that `scope` lacks. A store gives its operand.
  Vec Evaluate(int id, Scope& scope);

  // Where the row of expression `id`, which has an access, starts, and how it goes on.
  const Operand& operand(int id) const { return operands_[routine_.exprs[id].slot]; }

  // Makes each operand start at its entry in this list of addresses.
  void MoveTo(llvm::Value* addresses);

  // A field of a C++ struct, such as the RoutineArguments.
  llvm::Value* arguments() const { return arguments_; }
  Vec Field(llvm::Value* record, size_t offset, DType dtype = DType::kInt64) const;
  llvm::Value* Pointer(llvm::Value* record, size_t offset) const;

  // Joins two partial results of reduction `id`.
  Vec Combine(int id, Vec a, Vec b) const;
  Vec Identity(int id, int count) const;

  Vec scratch_line_bytes() const { return scratch_line_bytes_; }
  llvm::Value* ScratchLine(Vec line) const { return Offset(scratch_, line * scratch_line_bytes_); }

  // Starts fetching what access `id` touches `distance` bytes after the scope's vector. `turn`
  // counts the vectors of an unrolled loop, of which those in one cache line need one fetch.
  void FetchAhead(int id, const Scope& scope, int turn, Vec distance) const;
  // The same for every access, a little further along the vectors.
  void FetchAhead(const Scope& scope, int turn) const;

 private:
  Row(const Routine& routine, Isa isa, Builder& builder, llvm::Value* arguments);

  bool MovesAlongVectors(Routine::Walk walk) const;
  Place Locate(int id, Scope& scope);
  Vec Read(int id, Scope& scope);
  Vec Write(int id, Scope& scope);
  Vec Position(int id, Scope& scope);
  Vec Compute(const Expr& expr, Scope& scope);
  Vec CheckIndex(Vec index, Vec size, Vec node, const Lanes& lanes) const;
  Vec Guard(Vec condition, Vec value, const Lanes& lanes) const;
  Vec CallLibrary(Primitive primitive, Vec a, Vec b) const;

  const Routine& routine_;
  const std::vector<Routine::Walk> movement_;
  const std::vector<bool> is_loaded_once_;
  Isa isa_;
  Builder& builder_;
  int lanes_ = 0;
  Vec rows_;
  Vec steps_;
  Vec columns_;
  llvm::Value* arguments_;
  llvm::Value* scratch_ = nullptr;
  Vec scratch_line_bytes_;
  std::vector<Operand> operands_;
  Scope scalars_;
};

}  // namespace opkiln::jit

#include "kernels/jit/loops.h"

#include "kernels/ir/routine.h"
#include "llvm/IR/MDBuilder.h"
#include "llvm/Support/SaveAndRestore.h"

namespace opkiln::jit {
namespace {

llvm::BasicBlock* NewBlock(Builder& b) {
  return llvm::BasicBlock::Create(b.getContext(), "", b.GetInsertBlock()->getParent());
}

Vec Phi(Vec first, llvm::BasicBlock* from) {
  llvm::PHINode* phi = first.builder().CreatePHI(first.value()->getType(), 2);
  phi->addIncoming(first.value(), from);
  return first.With(phi);
}

Vec AddIncoming(Vec phi, Vec second, llvm::BasicBlock* from) {
  llvm::cast<llvm::PHINode>(phi.value())->addIncoming(second.value(), from);
  return phi;
}

// Preemption::Checkpoint, which returns from the routine if that gives false.
void Checkpoint(Builder& b) {
  const auto field = [&](size_t offset) {
    return b.CreateConstGEP1_64(b.getInt8Ty(), b.preemption, offset);
  };
  llvm::Value* tank = field(offsetof(Preemption, fuel));
  llvm::Value* fuel = b.CreateSub(b.CreateLoad(b.getInt64Ty(), tank), b.getInt64(b.turn_cost));
  b.CreateStore(fuel, tank);
  llvm::BasicBlock* empty = NewBlock(b);
  llvm::BasicBlock* after = NewBlock(b);
  b.CreateCondBr(b.CreateIsNeg(fuel), empty, after,
                 llvm::MDBuilder(b.getContext()).createUnlikelyBranchWeights());
  b.SetInsertPoint(empty);
  llvm::Value* goes_on =
      b.CreateCall(llvm::FunctionType::get(b.getInt8Ty(), {b.getPtrTy()}, false),
                   b.CreateLoad(b.getPtrTy(), field(offsetof(Preemption, refuel))), {b.preemption});
  FailIf({b, b.CreateIsNull(goes_on), DType::kBool}, [] {});
  b.CreateBr(after);
  b.SetInsertPoint(after);
}

Carried DoWhile(const Carried& carried, absl::FunctionRef<Vec(const Carried&)> goes_on,
                absl::FunctionRef<Carried(Carried)> body) {
  Builder& b = carried[0].builder();
  llvm::BasicBlock* before = b.GetInsertBlock();
  llvm::BasicBlock* loop = NewBlock(b);
  b.CreateBr(loop);
  b.SetInsertPoint(loop);
  Carried current;
  for (Vec value : carried) current.push_back(Phi(value, before));
  if (b.preemption != nullptr) Checkpoint(b);
  Carried next = body(current);
  const Vec again = goes_on(next);
  for (size_t i = 0; i < next.size(); ++i) AddIncoming(current[i], next[i], b.GetInsertBlock());
  llvm::BasicBlock* after = NewBlock(b);
  b.CreateCondBr(again.value(), loop, after);
  b.SetInsertPoint(after);
  return next;
}

}  // namespace

Carried IfElse(Vec condition, absl::FunctionRef<Carried()> then,
               absl::FunctionRef<Carried()> otherwise) {
  Builder& b = condition.builder();
  llvm::BasicBlock* first = NewBlock(b);
  llvm::BasicBlock* second = NewBlock(b);
  llvm::BasicBlock* after = NewBlock(b);
  b.CreateCondBr(condition.value(), first, second);
  const auto emit = [&](llvm::BasicBlock*& block, absl::FunctionRef<Carried()> body) {
    b.SetInsertPoint(block);
    Carried values = body();
    block = b.GetInsertBlock();
    b.CreateBr(after);
    return values;
  };
  Carried results = emit(first, then);
  const Carried others = emit(second, otherwise);
  after->moveAfter(second);
  b.SetInsertPoint(after);
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = AddIncoming(Phi(results[i], first), others[i], second);
  }
  return results;
}

void If(Vec condition, absl::FunctionRef<void()> then, absl::FunctionRef<void()> otherwise) {
  const auto carrying_nothing = [](absl::FunctionRef<void()> body) {
    return [body] {
      body();
      return Carried();
    };
  };
  IfElse(condition, carrying_nothing(then), carrying_nothing(otherwise));
}

Vec Unless(Vec is_rare, absl::FunctionRef<Vec()> usual, absl::FunctionRef<Vec()> rare) {
  Builder& b = is_rare.builder();
  llvm::BasicBlock* before = b.GetInsertBlock();
  const Carried result =
      IfElse(is_rare, [&] { return Carried{rare()}; }, [&] { return Carried{usual()}; });
  before->getTerminator()->setMetadata(
      llvm::LLVMContext::MD_prof, llvm::MDBuilder(b.getContext()).createUnlikelyBranchWeights());
  return result[0];
}

void FailIf(Vec condition, absl::FunctionRef<void()> report) {
  Builder& b = condition.builder();
  llvm::BasicBlock* failure = NewBlock(b);
  llvm::BasicBlock* after = NewBlock(b);
  b.CreateCondBr(condition.value(), failure, after,
                 llvm::MDBuilder(b.getContext()).createUnlikelyBranchWeights());
  b.SetInsertPoint(failure);
  report();
  b.CreateRet(b.getInt8(0));
  b.SetInsertPoint(after);
}

Carried While(const Carried& carried, absl::FunctionRef<Vec(const Carried&)> goes_on,
              absl::FunctionRef<Carried(Carried)> body) {
  return IfElse(
      goes_on(carried), [&] { return DoWhile(carried, goes_on, body); }, [&] { return carried; });
}

Carried Repeat(Vec begin, Vec end, int64_t step, const Carried& carried,
               absl::FunctionRef<Carried(Vec, Carried)> body) {
  // The index goes last.
  Carried state = carried;
  state.push_back(begin);
  state = DoWhile(
      state, [&](const Carried& now) { return now.back() < end; },
      [&](Carried now) {
        const Vec index = now.pop_back_val();
        now = body(index, now);
        now.push_back(index + index.Int(step));
        return now;
      });
  state.pop_back();
  return state;
}

Carried For(Vec begin, Vec end, int64_t step, const Carried& carried,
            absl::FunctionRef<Carried(Vec, Carried)> body) {
  return IfElse(
      begin < end, [&] { return Repeat(begin, end, step, carried, body); },
      [&] { return carried; });
}

void For(Vec begin, Vec end, int64_t step, absl::FunctionRef<void(Vec)> body) {
  For(begin, end, step, {}, [&](Vec index, Carried none) {
    body(index);
    return none;
  });
}

Lanes Tail(Vec index, Vec end, int count) {
  const Vec left = Least(end - index, index.Int(count));
  const Vec limit = Splat(left.To(count > 32 ? DType::kInt8 : DType::kInt32), count);
  return {index, count, left, LaneNumbers(limit) < limit};
}

Carried ForVectors(Vec begin, Vec end, int lanes, int unroll, const Carried& carried,
                   absl::FunctionRef<Carried(const Lanes&, Carried)> body) {
  return ForVectors(begin, end, lanes, unroll, lanes, carried, body);
}

Carried ForVectors(Vec begin, Vec end, int lanes, int unroll, int tail_lanes,
                   const Carried& carried, absl::FunctionRef<Carried(const Lanes&, Carried)> body) {
  const int64_t step = int64_t{lanes} * unroll;
  const Vec whole_end = begin + ((end - begin) & begin.Int(-step));
  const Carried partial = For(begin, whole_end, step, carried, [&](Vec index, Carried values) {
    for (int64_t i = 0; i < step; i += lanes) values = body({index + index.Int(i), lanes}, values);
    return values;
  });
  const llvm::SaveAndRestore in_tail(begin.builder().is_seldom_run, true);
  return For(whole_end, end, tail_lanes, partial, [&](Vec index, const Carried& values) {
    return body(Tail(index, end, tail_lanes), values);
  });
}

}  // namespace opkiln::jit

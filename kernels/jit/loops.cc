#include "kernels/jit/loops.h"

#include "llvm/IR/MDBuilder.h"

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
  Builder& b = carried[0].builder();
  const Vec starts = goes_on(carried);
  llvm::BasicBlock* before = b.GetInsertBlock();
  llvm::BasicBlock* loop = NewBlock(b);
  llvm::BasicBlock* after = NewBlock(b);
  b.CreateCondBr(starts.value(), loop, after);

  b.SetInsertPoint(loop);
  Carried current;
  for (Vec value : carried) current.push_back(Phi(value, before));
  const Carried next = body(current);
  b.CreateCondBr(goes_on(next).value(), loop, after);
  llvm::BasicBlock* latch = b.GetInsertBlock();

  after->moveAfter(latch);
  b.SetInsertPoint(after);
  Carried results;
  for (size_t i = 0; i < carried.size(); ++i) {
    AddIncoming(current[i], next[i], latch);
    results.push_back(AddIncoming(Phi(carried[i], before), next[i], latch));
  }
  return results;
}

Carried For(Vec begin, Vec end, int64_t step, const Carried& carried,
            absl::FunctionRef<Carried(Vec, Carried)> body) {
  // The index goes last.
  Carried state = carried;
  state.push_back(begin);
  state = While(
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
  const int64_t step = int64_t{lanes} * unroll;
  const Vec whole_end = begin + ((end - begin) & begin.Int(-step));
  const Carried partial = For(begin, whole_end, step, carried, [&](Vec index, Carried values) {
    for (int64_t i = 0; i < step; i += lanes) values = body({index + index.Int(i), lanes}, values);
    return values;
  });
  return For(whole_end, end, lanes, partial, [&](Vec index, const Carried& values) {
    return body(Tail(index, end, lanes), values);
  });
}

}  // namespace opkiln::jit

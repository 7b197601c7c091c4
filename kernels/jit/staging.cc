#include "kernels/jit/staging.h"

#include "kernels/jit/decoder.h"
#include "kernels/jit/primitives.h"
#include "kernels/jit/squares.h"

namespace opkiln::jit {
namespace {

class Stager {
 public:
  Stager(Row& row, const Panel& panel)
      : row_(row),
        panel_(panel),
        dtype_(row.routine().Factor(1).dtype),
        right_(panel.Field(offsetof(CubeArguments, right))),
        to_next_(panel.Field(offsetof(CubeArguments, next_right)) - right_) {
    const Panel::Run last =
        panel.RunAt(panel.Field(offsetof(CubeArguments, run_count)) - row.Index(1));
    begin_ = panel.RunAt(row.Index(0)).before;
    end_ = last.before + last.end - last.begin;
    origin_ = panel.Field(offsetof(CubeArguments, staged)) - begin_ * row.Index(kPanelColumns);
  }

  Vec Emit() const {
    const bool turns = row_.routine().cube.staging == Staging::kTurned;
    For(row_.Index(0), row_.columns(), turns ? Side() : kCubeLanes, [&](Vec column) {
      if (turns) {
        Turn(column);
      } else if (row_.routine().cube.codes) {
        Decode(column);
      } else {
        Widen(column);
      }
    });
    return origin_;
  }

 private:
  static constexpr int kTermBytes = sizeof(float);

  // Of the squares that it turns.
  int Side() const { return TraitsOf(row_.isa()).register_bytes / kTermBytes; }

  static llvm::Value* AsPointer(Vec address) {
    return address.builder().CreateIntToPtr(address.value(), address.builder().getPtrTy());
  }

  // A term is counted in the bytes of the left factor before it.
  void Put(Vec term, Vec column, Vec weights) const {
    Store(AsPointer(origin_ + term * row_.Index(kPanelColumns)), weights, {column, weights.lanes()},
          row_.isa());
  }

  Vec StartOfBlock(Vec column) const { return right_ + BlockOf(column) * panel_.block_stride(); }

  void Decode(Vec column) const {
    Decoder(row_, panel_)
        .ForTerms({begin_, end_, begin_}, BlockOf(column), 1, /*unrolls=*/true, {},
                  [&](Vec term, const Carried& weights, Carried none) {
                    Put(term, column, weights[0]);
                    return none;
                  });
  }

  void Widen(Vec column) const {
    Lanes lanes = Tail(column, row_.columns(), kCubeLanes);
    lanes.index = row_.Index(0);
    const Vec start = StartOfBlock(column);
    For(begin_, end_, kTermBytes, [&](Vec term) {
      llvm::Value* source = AsPointer(start + panel_.InRight(term));
      Fetch(term.builder(), Offset(source, to_next_), Cache::kSecond);
      Put(term, column, EmitCast(Load(source, dtype_, lanes, row_.isa()), DType::kFloat32));
    });
  }

  // Past the last column it reads that one again.
  void Turn(Vec column) const {
    const Routine& routine = row_.routine();
    const Vec stride = row_.operand(routine.exprs[routine.Contraction()].operands[1]).column_stride;
    const Vec first = StartOfBlock(column) + (column & column.Int(kCubeLanes - 1)) * stride;
    const Vec last = row_.columns() - column - row_.Index(1);
    const Vec end = end_ >> 2;
    For(begin_ >> 2, end, Side(), [&](Vec term) {
      const Lanes lanes = Tail(term, end, Side());
      Carried vectors;
      for (int i = 0; i < Side(); ++i) {
        llvm::Value* source = AsPointer(first + Least(row_.Index(i), last) * stride);
        // A KV cache has its columns side by side, and comes fastest in the order of its addresses.
        const Vec ahead = (term + row_.Index(i)) * row_.Index(Side() * SizeOf(dtype_));
        Fetch(term.builder(), AsPointer(first + to_next_ + ahead), Cache::kSecond);
        vectors.push_back(EmitCast(Load(source, dtype_, lanes, row_.isa()), DType::kFloat32));
      }
      vectors = TurnSquares(vectors);
      for (int i = 0; i < Side(); ++i) Put((term + row_.Index(i)) << 2, column, vectors[i]);
    });
  }

  Row& row_;
  const Panel& panel_;
  const DType dtype_;
  const Vec right_;
  const Vec to_next_;
  // The terms of this call.
  Vec begin_;
  Vec end_;
  Vec origin_;
};

}  // namespace

Vec StagePanel(Row& row, const Panel& panel) { return Stager(row, panel).Emit(); }

}  // namespace opkiln::jit

// A contraction in Intel's AMX, whose eight registers each hold 16 rows of 64 bytes.
#include <algorithm>
#include <array>

#include "kernels/ir/contraction.h"
#include "kernels/jit/panel.h"
#include "kernels/jit/products.h"
#include "kernels/jit/schedules.h"

namespace opkiln::jit {
namespace {

constexpr int64_t kSide = kCubeLanes;
constexpr int64_t kSumBytes = 4;
constexpr int64_t kPatchSide = kMatrixCubeRows;
constexpr int kPatchShift = std::countr_zero<uint64_t>(kPatchSide);
// So many rows of an epilogue run at a time.
constexpr int64_t kFinishedRows = 2;
constexpr int kLeftRegister = 4;
constexpr int kRightRegister = 6;
// With this many cache lines at each turn, a tile's rows fetch all of the next panel.
constexpr int64_t kFetchedLines = 4;

class MatrixCube {
 public:
  explicit MatrixCube(Row& row)
      : row_(row),
        panel_(row),
        builder_(row.rows().builder()),
        sums_(panel_.Pointer(offsetof(CubeArguments, sums))),
        left_bytes_(panel_.Field(offsetof(CubeArguments, left_bytes))),
        left_stride_(panel_.Field(offsetof(CubeArguments, left_stride))) {}

  // Each patch's epilogue runs among the next one's products, so that neither unit waits. One turn
  // more than there are patches finishes the last.
  void Emit() {
    Configure();
    const Vec is_wide = (row_.columns() > row_.Index(kPatchSide)).To(DType::kInt64);
    const Vec patches = ((row_.rows() + row_.Index(kPatchSide - 1)) >> kPatchShift) << is_wide;
    const Vec is_exact =
        panel_.is_exact() ? panel_.is_exact() : Vec(builder_, builder_.getTrue(), DType::kBool);
    Repeat(row_.Index(0), patches + row_.Index(1), 1, {row_.rows(), row_.Index(0)},
           [&](Vec number, const Carried& last) -> Carried {
             const Patch patch{number, (number >> is_wide) << kPatchShift,
                               (number & is_wide) << kPatchShift};
             const Vec is_real = number < patches;
             Multiply(patch, Select(is_real & is_exact, left_bytes_, row_.Index(0)),
                      {{}, last[0], last[1]});
             if (panel_.is_exact()) If(is_real & ~is_exact, [&] { MultiplyInVectors(patch); });
             return {patch.row, patch.column};
           });
    // Otherwise each switch of threads would save the registers.
    Call(llvm::Intrinsic::x86_tilerelease, {});
  }

 private:
  // Two by two matrices of sums, which the first four registers hold.
  struct Patch {
    Vec number;
    Vec row;
    Vec column;
  };

  void Call(llvm::Intrinsic::ID id, llvm::ArrayRef<llvm::Value*> arguments) const {
    builder_.CreateIntrinsic(id, {}, arguments);
  }
  llvm::Value* Register(int number) const { return builder_.getInt8(number); }

  // Gives every register its largest shape.
  void Configure() const {
    constexpr int kWidthsAt = 16;
    constexpr int kHeightsAt = 48;
    std::array<uint8_t, 64> shapes{1};
    for (size_t i = 0; i < 8; ++i) {
      shapes[kWidthsAt + 2 * i] = kMatrixRowBytes;
      shapes[kHeightsAt + i] = kSide;
    }
    llvm::Value* slot = StackSlot(builder_, shapes.size());
    builder_.CreateAlignedStore(llvm::ConstantDataVector::get(builder_.getContext(), shapes), slot,
                                llvm::Align());
    Call(llvm::Intrinsic::x86_ldtilecfg, {slot});
  }

  llvm::Value* LeftOf(Vec row) const {
    return Offset(panel_.Pointer(offsetof(CubeArguments, left)), row * left_stride_);
  }
  llvm::Value* RightOf(Vec column) const {
    return Offset(panel_.Pointer(offsetof(CubeArguments, right)),
                  BlockOf(column) * panel_.block_stride());
  }
  llvm::Value* SumsOf(Vec row, Vec column) const {
    return Offset(sums_, (row * row_.Index(kPanelColumns) + column) * row_.Index(kSumBytes));
  }

  void Multiply(const Patch& patch, Vec bytes, const Patch& last) {
    // Where the second matrix would be past the end, it repeats the first.
    const auto second = [&](Vec first, Vec end) {
      return Select(first + row_.Index(kSide) < end, first + row_.Index(kSide), first);
    };
    const std::array lefts{LeftOf(patch.row), LeftOf(second(patch.row, row_.rows()))};
    const std::array rights{RightOf(patch.column), RightOf(second(patch.column, row_.columns()))};
    llvm::Value* ahead = Offset(panel_.Pointer(offsetof(CubeArguments, next_right)),
                                patch.number * bytes * row_.Index(kFetchedLines));
    for (int i = 0; i < 4; ++i) Call(llvm::Intrinsic::x86_tilezero, {Register(i)});
    const auto add_terms = [&](Vec rows_done, const Carried& at) -> Carried {
      const Vec next = rows_done + row_.Index(kFinishedRows);
      const Vec end = ((bytes * next) >> kPatchShift) & row_.Index(-kMatrixRowBytes);
      For(at[0], end, kMatrixRowBytes, [&](Vec in_left) {
        AddProducts(lefts, rights, in_left);
        for (int64_t line = 0; line < kFetchedLines; ++line) {
          const Vec place = in_left * row_.Index(kFetchedLines) + row_.Index(line * kLineBytes);
          Fetch(builder_, Offset(ahead, place), Cache::kSecond);
        }
      });
      for (int64_t i = 0; i < kFinishedRows; ++i) {
        panel_.FetchForEpilogue(patch.row + rows_done + row_.Index(i), patch.column, 2,
                                Cache::kSecond);
      }
      panel_.Finish(SumsOf(rows_done, row_.Index(0)), last.row + rows_done,
                    row_.Index(kFinishedRows), last.column,
                    Least(last.column + row_.Index(kPatchSide), row_.columns()));
      return {end};
    };
    Repeat(row_.Index(0), row_.Index(kPatchSide), kFinishedRows, {row_.Index(0)}, add_terms);
    for (int i = 0; i < 4; ++i) {
      Call(
          llvm::Intrinsic::x86_tilestored64,
          {Register(i), SumsOf(row_.Index(i / 2 * kSide), patch.column + row_.Index(i % 2 * kSide)),
           row_.Index(kPanelColumns * kSumBytes).value()});
    }
  }

  using Pair = std::array<llvm::Value*, 2>;
  void AddProducts(const Pair& lefts, const Pair& rights, Vec in_left) const {
    // Neither factor fits the first cache, so this load leaves that to the epilogue.
    constexpr auto kLoad = llvm::Intrinsic::x86_tileloaddt164;
    const auto product =
        IsFloat(panel_.dtype()) ? llvm::Intrinsic::x86_tdpbf16ps : llvm::Intrinsic::x86_tdpbusd;
    for (int i = 0; i < 2; ++i) {
      llvm::Value* left = Register(kLeftRegister + i);
      Call(kLoad, {left, Offset(lefts[i], in_left), left_stride_.value()});
      for (int j = 0; j < 2; ++j) {
        llvm::Value* right = Register(kRightRegister + j);
        if (i == 0) {
          Call(kLoad, {right, Offset(rights[j], in_left * row_.Index(kSide)),
                       row_.Index(kMatrixRowBytes).value()});
        }
        Call(product, {Register(2 * i + j), left, right});
      }
    }
  }

  // For the rare factors whose sums may be subnormal.
  void MultiplyInVectors(const Patch& patch) {
    constexpr int kRows = 8;
    const Lanes lanes{row_.Index(0), kCubeLanes};
    const Carried zeros(kRows, row_.Identity(row_.routine().Contraction(), kCubeLanes));
    const auto multiply = [&](Vec first, Vec column) {
      const auto add_pair = [&](Vec in_left, Carried sums) {
        const Vec right = Load(Offset(RightOf(column), in_left * row_.Index(kCubeLanes)),
                               DType::kUint32, lanes, row_.isa());
        for (int i = 0; i < kRows; ++i) {
          llvm::Value* pair = Offset(LeftOf(patch.row + first + row_.Index(i)), in_left);
          const Vec left = Splat(row_.Field(pair, 0, DType::kUint32), kCubeLanes);
          sums[i] = Fma(LowerHalf(left), LowerHalf(right), sums[i]);
          sums[i] = Fma(UpperHalf(left), UpperHalf(right), sums[i]);
        }
        return sums;
      };
      const Carried sums = Repeat(row_.Index(0), left_bytes_, kSumBytes, zeros, add_pair);
      for (int i = 0; i < kRows; ++i)
        Store(SumsOf(first + row_.Index(i), column), sums[i], lanes, row_.isa());
    };
    const Vec side = row_.Index(kPatchSide);
    For(patch.column, Least(patch.column + side, row_.columns()), kCubeLanes, [&](Vec column) {
      For(row_.Index(0), Least(row_.rows() - patch.row, side), kRows,
          [&](Vec first) { multiply(first, column); });
    });
  }

  Row& row_;
  Panel panel_;
  Builder& builder_;
  llvm::Value* const sums_;
  const Vec left_bytes_;
  const Vec left_stride_;
};

}  // namespace

void EmitMatrixCube(Row& row) { MatrixCube(row).Emit(); }

}  // namespace opkiln::jit

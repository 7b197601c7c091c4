// A contraction in Intel's AMX, whose eight registers each hold 16 rows of 64 bytes.
#include <algorithm>
#include <array>

#include "kernels/ir/contraction.h"
#include "kernels/jit/panel.h"
#include "kernels/jit/schedules.h"

namespace opkiln::jit {
namespace {

constexpr int64_t kSide = kCubeLanes;
constexpr int64_t kMatrixBytes = kSide * kMatrixRowBytes;
constexpr int64_t kSumBytes = 4;
// The first four registers hold a patch of two by two matrices of sums.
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

  void Emit() {
    Configure();
    For(row_.Index(0), row_.rows(), kMatrixCubeRows, [&](Vec first) {
      first_row_ = first;
      if (panel_.is_tame()) {
        If(panel_.is_tame(), [&] { ByMatrices(); }, [&] { ByVectors(); });
      } else {
        ByMatrices();
      }
      panel_.Finish(sums_, first, kMatrixCubeRows, row_.Index(0), row_.columns());
    });
    // Otherwise each switch of threads would save the registers.
    Call(llvm::Intrinsic::x86_tilerelease, {});
  }

 private:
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
    return Offset(panel_.Pointer(offsetof(CubeArguments, left)), (first_row_ + row) * left_stride_);
  }
  llvm::Value* RightOf(Vec column) const {
    return Offset(panel_.Pointer(offsetof(CubeArguments, right)),
                  (column >> 4) * panel_.block_stride());
  }
  llvm::Value* SumsOf(Vec row, Vec column) const {
    return Offset(sums_, (row * row_.Index(kPanelColumns) + column) * row_.Index(kSumBytes));
  }

  void ByMatrices() {
    const auto one_or_two = [&](Vec left, absl::FunctionRef<void(int)> body) {
      If(left > row_.Index(kSide), [&] { body(2); }, [&] { body(1); });
    };
    For(row_.Index(0), row_.columns(), 2 * kSide, [&](Vec column) {
      one_or_two(row_.rows() - first_row_, [&](int height) {
        one_or_two(row_.columns() - column, [&](int width) { Multiply(column, height, width); });
      });
    });
  }

  void Multiply(Vec column, int height, int width) {
    const auto product =
        IsFloat(panel_.dtype()) ? llvm::Intrinsic::x86_tdpbf16ps : llvm::Intrinsic::x86_tdpbusd;
    const auto each = [&](absl::FunctionRef<void(int, int, llvm::Value*)> body) {
      for (int i = 0; i < height; ++i) {
        for (int j = 0; j < width; ++j) body(i, j, Register(2 * i + j));
      }
    };
    const std::array lefts{LeftOf(row_.Index(0)), LeftOf(row_.Index(kSide))};
    const std::array rights{RightOf(column), RightOf(column + row_.Index(kSide))};
    const Vec patches_before = (first_row_ + (column >> 1)) >> 4;
    llvm::Value* ahead = Offset(panel_.Pointer(offsetof(CubeArguments, next_right)),
                                patches_before * left_bytes_ * row_.Index(kFetchedLines));
    each([&](int, int, llvm::Value* sum) { Call(llvm::Intrinsic::x86_tilezero, {sum}); });
    Repeat(row_.Index(0), left_bytes_, kMatrixRowBytes, {}, [&](Vec in_left, Carried none) {
      const Vec in_right = in_left * row_.Index(kMatrixBytes / kMatrixRowBytes);
      each([&](int i, int j, llvm::Value* sum) {
        llvm::Value* left = Register(kLeftRegister + i);
        llvm::Value* right = Register(kRightRegister + j);
        if (j == 0) LoadMatrix(left, Offset(lefts[i], in_left), left_stride_);
        if (i == 0) LoadMatrix(right, Offset(rights[j], in_right), row_.Index(kMatrixRowBytes));
        Call(product, {sum, left, right});
      });
      for (int64_t line = 0; line < kFetchedLines; ++line) {
        const Vec place = in_left * row_.Index(kFetchedLines) + row_.Index(line * kMatrixRowBytes);
        Fetch(builder_, Offset(ahead, place), Cache::kSecond);
      }
      return none;
    });
    each([&](int i, int j, llvm::Value* sum) {
      Call(llvm::Intrinsic::x86_tilestored64,
           {sum, SumsOf(row_.Index(i * kSide), column + row_.Index(j * kSide)),
            row_.Index(kPanelColumns * kSumBytes).value()});
    });
  }

  void LoadMatrix(llvm::Value* matrix, llvm::Value* rows, Vec stride) const {
    Call(llvm::Intrinsic::x86_tileloadd64, {matrix, rows, stride.value()});
  }

  // For the rare factors whose sums may be subnormal.
  void ByVectors() {
    constexpr int kRows = 8;
    const Lanes lanes{row_.Index(0), kCubeLanes};
    const Vec zeros = row_.Identity(row_.routine().Contraction(), kCubeLanes);
    For(row_.Index(0), row_.columns(), kCubeLanes, [&](Vec column) {
      For(row_.Index(0), Least(row_.rows() - first_row_, row_.Index(kMatrixCubeRows)), kRows,
          [&](Vec first) {
            const auto add_pair = [&](Vec in_left, Carried sums) {
              const Vec right = Load(Offset(RightOf(column), in_left * row_.Index(kCubeLanes)),
                                     DType::kUint32, lanes, row_.isa());
              for (int i = 0; i < kRows; ++i) {
                llvm::Value* pair = Offset(LeftOf(first + row_.Index(i)), in_left);
                const Vec left = Splat(row_.Field(pair, 0, DType::kUint32), kCubeLanes);
                sums[i] = Fma(LowerHalf(left), LowerHalf(right), sums[i]);
                sums[i] = Fma(UpperHalf(left), UpperHalf(right), sums[i]);
              }
              return sums;
            };
            const Carried sums =
                Repeat(row_.Index(0), left_bytes_, kSumBytes, Carried(kRows, zeros), add_pair);
            for (int i = 0; i < kRows; ++i) {
              Store(SumsOf(first + row_.Index(i), column), sums[i], lanes, row_.isa());
            }
          });
    });
  }

  Row& row_;
  Panel panel_;
  Builder& builder_;
  llvm::Value* const sums_;
  const Vec left_bytes_;
  const Vec left_stride_;
  Vec first_row_;
};

}  // namespace

void EmitMatrixCube(Row& row) { MatrixCube(row).Emit(); }

}  // namespace opkiln::jit

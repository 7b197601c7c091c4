#include <algorithm>
#include <array>

#include "kernels/ir/contraction.h"
#include "kernels/jit/primitives.h"
#include "kernels/jit/schedules.h"
#include "llvm/Analysis/VectorUtils.h"

namespace opkiln::jit {
namespace {

// The even and the odd bytes of each lane, as 16-bit integers of the sign of `half`.
std::array<Vec, 2> SplitBytes(Vec words, DType half) {
  Builder& b = words.builder();
  auto* type = llvm::FixedVectorType::get(b.getInt16Ty(), 2 * words.lanes());
  const Vec halves(b, b.CreateBitCast(words.value(), type), half);
  return {(halves << 8) >> 8, halves >> 8};
}

// Adds to each lane the four products of the unsigned bytes of `left` and the signed of `right`.
Vec AddByteProducts(Vec left, Vec right, Vec sum) {
  Builder& b = sum.builder();
  if (HasByteProducts(b.isa)) {
    return sum.With(b.CreateIntrinsic(llvm::Intrinsic::x86_avx512_vpdpbusd_512, {},
                                      {sum.value(), left.value(), right.value()}));
  }
  const std::array lefts = SplitBytes(left, DType::kUint16);
  const std::array rights = SplitBytes(right, DType::kInt16);
  for (int i = 0; i < 2; ++i) {
    // LLVM makes one instruction of this.
    const Vec products = lefts[i].As(DType::kInt16).To(DType::kInt32) * rights[i].To(DType::kInt32);
    const auto every_other = [&](int first) {
      return products.Shuffle(products, llvm::createStrideMask(first, 2, sum.lanes()));
    };
    sum = sum + (every_other(0) + every_other(1));
  }
  return sum;
}

// The sums that one microkernel holds in registers.
struct Patch {
  int rows = 0;
  int blocks = 0;
  // Whether its one block may be short.
  bool is_masked = false;
};

// Covers a panel with patches. Each goes through the terms, leaves its sums in memory, and after
// the last terms has the epilogue take them from there while they are in the first cache.
class Cube {
 public:
  explicit Cube(Row& row)
      : row_(row),
        routine_(row.routine()),
        arguments_(row.Pointer(row.arguments(), offsetof(RoutineArguments, cube))),
        dtype_(routine_.exprs[routine_.Contraction()].dtype),
        of_bytes_(TermsAtOnce(routine_.Factor(0).dtype) > 1),
        largest_(LargestPatch()) {}

  void Emit() {
    While(
        {row_.Index(0)}, [&](const Carried& at) { return at[0] < row_.columns(); },
        [&](const Carried& at) -> Carried {
          column_ = at[0];
          Vec width = row_.Index(kCubeLanes);
          for (int blocks = 2; blocks <= largest_.blocks; blocks *= 2) {
            width = Select(HasColumnsFor(blocks), row_.Index(blocks * kCubeLanes), width);
          }
          const Vec end = Least(column_ + width, row_.columns());
          For(row_.Index(0), row_.rows(), largest_.rows, [&](Vec first) {
            first_row_ = first;
            ChooseWidth(largest_.blocks);
            If(Field(offsetof(CubeArguments, finishes)) != row_.Index(0), [&] { Finish(end); });
          });
          return {end};
        });
  }

 private:
  // Besides the sums, the registers hold one term of the right factor, and one of a row.
  Patch LargestPatch() const {
    const IsaTraits& isa = TraitsOf(row_.isa());
    const int per_block = static_cast<int>(kCubeLanes) * SizeOf(dtype_) / isa.register_bytes;
    const int blocks = std::max(isa.registers / 8 / per_block, 1);
    const int copies = of_bytes_ && !HasByteProducts(row_.isa()) ? 2 : 1;
    const int rows = (isa.registers - copies) / (blocks * per_block) - copies;
    return {std::clamp<int>(rows / 2 * 2, 2, kCubeRows), blocks};
  }

  Vec Field(size_t offset) const { return row_.Field(arguments_, offset); }
  llvm::Value* Pointer(size_t offset) const { return row_.Pointer(arguments_, offset); }

  Vec HasColumnsFor(int blocks) const {
    return row_.columns() - column_ >= row_.Index(blocks * kCubeLanes);
  }

  void ChooseWidth(int blocks) {
    if (blocks == 0 || (blocks == 1 && largest_.blocks > 1)) {
      ChooseHeight({largest_.rows, 1, true});
      return;
    }
    If(
        HasColumnsFor(blocks), [&] { ChooseHeight({largest_.rows, blocks}); },
        [&] { ChooseWidth(blocks / 2); });
  }

  // Rows past the last are computed too, and dropped. Only the widest patch has every height.
  void ChooseHeight(Patch patch) {
    const bool is_widest = patch.blocks == largest_.blocks && !patch.is_masked;
    Patch lower = patch;
    lower.rows = is_widest ? patch.rows - 2 : 2;
    if (patch.rows == 2) {
      Multiply(patch);
      return;
    }
    If(
        row_.rows() - first_row_ > row_.Index(lower.rows), [&] { Multiply(patch); },
        [&] { ChooseHeight(lower); });
  }

  llvm::Value* AddressesOf(Vec row) const {
    const Vec pitch = row_.Index(std::ssize(routine_.walks) * int64_t{sizeof(intptr_t)});
    return Offset(Pointer(offsetof(CubeArguments, addresses)), row * pitch);
  }

  llvm::Value* PatchSums() const {
    const Vec skipped = first_row_ * Field(offsetof(CubeArguments, sums_stride));
    return Offset(Pointer(offsetof(CubeArguments, sums)), skipped);
  }

  void Multiply(const Patch& patch) {
    llvm::Value* memory = Offset(PatchSums(), column_ * row_.Index(SizeOf(dtype_)));
    const int count = patch.rows * patch.blocks;
    const auto lanes_of = [&](int i) {
      return Lanes{row_.Index(i / patch.blocks * kPanelColumns + i % patch.blocks * kCubeLanes),
                   kCubeLanes};
    };
    const auto resume = [&] {
      Carried sums;
      for (int i = 0; i < count; ++i) sums.push_back(Load(memory, dtype_, lanes_of(i), row_.isa()));
      return sums;
    };
    const auto start = [&] {
      return Carried(count, row_.Identity(routine_.Contraction(), kCubeLanes));
    };
    const Vec resumes = Field(offsetof(CubeArguments, resumes)) != row_.Index(0);
    const Carried sums = AddTerms(patch, IfElse(resumes, resume, start));
    for (int i = 0; i < count; ++i) Store(memory, sums[i], lanes_of(i), row_.isa());
  }

  Carried AddTerms(const Patch& patch, Carried sums) {
    llvm::SmallVector<llvm::Value*> lefts;
    for (int i = 0; i < patch.rows; ++i) {
      lefts.push_back(
          row_.Pointer(AddressesOf(first_row_),
                       (i * routine_.walks.size() + routine_.Factor(0).slot) * sizeof(intptr_t)));
    }
    const Vec block_stride =
        row_.operand(routine_.exprs[routine_.Contraction()].operands[1]).step_stride;
    const Vec block = column_ / row_.Index(kCubeLanes);
    llvm::SmallVector<llvm::Value*> rights;
    for (int i = 0; i < patch.blocks; ++i) {
      rights.push_back(
          Offset(Pointer(offsetof(CubeArguments, right)), (block + row_.Index(i)) * block_stride));
    }
    // The groups of rows take turns to fetch the blocks of the next call.
    const Vec turn = (first_row_ / row_.Index(largest_.rows)) & row_.Index(largest_.blocks - 1);
    llvm::Value* ahead =
        Offset(Pointer(offsetof(CubeArguments, next_right)), (block + turn) * block_stride);
    Lanes lanes =
        patch.is_masked ? Tail(column_, row_.columns(), kCubeLanes) : Lanes{{}, kCubeLanes};
    lanes.index = row_.Index(0);
    const Vec term_stride = Field(offsetof(CubeArguments, term_stride));
    const DType right_dtype = of_bytes_ ? dtype_ : routine_.Factor(1).dtype;

    // The way into the right factor is carried after the sums.
    const auto add_term = [&](Vec in_left, Carried state) {
      const Vec in_right = state.back();
      Fetch(in_right.builder(), Offset(ahead, in_right), Cache::kSecond);
      Carried columns;
      for (llvm::Value* right : rights) {
        columns.push_back(
            EmitCast(Load(Offset(right, in_right), right_dtype, lanes, row_.isa()), dtype_));
      }
      for (int i = 0; i < patch.rows; ++i) {
        const Vec left = Splat(row_.Field(Offset(lefts[i], in_left), 0, dtype_), kCubeLanes);
        for (int j = 0; j < patch.blocks; ++j) {
          Vec& sum = state[i * patch.blocks + j];
          sum = AddProduct(left, columns[j], sum);
        }
      }
      state.back() = in_right + term_stride;
      return state;
    };
    sums.push_back(row_.Index(0));
    llvm::Value* runs = Pointer(offsetof(CubeArguments, runs));
    return For(row_.Index(0), Field(offsetof(CubeArguments, run_count)), 1, sums,
               [&](Vec number, const Carried& state) {
                 llvm::Value* run = Offset(runs, number * row_.Index(sizeof(TermRun)));
                 return For(row_.Field(run, offsetof(TermRun, begin)),
                            row_.Field(run, offsetof(TermRun, end)), SizeOf(dtype_), state,
                            add_term);
               });
  }

  Vec AddProduct(Vec left, Vec right, Vec sum) const {
    if (of_bytes_) return AddByteProducts(left, right, sum);
    return IsFloat(dtype_) ? Fma(left, right, sum) : sum + left * right;
  }

  void Finish(Vec end) {
    const std::vector<int> stores = row_.Find(Primitive::kStore);
    llvm::Value* patch = PatchSums();
    const Vec first_block = Field(offsetof(CubeArguments, block));
    const Vec rows = Least(row_.rows() - first_row_, row_.Index(largest_.rows));
    For(row_.Index(0), rows, 1, [&](Vec i) {
      row_.MoveTo(AddressesOf(first_row_ + i));
      llvm::Value* sums = Offset(patch, i * row_.Index(kPanelColumns * SizeOf(dtype_)));
      const Row::Scope hoisted = row_.Hoist(stores, kCubeLanes);
      ForVectors(column_, end, kCubeLanes, 1, {}, [&](const Lanes& lanes, Carried none) {
        Row::Scope scope{lanes, first_block + (lanes.index >> 4), hoisted.values};
        scope.values[routine_.Contraction()] = Load(sums, dtype_, lanes.Unmasked(), row_.isa());
        scope.lanes.index = row_.Index(0);
        for (int id : stores) row_.Evaluate(id, scope);
        return none;
      });
    });
  }

  Row& row_;
  const Routine& routine_;
  llvm::Value* const arguments_;
  // Of the sums.
  const DType dtype_;
  const bool of_bytes_;
  const Patch largest_;
  // Where the patch starts.
  Vec column_;
  Vec first_row_;
};

}  // namespace

void EmitCube(Row& row) { Cube(row).Emit(); }

}  // namespace opkiln::jit

#include <algorithm>
#include <vector>

#include "kernels/ir/contraction.h"
#include "kernels/jit/decoder.h"
#include "kernels/jit/next_panel.h"
#include "kernels/jit/panel.h"
#include "kernels/jit/primitives.h"
#include "kernels/jit/products.h"
#include "kernels/jit/schedules.h"
#include "kernels/jit/staging.h"
#include "llvm/Analysis/VectorUtils.h"

namespace opkiln::jit {
namespace {

// The sums that one microkernel holds in registers.
struct Patch {
  int rows = 0;
  int blocks = 0;
  // Whether its one block may be short.
  bool is_masked = false;
  // Of a block. The others' sums are 0.
  int lanes = kCubeLanes;
  bool is_exact = false;
};

// Covers a panel with patches. Each goes through the terms, and leaves its sums in memory, for the
// next terms or the epilogue. Only a short epilogue of the largest patch takes them from registers.
class Cube {
 public:
  explicit Cube(Row& row)
      : row_(row),
        routine_(row.routine()),
        panel_(row),
        dtype_(panel_.dtype()),
        left_dtype_(routine_.Factor(0).dtype),
        largest_(LargestPatch()) {}

  void Emit() {
    if (routine_.cube.staging != Staging::kNone) staged_ = StagePanel(row_, panel_);
    // The rows go in groups of even heights, since a low patch would wait for its own sums.
    const Vec groups = (row_.rows() + row_.Index(largest_.rows - 1)) / row_.Index(largest_.rows);
    const Vec least_height = row_.rows() / groups;
    const Vec higher_groups = row_.rows() - least_height * groups;
    const NextPanel next_panel(panel_, groups, largest_.blocks);
    Repeat(row_.Index(0), groups, 1, {row_.Index(0)},
           [&](Vec group, const Carried& first) -> Carried {
             group_ = group;
             to_fetch_ = next_panel.PartOf(group);
             first_row_ = first[0];
             height_ = least_height + (group < higher_groups).To(DType::kInt64);
             EmitGroup();
             return {first_row_ + height_};
           });
  }

 private:
  int RegistersPerBlock() const {
    return static_cast<int>(kCubeLanes) * SizeOf(dtype_) / TraitsOf(row_.isa()).register_bytes;
  }

  // Besides the sums, the registers hold one term of the right factor, and one of a row.
  Patch LargestPatch() const {
    const int registers = TraitsOf(row_.isa()).registers;
    const int blocks = std::max(registers / 8 / RegistersPerBlock(), 1);
    const int copies = left_dtype_ == DType::kUint8 && !HasByteProducts(row_.isa()) ? 2 : 1;
    const int rows = (registers - copies) / (blocks * RegistersPerBlock()) - copies;
    return {std::clamp<int>(rows / 2 * 2, 2, kCubeRows), blocks};
  }

  // A panel of one or two rows needs wider patches to keep the multipliers, or memory, busy.
  std::vector<Patch> FlatPatches() const {
    constexpr int kBusyRegisters = 8;
    std::vector<Patch> patches;
    for (const int rows : {1, 2}) {
      const int blocks =
          std::min<int>(kBusyRegisters / rows / RegistersPerBlock(), kPanelColumns / kCubeLanes);
      if (blocks > largest_.blocks) patches.push_back({rows, blocks});
    }
    return patches;
  }

  Vec Suits(const Patch& flat) const {
    return (row_.rows() == row_.Index(flat.rows)) & HasColumnsFor(flat.blocks);
  }

  // Of the patches at this column.
  Vec Width() const {
    Vec width = row_.Index(kCubeLanes);
    for (int blocks = 2; blocks <= largest_.blocks; ++blocks) {
      width = Select(HasColumnsFor(blocks), row_.Index(blocks * kCubeLanes), width);
    }
    for (const Patch& flat : FlatPatches()) {
      width = Select(Suits(flat), row_.Index(flat.blocks * kCubeLanes), width);
    }
    return width;
  }

  void EmitGroup() {
    While(
        {row_.Index(0)}, [&](const Carried& at) { return at[0] < row_.columns(); },
        [&](const Carried& at) -> Carried {
          column_ = at[0];
          const Vec end = Least(column_ + Width(), row_.columns());
          EmitPatch(end);
          return {end};
        });
  }

  void EmitPatch(Vec end) {
    if (!FetchesWellUnasked()) FetchResults();
    Vec finishes = panel_.Flag(offsetof(CubeArguments, finishes));
    if (panel_.HasShortEpilogue() && largest_.rows == kCubeRows && !panel_.is_exact()) {
      finishes_in_registers_ =
          finishes & HasColumnsFor(largest_.blocks) & (height_ == row_.Index(largest_.rows));
      if (HasHalfPatches()) finishes_in_registers_ = finishes_in_registers_ & ~IsHalfUsed();
      finishes = finishes & ~finishes_in_registers_;
    }
    ChooseFlat(FlatPatches());
    If(finishes, [&] { panel_.Finish(PatchSums(), first_row_, height_, column_, end); });
  }

  void FetchResults() const {
    If(panel_.Flag(offsetof(CubeArguments, fetches_results)), [&] {
      For(first_row_, first_row_ + height_, 1,
          [&](Vec row) { panel_.FetchForEpilogue(row, column_, largest_.blocks, Cache::kFirst); });
    });
  }

  void ChooseFlat(absl::Span<const Patch> flats) {
    if (flats.empty()) {
      ChooseHalf();
      return;
    }
    If(Suits(flats[0]), [&] { Multiply(flats[0]); }, [&] { ChooseFlat(flats.subspan(1)); });
  }

  // Where a patch is two registers wide, a last few columns need only one.
  bool HasHalfPatches() const { return largest_.blocks == 1 && RegistersPerBlock() == 2; }

  Vec IsHalfUsed() const {
    return column_ + row_.Index(kCubeLanes / 2) >=
           panel_.Field(offsetof(CubeArguments, used_columns));
  }

  void ChooseHalf() {
    const auto whole = [&] { ChooseWidth(largest_.blocks); };
    if (!HasHalfPatches()) {
      whole();
      return;
    }
    If(IsHalfUsed(), [&] { ChooseHeight({largest_.rows, 1, true, kCubeLanes / 2}); }, whole);
  }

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
        [&] { ChooseWidth(blocks - 1); });
  }

  // Rows past the group are computed too, and dropped. Only the widest patch has many heights.
  void ChooseHeight(Patch patch) {
    const bool is_widest = patch.blocks == largest_.blocks && !patch.is_masked;
    Patch lower = patch;
    lower.rows = is_widest && patch.rows > 4 ? patch.rows - 1 : 2;
    if (patch.rows == 2) {
      Multiply(patch);
      return;
    }
    If(height_ > row_.Index(lower.rows), [&] { Multiply(patch); }, [&] { ChooseHeight(lower); });
  }

  llvm::Value* PatchSums() const {
    const Vec skipped =
        group_ * row_.Index(largest_.rows) * panel_.Field(offsetof(CubeArguments, sums_stride));
    return Offset(panel_.Pointer(offsetof(CubeArguments, sums)), skipped);
  }

  void Multiply(const Patch& patch) {
    llvm::Value* memory = Offset(PatchSums(), column_ * row_.Index(SizeOf(dtype_)));
    const int count = patch.rows * patch.blocks;
    const auto place_of = [&](int i) {
      return row_.Index(i / patch.blocks * kPanelColumns + i % patch.blocks * kCubeLanes);
    };
    const auto resume = [&] {
      Carried sums;
      for (int i = 0; i < count; ++i) {
        sums.push_back(Load(memory, dtype_, {place_of(i), patch.lanes}, row_.isa()));
      }
      return sums;
    };
    const auto start = [&] {
      return Carried(count, row_.Identity(routine_.Contraction(), patch.lanes));
    };
    const Vec resumes = panel_.Flag(offsetof(CubeArguments, resumes));
    const auto run = [&](bool is_exact) {
      const Patch chosen{patch.rows, patch.blocks, patch.is_masked, patch.lanes, is_exact};
      const Carried sums = AddTerms(chosen, IfElse(resumes, resume, start));
      const auto store = [&] {
        const Vec zeros = row_.Identity(routine_.Contraction(), patch.lanes);
        for (int i = 0; i < count; ++i) {
          const Vec block = sums[i].Shuffle(zeros, llvm::createSequentialMask(0, kCubeLanes, 0));
          Store(memory, block, {place_of(i), kCubeLanes}, row_.isa());
        }
      };
      if (finishes_in_registers_ && count == largest_.rows * largest_.blocks && !patch.is_masked) {
        If(
            finishes_in_registers_, [&] { panel_.Finish(sums, first_row_, patch.blocks, column_); },
            store);
      } else {
        store();
      }
    };
    if (panel_.is_exact()) {
      If(panel_.is_exact(), [&] { run(true); }, [&] { run(false); });
    } else {
      run(false);
    }
  }

  llvm::Value* LeftOf(Vec first_row, int row) const {
    return row_.Pointer(panel_.AddressesOf(first_row),
                        (row * routine_.walks.size() + routine_.Factor(0).slot) * sizeof(intptr_t));
  }

  // The processor would only notice the next rows' runs when they have ended.
  void FetchNextRows(Vec begin) const {
    If(panel_.Flag(offsetof(CubeArguments, fetches_left)) & (column_ == row_.Index(0)), [&] {
      for (int i = 0; i < largest_.rows; ++i) {
        Fetch(begin.builder(), Offset(LeftOf(first_row_ + height_, i), begin), Cache::kSecond);
      }
    });
  }

  // A narrow patch has no time for one more instruction, and a flat one only streams.
  bool Fetches(const Patch& patch) const {
    if (staged_) return false;
    if (patch.rows <= 2) return !FetchesWellUnasked();
    return patch.blocks == largest_.blocks;
  }

  // Unrolling the terms, or a second loop without fetches, would double the code for at most 3%.
  Carried AddTerms(const Patch& patch, const Carried& sums) {
    llvm::SmallVector<llvm::Value*> lefts;
    for (int i = 0; i < patch.rows; ++i) lefts.push_back(LeftOf(first_row_, i));
    const auto add_term = [&](Vec in_left, const Carried& columns, Carried state) {
      for (int i = 0; i < patch.rows; ++i) {
        const Vec left = Splat(row_.Field(Offset(lefts[i], in_left), 0, TermDType()), patch.lanes);
        for (int j = 0; j < patch.blocks; ++j) {
          Vec& sum = state[i * patch.blocks + j];
          sum = AddProduct(left, columns[j].Part(0, patch.lanes), sum, patch.is_exact);
        }
      }
      return state;
    };
    const auto add_run = [&](Vec number, const Carried& state) {
      const Panel::Run run = panel_.RunAt(number);
      if (!FetchesWellUnasked()) FetchNextRows(run.begin);
      if (staged_ || !routine_.cube.codes) return ForTerms(patch, run, state, add_term);
      // Decoding is most of a flat patch's work, so there each shift is a constant.
      return Decoder(row_, panel_)
          .ForTerms(run, BlockOf(column_), patch.blocks, patch.rows <= 2 && !patch.is_masked, state,
                    add_term);
    };
    return Repeat(row_.Index(0), panel_.Field(offsetof(CubeArguments, run_count)), 1, sums,
                  add_run);
  }

  // What one step takes of each factor.
  DType TermDType() const { return TermsAtOnce(left_dtype_) > 1 ? DType::kUint32 : dtype_; }

  // As Decoder::ForTerms, for a right factor that needs no more than a cast.
  Carried ForTerms(const Patch& patch, const Panel::Run& run, Carried state, Decoder::Body body) {
    const Vec block_stride =
        staged_ ? row_.Index(kCubeLanes * sizeof(float)) : panel_.block_stride();
    const Vec term_stride =
        staged_ ? row_.Index(kStagedTermBytes) : panel_.Field(offsetof(CubeArguments, term_stride));
    const Vec first_term =
        staged_ ? staged_ + run.before * row_.Index(kPanelColumns)
                : panel_.Field(offsetof(CubeArguments, right)) + panel_.InRight(run.before);
    const Vec in_panel = BlockOf(column_) * block_stride;
    const NextPanel::Part to_fetch = to_fetch_.From(in_panel);
    Lanes lanes =
        patch.is_masked ? Tail(column_, row_.columns(), patch.lanes) : Lanes{{}, kCubeLanes};
    lanes.index = row_.Index(0);
    const DType stored = staged_ || TermDType() != dtype_ ? TermDType() : routine_.Factor(1).dtype;

    // The address in the right factor is carried after the sums.
    state.push_back(first_term + in_panel);
    state = Repeat(run.begin, run.end, SizeOf(dtype_), state, [&](Vec in_left, Carried sums) {
      Builder& b = in_left.builder();
      const Vec address = sums.pop_back_val();
      if (Fetches(patch)) to_fetch.FetchAt(address);
      Carried columns;
      for (int j = 0; j < patch.blocks; ++j) {
        llvm::Value* block =
            Offset(b.CreateIntToPtr(address.value(), b.getPtrTy()), block_stride * row_.Index(j));
        columns.push_back(EmitCast(Load(block, stored, lanes, row_.isa()), TermDType()));
      }
      sums = body(in_left, columns, std::move(sums));
      sums.push_back(address + term_stride);
      return sums;
    });
    state.pop_back();
    return state;
  }

  Vec AddProduct(Vec left, Vec right, Vec sum, bool is_exact) const {
    if (left_dtype_ == DType::kUint8) return AddByteProducts(left, right, sum, is_exact);
    if (left_dtype_ == DType::kBfloat16) return AddPairProducts(left, right, sum, is_exact);
    return IsFloat(dtype_) ? Fma(left, right, sum) : sum + left * right;
  }

  Row& row_;
  const Routine& routine_;
  Panel panel_;
  // Of the sums.
  const DType dtype_;
  const DType left_dtype_;
  const Patch largest_;
  // Where the patch starts.
  Vec column_;
  Vec first_row_;
  // How many patches are above it.
  Vec group_;
  Vec height_;
  NextPanel::Part to_fetch_;
  // As StagePanel gives it, or unset.
  Vec staged_;
  // Unset where no patch does.
  Vec finishes_in_registers_;
};

}  // namespace

void EmitCube(Row& row) { Cube(row).Emit(); }

}  // namespace opkiln::jit

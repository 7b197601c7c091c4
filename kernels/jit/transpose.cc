// A map with loads that are contiguous along the steps, which it turns a panel at a time.
#include <algorithm>

#include "kernels/jit/schedules.h"
#include "kernels/jit/squares.h"

namespace opkiln::jit {
namespace {

using Scope = Row::Scope;

// Every instruction set interleaves within groups of this many bytes in one instruction.
constexpr int kGroupBytes = 16;
// Lines this far apart are seldom in the cache. For nearer ones, fetching ahead would only cost.
constexpr int64_t kFarBytes = 8192;
constexpr int64_t kLoadsAheadBytes = 128;
constexpr int64_t kStoresAheadBytes = 256;
constexpr int64_t kTableBytes = kPanelSteps * sizeof(int64_t);

// Moves each vector's odd groups of `side` lanes to a vector of their own, after all the others.
Carried SeparateGroups(const Carried& vectors, int side) {
  Carried halves;
  for (const int odd : {0, side}) {
    llvm::SmallVector<int> picks;
    for (int lane = 0; lane < vectors[0].lanes() / 2; ++lane) {
      picks.push_back(lane / side * 2 * side + odd + lane % side);
    }
    for (const Vec vector : vectors) halves.push_back(vector.Shuffle(vector, picks));
  }
  return halves;
}

class Transposer {
 public:
  explicit Transposer(Row& row)
      : row_(row), turned_(row.Find(Primitive::kLoad)), stores_(row.Find(Primitive::kStore)) {
    std::erase_if(turned_,
                  [&](int id) { return row.movement(id).pace != Routine::Pace::kCrosswise; });
  }

  void Emit() {
    for (int id : turned_) distances_.push_back(TabulateDistances(id));
    if (IsCopy() && row_.isa() != Isa::kNeon) streams_ = CanStream();
    For(row_.Index(0), row_.steps(), kPanelSteps, [&](Vec first) {
      // A short last panel reaches back, into the tile before if need be, so none needs a mask.
      start_ = Least(first, row_.steps() - row_.Index(kPanelSteps));
      if (IsCopy() && TraitsOf(row_.isa()).narrowest_masked_bytes == 1) {
        Turn(0, [&](const Lanes& lanes) { return InResult(lanes); });
      } else if (IsCopy()) {
        CopyWholeVectors(first);
      } else {
        for (size_t i = 0; i < turned_.size(); ++i) {
          Turn(i, [&](const Lanes& lanes) { return InScratch(i, lanes); });
        }
        MapFromScratch(first);
      }
    });
  }

 private:
  // Where a vector of columns goes: at the panel's first step, and from one step to the next.
  struct Destination {
    llvm::Value* start;
    Vec stride;
    Lanes lanes;
  };

  // How many columns are turned at once.
  int WidthOf(int id) const {
    const int size = SizeOf(row_.routine().exprs[id].dtype);
    return std::min<int>(TraitsOf(row_.isa()).vector_bytes / size, kPanelSteps);
  }

  // How many steps one load takes. Longer loads are fewer, but their parts need more shuffles.
  int DepthOf(int id) const {
    const int size = SizeOf(row_.routine().exprs[id].dtype);
    return std::min<int>(std::max(TraitsOf(row_.isa()).register_bytes / 2, kGroupBytes) / size,
                         kPanelSteps);
  }

  // There are too few registers for the columns' addresses. So one table has each one's distance
  // from the first, and a second the same for a short last vector, which reads its last again.
  llvm::Value* TabulateDistances(int id) const {
    llvm::Value* tables = StackSlot(row_.rows().builder(), 2 * kTableBytes);
    const Vec last = (row_.columns() - row_.Index(1)) & row_.Index(WidthOf(id) - 1);
    const Vec stride = row_.operand(id).column_stride;
    For(row_.Index(0), row_.Index(WidthOf(id)), 1, [&](Vec i) {
      Store(tables, i * stride, {i}, row_.isa());
      Store(tables, Least(i, last) * stride, {i + row_.Index(kPanelSteps)}, row_.isa());
    });
    return tables;
  }

  // A plain copy needs no scratch memory.
  bool IsCopy() const {
    const Routine& routine = row_.routine();
    return routine.exprs.size() == 2 && routine.exprs[0].dtype != DType::kBool &&
           row_.movement(stores_.front()).pace == Routine::Pace::kContiguous;
  }

  Destination InResult(const Lanes& lanes) const {
    return {TargetOf(row_.Index(0)), row_.operand(stores_.front()).step_stride, lanes};
  }

  // Whether a copy's stores can bypass the caches. Each vector must be whole, and must fill a cache
  // line, alone or with those of the next steps.
  Vec CanStream() const {
    const Row::Operand& target = row_.operand(stores_.front());
    const int bytes =
        WidthOf(turned_.front()) * SizeOf(row_.routine().exprs[turned_.front()].dtype);
    const Vec starts = AddressOf(target.step_stride.builder(), target.data) | target.step_stride;
    const Vec excess =
        (starts & row_.Index(bytes - 1)) | (row_.columns() & row_.Index(row_.lanes() - 1));
    const Vec is_aligned = target.streams & (excess == row_.Index(0));
    return bytes >= kLineBytes ? is_aligned
                               : is_aligned & (target.step_stride == row_.Index(bytes));
  }

  Destination InScratch(size_t load, const Lanes& lanes) const {
    return {LineOf(load, row_.Index(0)), row_.scratch_line_bytes(), lanes.Unmasked()};
  }

  // Where masks are slow, only a short last vector goes by way of scratch memory.
  void CopyWholeVectors(Vec first) {
    const Vec whole = row_.columns() & row_.Index(-row_.lanes());
    Turn(0, [&](const Lanes& lanes) -> Destination {
      const Vec is_whole = lanes.index < whole;
      const Destination result = InResult(lanes);
      const Destination scratch = InScratch(0, lanes);
      return {whole.builder().CreateSelect(is_whole.value(), result.start, scratch.start),
              Select(is_whole, result.stride, scratch.stride), scratch.lanes};
    });
    If(whole < row_.columns(), [&] { MapLastVector(first, whole); });
  }

  // Where a step of the panel starts in the first store.
  llvm::Value* TargetOf(Vec step) const {
    const Row::Operand& target = row_.operand(stores_.front());
    return Offset(target.data, (start_ + step) * target.step_stride);
  }

  llvm::Value* LineOf(size_t load, Vec step) const {
    return row_.ScratchLine(row_.Index(load * kPanelSteps) + step);
  }

  // Stores each vector of columns of a turned load, for each step of the panel.
  void Turn(size_t load, absl::FunctionRef<Destination(const Lanes&)> destination) const {
    const int id = turned_[load];
    const DType dtype = Stored(row_.routine().exprs[id].dtype);
    const int side = kGroupBytes / SizeOf(dtype);
    const int width = WidthOf(id);
    const int depth = DepthOf(id);
    const Row::Operand& source = row_.operand(id);
    const Row::Operand& target = row_.operand(stores_.front());
    // The hardware follows a few columns by itself.
    const Vec is_far = (source.column_stride + target.step_stride >= row_.Index(kFarBytes)) &
                       (row_.columns() > row_.Index(kPanelSteps));
    For(row_.Index(0), row_.columns(), width, [&](Vec column) {
      const Lanes lanes = Tail(column, row_.columns(), width);
      llvm::Value* distances =
          Offset(distances_[load],
                 Select(lanes.left < row_.Index(width), row_.Index(kTableBytes), row_.Index(0)));
      const Destination to = destination(lanes);
      Repeat(row_.Index(0), row_.Index(kPanelSteps), depth, {}, [&](Vec step, Carried none) {
        llvm::Value* corner = Offset(source.data, column * source.column_stride +
                                                      (start_ + step) * row_.Index(SizeOf(dtype)));
        const auto column_at = [&](Vec i) {
          return Offset(corner, Load(distances, DType::kInt64, {i}, row_.isa()));
        };
        Carried vectors;
        for (int i = 0; i < side; ++i) {
          vectors.push_back(InParts(width, side, [&](int first) {
            return Load(column_at(row_.Index(first + i)), dtype, {row_.Index(0), depth},
                        row_.isa());
          }));
        }
        vectors = TurnSquares(vectors);
        while (std::ssize(vectors) < depth) vectors = SeparateGroups(vectors, side);
        StoreSteps(to, step, vectors);
        If(is_far, [&] { FetchAhead(id, column, step, column_at); });
        return none;
      });
    });
  }

  // Each step of a turn fetches ahead for one of the columns, and for its own results.
  void FetchAhead(int id, Vec column, Vec step,
                  absl::FunctionRef<llvm::Value*(Vec)> column_at) const {
    const Row::Operand& target = row_.operand(stores_.front());
    Builder& b = step.builder();
    const Vec first = step & row_.Index(WidthOf(id) - 1);
    for (int i = 0; i < std::min(DepthOf(id), WidthOf(id)); ++i) {
      Fetch(b, Offset(column_at(first + row_.Index(i)), row_.Index(kLoadsAheadBytes)),
            Cache::kSecond);
    }
    const auto fetch_results = [&] {
      llvm::Value* line =
          Offset(TargetOf(step), column * target.column_stride + row_.Index(kStoresAheadBytes));
      for (int i = 0; i < DepthOf(id); ++i, line = Offset(line, target.step_stride)) {
        Fetch(b, line, Cache::kSecond);
      }
    };
    // A streamed store must not find its line in the cache.
    If(streams_ ? ~streams_ : Vec(b, b.getTrue(), DType::kBool), fetch_results);
  }

  // Stores a vector for each step from this one on.
  void StoreSteps(const Destination& to, Vec step, const Carried& vectors) const {
    const auto store = [&](bool streams) {
      llvm::Value* line = Offset(to.start, step * to.stride);
      for (const Vec columns : vectors) {
        if (streams) {
          Stream(Offset(line, to.lanes.index * row_.Index(SizeOf(columns.dtype()))), columns);
        } else {
          Store(line, columns, to.lanes, row_.isa());
        }
        line = Offset(line, to.stride);
      }
    };
    if (streams_) {
      If(streams_, [&] { store(true); }, [&] { store(false); });
    } else {
      store(false);
    }
  }

  void ForSteps(Vec first, absl::FunctionRef<void(const Scope&)> body) {
    Repeat(first, start_ + row_.Index(kPanelSteps), 1, {}, [&](Vec step, Carried none) {
      body(row_.Hoist(stores_, row_.lanes(), step));
      return none;
    });
  }

  void MapFromScratch(Vec first) {
    // The last vector has a loop of its own, which is all that a block of channels needs.
    const Vec last = (row_.columns() - row_.Index(1)) & row_.Index(-row_.lanes());
    If(last > row_.Index(0), [&] {
      ForSteps(first, [&](const Scope& of_step) {
        Repeat(row_.Index(0), last, row_.lanes(), {}, [&](Vec column, Carried none) {
          Map(of_step, {column, row_.lanes()});
          return none;
        });
      });
    });
    MapLastVector(first, last);
  }

  void MapLastVector(Vec first, Vec column) {
    const Lanes tail = Tail(column, row_.columns(), row_.lanes());
    ForSteps(first, [&](const Scope& of_step) { Map(of_step, tail); });
  }

  void Map(const Scope& of_step, const Lanes& lanes) {
    Scope scope{lanes, of_step.step, of_step.values};
    for (size_t i = 0; i < turned_.size(); ++i) {
      scope.values[turned_[i]] =
          Load(LineOf(i, scope.step - start_), row_.routine().exprs[turned_[i]].dtype,
               lanes.Unmasked(), row_.isa());
    }
    for (int id : stores_) row_.Evaluate(id, scope);
  }

  Row& row_;
  // The crosswise loads.
  std::vector<int> turned_;
  const std::vector<int> stores_;
  std::vector<llvm::Value*> distances_;
  // Set for a copy: see CanStream.
  Vec streams_;
  // The panel's first step.
  Vec start_;
};

}  // namespace

void EmitTranspose(Row& row) { Transposer(row).Emit(); }

}  // namespace opkiln::jit

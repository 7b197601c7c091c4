#include "kernels/sim/engine/cube.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "kernels/eval/evaluate.h"
#include "kernels/eval/products.h"
#include "kernels/sim/engine/cube_tiling.h"
#include "kernels/sim/queues.h"
#include "kernels/tensor/status.h"

namespace opkiln::sim {
namespace {

static_assert(kFractalSide % eval::kRowsAtOnce == 0);

// Where the element with this row-major number is, in an array with these strides.
int64_t OffsetOf(int64_t number, const Shape& extents, const Shape& strides) {
  int64_t offset = 0;
  for (size_t axis = extents.size(); axis-- > 0; number /= extents[axis]) {
    offset += number % extents[axis] * strides[axis];
  }
  return offset;
}

// Counts the contiguous pieces of device memory that one copy touches.
class Bursts {
 public:
  void Add(const std::byte* start, int64_t bytes) {
    if (start != end_) ++count_;
    end_ = start + bytes;
  }
  int64_t count() const { return count_; }

 private:
  const std::byte* end_ = nullptr;
  int64_t count_ = 0;
};

// One of the unit's buffers, as the host holds it. The host has done with one half before it starts
// on the other, so it needs only one.
class Memory {
 public:
  Memory(DType dtype, int64_t elements)
      : dtype_(dtype), size_(SizeOf(dtype)), bytes_(elements * size_) {}

  DType dtype() const { return dtype_; }
  int64_t size() const { return size_; }
  std::byte* At(int64_t element) { return bytes_.data() + element * size_; }

 private:
  DType dtype_;
  int64_t size_;
  std::vector<std::byte> bytes_;
};

// The same buffer as the core holds it: a queue of two halves, which orders the pipes on its sides.
class Halves {
 public:
  absl::Status Init(Core& core, const CubeBuffer& buffer, Route route) {
    core_ = &core;
    ASSIGN_OR_RETURN(queue_, TQue::Create(core, buffer.space, route, 2, buffer.half_bytes, 1));
    return absl::OkStatus();
  }

  // Lets go of the present half, if there is one, and takes the other for the producer.
  absl::Status Next() {
    if (half_) RETURN_IF_ERROR(queue_->FreeTensor(*half_));
    ASSIGN_OR_RETURN(half_, queue_->AllocTensor());
    ASSIGN_OR_RETURN(range_, core_->Locate("AllocTensor", "writes", *half_));
    return absl::OkStatus();
  }
  absl::Status HandOver() {
    RETURN_IF_ERROR(queue_->EnQue(*half_));
    return queue_->DeQue().status();
  }
  Range range() const { return range_; }

 private:
  Core* core_ = nullptr;
  std::optional<TQue> queue_;
  std::optional<LocalTensor> half_;
  Range range_;
};

// On the host, the left factor lies as rows × terms, the right one as blocks × terms × lanes, and
// the sums as blocks × rows × lanes.
class CubeRunner {
 public:
  CubeRunner(const Launch& launch, absl::Span<const Buffer> buffers, Core& core)
      : launch_(launch),
        sum_(*launch.cube->contraction),
        cube_(*launch.script.cube),
        buffers_(buffers),
        core_(core),
        left_(launch.routine.Factor(0)),
        right_(launch.routine.Factor(1)),
        store_(launch.routine.exprs.back()) {}

  absl::Status Init() {
    const auto [l1, l0a, l0b, l0c] = CubeBuffersOf(launch_, cube_);
    RETURN_IF_ERROR(l1_halves_.Init(core_, l1, {Pipe::kMte2, Pipe::kMte1}));
    RETURN_IF_ERROR(l0a_halves_.Init(core_, l0a, {Pipe::kMte1, multiplier_}));
    RETURN_IF_ERROR(l0b_halves_.Init(core_, l0b, {Pipe::kMte1, multiplier_}));
    return l0c_halves_.Init(core_, l0c, {multiplier_, Pipe::kFix});
  }

  absl::Status RunTile(const Launch::Box& tile, absl::FunctionRef<bool()> yield) {
    const int64_t batch_rows = launch_.cube->batch_rows;
    const int64_t terms = NumElements(sum_.terms);
    const int64_t end = tile.start.rows + tile.size.rows;
    for (box_ = tile; box_.start.rows < end; box_.start.rows += box_.size.rows) {
      box_.size.rows = std::min(end - box_.start.rows, batch_rows - box_.start.rows % batch_rows);
      RETURN_IF_ERROR(l0c_halves_.Next());
      std::memset(l0c_.At(0), 0, blocks() * room_.rows * kCubeLanes * l0c_.size());
      for (int64_t first = 0; first < terms; first += cube_.l1_terms) {
        if (!yield()) return absl::CancelledError("the call was cancelled");
        const int64_t count = std::min(cube_.l1_terms, terms - first);
        RETURN_IF_ERROR(l1_halves_.Next());
        CopyInLeft(first, count);
        CopyInRight(first, count);
        RETURN_IF_ERROR(l1_halves_.HandOver());
        for (int64_t next = 0; next < count; next += cube_.l0_terms) {
          RETURN_IF_ERROR(Multiply(next, std::min(cube_.l0_terms, count - next)));
        }
      }
      RETURN_IF_ERROR(l0c_halves_.HandOver());
      CopyOut();
    }
    return absl::OkStatus();
  }

 private:
  int64_t blocks() const { return CeilDiv(box_.size.columns, kCubeLanes); }
  int64_t LanesOf(int64_t block) const {
    return std::min(kCubeLanes, box_.size.columns - block * kCubeLanes);
  }
  int64_t BlockStride(const Expr& access) const {
    return launch_.operands[access.slot].step_stride;
  }

  // The start of one of the box's rows.
  std::byte* RowOf(const Expr& access, int64_t row) const {
    const Launch::Operand& operand = launch_.operands[access.slot];
    return buffers_[*operand.buffer].data() + operand.offset +
           OffsetOf(box_.start.rows + row, launch_.row_extents, operand.row_strides) +
           box_.start.columns / kCubeLanes * operand.step_stride;
  }

  void CopyInLeft(int64_t first, int64_t count) {
    const int64_t size = l1_left_.size();
    const int64_t length = sum_.left_strides.back() == 1 ? sum_.terms.back() : 1;
    runs_.clear();
    for (int64_t term = first; term < first + count;) {
      const int64_t run = std::min(length - term % length, first + count - term);
      const int64_t offset = OffsetOf(term, sum_.terms, sum_.left_strides);
      runs_.push_back({offset * size, (offset + run) * size});
      term += run;
    }
    Bursts bursts;
    for (int64_t row = 0; row < box_.size.rows; ++row) {
      const std::byte* from = RowOf(left_, row);
      std::byte* to = l1_left_.At(row * cube_.l1_terms);
      for (const Range& run : runs_) {
        bursts.Add(from + run.begin, run.size());
        to = std::copy_n(from + run.begin, run.size(), to);
      }
    }
    IssueCopyIn(0, box_.size.rows * count, bursts);
  }

  void CopyInRight(int64_t first, int64_t count) {
    const int64_t size = l1_right_.size();
    const int64_t group = TermsAtOnce(left_.dtype);
    const std::byte* const start = RowOf(right_, 0);
    Bursts bursts;
    const auto copy = [&](int64_t block, int64_t term) {
      const std::byte* from =
          start + block * BlockStride(right_) + (first + term) * sum_.layout->term_stride * size;
      std::byte* to = l1_right_.At((block * cube_.l1_terms + term) * kCubeLanes);
      const int64_t bytes = LanesOf(block) * group * size;
      bursts.Add(from, bytes);
      if (group == 1) {
        std::memcpy(to, from, bytes);
        return;
      }
      for (int64_t i = 0; i < bytes; ++i)
        to[i % kByteTerms * kCubeLanes + i / kByteTerms] = from[i];
    };
    // In the order of device memory.
    const int64_t together = BlockStride(right_) == kCubeLanes * size ? blocks() : 1;
    for (int64_t block = 0; block < blocks(); block += together) {
      for (int64_t term = 0; term < count; term += group) {
        for (int64_t next = 0; next < together; ++next) copy(block + next, term);
      }
    }
    IssueCopyIn(room_.rows * cube_.l1_terms, box_.size.columns * count, bursts);
  }

  // `first` counts the elements before them in the half of L1.
  void IssueCopyIn(int64_t first, int64_t elements, const Bursts& bursts) {
    const int64_t start = l1_halves_.range().begin + first * SizeOf(cube_.dtype);
    const int64_t bytes = elements * SizeOf(cube_.dtype);
    core_.Issue({.pipe = Pipe::kMte2,
                 .name = "DataCopy",
                 .cycles = core_.cost().Copy(bytes, bursts.count()),
                 .writes = {{start, start + bytes}},
                 .bytes_read = bytes});
  }

  absl::Status IssueLoad(Halves& to, int64_t elements) {
    RETURN_IF_ERROR(to.Next());
    core_.Issue({Pipe::kMte1,
                 "LoadData",
                 CostModel::Load(elements * SizeOf(cube_.dtype)),
                 {l1_halves_.range()},
                 {to.range()}});
    return to.HandOver();
  }

  // `lines` runs of `count` terms, each of `width` elements.
  void LoadData(Memory& from, Memory& to, int64_t lines, int64_t width, int64_t first,
                int64_t count) const {
    for (int64_t line = 0; line < lines; ++line) {
      const eval::Elements run{from.dtype(), from.At((line * cube_.l1_terms + first) * width)};
      eval::Evaluate(Primitive::kCast, to.dtype(), {run}, to.At(line * count * width),
                     count * width);
    }
  }

  // A last fractal's padding takes time, but is not added: a zero could change a zero's sign.
  absl::Status Multiply(int64_t first, int64_t count) {
    const int64_t rows = box_.size.rows;
    LoadData(l1_left_, l0a_, rows, 1, first, count);
    LoadData(l1_right_, l0b_, blocks(), kCubeLanes, first, count);
    for (int64_t block = 0; block < blocks(); ++block) {
      eval::AddProducts(
          {store_.dtype, l0a_.At(0), l0b_.At(block * count * kCubeLanes), rows, count},
          l0c_.At(block * room_.rows * kCubeLanes));
    }
    RETURN_IF_ERROR(IssueLoad(l0a_halves_, rows * count));
    RETURN_IF_ERROR(IssueLoad(l0b_halves_, box_.size.columns * count));
    // Two loads and a multiply-add.
    const int64_t operations = 3 * rows * box_.size.columns * count;
    const int64_t fractals =
        CeilDiv(rows, kFractalSide) * blocks() * CeilDiv(count, FractalTerms(cube_.dtype));
    core_.Issue({.pipe = multiplier_,
                 .name = "Mmad",
                 .cycles = multiplier_ == Pipe::kCube ? CostModel::Cube(fractals)
                                                      : CostModel::Scalar(operations),
                 .reads = {l0a_halves_.range(), l0b_halves_.range()},
                 .writes = {l0c_halves_.range()}});
    return absl::OkStatus();
  }

  void CopyOut() {
    Bursts bursts;
    for (int64_t row = 0; row < box_.size.rows; ++row) {
      std::byte* to = RowOf(store_, row);
      for (int64_t block = 0; block < blocks(); ++block, to += BlockStride(store_)) {
        const int64_t bytes = LanesOf(block) * l0c_.size();
        bursts.Add(to, bytes);
        std::memcpy(to, l0c_.At((block * room_.rows + row) * kCubeLanes), bytes);
      }
    }
    const int64_t bytes = box_.size.elements() * l0c_.size();
    core_.Issue({.pipe = Pipe::kFix,
                 .name = "Fixpipe",
                 .cycles = core_.cost().Copy(bytes, bursts.count()),
                 .reads = {l0c_halves_.range()},
                 .bytes_written = bytes});
  }

  const Launch& launch_;
  const Contraction& sum_;
  const Script::Cube& cube_;
  absl::Span<const Buffer> buffers_;
  Core& core_;
  const Expr& left_;
  const Expr& right_;
  const Expr& store_;
  // A tile, in whole fractals.
  const Launch::Size room_{.rows = RoundUp(launch_.tile.rows, kFractalSide),
                           .columns = RoundUp(launch_.tile.columns, kFractalSide)};
  Memory l1_left_{left_.dtype, room_.rows* cube_.l1_terms};
  Memory l1_right_{right_.dtype, room_.columns* cube_.l1_terms};
  Memory l0a_{store_.dtype, room_.rows* cube_.l0_terms};
  Memory l0b_{store_.dtype, room_.columns* cube_.l0_terms};
  Memory l0c_{store_.dtype, room_.elements()};
  const Pipe multiplier_ = cube_.fallback.empty() ? Pipe::kCube : Pipe::kScalar;
  Halves l1_halves_;
  Halves l0a_halves_;
  Halves l0b_halves_;
  Halves l0c_halves_;
  // The rows of the tile that share their right factor.
  Launch::Box box_;
  // The bytes of a row of the left factor that L1 takes next.
  std::vector<Range> runs_;
};

}  // namespace

absl::Status RunOnCube(const Launch& launch, absl::Span<const Buffer> buffers, Core& core,
                       int64_t begin, int64_t end, absl::FunctionRef<bool()> yield) {
  CubeRunner runner(launch, buffers, core);
  RETURN_IF_ERROR(runner.Init());
  for (int64_t tile = begin; tile < end; ++tile) {
    RETURN_IF_ERROR(runner.RunTile(launch.BoxOf(launch.grid(), tile), yield));
  }
  return absl::OkStatus();
}

}  // namespace opkiln::sim

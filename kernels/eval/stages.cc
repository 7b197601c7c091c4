#include "kernels/eval/stages.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>
#include <vector>

#include "kernels/eval/evaluate.h"
#include "kernels/eval/sweeps.h"

namespace opkiln::eval {
namespace {

using Places = std::vector<int64_t>;

// The element that each index of a loop over `extents` stands for, in a tensor walked by `window`.
Places PlacesOf(const Window& window, const Shape& shape, const Shape& extents) {
  const Shape strides = window.Broadcast(shape, extents.size()).strides;
  Places places(NumElements(extents), window.offset);
  int64_t filled = 1;
  for (size_t axis = extents.size(); axis-- > 0; filled *= extents[axis]) {
    for (int64_t i = filled; i < filled * extents[axis] && !places.empty(); ++i)
      places[i] = places[i - filled] + strides[axis];
  }
  return places;
}

int64_t Int64At(const Buffer& values, size_t index) {
  int64_t value = 0;
  std::memcpy(&value, values.data() + index * sizeof(value), sizeof(value));
  return value;
}

// A tensor as rows × steps × columns, whose steps are the axes from `begin` up to `end`.
struct Sweep {
  Sweep(const Shape& shape, size_t begin, size_t end)
      : rows(NumElements({shape.begin(), shape.begin() + begin})),
        steps(NumElements({shape.begin() + begin, shape.begin() + end})),
        columns(NumElements({shape.begin() + end, shape.end()})) {}

  Terms Row(DType dtype, const Buffer& values, int64_t row) const {
    return {dtype, values.data() + row * steps * columns * SizeOf(dtype), steps, columns, columns};
  }

  int64_t rows;
  int64_t steps;
  int64_t columns;
};

class Evaluation {
 public:
  Evaluation(const Program& program, int id, absl::Span<const Buffer> values, std::byte* out)
      : stages_(program.stages), stage_(stages_[id]), values_(values), out_(out) {}

  std::optional<Fault> Run() const {
    // clang-format off
    switch (stage_.primitive) {
      case Primitive::kCheckIndex: return CheckIndex();
      case Primitive::kScalar:     Fill(stage_.value); break;
      case Primitive::kPosition:   Position(); break;
      case Primitive::kReshape:    Copy(values_[*stage_.source]); break;
      case Primitive::kView:
      case Primitive::kGather:     Pick(values_[*stage_.source], size_, Reach(stage_.shape), out_); break;
      case Primitive::kAssemble:   Assemble(); break;
      case Primitive::kScatter:    Scatter(); break;
      case Primitive::kReduce:     ReduceRuns(); break;
      case Primitive::kScan:       ScanRows(); break;
      case Primitive::kSort:       Sort(); break;
      default:                     Elementwise();
    }
    // clang-format on
    return std::nullopt;
  }

 private:
  static void Pick(const Buffer& from, int64_t size, const Places& places, std::byte* out) {
    for (size_t i = 0; i < places.size(); ++i)
      std::memcpy(out + i * size, from.data() + places[i] * size, size);
  }

  // An operand, broadcast to `extents`.
  Buffer Operand(size_t index, const Shape& extents) const {
    const Stage& operand = stages_[stage_.operands[index]];
    const Buffer& values = values_[stage_.operands[index]];
    if (NumElements(operand.shape) == NumElements(extents)) return values;
    Buffer spread = Buffer::Allocate(NumElements(extents) * SizeOf(operand.dtype));
    Pick(values, SizeOf(operand.dtype),
         PlacesOf(Window::Dense(operand.shape), operand.shape, extents), spread.data());
    return spread;
  }

  // Where the stage's window leads, with its displacement if it has one.
  Places Reach(const Shape& extents) const {
    Places places = PlacesOf(stage_.window, extents, extents);
    if (stage_.operands.empty()) return places;
    const Buffer displacements = Operand(0, extents);
    for (size_t i = 0; i < places.size(); ++i) places[i] += Int64At(displacements, i);
    return places;
  }

  void Copy(const Buffer& from) const { std::memcpy(out_, from.data(), count_ * size_); }

  void Fill(Number value) const {
    StoreNumber(value, stage_.dtype, out_).IgnoreError();
    Duplicate({stage_.dtype, out_}, out_, count_);
  }

  void Position() const {
    const Places places = Reach(stage_.shape);
    const Elements wide{DType::kInt64, reinterpret_cast<const std::byte*>(places.data())};
    Evaluate(Primitive::kCast, stage_.dtype, {wide}, out_, count_);
  }

  void Elementwise() const {
    absl::InlinedVector<Buffer, 3> spread;
    absl::InlinedVector<Elements, 3> operands;
    for (size_t i = 0; i < stage_.operands.size(); ++i) {
      spread.push_back(Operand(i, stage_.shape));
      operands.push_back({stages_[stage_.operands[i]].dtype, spread.back().data()});
    }
    Evaluate(stage_.primitive, stage_.dtype, operands, out_, count_);
  }

  std::optional<Fault> CheckIndex() const {
    const Buffer indices = Operand(0, stage_.shape);
    const int64_t size = Int64At(values_[stage_.operands[1]], 0);
    const bool is_unsigned = stage_.dtype == DType::kUint64;
    for (int64_t i = 0; i < count_; ++i) {
      const int64_t index = Int64At(indices, i);
      const int64_t from_front = index < 0 && !is_unsigned ? index + size : index;
      if (from_front < 0 || from_front >= size) {
        return Fault{index, size, Int64At(values_[stage_.operands[2]], 0), is_unsigned};
      }
      std::memcpy(out_ + i * size_, &from_front, size_);
    }
    return std::nullopt;
  }

  void Assemble() const {
    for (const auto& [id, window] : stage_.pieces) {
      const Places places = PlacesOf(window, stages_[id].shape, stages_[id].shape);
      for (size_t i = 0; i < places.size(); ++i)
        std::memcpy(out_ + places[i] * size_, values_[id].data() + i * size_, size_);
    }
  }

  void Scatter() const {
    Copy(values_[*stage_.source]);
    const Places places = Reach(stages_[stage_.operands[1]].shape);
    for (size_t i = 0; i < places.size(); ++i) {
      const std::byte* update = values_[stage_.operands[1]].data() + i * size_;
      std::byte* element = out_ + places[i] * size_;
      if (stage_.combiner == Primitive::kStore) {
        std::memcpy(element, update, size_);
      } else {
        Join(element, update, 1);
      }
    }
  }

  void Join(std::byte* sums, const std::byte* terms, int64_t count) const {
    Evaluate(stage_.combiner, stage_.dtype, {{stage_.dtype, sums}, {stage_.dtype, terms}}, sums,
             count);
  }

  // Run by run, in the order of the Split pass.
  void ReduceRuns() const {
    Shape shape = stages_[stage_.operands[0]].shape;
    Buffer terms = values_[stage_.operands[0]];
    if (NumElements(shape) <= count_) {
      Fill(IdentityOf(stage_.combiner, stage_.dtype));
      if (NumElements(shape) > 0) Join(out_, terms.data(), count_);
      return;
    }
    while (const std::optional<AxisRun> run = InnermostRun(shape, stage_.axes)) {
      const Sweep sweep(shape, run->begin, run->end);
      const Buffer results = Buffer::Allocate(sweep.rows * sweep.columns * size_);
      for (int64_t row = 0; row < sweep.rows; ++row) {
        Reduce(stage_.combiner, sweep.Row(stage_.dtype, terms, row),
               results.data() + row * sweep.columns * size_);
      }
      terms = results;
      std::fill(shape.begin() + run->begin, shape.begin() + run->end, 1);
    }
    Copy(terms);
  }

  // For a stage that sweeps its first operand along one axis.
  Sweep SweepOfAxis() const {
    size_t axis = 0;
    while (!stage_.axes[axis]) ++axis;
    return {stages_[stage_.operands[0]].shape, axis, axis + 1};
  }

  void ScanRows() const {
    const Sweep sweep = SweepOfAxis();
    const Buffer carry = Buffer::Allocate(2 * sweep.columns * size_);
    for (int64_t row = 0; row < sweep.rows; ++row) {
      Scan(sweep.Row(stage_.dtype, values_[stage_.operands[0]], row), false, carry.data(),
           out_ + row * sweep.steps * sweep.columns * size_);
    }
  }

  void Sort() const {
    const auto [rows, steps, columns] = SweepOfAxis();
    const int64_t kept = count_ / (rows * columns);
    std::vector<std::pair<int64_t, int64_t>> keys(steps);
    for (int64_t line = 0; line < rows * columns; ++line) {
      const int64_t row = line / columns;
      const int64_t column = line % columns;
      for (int64_t i = 0; i < steps; ++i)
        keys[i] = {Int64At(values_[stage_.operands[0]], (row * steps + i) * columns + column), i};
      std::ranges::sort(keys);
      for (int64_t i = 0; i < kept; ++i)
        std::memcpy(out_ + ((row * kept + i) * columns + column) * size_, &keys[i].second, size_);
    }
  }

  const std::vector<Stage>& stages_;
  const Stage& stage_;
  absl::Span<const Buffer> values_;
  std::byte* out_;
  int64_t count_ = NumElements(stage_.shape);
  int64_t size_ = SizeOf(stage_.dtype);
};

}  // namespace

std::optional<AxisRun> InnermostRun(const Shape& shape, AxisSet axes) {
  size_t end = shape.size();
  while (end > 0 && (!axes[end - 1] || shape[end - 1] == 1)) --end;
  if (end == 0) return std::nullopt;
  size_t begin = end - 1;
  while (begin > 0 && (axes[begin - 1] || shape[begin - 1] == 1)) --begin;
  while (shape[begin] == 1) ++begin;
  return AxisRun{begin, end};
}

std::optional<Fault> EvaluateStage(const Program& program, int id, absl::Span<const Buffer> values,
                                   std::byte* out) {
  return Evaluation(program, id, values, out).Run();
}

}  // namespace opkiln::eval

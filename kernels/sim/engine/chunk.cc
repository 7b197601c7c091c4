#include "kernels/sim/engine/chunk.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/eval/evaluate.h"
#include "kernels/eval/sweeps.h"

namespace opkiln::sim {
namespace {

template <typename Body>
void ForEachRun(const Extents& extents, Body body) {
  for (int64_t row = 0; row < extents.rows; ++row) {
    for (int64_t line = 0; line < extents.lines; ++line) body(row, line);
  }
}

// Elements that are `stride` bytes apart.
struct Strided {
  std::byte* data;
  int64_t stride;
};

template <int kSize>
void MoveEach(Strided from, Strided to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(to.data + i * to.stride, from.data + i * from.stride, kSize);
  }
}

void Move(int size, Strided from, Strided to, int64_t count) {
  if (from.stride == size && to.stride == size) {
    std::memcpy(to.data, from.data, count * size);
    return;
  }
  if (size == 1) MoveEach<1>(from, to, count);
  if (size == 2) MoveEach<2>(from, to, count);
  if (size == 4) MoveEach<4>(from, to, count);
  if (size == 8) MoveEach<8>(from, to, count);
}

// Runs that follow each other, in device memory and in the unified buffer, are one piece.
int64_t CountBursts(const Walk& walk, const Extents& valid, const View& view) {
  const int size = SizeOf(view.dtype);
  if (valid.run > 1 && walk.run_stride != size) return valid.rows * valid.lines * valid.run;
  int64_t bursts = 0;
  const std::byte* end = nullptr;
  ForEachRun(valid, [&](int64_t row, int64_t line) {
    if (walk.At(row, line) != end || valid.run != view.room.run) ++bursts;
    end = walk.At(row, line) + valid.run * size;
  });
  return bursts;
}

int64_t IndexAt(const std::byte* run, int64_t i = 0) {
  int64_t index = 0;
  std::memcpy(&index, run + i * sizeof(index), sizeof(index));
  return index;
}

eval::Terms TermsOf(const LoopNest& nest, const Extents& extents, const View& terms, int64_t row) {
  if (VectorsRunAlongSteps(nest.routine.schedule)) {
    return {terms.dtype, terms.Run(row, 0), extents.run};
  }
  return {terms.dtype, terms.Run(row, 0), extents.lines, terms.room.run, terms.room.run};
}

bool IsTimeToYield(int64_t keys) {
  constexpr int64_t kPeriod = 1 << 14;
  return keys % kPeriod == kPeriod - 1;
}

// Leaves the first `kept` of both in their place.
bool MergeLastTwo(Chunk::SortedRuns& runs, int64_t kept, absl::FunctionRef<bool()> yield) {
  const Chunk::SortedRun later = std::move(runs.back());
  runs.pop_back();
  const Chunk::SortedRun earlier = std::exchange(runs.back(), {});
  const int64_t count = std::min(kept, std::ssize(earlier) + std::ssize(later));
  runs.back().reserve(count);
  auto a = earlier.begin();
  auto b = later.begin();
  for (int64_t i = 0; i < count; ++i) {
    if (IsTimeToYield(i) && !yield()) return false;
    runs.back().push_back(b == later.end() || (a != earlier.end() && *a < *b) ? *a++ : *b++);
  }
  return true;
}

}  // namespace

Chunk::Chunk(const LoopNest& nest, const LoopNest::Box& box, int64_t first_step, bool is_last,
             absl::Span<const Buffer> buffers)
    : nest_(nest),
      box_(box),
      first_step_(first_step),
      is_last_(is_last),
      buffers_(buffers),
      extents_(ExtentsOf(nest, box.size)) {}

Extents Chunk::Valid(const View& view) const {
  if (view.axes.is_turned) return {view.room.rows, extents_.run, extents_.lines};
  return {view.room.rows, view.room.lines, view.axes.run ? extents_.run : 1};
}

Walk Chunk::WalkOf(int access) const {
  const LoopNest::Operand& operand = nest_.operands[access];
  const LoopNest::Size& start = box_.start;
  intptr_t address = operand.offset + start.steps * operand.step_stride +
                     start.steps / nest_.tile.steps * operand.segment_stride +
                     start.columns * operand.column_stride;
  if (operand.buffer) address += reinterpret_cast<intptr_t>(buffers_[*operand.buffer].data());

  Walk walk{{}, operand.step_stride, operand.column_stride};
  if (VectorsRunAlongSteps(nest_.routine.schedule)) walk = {{}, 0, operand.step_stride};
  walk.rows.reserve(box_.size.rows);
  const Shape& extents = nest_.row_extents;
  for (int64_t row = start.rows; row < start.rows + box_.size.rows;) {
    intptr_t at = address;
    int64_t rest = row;
    for (size_t axis = extents.size(); axis-- > 0; rest /= extents[axis]) {
      at += rest % extents[axis] * operand.row_strides[axis];
    }
    const int64_t end = std::min(RoundUp(row + 1, extents.back()), start.rows + box_.size.rows);
    for (; row < end; ++row, at += operand.row_strides.back()) walk.rows.push_back(at);
  }
  return walk;
}

int64_t Chunk::CopyIn(int access, const View& to) const {
  Walk walk = WalkOf(access);
  if (to.axes.is_turned) std::swap(walk.line_stride, walk.run_stride);
  const Extents valid = Valid(to);
  const int size = SizeOf(to.dtype);
  if (valid.run < to.room.run) std::memset(to.data, 0, to.bytes());
  ForEachRun(valid, [&](int64_t row, int64_t line) {
    Move(size, {walk.At(row, line), walk.run_stride}, {to.Run(row, line), size}, valid.run);
  });
  return CountBursts(walk, valid, to);
}

int64_t Chunk::CopyOut(int access, const View& from) const {
  const Walk walk = WalkOf(access);
  const Extents valid = Valid(from);
  const int size = SizeOf(from.dtype);
  ForEachRun(valid, [&](int64_t row, int64_t line) {
    Move(size, {from.Run(row, line), size}, {walk.At(row, line), walk.run_stride}, valid.run);
  });
  return CountBursts(walk, valid, from);
}

int64_t Chunk::Gather(int access, const View& displacements, const View& to) const {
  const Walk walk = WalkOf(access);
  const Extents valid = Valid(to);
  const int size = SizeOf(to.dtype);
  const int64_t pieces = displacements.axes.run ? valid.run : 1;
  std::memset(to.data, 0, to.bytes());
  ForEachRun(valid, [&](int64_t row, int64_t line) {
    for (int64_t i = 0; i < pieces; ++i) {
      const int64_t offset = i * walk.run_stride + IndexAt(displacements.Run(row, line), i) * size;
      Move(size, {walk.At(row, line) + offset, walk.run_stride},
           {to.Run(row, line) + i * size, size}, valid.run / pieces);
    }
  });
  return valid.rows * valid.lines * (walk.run_stride == size ? pieces : valid.run);
}

void Chunk::Scatter(int access, Primitive combiner, const View& displacements,
                    const View& updates) const {
  const Walk walk = WalkOf(access);
  const DType dtype = updates.dtype;
  const int size = SizeOf(dtype);
  ForEachRun(extents_, [&](int64_t row, int64_t line) {
    for (int64_t i = 0; i < extents_.run; ++i) {
      std::byte* element = walk.At(row, line) + i * walk.run_stride +
                           IndexAt(displacements.Run(row, line), i) * size;
      const std::byte* update = updates.Run(row, line) + i * size;
      if (combiner == Primitive::kStore) {
        std::memcpy(element, update, size);
      } else {
        eval::Evaluate(combiner, dtype, {{dtype, element}, {dtype, update}}, element, 1);
      }
    }
  });
}

void Chunk::Position(int access, const View& to) const {
  const Walk walk = WalkOf(access);
  ForEachRun(to.room, [&](int64_t row, int64_t line) {
    eval::Count(to.dtype, walk.rows[row] + line * walk.line_stride, walk.run_stride,
                to.Run(row, line), to.room.run);
  });
}

void Chunk::Transpose(const View& from, const View& to) const {
  const int size = SizeOf(to.dtype);
  if (extents_.run < to.room.run) std::memset(to.data, 0, to.bytes());
  ForEachRun(to.room, [&](int64_t row, int64_t line) {
    Move(size, {from.Run(row, 0) + line * size, from.room.run * size}, {to.Run(row, line), size},
         extents_.run);
  });
}

void Chunk::Reduce(Primitive combiner, const View& terms, const View& to) const {
  for (int64_t row = 0; row < extents_.rows; ++row) {
    eval::Reduce(combiner, TermsOf(nest_, extents_, terms, row), to.Run(row, 0));
  }
}

void Chunk::Scan(const View& terms, const View& carry, const View& to) const {
  // Only a tile of one row takes several chunks, so the rows can share the carry.
  for (int64_t row = 0; row < extents_.rows; ++row) {
    eval::Scan(TermsOf(nest_, extents_, terms, row), !is_first(), carry.data, to.Run(row, 0));
  }
}

std::optional<Fault> Chunk::CheckIndex(absl::Span<const View> operands, const View& to) const {
  const View& indices = operands[0];
  const bool is_unsigned = indices.dtype == DType::kUint64;
  const int64_t size = IndexAt(operands[1].data);
  const Extents valid = Valid(to);
  std::optional<Fault> fault;
  std::memset(to.data, 0, to.bytes());
  ForEachRun(valid, [&](int64_t row, int64_t line) {
    for (int64_t i = 0; i < valid.run && !fault; ++i) {
      const int64_t index = IndexAt(indices.Run(row, line), i);
      const int64_t from_front = index < 0 && !is_unsigned ? index + size : index;
      if (from_front < 0 || from_front >= size) {
        fault = {index, size, IndexAt(operands[2].data), is_unsigned};
      }
      std::memcpy(to.Run(row, line) + i * sizeof(index), &from_front, sizeof(index));
    }
  });
  return fault;
}

// A merge sort. Only a tile of one row takes several chunks, so the rows can share the runs.
bool Chunk::Sort(int access, const View& keys, int64_t kept, SortedRuns& runs,
                 absl::FunctionRef<bool()> yield) const {
  const Walk walk = WalkOf(access);
  for (int64_t row = 0; row < extents_.rows; ++row) {
    if (is_first()) runs.clear();
    SortedRun& run = runs.emplace_back();
    for (int64_t i = 0; i < extents_.run; ++i) {
      run.emplace_back(IndexAt(keys.Run(row, 0), i), first_step_ + i);
    }
    if (std::ssize(run) > kept) {
      std::ranges::nth_element(run, run.begin() + kept);
      run.resize(kept);
    }
    std::ranges::sort(run);
    while (runs.size() > 1 && (is_last_ || runs.back().size() >= runs[runs.size() - 2].size())) {
      if (!MergeLastTwo(runs, kept, yield)) return false;
    }
    for (int64_t i = 0; is_last_ && i < kept; ++i) {
      if (IsTimeToYield(i) && !yield()) return false;
      std::memcpy(walk.At(row, 0) + (i - first_step_) * walk.run_stride, &runs[0][i].second,
                  sizeof(int64_t));
    }
  }
  return true;
}

void Broadcast(const View& from, const View& to) {
  if (from.elements() == 1) {
    eval::Duplicate({to.dtype, from.data}, to.data, to.elements());
    return;
  }
  ForEachRun(to.room, [&](int64_t row, int64_t line) {
    if (from.axes.run) {
      std::memcpy(to.Run(row, line), from.Run(row, line), to.room.run * SizeOf(to.dtype));
    } else {
      eval::Duplicate({to.dtype, from.Run(row, line)}, to.Run(row, line), to.room.run);
    }
  });
}

}  // namespace opkiln::sim

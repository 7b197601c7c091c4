// The part of a tile that is in the unified buffer, and what instructions do to its bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "kernels/sim/engine/script.h"

namespace opkiln::sim {

// A tensor of one instruction. A number's data are its bits.
struct View {
  DType dtype = DType::kFloat32;
  std::byte* data = nullptr;
  Axes axes;
  bool is_number = false;
  Extents room;

  int64_t elements() const { return room.rows * room.lines * room.run; }
  int64_t bytes() const { return elements() * SizeOf(dtype); }
  // The start of a run. Along an axis that it lacks, every index is the first.
  std::byte* Run(int64_t row, int64_t line) const {
    const int64_t run = (room.rows > 1 ? row : 0) * room.lines + (room.lines > 1 ? line : 0);
    return data + run * room.run * SizeOf(dtype);
  }
};

// Where one of the launch's operands is in device memory, for one chunk. A position counts from 0.
struct Walk {
  std::vector<intptr_t> rows;
  int64_t line_stride = 0;
  int64_t run_stride = 0;

  std::byte* At(int64_t row, int64_t line) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a position has no buffer to start from.
    return reinterpret_cast<std::byte*>(rows[row] + line * line_stride);
  }
};

class Chunk {
 public:
  // `box` is its own part of the tile, from the tile's `first_step`.
  Chunk(const LoopNest& nest, const LoopNest::Box& box, int64_t first_step, bool is_last,
        absl::Span<const Buffer> buffers);

  const Extents& extents() const { return extents_; }
  bool is_first() const { return first_step_ == 0; }
  bool is_last() const { return is_last_; }
  int64_t first_step() const { return first_step_; }

  // The elements of `view` that are no padding.
  Extents Valid(const View& view) const;
  Walk WalkOf(int access) const;

  // Each gives the count of contiguous pieces that it moved.
  int64_t CopyIn(int access, const View& to) const;
  int64_t CopyOut(int access, const View& from) const;
  int64_t Gather(int access, const View& displacements, const View& to) const;

  void Scatter(int access, Primitive combiner, const View& displacements,
               const View& updates) const;
  void Position(int access, const View& to) const;
  void Transpose(const View& from, const View& to) const;
  void Reduce(Primitive combiner, const View& terms, const View& to) const;
  void Scan(const View& terms, const View& carry, const View& to) const;
  std::optional<Fault> CheckIndex(absl::Span<const View> operands, const View& to) const;

  // Runs of keys with their steps, which hold a row's best so far from one chunk to the next.
  using SortedRun = std::vector<std::pair<int64_t, int64_t>>;
  using SortedRuns = std::vector<SortedRun>;
  // A long merge calls `yield` as it goes. Both give false to stop.
  bool Sort(int access, const View& keys, int64_t kept, SortedRuns& runs,
            absl::FunctionRef<bool()> yield) const;

 private:
  const LoopNest& nest_;
  LoopNest::Box box_;
  int64_t first_step_;
  bool is_last_;
  absl::Span<const Buffer> buffers_;
  Extents extents_;
};

void Broadcast(const View& from, const View& to);

}  // namespace opkiln::sim

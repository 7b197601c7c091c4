#include "kernels/sim/ascendc/effects.h"

#include <algorithm>
#include <cstring>

#include "kernels/eval/evaluate.h"
#include "kernels/tensor/status.h"

namespace opkiln::sim {
namespace {

using Ranges = absl::InlinedVector<Range, 4>;

void AddRange(Range range, Ranges& ranges) {
  if (range.size() == 0) return;
  if (ranges.empty() || range.begin < ranges.back().begin || range.begin > ranges.back().end) {
    ranges.push_back(range);
  } else {
    ranges.back().end = std::max(ranges.back().end, range.end);
  }
}

// Strides and fractals leave many pieces, which often lie side by side.
Ranges Joined(Ranges ranges) {
  if (ranges.size() < 2) return ranges;
  std::ranges::sort(ranges, {}, &Range::begin);
  Ranges joined;
  for (const Range& range : ranges) AddRange(range, joined);
  return joined;
}

}  // namespace

absl::StatusOr<DeviceMemory::Place> Effects::FindGlobal(abi::Global place, int64_t offset,
                                                        int64_t bytes) {
  place.offset += offset;
  ASSIGN_OR_RETURN(const DeviceMemory::Place found,
                   device_.Find(core_.site(), call_, place, bytes));
  if (std::exchange(burst_end_, found.range.end) != found.range.begin) ++bursts_;
  return found;
}

absl::StatusOr<Range> Effects::Read(const abi::Place& place, int64_t offset, int64_t bytes,
                                    Data& into) {
  if (place.is_global) {
    ASSIGN_OR_RETURN(const DeviceMemory::Place found, FindGlobal(place.global, offset, bytes));
    device_.Read(core_, core_.NextAccess(pipe_, call_, Access::Mode::kRead), found, into);
    bytes_read_ += bytes;
    return Range();
  }
  ASSIGN_OR_RETURN(const Range range,
                   core_.Locate(call_, "reads", TensorAt(place.local, 0).Slice(offset, bytes)));
  AddRange(range, reads_);
  into.Append(core_.memory().data(range.begin), bytes);
  if (!core_.memory().IsAll(range, kWritten)) MarkDoubts(range, into);
  return range;
}

void Effects::MarkDoubts(Range range, Data& into) {
  const LocalMemory& memory = core_.memory();
  const absl::Span<const Mark> marks = memory.marks(range);
  Mark doubt = kUnwritten;
  for (const auto* run = marks.begin(); run != marks.end();) {
    const auto* const end = std::find_if(run, marks.end(), [&](Mark mark) { return mark != *run; });
    if (*run == kUnwritten && doubt == kUnwritten) {
      // Running on past a ragged tail is usual, but reading a buffer that nothing has written is
      // not.
      const bool warns =
          pipe_ == Pipe::kScalar ||
          (end - run == range.size() && memory.IsAll(memory.Around(range.begin).range, kUnwritten));
      doubt = core_.findings().Doubt(core_.UnwrittenRead(call_, range), warns);
    }
    into.SetMark(into.size() - (marks.end() - run), end - run, *run == kUnwritten ? doubt : *run);
    run = end;
  }
}

absl::StatusOr<Range> Effects::Write(const abi::Place& place, int64_t offset, int64_t bytes,
                                     const Data& from, int64_t from_offset) {
  if (place.is_global) {
    ASSIGN_OR_RETURN(const DeviceMemory::Place found, FindGlobal(place.global, offset, bytes));
    bytes_written_ += bytes;
    if (atomic_) {
      RETURN_IF_ERROR(WriteAtomically(found, from, from_offset));
    } else {
      device_.Write(core_, core_.NextAccess(pipe_, call_, Access::Mode::kWrite), found, from,
                    from_offset);
    }
    return Range();
  }
  ASSIGN_OR_RETURN(const Range range,
                   core_.Locate(call_, "writes", TensorAt(place.local, 0).Slice(offset, bytes)));
  AddRange(range, writes_);
  std::memcpy(core_.memory().data(range.begin), from.data() + from_offset, bytes);
  const absl::Span<Mark> marks = core_.memory().NewMarks(range);
  if (from.is_sure()) {
    std::ranges::fill(marks, kWritten);
  } else {
    std::ranges::copy(from.marks().subspan(from_offset, bytes), marks.begin());
  }
  return range;
}

absl::Status Effects::WriteAtomically(const DeviceMemory::Place& place, const Data& from,
                                      int64_t from_offset) {
  const DType dtype = atomic_->dtype;
  const int64_t bytes = place.range.size();
  if (place.range.begin % SizeOf(dtype) != 0 || bytes % SizeOf(dtype) != 0) {
    return Mistake(core_.site(), "an atomic ", call_, " must move whole, aligned elements of ",
                   Name(dtype));
  }
  Data terms;
  terms.Append(from, from_offset, bytes);
  Use(terms);
  const Data present = device_.Peek(place);
  if (present.WorstOf(0, bytes) == kUnwritten) {
    core_.Report(Finding::Kind::kUninitialised, call_,
                 " combines with uninitialised device memory: an atomic copy needs a value there,"
                 R"( from the kernel or from "initial" in OP.json)");
  } else {
    Use(present);
  }
  Data combined(bytes);
  eval::Evaluate(atomic_->combiner, dtype, {{dtype, present.data()}, {dtype, terms.data()}},
                 combined.data(), bytes / SizeOf(dtype));
  device_.Write(core_, core_.NextAccess(pipe_, call_, Access::Mode::kAtomic), place, combined, 0);
  return absl::OkStatus();
}

void Effects::CheckAligned(absl::string_view role, const abi::Place& place) {
  if (!place.is_global) core_.CheckAligned(call_, role, TensorAt(place.local, 0));
}

void Effects::Use(const Data& data) {
  const Mark mark = data.WorstOf(0, data.size());
  if (mark > kWritten) core_.findings().Confirm(mark, call_, core_.site());
}

int64_t Effects::CopyCycles(int64_t bytes) const {
  if (bursts_ > 0) return core_.cost().Copy(bytes_read_ + bytes_written_, bursts_);
  return pipe_ == Pipe::kVector ? CostModel::Vector(bytes) : CostModel::Load(bytes);
}

void Effects::Issue(int64_t cycles) {
  core_.Issue({pipe_, call_, cycles, Joined(std::move(reads_)), Joined(std::move(writes_)),
               bytes_read_, bytes_written_});
}

}  // namespace opkiln::sim

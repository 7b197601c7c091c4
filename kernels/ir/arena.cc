#include "kernels/ir/arena.h"

#include "kernels/tensor/shape.h"

namespace opkiln {

int64_t Arena::Take(int64_t bytes) {
  bytes = RoundUp(bytes, kAlignment);
  const auto best = by_size_.lower_bound({bytes, 0});
  if (best == by_size_.end()) return std::exchange(end_, end_ + bytes);
  const auto [size, offset] = *best;
  EraseGap(by_offset_.find(offset));
  if (size > bytes) AddGap(offset + bytes, size - bytes);
  return offset;
}

void Arena::Free(int64_t offset, int64_t bytes) {
  bytes = RoundUp(bytes, kAlignment);
  if (const auto next = by_offset_.find(offset + bytes); next != by_offset_.end()) {
    bytes += EraseGap(next);
  }
  if (const auto next = by_offset_.lower_bound(offset); next != by_offset_.begin()) {
    if (const auto last = std::prev(next); last->first + last->second == offset) {
      offset = last->first;
      bytes += EraseGap(last);
    }
  }
  if (offset + bytes == end_) {
    end_ = offset;
  } else {
    AddGap(offset, bytes);
  }
}

void Arena::AddGap(int64_t offset, int64_t bytes) {
  by_offset_.emplace(offset, bytes);
  by_size_.emplace(bytes, offset);
}

int64_t Arena::EraseGap(Gaps::iterator gap) {
  const auto [offset, bytes] = *gap;
  by_offset_.erase(gap);
  by_size_.erase({bytes, offset});
  return bytes;
}

}  // namespace opkiln

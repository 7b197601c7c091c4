// Places buffers in one block of memory.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>

namespace opkiln {

// A best-fit allocator of offsets, whose end moves up when no gap is large enough.
class Arena {
 public:
  static constexpr int64_t kAlignment = 64;

  int64_t Take(int64_t bytes);
  void Free(int64_t offset, int64_t bytes);

 private:
  using Gaps = std::map<int64_t, int64_t>;

  void AddGap(int64_t offset, int64_t bytes);
  // Gives the gap's size.
  int64_t EraseGap(Gaps::iterator gap);

  Gaps by_offset_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t end_ = 0;
};

}  // namespace opkiln

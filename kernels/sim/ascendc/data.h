#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "kernels/sim/findings.h"

namespace opkiln::sim {

// Bytes on their way through an instruction, with their marks.
class Data {
 public:
  Data() = default;
  // Zeros that count as written.
  explicit Data(int64_t size) : bytes_(size, '\0') {}

  std::byte* data() { return reinterpret_cast<std::byte*>(bytes_.data()); }
  const std::byte* data() const { return reinterpret_cast<const std::byte*>(bytes_.data()); }
  int64_t size() const { return std::ssize(bytes_); }

  void Append(const void* bytes, int64_t count) {
    bytes_.append(static_cast<const char*>(bytes), count);
    if (!marks_.empty()) marks_.resize(bytes_.size(), kWritten);
  }
  void Append(const Data& other, int64_t offset, int64_t count) {
    Append(other.data() + offset, count);
    for (int64_t i = 0; !other.is_sure() && i < count; ++i) {
      SetMark(size() - count + i, 1, other.marks_[offset + i]);
    }
  }

  // Whether every byte is known to count as written. That is the usual case, which keeps no marks.
  bool is_sure() const { return marks_.empty(); }
  // Only if it is not sure.
  absl::Span<const Mark> marks() const { return marks_; }
  // The first of these bytes' marks that is not kWritten, if there is one.
  Mark WorstOf(int64_t offset, int64_t count) const {
    if (is_sure()) return kWritten;
    const auto end = marks_.begin() + offset + count;
    const auto found = std::find_if(end - count, end, [](Mark mark) { return mark != kWritten; });
    return found == end ? kWritten : *found;
  }
  // kWritten leaves the bytes' marks as they are.
  void SetMark(int64_t offset, int64_t count, Mark mark) {
    if (mark == kWritten || count <= 0) return;
    marks_.resize(bytes_.size(), kWritten);
    std::fill_n(marks_.begin() + offset, count, mark);
  }
  // Each of `count` elements gets the doubts of the source's element at its index.
  void Inherit(const Data& source, int64_t count) {
    if (source.is_sure() || count == 0) return;
    const int64_t from = source.size() / count;
    const int64_t to = size() / count;
    for (int64_t i = 0; i < count; ++i) SetMark(i * to, to, source.WorstOf(i * from, from));
  }

 private:
  std::string bytes_;
  std::vector<Mark> marks_;
};

}  // namespace opkiln::sim

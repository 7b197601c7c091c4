// Bytes with shared ownership.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>

namespace opkiln {

// A run of bytes that lives as long as any copy or slice of it. Copies share the bytes.
class Buffer {
 public:
  Buffer() = default;

  // `owner` keeps `data` alive. With no owner, the caller must.
  Buffer(std::shared_ptr<const void> owner, void* data, int64_t size)
      : owner_(std::move(owner)), data_(static_cast<std::byte*>(data)), size_(size) {}

  // Uninitialised bytes that start on a cache line.
  static Buffer Allocate(int64_t size);

  // Takes over the string's bytes without a copy.
  static Buffer FromString(std::string bytes);

  std::byte* data() const { return data_; }
  int64_t size() const { return size_; }
  Buffer Slice(int64_t offset, int64_t size) const { return {owner_, data_ + offset, size}; }

 private:
  std::shared_ptr<const void> owner_;
  std::byte* data_ = nullptr;
  int64_t size_ = 0;
};

inline bool Overlap(const Buffer& a, const Buffer& b) {
  const std::less<> is_before;
  return is_before(a.data(), b.data() + b.size()) && is_before(b.data(), a.data() + a.size());
}

}  // namespace opkiln

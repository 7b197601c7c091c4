// A stable sort for host operators, which takes linear time and passes checkpoints.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/ops/host/host_arrays.h"

namespace opkiln {

struct KeyedIndex {
  int64_t key;
  int64_t index;
};

// Reads a tensor's elements as integers of the same order. The two zeros have one key, and all NaNs
// have the greatest. The tensor must outlive it.
class OrderKeys {
 public:
  explicit OrderKeys(const RunTensor& tensor);

  int64_t operator[](int64_t index) const;

 private:
  template <typename T>
  T Load(int64_t index) const {
    return reinterpret_cast<const T*>(data_)[index];
  }
  template <typename Bits>
  int64_t OfFloat(int64_t index, int64_t infinity) const;

  const std::byte* data_;
  DType dtype_;
};

absl::Status SortByKey(HostArguments& in, Pacer& pacer, std::span<KeyedIndex> items);

}  // namespace opkiln

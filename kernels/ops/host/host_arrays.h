// For host operators that loop over the elements of tensors themselves.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include "kernels/ops/host_arguments.h"
#include "kernels/tensor/status.h"

namespace opkiln {

template <typename T>
std::span<T> ElementsOf(const RunTensor& tensor) {
  return {reinterpret_cast<T*>(tensor.contents.data()), tensor.desc.bytes() / sizeof(T)};
}

// An uninitialised array that counts as device memory.
template <typename T>
class ScratchArray : public std::span<T> {
 public:
  static absl::StatusOr<ScratchArray> Create(HostArguments& in, int64_t size) {
    ASSIGN_OR_RETURN(RunTensor memory, in.Allocate({DType::kUint8, {size, int64_t{sizeof(T)}}}));
    return ScratchArray(std::move(memory));
  }

 private:
  explicit ScratchArray(RunTensor memory)
      : std::span<T>(ElementsOf<T>(memory)), memory_(std::move(memory.contents)) {}

  Buffer memory_;
};

// Counts the work of loops, and passes a checkpoint after each stretch of it. A unit of work is
// about one access to memory, so a stretch takes under a millisecond even if each misses the cache.
class Pacer {
 public:
  explicit Pacer(HostArguments& in) : in_(in) {}

  absl::Status Count(int64_t work = 1) {
    work_ += work;
    if (work_ < kStretch) return absl::OkStatus();
    work_ = 0;
    return in_.Checkpoint();
  }

  // Calls `body` with each index from 0 up to `count`. Each call is one unit of work.
  template <typename Body>
  absl::Status For(int64_t count, Body body) {
    for (int64_t begin = 0; begin < count; begin += kStretch) {
      const int64_t end = std::min(begin + kStretch, count);
      for (int64_t i = begin; i < end; ++i) body(i);
      RETURN_IF_ERROR(Count(end - begin));
    }
    return absl::OkStatus();
  }

 private:
  static constexpr int64_t kStretch = 4096;

  HostArguments& in_;
  int64_t work_ = 0;
};

// The first output of a compiled operator.
inline absl::StatusOr<RunTensor> CallForOne(HostArguments& in, absl::string_view op,
                                            RunValues inputs, Attributes attributes = {}) {
  ASSIGN_OR_RETURN(std::vector<RunTensor> results,
                   in.Call(op, std::move(inputs), std::move(attributes)));
  return std::move(results.front());
}

inline absl::StatusOr<RunTensor> CastTensor(HostArguments& in, RunTensor x, DType dtype) {
  if (x.desc.dtype == dtype) return x;
  return CallForOne(in, "Cast", {std::move(x)}, {{"to", std::string(Name(dtype))}});
}

// The same contents, in another shape of as many elements.
inline RunTensor WithShape(const RunTensor& x, Shape shape) {
  return {{x.desc.dtype, std::move(shape)}, x.contents};
}

}  // namespace opkiln

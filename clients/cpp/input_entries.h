// A call's inputs as the wire lists them.
#pragma once

#include <algorithm>
#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "kernels/tensor/byte_size.h"
#include "opkiln/call.h"

namespace opkiln::inline client {

// Inputs up to this size travel inside the header, where those that decide a shape must be. Such an
// input has up to 4096 values.
inline constexpr int64_t kLargestInputInHeader = 4096 * sizeof(int64_t);

struct InputEntry {
  // Null for an omitted input or an empty optional.
  const Tensor* tensor = nullptr;
  // The size of the contents that the call sends, and whether they are too large for its header.
  int64_t bytes = 0;
  bool is_large = false;
};

// A sequence is one entry, followed by an entry for each of its tensors. They point into `call`.
inline absl::InlinedVector<InputEntry, 4> InputEntriesOf(const Call& call) {
  absl::InlinedVector<InputEntry, 4> entries;
  const auto add = [&](const Tensor& tensor, int64_t most_in_header) {
    const bool has_contents = tensor.kind == Tensor::Kind::kTensor && tensor.handle.empty();
    const int64_t bytes = has_contents ? tensor.data.size() : 0;
    entries.push_back({&tensor, bytes, bytes > most_in_header});
  };
  for (const std::optional<Tensor>& input : call.inputs) {
    if (!input || input->kind == Tensor::Kind::kNone) {
      entries.emplace_back();
      continue;
    }
    add(*input, kLargestInputInHeader);
    if (input->kind != Tensor::Kind::kSequence) continue;
    // A sequence decides no shape, and may be too long for one message.
    for (const Tensor& item : input->items) {
      add(item, std::min(kLargestInputInHeader, kMiB / std::ssize(input->items)));
    }
  }
  return entries;
}

// Whether an output's buffer holds any of the call's inputs.
inline bool WritesOverInput(const Call& call) {
  if (call.output_buffers.empty()) return false;
  return std::ranges::any_of(InputEntriesOf(call), [&](const InputEntry& input) {
    return input.bytes > 0 && std::ranges::any_of(call.output_buffers, [&](const Buffer& output) {
             return Overlap(output, input.tensor->data);
           });
  });
}

}  // namespace opkiln::inline client

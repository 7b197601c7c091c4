#include "clients/cpp/input_chunker.h"

#include <algorithm>
#include <utility>

#include "clients/cpp/input_entries.h"

namespace opkiln::inline client {
namespace {

// Cutting at multiples of this many elements keeps the server's copies aligned.
constexpr int64_t kCutElements = 64;
// More inputs in one frame would leave each only a sliver of it.
constexpr size_t kMostInterleaved = 64;

}  // namespace

InputChunker::InputChunker(const Call& call) {
  const auto entries = InputEntriesOf(call);
  for (uint32_t index = 0; index < entries.size(); ++index) {
    if (!entries[index].is_large) continue;
    const Tensor& input = *entries[index].tensor;
    inputs_.push_back({index, input.desc.elements(), SizeOf(input.desc.dtype), input.data});
    bytes_left_ += input.data.size();
  }
  std::ranges::sort(inputs_, {},
                    [](const Input& one) { return std::pair(one.elements, one.index); });
}

void InputChunker::Skip(uint32_t index) {
  auto* const skipped = std::ranges::find(inputs_, index, &Input::index);
  bytes_left_ -= skipped->data.size();
  inputs_.erase(skipped);
}

void InputChunker::CopyInputs() {
  for (Input& input : inputs_) {
    Buffer copy = Buffer::Allocate(input.data.size());
    std::copy_n(input.data.data(), copy.size(), copy.data());
    input.data = std::move(copy);
  }
}

void InputChunker::FillFrame(
    absl::FunctionRef<void(uint32_t index, int64_t offset, const Buffer&)> add_chunk) {
  int64_t room = wire::kFrameBytes;
  while (!done() && room > 0) {
    const int64_t elements = inputs_[next_].elements;
    const auto candidates = absl::MakeSpan(inputs_).subspan(next_, kMostInterleaved);
    const auto group = std::ranges::equal_range(candidates, elements, {}, &Input::elements);
    int64_t element_bytes = 0;
    for (const Input& input : group) element_bytes += input.element_bytes;

    // At least one cut, so that any number of inputs makes progress.
    const int64_t fitting =
        std::max<int64_t>(room / element_bytes / kCutElements, 1) * kCutElements;
    const int64_t count = std::min(elements - elements_sent_, fitting);
    for (const Input& input : group) {
      const int64_t offset = elements_sent_ * input.element_bytes;
      add_chunk(input.index, offset, input.data.Slice(offset, count * input.element_bytes));
    }
    room -= count * element_bytes;
    bytes_left_ -= count * element_bytes;
    elements_sent_ += count;
    if (elements_sent_ < elements) return;
    next_ += group.size();
    elements_sent_ = 0;
  }
}

}  // namespace opkiln::inline client

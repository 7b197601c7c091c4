#include "clients/cpp/shared_call.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "clients/cpp/input_entries.h"
#include "clients/cpp/messages.h"

namespace opkiln::inline client {

SharedCall::~SharedCall() {
  if (destinations_.empty()) return;
  for (const auto& [output, place] : destinations_) heap_->Retire(place);
  for (const Buffer& buffer : callers_buffers_) heap_->Withdraw(buffer);
}

bool SharedCall::Find(const Tensor& tensor, v1::Tensor& message) const {
  const bool is_aligned =
      reinterpret_cast<uintptr_t>(tensor.data.data()) % SizeOf(tensor.desc.dtype) == 0;
  if (is_aligned && heap_->Find(tensor.data, *message.mutable_shared())) return true;
  message.clear_shared();
  return false;
}

void SharedCall::Open(const Call& call, v1::StreamRequest& message, InputChunker& chunker) {
  const auto entries = InputEntriesOf(call);
  for (int i = 0; i < std::ssize(entries); ++i) {
    if (!entries[i].is_large) continue;
    v1::Tensor& input = *message.mutable_header()->mutable_inputs(i);
    if (Find(*entries[i].tensor, input)) {
      chunker.Skip(i);
    } else if (entries[i].bytes <= wire::kLargestUnsharedBytes) {
      continue;
    } else if (std::optional<Buffer> place = heap_->Allocate(entries[i].bytes, deadline_)) {
      heap_->Find(*place, *input.mutable_shared());
      input.mutable_shared()->set_pending(true);
      staged_inputs_.emplace(i, *std::move(place));
    }
  }
  callers_buffers_ = call.output_buffers;
  // Only the first output's entry is known already, since any before a later one may be a sequence.
  const Buffer first = call.output_buffers.empty() ? Buffer() : call.output_buffers.front();
  if (first.size() <= wire::kLargestUnsharedBytes) return;
  if (heap_->Find(first, *message.add_destinations()->mutable_shared())) {
    destinations_.emplace(0, first);
  } else {
    message.clear_destinations();
  }
}

bool SharedCall::Stage(uint32_t input, int64_t offset, const Buffer& bytes,
                       v1::StreamRequest& message) {
  const auto found = staged_inputs_.find(input);
  if (found == staged_inputs_.end()) return false;
  std::memcpy(found->second.data() + offset, bytes.data(), bytes.size());
  v1::Filled& filled = *message.add_filled();
  filled.set_tensor(input);
  filled.set_offset(offset);
  filled.set_size(bytes.size());
  return true;
}

absl::StatusOr<Tensor> SharedCall::Allocate(TensorDesc desc) const {
  return heap_->AllocateTensor(std::move(desc), deadline_);
}

void SharedCall::AddDestinations(const std::vector<Tensor>& outputs, v1::StreamRequest& message) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    v1::Tensor& destination = *message.add_destinations();
    const Buffer& data = outputs[i].data;
    if (data.size() <= wire::kLargestUnsharedBytes) continue;
    if (Find(outputs[i], destination)) {
      destinations_.emplace(i, data);
    } else if (std::optional<Buffer> place = heap_->Allocate(data.size(), deadline_)) {
      heap_->Find(*place, *destination.mutable_shared());
      destinations_.emplace(i, *std::move(place));
    }
  }
}

absl::Status SharedCall::TakeOutput(size_t index, const Buffer& data) const {
  const auto [first, end] = destinations_.equal_range(index);
  if (first == end || std::prev(end)->second.size() < data.size()) {
    return BadAnswer(absl::StrCat("output ", index, " is in a destination that it does not have"));
  }
  const Buffer& place = std::prev(end)->second;
  if (place.data() != data.data()) std::copy_n(place.data(), data.size(), data.data());
  return absl::OkStatus();
}

}  // namespace opkiln::inline client

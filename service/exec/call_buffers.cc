#include "service/exec/call_buffers.h"

#include <algorithm>
#include <utility>

#include "kernels/tensor/status.h"

namespace opkiln {

absl::StatusOr<CallBuffers> CallBuffers::Create(
    const std::vector<std::optional<Graph::Input>>& inputs, BufferPool& pool,
    absl::Span<const CallSpec::Input> given) {
  CallBuffers result;
  result.inputs_ = inputs.size();
  // Most calls add only one output.
  result.buffers_.reserve(inputs.size() + 1);
  result.filled_.reserve(inputs.size() + 1);
  for (const std::optional<Graph::Input>& input : inputs) {
    if (const size_t i = result.buffers_.size(); i < given.size() && given[i].shared) {
      const SharedInput& shared = *given[i].shared;
      const int64_t missing = shared.is_pending ? shared.bytes.size() : 0;
      result.missing_bytes_ += missing;
      result.filled_.push_back(shared.bytes.size() - missing);
      result.buffers_.push_back(shared.bytes);
      continue;
    }
    Buffer buffer = input ? input->contents.value_or(Buffer()) : Buffer();
    result.filled_.push_back(buffer.size());
    if (input && !input->contents) {
      ASSIGN_OR_RETURN(buffer, pool.Allocate(input->desc.bytes()));
      result.missing_bytes_ += buffer.size();
      result.chunked_.push_back(static_cast<int>(result.buffers_.size()));
    }
    result.buffers_.push_back(std::move(buffer));
  }
  return result;
}

void CallBuffers::AddInputs(const std::vector<std::optional<Graph::Input>>& inputs) {
  inputs_ = inputs.size();
  KeepOnlyInputs();
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (inputs[i] && inputs[i]->contents) ReplaceInput(i, *inputs[i]->contents);
  }
}

absl::StatusOr<std::byte*> CallBuffers::Extend(uint32_t input, uint64_t offset, int64_t size) {
  if (input >= inputs_) {
    return InvalidArgument("a chunk is for input ", input, ", but the call has ", inputs_,
                           " inputs");
  }
  const Buffer& buffer = buffers_[input];
  if (std::cmp_not_equal(offset, filled_[input])) {
    return InvalidArgument("a chunk of input ", input, " has offset ", offset, ", but ",
                           filled_[input], " of its ", buffer.size(), " bytes have come");
  }
  if (size > buffer.size() - filled_[input]) {
    return InvalidArgument("a chunk takes input ", input, " to ", filled_[input] + size,
                           " bytes, but it has ", buffer.size());
  }
  filled_[input] += size;
  missing_bytes_ -= size;
  return buffer.data() + offset;
}

absl::Status CallBuffers::CheckInputsComplete() const {
  for (int i : chunked_) {
    if (filled_[i] == buffers_[i].size()) continue;
    return InvalidArgument("input ", i, " needs ", buffers_[i].size(), " bytes, but only ",
                           filled_[i], " came");
  }
  return absl::OkStatus();
}

void CallBuffers::ReplaceInput(int input, Buffer buffer) {
  filled_[input] = buffer.size();
  buffers_[input] = std::move(buffer);
}

void CallBuffers::PlaceOutput(int buffer, Buffer place) {
  if (buffer >= std::ssize(buffers_)) buffers_.resize(buffer + 1);
  buffers_[buffer] = std::move(place);
}

absl::Status CallBuffers::AllocateRest(const Executable& executable, BufferPool& pool,
                                       absl::Span<const Buffer> prepared) {
  const BufferAssignment& memory = *executable.memory;
  buffers_.resize(memory.buffers.size());
  filled_.resize(memory.buffers.size());
  for (int donor : executable.donors) {
    Buffer& result = buffers_[memory.outputs.front().buffer];
    if (result.size() == 0 && std::ranges::count(chunked_, donor) > 0) result = buffers_[donor];
  }
  absl::Status status;
  const auto allocate = [&](int64_t bytes) {
    absl::StatusOr<Buffer> buffer = pool.Allocate(bytes);
    status.Update(buffer.status());
    return std::move(buffer).value_or(Buffer());
  };
  AddBuffers(memory, buffers_, allocate, prepared);
  return status;
}

void CallBuffers::KeepOnlyInputs() {
  buffers_.resize(inputs_);
  filled_.resize(inputs_);
}

int CallBuffers::AddFilled(Buffer buffer) {
  filled_.push_back(buffer.size());
  buffers_.push_back(std::move(buffer));
  return static_cast<int>(buffers_.size()) - 1;
}

Buffer CallBuffers::FinalPart(int buffer) const {
  return filled_[buffer] == 0 ? Buffer() : buffers_[buffer].Slice(0, filled_[buffer]);
}

}  // namespace opkiln

#include "service/exec/flow_results.h"

#include <utility>

#include "absl/container/flat_hash_map.h"
#include "kernels/tensor/status.h"
#include "service/request/checks.h"

namespace opkiln {

absl::StatusOr<FlowResults> LayOutResults(const RunValues& results, CallBuffers& buffers) {
  int64_t entries = std::ssize(results);
  for (const RunValue& result : results) {
    if (const auto* sequence = std::get_if<Sequence>(&result))
      entries += std::ssize((*sequence)->tensors);
  }
  RETURN_IF_ERROR(CheckLimit("the result", entries, kMostTensorsOfCall, "tensors"));

  // A call may discard a buffer's pages, so it must see which outputs share one, or are an input.
  absl::flat_hash_map<std::pair<const std::byte*, int64_t>, int> numbers;
  for (const Buffer& input : buffers.all()) {
    numbers.try_emplace({input.data(), input.size()}, &input - buffers.all().data());
  }
  BufferAssignment memory;
  const auto add = [&](const RunTensor& tensor) {
    const auto [number, is_new] =
        numbers.try_emplace({tensor.contents.data(), tensor.contents.size()});
    if (is_new) number->second = buffers.AddFilled(tensor.contents);
    memory.outputs.push_back({tensor.desc, number->second});
  };
  OutputMarks marks;
  for (const RunValue& result : results) {
    if (const auto* tensor = std::get_if<RunTensor>(&result)) {
      add(*tensor);
      continue;
    }
    std::optional<int64_t>& length = marks[memory.outputs.size()];
    add({{DType::kBool, {0}}});
    if (const auto* sequence = std::get_if<Sequence>(&result)) {
      length = std::ssize((*sequence)->tensors);
      for (const RunTensor& tensor : (*sequence)->tensors) add(tensor);
    }
  }
  memory.inputs = static_cast<int>(buffers.all().size());
  Executable executable{std::make_shared<const BufferAssignment>(std::move(memory))};
  return FlowResults{std::make_shared<const Executable>(std::move(executable)), std::move(marks)};
}

}  // namespace opkiln

#include "service/exec/shared_tensors.h"

#include <algorithm>

#include "kernels/tensor/status.h"

namespace opkiln {

SharedTensors::SharedTensors(const CallSpec& spec, const PlanRequest& request)
    : keeps_outputs_(spec.keep || spec.step),
      carried_outputs_(request.carries.size()),
      is_compiled_(request.engine == Engine::kJit) {
  for (int i = 0; i < std::ssize(spec.inputs); ++i) {
    const CallSpec::Input& input = spec.inputs[i];
    if (!input.shared) continue;
    const bool is_planned_for = !input.shared->view || request.views.contains(i);
    inputs_.push_back({i, *input.desc, *input.shared, is_planned_for && is_compiled_});
  }
}

bool SharedTensors::IsInput(uint32_t input) const {
  return std::ranges::binary_search(inputs_, int64_t{input}, {}, &Input::index);
}

bool SharedTensors::MustCopy(const Input& input, const Executable& executable) const {
  if (!input.is_readable || executable.flow) return true;
  // An output that only renames it would stay resident, or could be overwritten as it is copied.
  const auto& outputs = executable.memory->outputs;
  if (std::ranges::count(outputs, input.index, &BufferAssignment::Output::buffer) == 0)
    return false;
  return keeps_outputs_ || std::ranges::any_of(*destinations_, [&](const Buffer& place) {
           return Overlap(place, input.shared.bytes);
         });
}

bool SharedTensors::MustCopyInputs(const Executable& executable) const {
  return std::ranges::any_of(inputs_,
                             [&](const Input& input) { return MustCopy(input, executable); });
}

absl::Status SharedTensors::CopyInputs(const Executable& executable, CallBuffers& buffers,
                                       BufferPool& pool) {
  std::vector<Input> left;
  for (Input& input : inputs_) {
    if (!MustCopy(input, executable)) {
      left.push_back(std::move(input));
      continue;
    }
    // A plan that reads through the view expects the bytes as they lie.
    const bool stays_view = input.shared.view && input.is_readable && !executable.flow;
    const TensorDesc desc =
        stays_view ? TensorDesc{DType::kUint8, {input.shared.bytes.size()}} : input.desc;
    ASSIGN_OR_RETURN(const Buffer copy, pool.Allocate(desc.bytes()));
    copies_.Add(desc, input.shared.bytes, stays_view ? std::nullopt : input.shared.view, copy);
    buffers.ReplaceInput(input.index, copy);
  }
  inputs_ = std::move(left);
  return absl::OkStatus();
}

void SharedTensors::PlaceOutputs(const Executable& executable, CallBuffers& buffers) const {
  // The simulator and plugins may read an output back, which the client could have changed.
  if (!is_compiled_) return;
  const BufferAssignment& memory = *executable.memory;
  for (size_t i = 0; i < memory.outputs.size(); ++i) {
    const int buffer = memory.outputs[i].buffer;
    if (!HasDestination(i) || buffer < memory.inputs) continue;
    const auto carried = absl::MakeSpan(memory.outputs).last(carried_outputs_);
    if (std::ranges::count(carried, buffer, &BufferAssignment::Output::buffer) > 0) continue;
    const Buffer& place = (*destinations_)[i];
    const auto is_spoilt = [&](const Input& input) {
      const bool is_in_step = !input.shared.view && input.shared.bytes.data() == place.data() &&
                              std::ranges::count(executable.donors, input.index) > 0;
      return Overlap(place, input.shared.bytes) && !is_in_step;
    };
    if (std::ranges::none_of(inputs_, is_spoilt)) buffers.PlaceOutput(buffer, place);
  }
}

void SharedTensors::CopyOutputs(const Executable& executable, const CallBuffers& buffers) {
  const auto& outputs = executable.memory->outputs;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Buffer& made = buffers.all()[outputs[i].buffer];
    if (!HasDestination(i) || made.data() == (*destinations_)[i].data()) continue;
    copies_.Add(outputs[i].desc, made, std::nullopt, (*destinations_)[i]);
  }
}

}  // namespace opkiln

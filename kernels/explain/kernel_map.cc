#include "kernels/explain/kernel_map.h"

#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

KernelMap::Port InputAt(const PlanRequest& request, int index) {
  KernelMap::Port port{index, absl::StrCat("input ", index), request.inputs[index]->desc};
  if (const auto& graph = request.graph) {
    const int64_t weight = index - std::ssize(graph->inputs);
    port.is_weight = weight >= 0;
    port.name = Quote(port.is_weight ? graph->weights[weight] : graph->inputs[index].name);
  }
  return port;
}

}  // namespace

KernelMap MapKernels(const PlanRequest& request, const Executable& executable) {
  const BufferAssignment& memory = *executable.memory;
  KernelMap map{.kernels = executable.Kernels()};
  for (int i = 0; i < std::ssize(request.inputs); ++i) {
    if (request.inputs[i]) map.inputs.push_back(InputAt(request, i));
  }
  for (const auto& output : memory.outputs) {
    const size_t i = map.outputs.size();
    map.outputs.push_back({output.buffer,
                           request.graph ? Quote(request.graph->Picked(request.picks, i).name)
                                         : absl::StrCat("output ", i),
                           output.desc});
  }
  for (const auto& buffer : memory.buffers) map.buffer_bytes.push_back(buffer.bytes);
  return map;
}

std::string Print(const KernelMap& map) {
  if (map.kernels.empty()) return "no kernel is needed\n";
  std::string text;
  for (size_t i = 0; i < map.kernels.size(); ++i) {
    const KernelSummary& kernel = map.kernels[i];
    absl::StrAppend(&text, "kernel ", i, ": ", kernel.tiles, kernel.tiles == 1 ? " tile" : " tiles",
                    kernel.runs_once ? ", in the first call only\n" : "\n");
    for (const std::string& node : kernel.nodes) absl::StrAppend(&text, "  ", node, "\n");
  }
  return text;
}

}  // namespace opkiln

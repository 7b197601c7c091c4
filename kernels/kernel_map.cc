#include "kernels/kernel_map.h"

#include <algorithm>

#include "kernels/passes/lowering.h"
#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

void NoteBuffers(const Launch& launch, KernelMap::Kernel& kernel) {
  for (const Launch::Operand& operand : launch.operands) {
    std::vector<int>& buffers = operand.is_store ? kernel.writes : kernel.reads;
    if (operand.buffer && std::ranges::count(buffers, *operand.buffer) == 0) {
      buffers.push_back(*operand.buffer);
    }
  }
}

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

std::vector<KernelMap::Kernel> KernelsOf(const Plan& plan) {
  std::vector<KernelMap::Kernel> kernels;
  for (size_t i = 0; i < plan.launches.size(); i += 1 + plan.launches[i].followers) {
    const Launch& launch = plan.launches[i];
    KernelMap::Kernel kernel{.launch = i,
                             .tiles = launch.tiles() * launch.passes,
                             .runs_once = launch.prepares.has_value()};
    for (int node : launch.nodes) {
      kernel.nodes.push_back(node == kInsertedCast ? "Cast (inserted)" : plan.nodes[node]);
    }
    for (int k = 0; k <= launch.followers; ++k) NoteBuffers(plan.launches[i + k], kernel);
    kernels.push_back(std::move(kernel));
  }
  return kernels;
}

KernelMap MapKernels(const PlanRequest& request, const Plan& plan) {
  KernelMap map{.kernels = KernelsOf(plan)};
  for (int i = 0; i < std::ssize(request.inputs); ++i) {
    if (request.inputs[i]) map.inputs.push_back(InputAt(request, i));
  }
  for (const Plan::Output& output : plan.outputs) {
    const size_t i = map.outputs.size();
    map.outputs.push_back(
        {output.buffer,
         request.graph ? Quote(request.graph->outputs[i].name) : absl::StrCat("output ", i),
         output.desc});
  }
  for (const Plan::Storage& buffer : plan.buffers) map.buffer_bytes.push_back(buffer.bytes);
  return map;
}

std::string Print(const KernelMap& map) {
  if (map.kernels.empty()) return "no kernel is needed\n";
  std::string text;
  for (size_t i = 0; i < map.kernels.size(); ++i) {
    const KernelMap::Kernel& kernel = map.kernels[i];
    absl::StrAppend(&text, "kernel ", i, ": ", kernel.tiles, kernel.tiles == 1 ? " tile" : " tiles",
                    kernel.runs_once ? ", in the first call only\n" : "\n");
    for (const std::string& node : kernel.nodes) absl::StrAppend(&text, "  ", node, "\n");
  }
  return text;
}

}  // namespace opkiln

// A plan at a glance: which nodes each kernel holds, and which tensors pass between kernels.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/compiler.h"

namespace opkiln {

struct KernelMap {
  // An input, a weight or an output.
  struct Port {
    int buffer = 0;
    std::string name;
    TensorDesc desc;
    bool is_weight = false;
  };

  std::vector<Port> inputs;
  std::vector<KernelSummary> kernels;
  std::vector<Port> outputs;
  std::vector<int64_t> buffer_bytes;
};

KernelMap MapKernels(const PlanRequest& request, const Executable& executable);

//   kernel 0: 4 tiles
//     Sub "gap"
//     Abs "size"
std::string Print(const KernelMap& map);

}  // namespace opkiln

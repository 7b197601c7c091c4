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

  // A launch, with those that follow it tile by tile.
  struct Kernel {
    size_t launch = 0;
    // Their titles.
    std::vector<std::string> nodes;
    int64_t tiles = 0;
    // Whether it works on resident tensors alone, and later calls skip it.
    bool runs_once = false;
    // Buffers.
    std::vector<int> reads;
    std::vector<int> writes;
  };

  std::vector<Port> inputs;
  std::vector<Kernel> kernels;
  std::vector<Port> outputs;
  std::vector<int64_t> buffer_bytes;
};

std::vector<KernelMap::Kernel> KernelsOf(const Plan& plan);

KernelMap MapKernels(const PlanRequest& request, const Plan& plan);

//   kernel 0: 4 tiles
//     Sub "gap"
//     Abs "size"
std::string Print(const KernelMap& map);

}  // namespace opkiln

// The sim engine's plan: loop nests that are cut into tiles for a SoC's cores.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/ir/loop_nest.h"
#include "kernels/ir/plan.h"
#include "kernels/sim/engine/script.h"
#include "kernels/soc/soc.h"

namespace opkiln::sim {

struct Launch : LoopNest {
  Script script;
};

struct Plan : opkiln::Plan {
  const Soc* soc = nullptr;
  std::vector<Launch> launches;
};

}  // namespace opkiln::sim

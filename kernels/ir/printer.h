// Each level of the IR as text, one item a line.
#pragma once

#include <string>

#include "kernels/ir/graph.h"
#include "kernels/ir/kernel.h"
#include "kernels/ir/loop_nest.h"
#include "kernels/ir/program.h"
#include "kernels/ir/routine.h"

namespace opkiln {

std::string Print(const Graph& graph);
std::string Print(const Program& program);
std::string Print(const Kernel& kernel);
// Says all that the machine code depends on, so it serves as the code's key.
std::string Print(const Routine& routine);
std::string Print(const LoopNest::Size& size);
std::string PrintMemory(const BufferAssignment& memory);

}  // namespace opkiln

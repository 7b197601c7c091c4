#include "kernels/sim/ascendc/operands.h"

#include "kernels/tensor/status.h"

namespace opkiln::sim {
namespace {

using Position = abi::Position;

Pipe PipeOutOfL0C(const Soc& soc) { return soc.core.has_fix_pipe ? Pipe::kFix : Pipe::kVector; }

// The pipes that fill and use a queue at this position.
Route RouteAt(const Soc& soc, Position position) {
  switch (position) {
    case Position::VECIN:
      return {Pipe::kMte2, Pipe::kVector};
    case Position::VECOUT:
    case Position::CO2:
      return {Pipe::kVector, Pipe::kMte3};
    case Position::A1:
    case Position::B1:
    case Position::C1:
      return {Pipe::kMte2, Pipe::kMte1};
    case Position::TSCM:
      return {Pipe::kMte3, Pipe::kMte1};
    case Position::A2:
    case Position::B2:
    case Position::C2:
      return {Pipe::kMte1, Pipe::kCube};
    case Position::CO1:
      return {Pipe::kCube, PipeOutOfL0C(soc)};
    default:
      return {Pipe::kVector, Pipe::kVector};
  }
}

}  // namespace

absl::StatusOr<Pipe> PipeOf(Site site, abi::PipeId pipe) {
  if (pipe < abi::PIPE_ALL) return static_cast<Pipe>(pipe);
  return Mistake(site, "a flag needs single pipes, and only PipeBarrier takes PIPE_ALL");
}

absl::StatusOr<Space> SpaceOf(Site site, Position position) {
  switch (position) {
    case Position::VECIN:
    case Position::VECOUT:
    case Position::VECCALC:
    case Position::CO2:
      return Space::kUnified;
    case Position::A1:
    case Position::B1:
    case Position::C1:
    case Position::TSCM:
      return Space::kL1;
    case Position::A2:
      return Space::kL0A;
    case Position::B2:
      return Space::kL0B;
    case Position::CO1:
      return Space::kL0C;
    case Position::C2:
      return Space::kBias;
    default:
      return Mistake(site, "a buffer needs a position inside a core, which GM is not");
  }
}

Space SpaceOf(const Core& core, const abi::Local& place) {
  const LocalMemory::Allocation* const buffer = core.memory().Find(place.buffer);
  return buffer != nullptr ? buffer->space : Space::kUnified;
}

Route RouteOf(const Soc& soc, Position from, Position to) {
  if (from == Position::VECIN && to == Position::VECOUT) return {Pipe::kMte2, Pipe::kMte3};
  if (from == Position::VECOUT && to == Position::VECIN) return {Pipe::kMte3, Pipe::kMte2};
  // A copy out of L0C ends a stage, where any other copy begins one.
  return RouteAt(soc, to == Position::GM || from == Position::CO1 ? from : to);
}

absl::StatusOr<Pipe> PipeOfCopy(const Core& core, absl::string_view call, const abi::Place& from,
                                const abi::Place& to) {
  if (from.is_global && to.is_global) {
    return Mistake(core.site(), call,
                   " cannot copy within device memory: go through a LocalTensor");
  }
  if (from.is_global) return Pipe::kMte2;
  const Space source = SpaceOf(core, from.local);
  if (source == Space::kL0C) return PipeOutOfL0C(core.soc());
  if (source == Space::kL1) return to.is_global ? Pipe::kMte3 : Pipe::kMte1;
  if (source != Space::kUnified) {
    return Mistake(core.site(), call, " cannot copy out of the ", Name(source));
  }
  return to.is_global || SpaceOf(core, to.local) == Space::kL1 ? Pipe::kMte3 : Pipe::kVector;
}

absl::StatusOr<bool> HasSpace(const Core& core, absl::string_view call, Space space) {
  const Grid& grid = core.grid();
  const bool is_cube_core = grid.IsCubeCore(core.id());
  if (!grid.is_split || is_cube_core == (space != Space::kUnified)) return true;
  if (grid.is_mixed()) return false;
  return Mistake(
      core.site(), call, " needs the ", Name(space), ", which a ", is_cube_core ? "cube" : "vector",
      " core of ", core.soc().name,
      " lacks. Ask for both kinds with KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIC_1_2),"
      " or use a SoC whose cores have both units");
}

absl::StatusOr<bool> HasPlaces(const Core& core, absl::string_view call, const abi::Place& a,
                               const abi::Place& b) {
  const Space first = SpaceOf(core, (a.is_global ? b : a).local);
  const Space second = SpaceOf(core, (b.is_global ? a : b).local);
  if (core.grid().is_split && (first == Space::kUnified) != (second == Space::kUnified)) {
    return Mistake(core.site(), call, " joins the ", Name(first), " and the ", Name(second),
                   ", which are in different cores of ", core.soc().name,
                   ". Go through device memory, or use a SoC whose cores have both units");
  }
  return HasSpace(core, call, first);
}

}  // namespace opkiln::sim

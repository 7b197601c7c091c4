#include "kernels/sim/ascendc/gathers.h"

#include <cstring>

#include "kernels/sim/ascendc/lanes.h"
#include "kernels/tensor/status.h"

namespace opkiln::sim {
namespace {

// The unit moves this many scattered elements in a cycle.
constexpr int64_t kElementsPerCycle = 8;

absl::StatusOr<int64_t> MoveByOffsets(Core& core, Effects& effects, const abi::VectorCall& call,
                                      int64_t size, bool scatters) {
  const abi::Operand& source = call.sources[0];
  const abi::Operand& offsets = call.sources[1];
  const int64_t lanes = kRepeatBytes / size;
  ASSIGN_OR_RETURN(const std::vector<Piece> pieces,
                   CutIntoPieces(core.site(), call.name, call.extent, lanes, 0));
  int64_t moved = 0;
  for (const Piece& piece : pieces) {
    Data places;
    RETURN_IF_ERROR(
        effects.Read(offsets.tensor, BitOffsetOf(offsets, 32, piece) / 8, 4 * piece.count, places)
            .status());
    effects.Use(places);
    const int64_t dense = BitOffsetOf(call.result, 8 * size, piece) / 8;
    Data elements;
    if (scatters)
      RETURN_IF_ERROR(effects.Read(source.tensor, dense, piece.count * size, elements).status());
    for (int64_t i = 0; i < piece.count; ++i) {
      uint32_t offset = 0;
      std::memcpy(&offset, places.data() + 4 * i, 4);
      const int64_t place = call.mode + offset;
      if (place % size != 0) {
        core.Report(Finding::Kind::kMisaligned, call.name, " has the offset ", place,
                    ", which is not whole elements: offsets count bytes, and each element has ",
                    size);
      }
      RETURN_IF_ERROR(
          scatters ? effects.Write(call.result.tensor, place, size, elements, i * size).status()
                   : effects.Read(source.tensor, place, size, elements).status());
    }
    if (!scatters)
      RETURN_IF_ERROR(
          effects.Write(call.result.tensor, dense, elements.size(), elements, 0).status());
    moved += piece.count;
  }
  effects.Issue(CostModel::Vector(kRepeatBytes * CeilDiv(moved, lanes), lanes / kElementsPerCycle));
  return moved;
}

absl::StatusOr<int64_t> MoveByMask(Core& core, Effects& effects, const abi::VectorCall& call,
                                   int64_t size) {
  constexpr std::array<uint8_t, 8> kPatterns{0, 0x55, 0xaa, 0x11, 0x22, 0x44, 0x88, 0xff};
  const bool has_tensor = call.source_count > 1;
  if (!has_tensor && (call.mode < 1 || call.mode > 7)) {
    return Mistake(core.site(), "GatherMask has pattern ", call.mode,
                   ", and the patterns are 1 to 7");
  }
  const abi::Operand& source = call.sources[0];
  const int64_t count = call.extent.count;
  Data kept;
  for (int64_t repeat = 0; repeat < call.extent.repeats; ++repeat) {
    Data bits;
    if (has_tensor) {
      const int64_t start = repeat * call.sources[1].repeat_stride * kBlockBytes;
      RETURN_IF_ERROR(
          effects.Read(call.sources[1].tensor, start, CeilDiv(count, 8), bits).status());
      effects.Use(bits);
    }
    for (int64_t lane = 0; lane < count; ++lane) {
      const int byte = has_tensor ? static_cast<int>(bits.data()[lane / 8]) : kPatterns[call.mode];
      if ((byte >> (lane % 8) & 1) == 0) continue;
      RETURN_IF_ERROR(
          effects.Read(source.tensor, BitOffsetOf(source, 8 * size, {repeat, lane}) / 8, size, kept)
              .status());
    }
  }
  RETURN_IF_ERROR(effects.Write(call.result.tensor, 0, kept.size(), kept, 0).status());
  effects.Issue(CostModel::Vector(call.extent.repeats * count * size));
  return kept.size() / size;
}

}  // namespace

bool IsGather(absl::string_view call) {
  return call == "Gather" || call == "Scatter" || call == "GatherMask";
}

absl::StatusOr<int64_t> RunGather(CoreState& state, const abi::VectorCall& call) {
  const absl::string_view name = call.name;
  const absl::StatusOr<DType> dtype = DTypeFromOnnx(call.result.dtype);
  if (!dtype.ok()) return Mistake(state.core.site(), name, " takes only numbers");
  Effects effects = state.Begin(call.name, Pipe::kVector);
  effects.CheckAligned("destination", call.result.tensor);
  for (int i = 0; i < call.source_count; ++i)
    effects.CheckAligned("source", call.sources[i].tensor);
  return name == "GatherMask"
             ? MoveByMask(state.core, effects, call, SizeOf(*dtype))
             : MoveByOffsets(state.core, effects, call, SizeOf(*dtype), name == "Scatter");
}

}  // namespace opkiln::sim

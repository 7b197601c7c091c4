#include "kernels/sim/engine/script.h"

#include <bit>

#include "kernels/soc/soc.h"

namespace opkiln::sim {

Extents ExtentsOf(const LoopNest& nest, const LoopNest::Size& size) {
  if (VectorsRunAlongSteps(nest.routine.schedule)) return {size.rows, 1, size.steps};
  return {size.rows, size.steps, size.columns};
}

Extents RoomOf(const Script& script, const Extents& tile, const Axes& axes) {
  const int64_t rows = axes.rows ? tile.rows : 1;
  if (axes.is_turned) return {rows, tile.run, RoundUp(tile.lines, script.grain)};
  return {rows, axes.lines ? tile.lines : 1, axes.run ? RoundUp(tile.run, script.grain) : 1};
}

int64_t BufferBytes(const LoopNest& nest, const Script& script, const Script::Place& place) {
  const Extents chunk = ExtentsOf(nest, {nest.tile.rows, script.chunk, nest.tile.columns});
  const auto [rows, lines, run] = RoomOf(script, chunk, place.axes);
  const int64_t bytes = RoundUp(rows * lines * run * place.element_bytes, kBlockBytes);
  // A tree has a level for each digit of the count of chunks. A carry is a sum and what it lost.
  const auto chunks = static_cast<uint64_t>(CeilDiv(nest.tile.steps, script.chunk));
  if (place.kind == Script::Place::Kind::kTree) return bytes * std::bit_width(chunks);
  return place.kind == Script::Place::Kind::kCarry ? 2 * bytes : bytes;
}

int64_t FootprintBytes(const LoopNest& nest, const Script& script) {
  int64_t bytes = 0;
  for (const Script::Place& place : script.places) {
    bytes += BufferBytes(nest, script, place) * (place.is_queue() ? script.buffers_per_queue : 1);
  }
  return bytes;
}

}  // namespace opkiln::sim

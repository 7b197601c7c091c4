#include "kernels/ir/buffers.h"

namespace opkiln {

int64_t BufferAssignment::DeviceBytes() const {
  int64_t bytes = arena_bytes;
  for (const Storage& buffer : buffers) {
    bytes += buffer.arena_offset || buffer.rows ? 0 : buffer.bytes;
  }
  return bytes;
}

int64_t BufferAssignment::HostBytes() const {
  int64_t bytes = HeapBytes(buffers) + HeapBytes(outputs) + HeapBytes(preparations);
  for (const Storage& buffer : buffers) bytes += buffer.contents ? buffer.bytes : 0;
  for (const Preparation& preparation : preparations) bytes += std::ssize(preparation.recipe);
  return bytes;
}

void AddBuffers(const BufferAssignment& memory, std::vector<Buffer>& buffers,
                absl::FunctionRef<Buffer(int64_t)> allocate, absl::Span<const Buffer> prepared) {
  const Buffer arena = memory.arena_bytes > 0 ? allocate(memory.arena_bytes) : Buffer();
  buffers.resize(memory.buffers.size());
  for (size_t i = 0; i < prepared.size(); ++i) buffers[memory.preparations[i].buffer] = prepared[i];
  for (size_t i = memory.inputs; i < memory.buffers.size(); ++i) {
    const auto& [bytes, offset, contents, rows, is_resident] = memory.buffers[i];
    if (contents) {
      buffers[i] = *contents;
    } else if (!rows && buffers[i].size() == 0) {
      buffers[i] = offset ? arena.Slice(*offset, bytes) : allocate(bytes);
    }
  }
}

}  // namespace opkiln

#include "kernels/ir/plan.h"

#include "kernels/tensor/status.h"

namespace opkiln {

absl::Status Plan::Describe(const Fault& fault) const {
  const Number index = fault.is_unsigned ? Number(static_cast<uint64_t>(fault.index)) : fault.index;
  return InvalidArgument(nodes[fault.node], ": index ", ToString(index),
                         " is out of range for an axis of size ", fault.size, "; it must be from ",
                         -fault.size, " to ", fault.size - 1);
}

int64_t Plan::TileScratchBytes(size_t launch) const {
  const int followers = launches[launch].followers;
  int64_t bytes = 0;
  for (size_t i = launch; i <= launch + followers; ++i) {
    bytes = std::max(bytes, launches[i].scratch_bytes());
  }
  return bytes + (followers > 0 ? rows_bytes : 0);
}

bool Plan::HasOwnScratch(size_t launch) const {
  return launches[launch].is_preemptible || TileScratchBytes(launch) > kThreadScratchBytes;
}

int64_t Plan::memory_bytes(int threads) const {
  int64_t bytes = arena_bytes;
  for (const Storage& buffer : buffers) {
    bytes += buffer.arena_offset || buffer.rows ? 0 : buffer.bytes;
  }
  int64_t scratch = 0;
  for (size_t i = 0; i < launches.size(); i += 1 + launches[i].followers) {
    if (!HasOwnScratch(i)) continue;
    scratch =
        std::max(scratch, TileScratchBytes(i) * std::min<int64_t>(launches[i].tiles(), threads));
  }
  return bytes + scratch;
}

}  // namespace opkiln

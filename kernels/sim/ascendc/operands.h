// From a kernel's structs to the core's.
#pragma once

#include "absl/status/statusor.h"
#include "kernels/sim/ascendc/include/opkiln_ascendc/abi.h"
#include "kernels/sim/local_memory.h"
#include "kernels/sim/queues.h"

namespace opkiln::sim {

namespace abi = ::opkiln_ascendc;

// `bytes` from that place on.
inline LocalTensor TensorAt(const abi::Local& place, int64_t bytes) {
  return {place.buffer, place.lease, place.offset, bytes};
}

inline abi::Local PlaceOf(const LocalTensor& tensor) {
  return {tensor.buffer, tensor.lease, tensor.offset, tensor.bytes};
}

absl::StatusOr<Pipe> PipeOf(Site site, abi::PipeId pipe);

absl::StatusOr<Space> SpaceOf(Site site, abi::Position position);
// A tensor that was never set counts as one of the unified buffer.
Space SpaceOf(const Core& core, const abi::Local& place);

// For a TQue, both positions are its one position. Its buffers lie at `to`, unless that is GM.
Route RouteOf(const Soc& soc, abi::Position from, abi::Position to);

// The pipe that copies between the two.
absl::StatusOr<Pipe> PipeOfCopy(const Core& core, absl::string_view call, const abi::Place& from,
                                const abi::Place& to);

// Whether the core has this space. In a launch with both kinds of core, each runs the whole kernel
// and passes over the calls of the other kind. In any other launch such a call is a mistake.
absl::StatusOr<bool> HasSpace(const Core& core, absl::string_view call, Space space);
// The same for each place that is not device memory.
absl::StatusOr<bool> HasPlaces(const Core& core, absl::string_view call, const abi::Place& a,
                               const abi::Place& b);

}  // namespace opkiln::sim

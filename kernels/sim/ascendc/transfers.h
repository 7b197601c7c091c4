// The calls that only move bytes: DataCopy, DataCopyPad, GetValue, SetValue and the fills.
#pragma once

#include "absl/status/statusor.h"
#include "kernels/sim/ascendc/core_state.h"

namespace opkiln::sim {

absl::Status RunCopy(CoreState& state, const abi::Copy& copy);
absl::Status RunFill(CoreState& state, const char* call, const abi::Place& place, const void* value,
                     int64_t element_bytes, int64_t count);

absl::Status SetAtomic(CoreState& state, const char* combiner, int32_t dtype);
// The mode for a copy of `dtype` to device memory, having checked that it fits.
std::optional<AtomicMode> AtomicModeFor(const CoreState& state, absl::string_view call,
                                        int32_t dtype);

// A load and a store of the scalar pipe.
absl::StatusOr<Data> LoadScalar(CoreState& state, const char* call, const abi::Place& place,
                                int64_t bytes);
absl::Status StoreScalar(CoreState& state, const char* call, const abi::Place& place,
                         const void* value, int64_t bytes);

}  // namespace opkiln::sim

#include "transport/process.h"

#include <malloc.h>

#include <cstdlib>

#include "absl/synchronization/mutex.h"
#include "grpcpp/version_info.h"
#include "kernels/tensor/byte_size.h"

namespace opkiln::transport {

void TuneProcess() {
  mallopt(M_MMAP_THRESHOLD, 32 * kMiB);
  mallopt(M_TRIM_THRESHOLD, 256 * kMiB);
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
#if GRPC_CPP_VERSION_MINOR >= 65
  setenv("GRPC_EXPERIMENTS", "-event_engine_client,-event_engine_listener", /*replace=*/0);
  // It also allocates from more threads, and malloc_trim leaves up to 64 MiB in each one's arena.
  mallopt(M_ARENA_MAX, 1);
#endif
}

}  // namespace opkiln::transport

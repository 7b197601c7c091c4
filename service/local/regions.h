// The memory that one client shares.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "opkiln/v1/kiln.pb.h"
#include "service/request/call_spec.h"
#include "transport/descriptor.h"

namespace opkiln::local {

// Numbers the regions of one session, and finds tensors in them. A number means nothing in any
// other session. A region stays mapped for as long as it is attached or a call uses it.
// Thread-safe.
class Regions {
 public:
  // Counts the mappings of all sessions, since the process may only have so many.
  using Total = std::shared_ptr<std::atomic<int>>;

  explicit Regions(Total total) : total_(std::move(total)) {}

  // Gives its number, or 0 if it is refused.
  uint64_t Attach(const Descriptor& file);
  void Detach(uint64_t region);

  // `input` has been decoded from the same message, and lacks only its place.
  absl::Status FindInput(const v1::SharedPlace& place, CallSpec::Input& input) const;
  // The room for an output. It is empty if there is no place, or if the output does not fit it.
  absl::StatusOr<Buffer> FindDestination(const v1::Tensor& destination,
                                         const TensorDesc& output) const;

 private:
  absl::StatusOr<Buffer> Find(uint64_t region) const;

  const Total total_;
  mutable std::mutex mutex_;
  absl::flat_hash_map<uint64_t, Buffer> regions_;
  uint64_t last_number_ = 0;
};

}  // namespace opkiln::local

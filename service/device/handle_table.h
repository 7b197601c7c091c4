// Tensors that stay on a device between calls.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "kernels/ir/graph.h"
#include "kernels/tensor/buffer.h"
#include "kernels/tensor/shape.h"
#include "service/device/device.h"
#include "service/device/prepared.h"

namespace opkiln {

// Never changes, so calls on any device can read it at once.
struct ResidentTensor {
  Graph::Input AsInput() const {
    return {.desc = desc, .contents = contents, .is_resident = true, .packing = packing};
  }

  // In row-major order: a copy if they are packed.
  Buffer PlainContents() const;

  TensorDesc desc;
  Buffer contents;
  Device* device = nullptr;
  std::unique_ptr<Device::Reservation> reservation;
  // To any other caller, it does not exist.
  std::string owner;
  std::shared_ptr<PreparedCopies> copies = std::make_shared<PreparedCopies>();
  // Set for a graph's weight whose contents are packed.
  std::shared_ptr<const Packing> packing;
};

// Maps unguessable, leased handles to tensors. A tensor stays alive, and charged to its device,
// while a call holds it, even after its handle is gone. Thread-safe.
class HandleTable {
 public:
  explicit HandleTable(size_t most_handles = 1'000'000);

  // "<replica>.<128 random bits>".
  std::string NewHandle() const;
  // The error for a handle that is not there. `kind` is "handle" or "state".
  absl::Status NotFound(absl::string_view kind, const std::string& handle) const;

  absl::StatusOr<std::string> Add(ResidentTensor tensor, Duration lease, Time now);

  // Renews the lease.
  absl::StatusOr<std::shared_ptr<const ResidentTensor>> Use(const std::string& handle,
                                                            const std::string& caller, Time now);

  bool Contains(const std::string& handle) const;

  // Whether it was there.
  bool Release(const std::string& handle, const std::string& caller);

  // Releases the handles whose leases have run out.
  void Expire(Time now);

  // Differs from one process to the next.
  const std::string& replica() const { return replica_; }
  size_t size() const;

 private:
  using Expiries = std::multimap<Time, std::string>;
  struct Entry {
    std::shared_ptr<const ResidentTensor> tensor;
    Duration lease;
    Expiries::iterator expiry;
  };

  // With the lock held. Gives the tensor, for the caller to destroy outside it.
  std::shared_ptr<const ResidentTensor> Remove(const std::string& handle);

  const size_t most_handles_;
  const std::string replica_;
  mutable std::mutex mutex_;
  absl::flat_hash_map<std::string, Entry> entries_;
  Expiries expiries_;
};

}  // namespace opkiln

// The tensors that a client keeps in shared memory.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "clients/cpp/shared_session.h"
#include "kernels/tensor/buffer.h"
#include "opkiln/tensor.h"
#include "opkiln/v1/kiln.pb.h"

namespace opkiln::inline client {

// Gives each tensor a region of its own. Making one costs several times as much as filling it, so a
// region whose tensor has gone waits a while for the next. A tensor outlives the heap, the session
// and the server. Thread-safe.
class SharedHeap : public std::enable_shared_from_this<SharedHeap> {
 public:
  explicit SharedHeap(std::shared_ptr<SharedSession> session);

  SharedSession& session() const { return *session_; }

  // Uninitialised bytes, unless no more can be shared.
  std::optional<Buffer> Allocate(int64_t size, Clock::time_point deadline);
  // A tensor in ordinary memory if it is small, or if no more can be shared.
  absl::StatusOr<Tensor> AllocateTensor(TensorDesc desc, Clock::time_point deadline);
  // Says where these bytes are, if they are in one of its regions.
  bool Find(const Buffer& bytes, v1::SharedPlace& place) const;
  // No later tensor gets the region of these bytes, since the server may still write to it.
  void Retire(const Buffer& bytes);
  // Also takes these bytes out of the server's reach, but for pages that other bytes of their
  // tensor share. From then on that tensor is copied like any other.
  void Withdraw(const Buffer& bytes);

 private:
  struct Region {
    uint64_t number = 0;
    Buffer bytes;
    // How many of them its tensor has.
    int64_t used = 0;
    bool is_retired = false;
    bool is_shared = true;
    // How often the process had forked when the region got its tensor.
    int forks = 0;
    Clock::time_point freed;
  };
  // By their addresses.
  using Regions = std::map<const std::byte*, Region>;

  std::optional<Region> Reuse(int64_t capacity);
  std::optional<Region> Create(int64_t capacity, Clock::time_point deadline);
  void Free(const std::byte* start);
  // Detaches the free regions that have waited too long, and the oldest past so many bytes.
  void Trim(int64_t most_bytes);
  // It needs the lock.
  const Region* RegionOf(const Buffer& bytes) const;

  const std::shared_ptr<SharedSession> session_;
  mutable std::mutex mutex_;
  Regions used_;
  // The most recently freed first.
  std::list<Region> free_;
  int64_t free_bytes_ = 0;
};

}  // namespace opkiln::inline client

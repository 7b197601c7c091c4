// What plans have made of a resident tensor and may use again, such as its packed form.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "kernels/tensor/buffer.h"
#include "service/device/device.h"

namespace opkiln {

struct PreparedCopy {
  // What a copy was made of, and where it is.
  struct Origin {
    // The ids of the resident tensors that went into it.
    absl::InlinedVector<uint64_t, 3> inputs;
    const Budget* budget = nullptr;

    bool operator==(const Origin&) const = default;
  };

  bool Is(const Origin& other, const std::string& other_recipe) const {
    return origin == other && recipe == other_recipe;
  }

  Origin origin;
  // As in BufferAssignment::Preparation.
  std::string recipe;
  Buffer contents;
  std::unique_ptr<Device::Reservation> reservation;
  mutable std::atomic<Time> last_used = Clock::now();
};

// Keeps the few that were used last, until their device needs the room. A copy stays alive, and
// charged to its device, while a call holds it. Thread-safe. Use make_shared.
class PreparedCopies : public std::enable_shared_from_this<PreparedCopies> {
 public:
  using Origin = PreparedCopy::Origin;

  // The copies that one call has found, among those of all its inputs.
  using Hints = std::vector<std::weak_ptr<const PreparedCopy>>;

  PreparedCopies();

  // Null if there is none.
  std::shared_ptr<const PreparedCopy> Find(const Origin& origin, const std::string& recipe);
  // Takes its memory out of `room`. Of two equal copies, the first stays.
  void Add(const Origin& origin, const std::string& recipe, const Buffer& contents,
           Device::Reservation& room);

  // The few latest lists that calls have left with this tensor, so that a later call can find all
  // its copies with one lock. The newest is first.
  std::vector<std::shared_ptr<const Hints>> RecentHints() const;
  void AddHints(Hints hints);

  // No other tensor has had it, so that an origin can name this one.
  uint64_t id() const { return id_; }

 private:
  using Copies = std::vector<std::shared_ptr<const PreparedCopy>>;

  // It needs the lock.
  Copies::iterator Position(const Origin& origin, const std::string& recipe);
  void EvictIfIdle(const Origin& origin, const std::string& recipe);

  const uint64_t id_;
  mutable std::mutex mutex_;
  Copies copies_;
  std::vector<std::shared_ptr<const Hints>> hints_;
};

}  // namespace opkiln

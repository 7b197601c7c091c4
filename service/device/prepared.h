// What plans have made of a resident tensor and may use again, such as its packed form.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>

#include "kernels/tensor/buffer.h"
#include "service/device/device.h"

namespace opkiln {

struct PreparedCopy {
  std::string key;
  Buffer contents;
  std::unique_ptr<Device::Reservation> reservation;
};

// Keeps the few that were used last, until their device needs the room. A copy stays alive, and
// charged to its device, while a call holds it. Thread-safe. Use make_shared.
class PreparedCopies : public std::enable_shared_from_this<PreparedCopies> {
 public:
  PreparedCopies();

  // Null if there is none.
  std::shared_ptr<const PreparedCopy> Find(const std::string& key);
  // Takes its memory out of `room`. Of two with one key, the first stays.
  void Add(const std::string& key, const Buffer& contents, Device::Reservation& room);

  // No other tensor has had it, so that a key can name this one.
  uint64_t id() const { return id_; }

 private:
  void EvictIfIdle(const std::string& key);

  const uint64_t id_;
  std::mutex mutex_;
  std::list<std::shared_ptr<const PreparedCopy>> copies_;  // The most recently used first.
};

}  // namespace opkiln

#include "service/device/handle_table.h"

#include <unistd.h>

#include <cstdlib>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "kernels/ir/packing.h"
#include "kernels/tensor/status.h"
#include "service/device/rejection.h"

namespace opkiln {
namespace {

std::string RandomHex(size_t bytes) {
  std::string random(bytes, '\0');
  // A guessable handle would give away another caller's tensor.
  if (getentropy(random.data(), bytes) != 0) std::abort();
  return absl::BytesToHexString(random);
}

}  // namespace

Buffer ResidentTensor::PlainContents() const {
  if (!packing) return contents;
  Buffer plain = Buffer::Allocate(desc.bytes());
  packing->Unpack(SizeOf(desc.dtype), contents, plain);
  return plain;
}

HandleTable::HandleTable(size_t most_handles)
    : most_handles_(most_handles), replica_(RandomHex(4)) {}

std::string HandleTable::NewHandle() const { return absl::StrCat(replica_, ".", RandomHex(16)); }

absl::Status HandleTable::NotFound(absl::string_view kind, const std::string& handle) const {
  return absl::NotFoundError(
      absl::StrCat(kind, " ", Quote(handle),
                   absl::StartsWith(handle, replica_ + ".")
                       ? " was released, or its lease ran out, or another token made it"
                       : " is not from this server process: its replica is another, or it was "
                         "lost when that stopped"));
}

absl::StatusOr<std::string> HandleTable::Add(ResidentTensor tensor, Duration lease, Time now) {
  std::string handle = NewHandle();
  const auto shared = std::make_shared<const ResidentTensor>(std::move(tensor));
  const std::lock_guard lock(mutex_);
  if (entries_.size() >= most_handles_) {
    return Reject(Rejection::kTooManyHandles, absl::StrCat("the server holds its limit of ",
                                                           most_handles_, " resident tensors"));
  }
  entries_[handle] = {shared, lease, expiries_.emplace(now + lease, handle)};
  return handle;
}

absl::StatusOr<std::shared_ptr<const ResidentTensor>> HandleTable::Use(const std::string& handle,
                                                                       const std::string& caller,
                                                                       Time now) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(handle);
  if (found == entries_.end() || found->second.expiry->first <= now ||
      found->second.tensor->owner != caller) {
    return NotFound("handle", handle);
  }
  Entry& entry = found->second;
  auto expiry = expiries_.extract(entry.expiry);
  expiry.key() = now + entry.lease;
  entry.expiry = expiries_.insert(std::move(expiry));
  return entry.tensor;
}

bool HandleTable::Contains(const std::string& handle) const {
  const std::lock_guard lock(mutex_);
  return entries_.contains(handle);
}

bool HandleTable::Release(const std::string& handle, const std::string& caller) {
  std::unique_lock lock(mutex_);
  const auto found = entries_.find(handle);
  if (found == entries_.end() || found->second.tensor->owner != caller) return false;
  const std::shared_ptr<const ResidentTensor> tensor = Remove(handle);
  lock.unlock();
  return true;
}

void HandleTable::Expire(Time now) {
  std::vector<std::shared_ptr<const ResidentTensor>> expired;
  const std::lock_guard lock(mutex_);
  while (!expiries_.empty() && expiries_.begin()->first <= now) {
    expired.push_back(Remove(expiries_.begin()->second));
  }
}

size_t HandleTable::size() const {
  const std::lock_guard lock(mutex_);
  return entries_.size();
}

std::shared_ptr<const ResidentTensor> HandleTable::Remove(const std::string& handle) {
  auto removed = entries_.extract(handle);
  expiries_.erase(removed.mapped().expiry);
  return std::move(removed.mapped().tensor);
}

}  // namespace opkiln

#include "clients/cpp/backlog.h"

#include "kernels/tensor/byte_size.h"

namespace opkiln::inline client {
namespace {

// The proxy stores bytes in blocks, and a stream's first and last may be nearly empty.
constexpr int64_t kStreamOverheadBytes = 128 * kKiB;

}  // namespace

bool ProxyBuffer::TryReserve(int64_t bytes) {
  if (reserved_.fetch_add(bytes) + bytes <= capacity_) return true;
  Release(bytes);
  return false;
}

bool Backlog::Admit(CallId id, absl::FunctionRef<int64_t()> bytes) {
  if (buffer_.is_absent() || unanswered_.contains(id)) return true;
  int64_t size = 0;
  if (unanswered_.empty()) {
    unbounded_call_ = id;
  } else {
    size = bytes();
    const int64_t needed = size + (reserved_ == 0 ? kStreamOverheadBytes : 0);
    if (!buffer_.TryReserve(needed)) return false;
    reserved_ += needed;
  }
  unanswered_.emplace_hint(unanswered_.end(), id, size);
  last_admitted_ = id;
  return true;
}

void Backlog::OnAnswered(CallId id, bool succeeded) {
  const auto call = unanswered_.find(id);
  if (call == unanswered_.end()) return;
  for (; !draining_.empty() && draining_.front().first < id; draining_.pop_front()) {
    Release(draining_.front().second);
  }
  if (!succeeded) draining_.emplace_back(last_admitted_, std::exchange(call->second, 0));
  Withdraw(id);
}

void Backlog::Withdraw(CallId id) {
  const auto call = unanswered_.extract(id);
  if (call.empty()) return;
  Release(call.mapped());
  // With no result on its way, whatever is left drains.
  if (unanswered_.empty()) Clear();
}

void Backlog::Clear() {
  unanswered_.clear();
  draining_.clear();
  unbounded_call_ = 0;
  Release(reserved_);
}

void Backlog::Release(int64_t bytes) {
  reserved_ -= bytes;
  buffer_.Release(bytes);
}

}  // namespace opkiln::inline client

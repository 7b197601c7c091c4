#include "kernels/sim/queues.h"

#include <algorithm>

#include "kernels/tensor/status.h"

namespace opkiln::sim {

absl::StatusOr<TQue> TQue::Create(Core& core, Space space, Route route, int buffers, int64_t bytes,
                                  int depth) {
  ASSIGN_OR_RETURN(const int first, core.memory().Reserve(core.site(), space, buffers, bytes));
  return TQue(core, route, first, buffers, depth);
}

absl::StatusOr<LocalTensor> TQue::AllocTensor() {
  for (int tried = 0; tried < buffers(); ++tried) {
    const int index = std::exchange(next_, (next_ + 1) % buffers());
    if (BufferAt(index).in_use) continue;
    core_->Receive("AllocTensor", route_.producer, freed_[index]);
    return core_->memory().Acquire(core_->site(), first_ + index);
  }
  return Mistake(core_->site(), "AllocTensor finds no free buffer: InitBuffer gave this queue ",
                 buffers(), buffers() == 1 ? " buffer, which is" : " buffers, and all are",
                 " in use since AllocTensor", BufferAt(next_).changed.At(),
                 ". Call FreeTensor first, or ask for more buffers");
}

absl::Status TQue::EnQue(const LocalTensor& tensor, Pipe producer) {
  core_->CheckLive("EnQue", tensor);
  RETURN_IF_ERROR(CheckHeld("EnQue", tensor));
  if (queued() >= depth_) {
    core_->Report(Finding::Kind::kFullQueue, "EnQue", " on a full queue: its depth is ", depth_,
                  ". Call DeQue first, or declare a deeper TQue");
  }
  queued_.push_back({tensor, core_->Send(producer)});
  return absl::OkStatus();
}

absl::StatusOr<LocalTensor> TQue::DeQue(Pipe consumer) {
  if (queued_.empty()) {
    return Mistake(core_->site(), "DeQue on an empty queue, where the device would wait for ever: ",
                   "each DeQue needs an EnQue before it");
  }
  const LocalTensor tensor = queued_.front().tensor;
  core_->Receive("DeQue", consumer, queued_.front().filled);
  queued_.erase(queued_.begin());
  return tensor;
}

absl::Status TQue::FreeTensor(const LocalTensor& tensor) {
  if (!core_->CheckLive("FreeTensor", tensor)) return absl::OkStatus();
  RETURN_IF_ERROR(CheckHeld("FreeTensor", tensor));
  freed_[tensor.buffer - first_] = core_->Send(route_.consumer);
  core_->memory().Release(core_->site(), tensor.buffer);
  return absl::OkStatus();
}

int TQue::free_buffers() const {
  int count = 0;
  for (int index = 0; index < buffers(); ++index) count += BufferAt(index).in_use ? 0 : 1;
  return count;
}

void TQue::ReportLeaks() const {
  for (int index = 0; index < buffers(); ++index) {
    if (!BufferAt(index).in_use) continue;
    Finding leak = core_->Found(
        Finding::Kind::kLeak, "", "the tensor of this AllocTensor is leaked: ",
        IsQueued(first_ + index) ? "it is still in its queue, with no DeQue and" : "there is",
        " no FreeTensor for it by the end of the kernel");
    leak.site = BufferAt(index).changed;
    core_->findings().Report(leak);
  }
}

const LocalMemory::Allocation& TQue::BufferAt(int index) const {
  return *core_->memory().Find(first_ + index);
}

bool TQue::IsQueued(int buffer) const {
  return std::ranges::any_of(queued_,
                             [&](const Queued& each) { return each.tensor.buffer == buffer; });
}

absl::Status TQue::CheckHeld(absl::string_view call, const LocalTensor& tensor) const {
  if (tensor.buffer < first_ || tensor.buffer >= first_ + buffers()) {
    const LocalMemory::Allocation* const other = core_->memory().Find(tensor.buffer);
    return Mistake(
        core_->site(), call, " is given a tensor of another TQue or TBuf",
        other != nullptr && other->changed.known() ? ", allocated" + other->changed.At() : "");
  }
  if (IsQueued(tensor.buffer)) {
    return Mistake(core_->site(), call,
                   " is given a tensor that is still in the queue: call DeQue first");
  }
  return absl::OkStatus();
}

absl::StatusOr<LocalTensor> InitBuffer(Core& core, Space space, int64_t bytes) {
  ASSIGN_OR_RETURN(const int buffer, core.memory().Reserve(core.site(), space, 1, bytes));
  return core.memory().Acquire(core.site(), buffer);
}

}  // namespace opkiln::sim

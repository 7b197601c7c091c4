// TPipe, TQue and TBuf: how a kernel gets its local tensors.
#pragma once

#include "events.h"
#include "tensors.h"

namespace AscendC {

class TPipe;

template <TPosition kFrom, TPosition kTo, int32_t kDepth, auto kOptions = 0>
class TQueBind {
 public:
  template <typename T>
  LocalTensor<T> AllocTensor(OPKILN_SITE) {
    return LocalTensor<T>(opkiln_ascendc::host->alloc_tensor(site, id_));
  }
  template <typename T>
  bool EnQue(const LocalTensor<T>& tensor, OPKILN_SITE) {
    return EnQue<TPosition::MAX, TPosition::MAX>(tensor, site);
  }
  template <typename T>
  LocalTensor<T> DeQue(OPKILN_SITE) {
    return DeQue<TPosition::MAX, TPosition::MAX, T>(site);
  }
  // For a queue that serves several stages: the positions of this one.
  template <TPosition kStageFrom, TPosition kStageTo, typename T>
  bool EnQue(const LocalTensor<T>& tensor, OPKILN_SITE) {
    opkiln_ascendc::host->enqueue(site, id_, tensor.place(), kStageFrom, kStageTo);
    return true;
  }
  template <TPosition kStageFrom, TPosition kStageTo, typename T>
  LocalTensor<T> DeQue(OPKILN_SITE) {
    return LocalTensor<T>(opkiln_ascendc::host->dequeue(site, id_, kStageFrom, kStageTo));
  }
  template <typename T>
  void AllocTensor(LocalTensor<T>& tensor, OPKILN_SITE) {
    tensor = AllocTensor<T>(site);
  }
  template <typename T>
  void DeQue(LocalTensor<T>& tensor, OPKILN_SITE) {
    tensor = DeQue<T>(site);
  }
  template <typename T>
  void FreeTensor(const LocalTensor<T>& tensor, OPKILN_SITE) {
    opkiln_ascendc::host->free_tensor(site, id_, tensor.place());
  }
  // The simulated queues take no event ids.
  void FreeAllEvent() {}

  int32_t GetTensorCountInQue(OPKILN_SITE) {
    return opkiln_ascendc::host->queued_tensors(site, id_);
  }
  bool HasTensorInQue(OPKILN_SITE) { return GetTensorCountInQue(site) > 0; }
  bool VacantInQue(OPKILN_SITE) { return GetTensorCountInQue(site) < kDepth; }
  bool HasIdleBuffer(OPKILN_SITE) { return opkiln_ascendc::host->free_buffers(site, id_) > 0; }

 private:
  friend class TPipe;
  int32_t id_ = -1;
};

template <TPosition kPosition, int32_t kDepth, auto kOptions = 0>
class TQue : public TQueBind<kPosition, kPosition, kDepth, kOptions> {};

template <TPosition kPosition = TPosition::VECCALC>
class TBuf {
 public:
  template <typename T>
  LocalTensor<T> Get(OPKILN_SITE) const {
    return GetWithOffset<T>(whole_.bytes * 8 / opkiln_ascendc::kBitsOf<T>, 0, site);
  }
  template <typename T>
  LocalTensor<T> Get(uint32_t count, OPKILN_SITE) const {
    return GetWithOffset<T>(count, 0, site);
  }
  template <typename T>
  LocalTensor<T> GetWithOffset(uint32_t count, uint32_t byte_offset, OPKILN_SITE) const {
    if (whole_.buffer < 0) opkiln_ascendc::host->fail(site, "Get on a TBuf before its InitBuffer");
    return LocalTensor<T>(
        {whole_.buffer, whole_.lease, byte_offset, opkiln_ascendc::BytesOf<T>(count)});
  }

  // A TBuf takes a queue's calls, and they order nothing.
  template <typename T>
  LocalTensor<T> AllocTensor(OPKILN_SITE) const {
    return Get<T>(site);
  }
  template <typename T>
  LocalTensor<T> DeQue(OPKILN_SITE) const {
    return Get<T>(site);
  }
  template <typename T>
  void EnQue(const LocalTensor<T>&) const {}
  template <typename T>
  void FreeTensor(const LocalTensor<T>&) const {}

 private:
  friend class TPipe;
  opkiln_ascendc::Local whole_;
};

class TPipe {
 public:
  TPipe() { Init(); }
  TPipe(const TPipe&) = delete;
  TPipe& operator=(const TPipe&) = delete;
  ~TPipe() { Destroy(); }

  void Init() {
    if (opkiln_ascendc::host != nullptr && current() == nullptr)
      opkiln_ascendc::host->self.pipe = this;
  }

  template <TPosition kFrom, TPosition kTo, int32_t kDepth, auto kOptions>
  bool InitBuffer(TQueBind<kFrom, kTo, kDepth, kOptions>& queue, uint8_t buffers, uint32_t bytes,
                  OPKILN_SITE) {
    // A depth of 0 stands for a queue whose tensors stay in place.
    queue.id_ = opkiln_ascendc::host->init_queue(site, kFrom, kTo, buffers, bytes,
                                                 kDepth > 0 ? kDepth : buffers);
    return true;
  }
  template <TPosition kPosition>
  bool InitBuffer(TBuf<kPosition>& buffer, uint32_t bytes, OPKILN_SITE) {
    buffer.whole_ = opkiln_ascendc::host->init_buffer(site, kPosition, bytes);
    return true;
  }

  // Both take back all of the core's memory.
  void Reset() { opkiln_ascendc::host->reset_pipe(); }
  void Destroy() {
    if (opkiln_ascendc::host == nullptr || current() != this) return;
    opkiln_ascendc::host->self.pipe = nullptr;
    Reset();
  }

  // Both give an id that is not allocated.
  TEventID FetchEventID(HardEvent event, OPKILN_SITE) { return Take(site, event, false); }
  template <HardEvent kEvent>
  TEventID FetchEventID(OPKILN_SITE) {
    return Take(site, kEvent, false);
  }
  template <HardEvent kEvent>
  TEventID AllocEventID(OPKILN_SITE) {
    return Take(site, kEvent, true);
  }
  template <HardEvent kEvent>
  void ReleaseEventID(TEventID id, OPKILN_SITE) {
    using namespace opkiln_ascendc;
    host->release_event_id(site, Setter(kEvent), Waiter(kEvent), id);
  }

  static TPipe* current() { return static_cast<TPipe*>(opkiln_ascendc::host->self.pipe); }

 private:
  static TEventID Take(opkiln_ascendc::Site site, HardEvent event, bool keeps) {
    using namespace opkiln_ascendc;
    return host->take_event_id(site, Setter(event), Waiter(event), keeps);
  }
};

}  // namespace AscendC

inline AscendC::TPipe* GetTPipePtr() { return AscendC::TPipe::current(); }

namespace AscendC {
using ::GetTPipePtr;
}

// How a core's pipes wait for each other.
//
// The scalar pipe issues every instruction. Each other pipe starts its own in order, and waits for
// nothing unless it is told to. A queue is such a flag too: from MTE2 to V for VECIN, and from V to
// MTE3 for VECOUT. A barrier on PIPE_ALL drains every pipe.
#pragma once

#include "language.h"

using pipe_t = opkiln_ascendc::PipeId;
using opkiln_ascendc::PIPE_ALL;
using opkiln_ascendc::PIPE_FIX;
using opkiln_ascendc::PIPE_M;
using opkiln_ascendc::PIPE_MTE1;
using opkiln_ascendc::PIPE_MTE2;
using opkiln_ascendc::PIPE_MTE3;
using opkiln_ascendc::PIPE_S;
using opkiln_ascendc::PIPE_V;

enum event_t : int32_t {
  EVENT_ID0,
  EVENT_ID1,
  EVENT_ID2,
  EVENT_ID3,
  EVENT_ID4,
  EVENT_ID5,
  EVENT_ID6,
  EVENT_ID7
};

inline void pipe_barrier(pipe_t pipe, OPKILN_SITE) {
  opkiln_ascendc::host->barrier(site, "PipeBarrier", pipe);
}
inline void set_flag(pipe_t from, pipe_t to, int32_t id, OPKILN_SITE) {
  opkiln_ascendc::host->set_flag(site, from, to, id);
}
inline void wait_flag(pipe_t from, pipe_t to, int32_t id, OPKILN_SITE) {
  opkiln_ascendc::host->wait_flag(site, from, to, id);
}

namespace AscendC {

using TEventID = int8_t;

// An event's number holds its two pipes.
#define OPKILN_EVENTS_FROM(A)                                                                  \
  A##_S = PIPE_##A * 8 + PIPE_S, A##_V = PIPE_##A * 8 + PIPE_V, A##_M = PIPE_##A * 8 + PIPE_M, \
  A##_MTE1 = PIPE_##A * 8 + PIPE_MTE1, A##_MTE2 = PIPE_##A * 8 + PIPE_MTE2,                    \
  A##_MTE3 = PIPE_##A * 8 + PIPE_MTE3, A##_FIX = PIPE_##A * 8 + PIPE_FIX
enum class HardEvent {
  OPKILN_EVENTS_FROM(S),
  OPKILN_EVENTS_FROM(V),
  OPKILN_EVENTS_FROM(M),
  OPKILN_EVENTS_FROM(MTE1),
  OPKILN_EVENTS_FROM(MTE2),
  OPKILN_EVENTS_FROM(MTE3),
  OPKILN_EVENTS_FROM(FIX),
};
#undef OPKILN_EVENTS_FROM

}  // namespace AscendC

namespace opkiln_ascendc {

constexpr PipeId Setter(AscendC::HardEvent event) { return PipeId(static_cast<int>(event) / 8); }
constexpr PipeId Waiter(AscendC::HardEvent event) { return PipeId(static_cast<int>(event) % 8); }

}  // namespace opkiln_ascendc

namespace AscendC {

template <pipe_t kPipe>
void PipeBarrier(OPKILN_SITE) {
  pipe_barrier(kPipe, site);
}

template <HardEvent kEvent>
void SetFlag(int32_t id, OPKILN_SITE) {
  set_flag(opkiln_ascendc::Setter(kEvent), opkiln_ascendc::Waiter(kEvent), id, site);
}
template <HardEvent kEvent>
void WaitFlag(int32_t id, OPKILN_SITE) {
  wait_flag(opkiln_ascendc::Setter(kEvent), opkiln_ascendc::Waiter(kEvent), id, site);
}

template <pipe_t kFrom, pipe_t kTo>
struct TQueSync {
  void SetFlag(TEventID id, OPKILN_SITE) { set_flag(kFrom, kTo, id, site); }
  void WaitFlag(TEventID id, OPKILN_SITE) { wait_flag(kFrom, kTo, id, site); }
};

enum class MemDsbT { ALL, DDR, UB, SEQ };

template <MemDsbT>
void DataSyncBarrier(OPKILN_SITE) {
  opkiln_ascendc::host->barrier(site, "DataSyncBarrier", PIPE_ALL);
}

}  // namespace AscendC

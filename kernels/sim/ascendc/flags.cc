#include "kernels/sim/ascendc/flags.h"

#include <algorithm>

namespace opkiln::sim {
namespace {

// "SetFlag<HardEvent::MTE2_V>"
std::string CallOf(absl::string_view function, Flags::Event event) {
  return absl::StrCat(function, "<HardEvent::", EventName(event.from, event.to), ">");
}

}  // namespace

std::vector<Flags::Pending>::iterator Flags::Find(Event event, int id) {
  return std::ranges::find_if(
      pending_, [&](const Pending& flag) { return flag.event == event && flag.id == id; });
}

void Flags::Set(Event event, int id) {
  const int ids = core_.soc().core.event_ids;
  if (id < 0 || id >= ids) {
    core_.Report(Finding::Kind::kEventId, CallOf("SetFlag", event), " has the id ", id,
                 ", and those of ", core_.soc().name, " run from 0 to ", ids - 1);
  }
  const Pending flag{event, id, core_.Send(event.from), core_.site()};
  const auto earlier = Find(event, id);
  if (earlier == pending_.end()) {
    pending_.push_back(flag);
    return;
  }
  core_.Report(Finding::Kind::kFlagSetTwice, CallOf("SetFlag", event), " sets flag ", id,
               " twice: no WaitFlag has cleared it since the SetFlag", earlier->site.At());
  *earlier = flag;
}

void Flags::Wait(Event event, int id) {
  const auto flag = Find(event, id);
  if (flag != pending_.end()) {
    core_.Receive("WaitFlag", event.to, flag->signal);
    pending_.erase(flag);
    return;
  }
  core_.Report(Finding::Kind::kHang, CallOf("WaitFlag", event), " waits for flag ", id,
               ", which no SetFlag before it has set, so the device would hang");
  // As if it were set here, so that no race is reported on top.
  core_.Order("WaitFlag", event.from, event.to);
}

std::bitset<8>& Flags::AllocatedOf(Event event) {
  return allocated_[static_cast<size_t>(event.from) * kPipes.size() +
                    static_cast<size_t>(event.to)];
}

int Flags::TakeId(Event event, bool keeps) {
  std::bitset<8>& allocated = AllocatedOf(event);
  const int ids = core_.soc().core.event_ids;
  for (int id = 0; id < ids; ++id) {
    if (allocated[id]) continue;
    allocated[id] = keeps;
    return id;
  }
  core_.Report(Finding::Kind::kEventId, CallOf(keeps ? "AllocEventID" : "FetchEventID", event),
               " finds all ", ids, " ids allocated: call ReleaseEventID first");
  return 0;
}

void Flags::ReleaseId(Event event, int id) {
  if (id >= 0 && id < core_.soc().core.event_ids && AllocatedOf(event)[id]) {
    AllocatedOf(event)[id] = false;
    return;
  }
  core_.Report(Finding::Kind::kEventId, CallOf("ReleaseEventID", event), " is given the id ", id,
               ", which is not allocated");
}

void Flags::ReportLeftSet() const {
  for (const Pending& flag : pending_) {
    const std::string call = CallOf("SetFlag", flag.event);
    Finding left =
        core_.Found(Finding::Kind::kFlagLeftSet, call, call, " sets flag ", flag.id,
                    ", and no WaitFlag clears it. It would stay set for the next kernel");
    left.site = flag.site;
    core_.findings().Report(left);
  }
}

}  // namespace opkiln::sim

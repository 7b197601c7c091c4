#include "kernels/sim/clock.h"

#include <algorithm>

namespace opkiln::sim {
namespace {

// Says whether `known` has grown.
bool Raise(std::array<Epoch, kPipes.size()>& known, const std::array<Epoch, kPipes.size()>& more) {
  const auto before = known;
  for (size_t pipe = 0; pipe < known.size(); ++pipe)
    known[pipe] = std::max(known[pipe], more[pipe]);
  return known != before;
}

}  // namespace

Epoch Clock::OfOtherCore(int core, Pipe pipe) const {
  if (others_ == nullptr) return 0;
  const auto found = others_->find(core);
  return found == others_->end() ? 0 : found->second[static_cast<size_t>(pipe)];
}

void Clock::Join(const Clock& other) {
  Raise(own_, other.own_);
  if (other.others_ == nullptr || other.others_ == others_) return;
  Others joined = *other.others_;
  bool has_grown = false;
  if (others_ != nullptr) {
    for (const auto& [core, epochs] : *others_) has_grown |= Raise(joined[core], epochs);
  }
  // Sharing the other's table makes the next join of the two a comparison of pointers.
  others_ = other.others_;
  if (has_grown) others_ = std::make_shared<Others>(std::move(joined));
}

Clock Clock::SentFrom(int core) const {
  Others all = others_ != nullptr ? *others_ : Others();
  Raise(all[core], own_);
  Clock sent;
  sent.others_ = std::make_shared<Others>(std::move(all));
  return sent;
}

Clock Clock::ReceivedBy(int core) const {
  Clock received = *this;
  for (const Pipe pipe : kPipes) received[pipe] = OfOtherCore(core, pipe);
  return received;
}

void Signal::Join(const Signal& other) {
  clock.Join(other.clock);
  cycle = std::max(cycle, other.cycle);
}

}  // namespace opkiln::sim

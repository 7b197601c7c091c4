#include "service/exec/state.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace opkiln {

State::Turn::Turn(std::shared_ptr<State> state, std::function<void()> on_turn)
    : state_(std::move(state)), on_turn_(std::move(on_turn)) {
  const std::lock_guard lock(state_->mutex_);
  waited_ = !state_->line_.empty();
  place_ = state_->line_.insert(state_->line_.end(), this);
}

State::Turn::~Turn() {
  std::unique_lock lock(state_->mutex_);
  std::list<Turn*>& line = state_->line_;
  const bool had_turn = place_ == line.begin();
  line.erase(place_);
  if (!had_turn || line.empty()) return;
  const std::function<void()> on_turn = line.front()->on_turn_;
  lock.unlock();
  on_turn();
}

absl::StatusOr<State::Tensors> State::Turn::Begin(uint64_t number, uint64_t after) {
  State& state = *state_;
  if (number == 0) return state.latest_.tensors;
  // An equal number is the same attempt, which its client has sent again.
  if (number < state.highest_number_) {
    return absl::FailedPreconditionError(
        absl::StrCat("step ", number, " came after step ", state.highest_number_, " of its state"));
  }
  if (state.previous_ && after == state.previous_->number) {
    state.latest_ = *std::move(state.previous_);
  } else if (after != state.latest_.number) {
    return absl::FailedPreconditionError(absl::StrCat("step ", number, " follows step ", after,
                                                      ", but its state is at step ",
                                                      state.latest_.number));
  }
  state.previous_.reset();
  state.highest_number_ = number;
  return state.latest_.tensors;
}

void State::Turn::Commit(uint64_t number, Tensors tensors) {
  State& state = *state_;
  state.habits_.grows =
      std::ranges::any_of(tensors, [](const Tensor& tensor) { return tensor.room.has_value(); }) ||
      (!state.latest_.tensors.empty() &&
       !std::ranges::equal(tensors, state.latest_.tensors, {}, &Tensor::desc, &Tensor::desc));
  state.previous_ = std::exchange(state.latest_, {number, std::move(tensors)});
  if (number == 0 || state.previous_->tensors.empty()) state.previous_.reset();
}

}  // namespace opkiln

// The part of a call that makes it one step of a state.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "service/exec/admission.h"
#include "service/exec/call_buffers.h"
#include "service/exec/state.h"

namespace opkiln {

// The carried outputs come after those that the call returns. If the first step of a state does not
// commit, the state goes with it.
class StateStep {
 public:
  // Finds or makes the state. It gives the call the state's device, and adds the carried outputs to
  // its request. Null if the call names a sequence that has no state, and needs none.
  static absl::StatusOr<std::unique_ptr<StateStep>> Create(ServerCore& core, const CallSpec& spec,
                                                           const Callee& callee,
                                                           ResolvedCall& call);
  ~StateStep();

  // Says whether the turn is there. If not, `on_turn` is as for State::Turn.
  bool Queue(std::function<void()> on_turn);

  // With the turn: puts the state's tensors in place of the inputs that the call has omitted.
  absl::Status Begin(PlanRequest& request, Admission& admission, CallBuffers& buffers);

  absl::StatusOr<KernelCache::Lookup> FindExecutable(const PlanRequest& request);

  void NoteWrongGuess() { state_->habits().careful_steps = kCarefulSteps; }

  // After the run: the carried outputs become the state, and are charged as tensors.
  void Commit(const BufferAssignment& memory, const CallBuffers& buffers, Admission& admission);

  // Empty for a sequence that its caller has named.
  std::string handle() const { return spec_.sequence ? std::string() : key_; }

 private:
  static constexpr int kCarefulSteps = 32;

  StateStep(ServerCore& core, const CallSpec& spec);

  absl::Status Open(const std::string& key, const Callee& callee, ResolvedCall& call);
  absl::Status Start(const std::string& key, const Callee& callee, ResolvedCall& call);

  ServerCore& core_;
  const CallSpec::Step spec_;
  const std::string caller_;
  std::string key_;
  std::shared_ptr<State> state_;
  // Whether the table should forget the state when this step is over.
  bool releases_ = false;
  std::optional<State::Turn> turn_;
};

}  // namespace opkiln

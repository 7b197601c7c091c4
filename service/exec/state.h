// What the steps of one sequence carry from call to call, such as a decoder's KV cache.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "kernels/compiler.h"
#include "service/device/handle_table.h"
#include "service/exec/step_plans.h"
#include "service/models/callee.h"

namespace opkiln {

// Steps take turns in the order in which they came, and only the one whose turn it is may touch the
// tensors. A step only writes past the end of a tensor, and then commits a longer description of
// the same array. So one that fails has changed nothing, and the version before the latest costs
// little to keep, for a caller that never got the latest one's answer.
//
// Thread-safe.
class State {
 public:
  struct Tensor {
    TensorDesc desc;
    std::optional<Room> room;
    // Holds the bytes, and is charged for them. Versions share it while the tensor grows in place.
    std::shared_ptr<const ResidentTensor> array;
  };
  // One tensor for each carry, or none before the first step.
  using Tensors = std::vector<Tensor>;

  // What never changes.
  struct Origin {
    // To any other caller, it does not exist.
    std::string owner;
    // The hash of its graph, and positions among that graph's outputs and inputs.
    std::string graph;
    std::vector<Graph::Carry> carries;
    Device* device = nullptr;
    // For a named graph: what the first step called it, and what that stood for.
    std::string key;
    Callee callee;
  };

  // A place in the line, and then the turn, until it is destroyed.
  class Turn {
   public:
    // Unless the turn is there at once, `on_turn` is called later, from any thread. That may race
    // with the turn's end.
    Turn(std::shared_ptr<State> state, std::function<void()> on_turn);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

    bool waited() const { return waited_; }

    // These need the turn. The arguments are those of the message Step.
    absl::StatusOr<Tensors> Begin(uint64_t number, uint64_t after);
    void Commit(uint64_t number, Tensors tensors);

   private:
    const std::shared_ptr<State> state_;
    const std::function<void()> on_turn_;
    bool waited_ = false;
    std::list<Turn*>::iterator place_;
  };

  // What the steps have learnt. It needs the turn.
  struct Habits {
    // Whether the last step changed a shape, so that the next is unlikely to find a plan.
    bool grows = false;
    // So many steps make no guess, since a wrong one, such as that no sequence is padded, is likely
    // to be wrong again.
    int careful_steps = 0;
    StepPlans plans;
  };

  explicit State(Origin origin) : origin_(std::move(origin)) {}

  const Origin& origin() const { return origin_; }
  Habits& habits() { return habits_; }

 private:
  struct Version {
    uint64_t number = 0;
    Tensors tensors;
  };

  const Origin origin_;
  std::mutex mutex_;
  std::list<Turn*> line_;

  Version latest_;
  std::optional<Version> previous_;
  uint64_t highest_number_ = 0;
  Habits habits_;
};

}  // namespace opkiln

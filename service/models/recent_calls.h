// The kinds of call that a model has had lately, with which its successor is warmed.
#pragma once

#include <cstddef>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "kernels/compiler.h"

namespace opkiln {

// Keeps the shapes of the latest calls, each once, and no more than a few bytes of their values.
// Inputs and outputs go by their names, since a successor may order them otherwise. Thread-safe.
class RecentCalls {
 public:
  struct Example {
    struct Input {
      std::string name;
      // None if the call omitted it.
      std::optional<TensorDesc> desc;
      // Of a small input, which may hold sizes.
      std::optional<Buffer> contents;
    };

    const Soc* soc = nullptr;
    Engine engine = Engine::kJit;
    bool is_exact = false;
    std::optional<DType> out_dtype;
    std::vector<Input> inputs;
    // None means all.
    std::vector<std::string> outputs;
  };

  // `request` is a graph's.
  void Note(const PlanRequest& request);

  // The latest first.
  std::vector<Example> List() const;

 private:
  mutable std::mutex mutex_;
  // Each with a hash of all but its values.
  std::list<std::pair<size_t, Example>> examples_;
};

}  // namespace opkiln

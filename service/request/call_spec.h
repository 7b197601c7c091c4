// What a client asks for, whatever the protocol and the transport.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kernels/engine.h"
#include "kernels/ir/window.h"
#include "kernels/tensor/attribute.h"
#include "kernels/tensor/buffer.h"
#include "kernels/tensor/shape.h"
#include "service/host/clock.h"

namespace opkiln {

struct Callee;
struct LinkedGraph;

inline constexpr Duration kDefaultLease = std::chrono::minutes(10);

// An input in memory that its client can change at any time.
struct SharedInput {
  // From its lowest element to its highest.
  Buffer bytes;
  // How it walks those bytes, unless it is dense.
  std::optional<Window> view;
  // Whether its bytes are still to land, as Call::NoteFilled will say.
  bool is_pending = false;
};

struct CallSpec {
  // With neither a description nor a handle, it is an omitted optional input.
  struct Input {
    // Beside a handle, it must match.
    std::optional<TensorDesc> desc;
    // All of the description's bytes. Without these or a handle, they follow through Call::Receive.
    std::optional<Buffer> contents;
    std::string handle;
    // In place of all that: it and so many inputs after it are one sequence.
    std::optional<int64_t> sequence_length;
    // In place of contents.
    std::optional<SharedInput> shared;
  };

  // As the message Step.
  struct Step {
    // A handle, or empty for a new state.
    std::string state;
    // In place of a handle: the caller's own name for a state of this graph.
    std::optional<std::string> sequence;
    // Only with a sequence's name: whether this step makes the state, and whether it is its last.
    bool starts = false;
    bool ends = false;
    // The names of an output and an input.
    std::vector<std::pair<std::string, std::string>> carries;
    uint64_t number = 0;
    uint64_t after = 0;
    Duration lease = kDefaultLease;
  };

  // A key of the Catalogue.
  std::string op;
  // Empty means that of the first handle, or else the pool's default.
  std::string soc;
  std::vector<Input> inputs;
  Attributes attributes;
  std::optional<DType> out_dtype;
  int64_t outputs = 0;
  // In place of that count, for a graph.
  std::vector<std::string> output_names;
  // Whether its protocol has no way to answer with a sequence or an empty optional.
  bool takes_only_tensors = false;
  // Whether its transport shares memory with the client, and will give places for the outputs.
  bool shares_memory = false;
  // Leaves the outputs on the device, with this lease.
  std::optional<Duration> keep;
  std::optional<Step> step;
  std::optional<Duration> timeout;
  // Who asks. Only they can use the handles and the graphs that it leaves.
  std::string caller;
  Engine engine = Engine::kJit;
  // Whether its profile should have a trace.
  bool trace = false;
  // Whether its stats should have each kernel's time.
  bool time_kernels = false;
  // In place of `op`: a graph that came with the call, which registers it.
  std::shared_ptr<const LinkedGraph> graph;
  // What `op` stands for, if that has been looked up already. The name may have moved on since.
  std::shared_ptr<const Callee> callee;
  // Decodes the rest of the request once there is a callee, if that had to be loaded first.
  std::function<absl::Status(CallSpec&)> finish_decoding;
  // Whether it is the server's own, so that no metric counts it.
  bool is_warm_up = false;
};

}  // namespace opkiln

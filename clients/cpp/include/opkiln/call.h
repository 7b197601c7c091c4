// One run of an operator, and what comes of it.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kernels/tensor/attribute.h"
#include "opkiln/graph.h"
#include "opkiln/tensor.h"

namespace opkiln::inline client {

// How far a call's transfer has come, in bytes of tensors.
struct Progress {
  int64_t sent = 0;
  int64_t to_send = 0;
  int64_t received = 0;
  int64_t to_receive = 0;  // 0 until the server has described the outputs.
};

// For each output that a graph carries, the name of its input in the next step.
using Carry = std::map<std::string, std::string>;

// As the message Step of the protocol.
struct StateStep {
  std::string state;
  Carry carry;
  uint64_t number = 0;
  uint64_t after = 0;
  std::chrono::nanoseconds ttl{};
};

struct Call {
  // An operator's name, or a graph's hash or name.
  std::string op;
  // In the operator's order. std::nullopt omits an optional input.
  std::vector<std::optional<Tensor>> inputs;
  Attributes attrs;
  // Empty means that of the first handle, or of the graph's weights, or else the server's default.
  std::string soc;
  // "jit", the default, or "sim".
  std::string engine;
  // The dtype of the first output, in place of the operator's own.
  std::optional<DType> out_dtype;
  // How many outputs to return, from the first. 0 means the required ones.
  int outputs = 0;
  // Leaves the outputs on the device, and returns handles in place of their contents.
  bool keep = false;
  // The lease of kept outputs, which each use renews. 0 means 10 minutes.
  std::chrono::nanoseconds ttl{};
  // Counts from submission, and holds even if the server hangs. 0 means ClientOptions::timeout.
  std::chrono::nanoseconds timeout{};
  // On a Stream, tells the server of this call at once, though earlier calls still send their
  // inputs. A busy server can then refuse it, where it would otherwise wait here for its turn.
  bool announce = false;
  // Where to put each output, which saves faulting in new memory. A buffer may be larger than its
  // output. It may overlap an input, and then the call is not retried. An output with no buffer, or
  // an empty one, is allocated, and so are the tensors of a sequence.
  std::vector<Buffer> output_buffers;
  // Runs on the waiting thread whenever bytes have moved. It must not use the call's Stream.
  std::function<void(const Progress&)> on_progress;
  // Asks the sim engine for a trace in the call's profile.
  bool trace = false;
  // Runs in place of `op`. A Stream sends it with each call. A Client sends only its hash, once
  // that is known, and registers the graph again wherever it has been evicted. Weights that are
  // handles, or over 2 MiB in all, need PutGraph.
  std::optional<Graph> graph;
  // Asks the jit engine for each kernel's time, in the stats.
  bool time_kernels = false;
  // In place of `outputs`, for a graph: the outputs to return, in this order. The work that only
  // the others need is skipped.
  std::vector<std::string> output_names;
  // Allocates an output that is too large for its buffer, which would otherwise fail the call.
  bool may_outgrow_buffers = false;
  // A graph then takes every sum in the order that its operator would alone.
  bool exact = false;
  // Stateful sets this.
  std::optional<StateStep> step;
};

// A line of a plugin's source, on the core where it took longest.
struct SourceLine {
  std::string file;
  int64_t line = 0;
  int64_t instructions = 0;
  int64_t busy_cycles = 0;
  int64_t waiting_cycles = 0;
};

// Where a simulated call's time and unified buffer went.
struct Profile {
  // The most that one kernel used.
  int64_t cores = 0;
  int64_t buffer_peak_bytes = 0;
  int64_t buffer_capacity_bytes = 0;
  // The busiest one.
  std::string limiting_pipe;
  // By pipe: its work on each kernel's slowest core.
  std::map<std::string, int64_t> busy_cycles;
  // What the vector unit could not do, such as "Add on int64".
  std::vector<std::string> scalar_fallbacks;
  // If asked for: JSON in Chrome's trace format.
  std::string trace;
  // What all cores together moved from and to device memory.
  int64_t bytes_read = 0;
  int64_t bytes_written = 0;
  // Only plugins have the rest: their lines that took time, their harmless findings, and the output
  // of printf and DumpTensor.
  std::vector<SourceLine> lines;
  std::vector<std::string> warnings;
  std::string printed;
};

struct KernelTime {
  // Those whose work it does, as `Conv "stem"`.
  std::vector<std::string> nodes;
  // 0 if it did not have to run.
  std::chrono::nanoseconds execute_time{};
  int64_t tiles = 0;
};

// How a call ran.
struct Stats {
  // Where the kernel was found: "plan", "code", "disk", or "miss" when it had to be compiled.
  std::string cache;
  std::string device;
  std::string soc;
  int64_t tiles = 0;
  std::chrono::nanoseconds queue_time{};
  std::chrono::nanoseconds compile_time{};
  std::chrono::nanoseconds execute_time{};
  // On the sim engine: a model's estimate, and where it went.
  int64_t cycles = 0;
  std::optional<Profile> profile;
  // The hash of the graph that ran, if one did.
  std::string graph;
  // With `time_kernels`, in the order in which they ran.
  std::vector<KernelTime> kernels;
  // For a step: the handle of its state.
  std::string state;
  // How many of its products with weights it took together with other calls.
  int64_t shared_products = 0;
};

struct Result {
  std::vector<Tensor> outputs;
  Stats stats;
};

struct CompileOptions {
  // Lists the program after each pass.
  bool explain = false;
  // Lists the kernels' assembly.
  bool assembly = false;
  // Only checks and plans the call: it compiles and caches nothing.
  bool plan_only = false;
  // Draws the kernels.
  bool graphviz = false;
};

// The text that one step of the compiler produced. It is for people, and its form may change.
struct Listing {
  std::string title;
  std::string text;
};

struct Compilation {
  std::vector<TensorDesc> outputs;
  // `cache`, `soc`, `tiles` and `compile_time`, as a run would report them.
  Stats stats;
  // The device memory that a run needs, inputs included.
  int64_t memory_bytes = 0;
  std::vector<Listing> listings;
  // If asked for, in the DOT language.
  std::string graphviz;
  // For each output, whether `outputs` describes it. Only a run can tell the size of the others.
  std::vector<bool> is_known;
};

}  // namespace opkiln::inline client

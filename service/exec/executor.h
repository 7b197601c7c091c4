// All that calls share. It knows no transport.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "service/cache/kernel_cache.h"
#include "service/device/device_pool.h"
#include "service/device/handle_table.h"
#include "service/device/pace.h"
#include "service/exec/call_spec.h"
#include "service/graphs/graph_table.h"
#include "service/host/buffer_pool.h"
#include "service/host/periodic.h"
#include "service/host/workers.h"
#include "service/metrics/metrics.h"
#include "service/options.h"
#include "service/plugin/plugin.h"

namespace opkiln {

// A call with its names looked up.
struct ResolvedCall {
  PlanRequest request;
  // For each of the request's inputs: its tensor if it is a handle or a weight, and otherwise null.
  std::vector<std::shared_ptr<const ResidentTensor>> residents;
  // That of the first handle on the call's SoC, or else of the weights on it, if there is one.
  Device* device = nullptr;
  // Set if it has weights. It expires once the graph is replaced or deleted.
  std::weak_ptr<const HeldGraph> graph;
  // Set if the request's operator is a plugin's.
  const Plugin* plugin = nullptr;
};

struct CompiledCall {
  PlanRequest request;
  KernelCache::Found found;
  const Plugin* plugin = nullptr;
};

// Thread-safe. Its calls must be closed before it is destroyed, and their loops must outlive it.
class Executor {
 public:
  static absl::StatusOr<std::unique_ptr<Executor>> Create(const ServerOptions& options);

  // Finds the operator or the graph, the SoC and the handles, whose leases it renews.
  absl::StatusOr<ResolvedCall> Resolve(const CallSpec& spec);

  // Takes microseconds: it plans, but never compiles.
  absl::StatusOr<KernelCache::Found> Find(const ResolvedCall& call);

  // Warms the cache for a call, and waits for that.
  absl::StatusOr<CompiledCall> CompileAhead(const CallSpec& spec);

  // Gives its plan, without code, and leaves the cache as it is.
  absl::StatusOr<CompiledCall> PlanOnly(const CallSpec& spec);

  // Refuses a name that is an operator's or a shared graph's.
  absl::Status CheckGraphName(const std::string& name) const;

  using Fill = decltype(HoldOptions::fill);
  // These wait for room for the weights: on one device of `soc`, which may be empty as in
  // PutGraph, or on each device of the default SoC.
  absl::StatusOr<HeldGraph> HoldGraph(const LinkedGraph& graph, const std::string& soc,
                                      const Fill& fill = nullptr);
  absl::StatusOr<HeldGraph> HoldOnEachDevice(const LinkedGraph& graph, const Fill& fill);

  // The caller's equal graph if that is on the same SoC, so that no weight needs room twice.
  absl::StatusOr<std::shared_ptr<const HeldGraph>> FindOrHoldGraph(const std::string& caller,
                                                                   const LinkedGraph& graph,
                                                                   const std::string& soc);

  // The labels of a call that may never resolve.
  CallRecord RecordFor(const CallSpec& spec) const;

  // From now on, new calls are refused with this status.
  void Drain() { draining_ = true; }
  absl::Status CheckServing() const;

  DevicePool& devices() { return devices_; }
  BufferPool& buffers() { return buffers_; }
  HandleTable& handles() { return handles_; }
  GraphTable& graphs() { return graphs_; }
  KernelCache& cache() { return cache_; }
  Metrics& metrics() { return metrics_; }
  const PluginTable& plugins() const { return plugins_; }
  Workers& workers() { return workers_; }
  // For simulations. A plugin's cannot take turns, so it would hold up the workers' other jobs.
  Workers& simulators() { return simulators_; }
  Duration stall_timeout() const { return stall_timeout_; }
  Duration uptime() const { return Clock::now() - started_; }

 private:
  Executor(const ServerOptions& options, int threads, const std::vector<const Soc*>& socs,
           std::unique_ptr<Jit> jit, std::unique_ptr<DiskCache> disk, PluginTable plugins);

  absl::StatusOr<const Soc*> SocOrDefault(const std::string& name) const;
  absl::StatusOr<const Soc*> SocOfWeights(const LinkedGraph& graph, const std::string& name) const;
  absl::StatusOr<std::shared_ptr<const HeldGraph>> ResolveGraph(const CallSpec& spec);
  HoldOptions OptionsToHold(std::vector<Device*> devices, const Fill& fill) const;
  absl::Status ResolveInputs(const CallSpec& spec, ResolvedCall& call);
  absl::Status AddWeights(const HeldGraph& graph, ResolvedCall& call);

  using Finder = absl::FunctionRef<absl::StatusOr<KernelCache::Found>(const PlanRequest&)>;
  // A plugin's call has no kernels to find, so `find_kernels` is for the others.
  static absl::StatusOr<KernelCache::Found> Find(const ResolvedCall& call, Finder find_kernels);
  absl::StatusOr<CompiledCall> Compile(const CallSpec& spec, Finder find_kernels);

  // Ends leases, evicts unused graphs, and gives idle memory back.
  void KeepHouse();

  const Time started_ = Clock::now();
  const Duration stall_timeout_;
  std::atomic<bool> draining_ = false;
  DevicePool devices_;
  BufferPool buffers_;
  HandleTable handles_;
  GraphTable graphs_;
  const PluginTable plugins_;
  KernelCache cache_;
  Metrics metrics_;
  Workers workers_;
  Workers simulators_;

  // Last, so that they stop first.
  Periodic housekeeper_;
  Periodic heap_trimmer_;
};

}  // namespace opkiln

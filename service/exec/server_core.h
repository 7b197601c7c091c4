// All that calls share. It knows no transport.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "service/cache/kernel_cache.h"
#include "service/device/device_pool.h"
#include "service/device/handle_table.h"
#include "service/exec/batcher.h"
#include "service/exec/state_table.h"
#include "service/host/buffer_pool.h"
#include "service/host/periodic.h"
#include "service/host/workers.h"
#include "service/metrics/metrics.h"
#include "service/models/catalogue.h"
#include "service/models/graph_loader.h"
#include "service/options.h"

namespace opkiln {

// Thread-safe. Its calls must be closed before it is destroyed, and their loops must outlive it.
class ServerCore {
 public:
  static absl::StatusOr<std::unique_ptr<ServerCore>> Create(const ServerOptions& options);

  // Refuses new calls from now on, and those that are still being planned.
  void Drain();
  absl::Status CheckServing() const;

  DevicePool& devices() { return devices_; }
  BufferPool& buffers() { return buffers_; }
  HandleTable& handles() { return handles_; }
  StateTable& states() { return states_; }
  Catalogue& catalogue() { return catalogue_; }
  GraphTable& graphs() { return catalogue_.graphs(); }
  GraphLoader& loader() { return loader_; }
  KernelCache& cache() { return cache_; }
  Metrics& metrics() { return metrics_; }
  Batcher& batcher() { return batcher_; }
  Workers& workers() { return workers_; }
  // The threads for simulations and plugins. A plugin cannot yield, so it must not hold a worker.
  Workers& simulators() { return simulators_; }
  // The threads that walk flows. They run brief segments themselves, and hand on the others.
  Workers& interpreters() { return interpreters_; }
  Duration stall_timeout() const { return stall_timeout_; }
  Duration uptime() const { return Clock::now() - started_; }

 private:
  ServerCore(const ServerOptions& options, int threads, const std::vector<const Soc*>& socs,
             std::unique_ptr<Jit> jit, std::unique_ptr<DiskCache> disk);

  // Ends leases, evicts unused graphs, and gives idle memory back.
  void KeepHouse();

  const Time started_ = Clock::now();
  const Duration stall_timeout_;
  std::atomic<bool> draining_ = false;
  DevicePool devices_;
  BufferPool buffers_;
  HandleTable handles_;
  Catalogue catalogue_;
  KernelCache cache_;
  StateTable states_;
  GraphLoader loader_;
  Metrics metrics_;
  Batcher batcher_;
  Workers workers_;
  Workers simulators_;
  Workers interpreters_;

  // Last, so that they stop first.
  Periodic housekeeper_;
  Periodic heap_trimmer_;
};

}  // namespace opkiln

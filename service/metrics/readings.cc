#include "service/metrics/readings.h"

#include <unistd.h>

#include <ctime>
#include <fstream>

#include "prometheus/counter.h"
#include "prometheus/gauge.h"
#include "prometheus/registry.h"

namespace opkiln {
namespace {

using prometheus::BuildCounter;
using prometheus::BuildGauge;
using prometheus::Registry;

template <typename Family, typename Amount>
void Report(Family& family, const prometheus::Labels& labels, Amount amount) {
  family.Add(labels).Increment(static_cast<double>(amount));
}

void ReadCache(const KernelCache::Usage& usage, Registry& registry) {
  auto& lookups = BuildCounter()
                      .Name("opkiln_cache_lookups_total")
                      .Help("Lookups in the kernel cache.")
                      .Register(registry);
  auto& bytes = BuildGauge()
                    .Name("opkiln_cache_bytes")
                    .Help("The size of the kernel cache.")
                    .Register(registry);
  auto& evictions = BuildCounter()
                        .Name("opkiln_cache_evictions_total")
                        .Help("Entries dropped to make room.")
                        .Register(registry);
  for (const CacheLevel& level : usage.levels) {
    const std::string name(level.name);
    Report(lookups, {{"level", name}, {"result", "hit"}}, level.hits);
    Report(lookups, {{"level", name}, {"result", "miss"}}, level.misses);
    Report(bytes, {{"level", name}}, level.bytes);
    Report(evictions, {{"level", name}}, level.evictions);
  }
  Report(BuildCounter().Name("opkiln_compiles_total").Help("Runs of LLVM.").Register(registry), {},
         usage.compiles);
}

// Devices that share a budget each report all of it, so their capacities cannot be added up.
void ReadMemory(const Budget::Ledger& total, Registry& registry) {
  auto& memory = BuildGauge()
                     .Name("opkiln_memory_bytes")
                     .Help("The memory of all devices together.")
                     .Register(registry);
  Report(memory, {{"state", "used"}}, total.held.used());
  Report(memory, {{"state", "resident"}}, total.held.resident());
  Report(memory, {{"state", "committed"}}, total.held.tensors + total.held.promised);
  Report(memory, {{"state", "capacity"}}, total.capacity);
}

void ReadDevices(const DevicePool& pool, Registry& registry) {
  auto& memory = BuildGauge()
                     .Name("opkiln_device_memory_bytes")
                     .Help("Device memory. Used counts reservations and resident tensors.")
                     .Register(registry);
  auto& queue = BuildGauge()
                    .Name("opkiln_device_queue_depth")
                    .Help("Calls that wait for memory or for a worker.")
                    .Register(registry);
  auto& busy = BuildCounter()
                   .Name("opkiln_device_busy_seconds_total")
                   .Help("Wall time during which at least one tile ran.")
                   .Register(registry);
  for (const auto& device : pool.devices()) {
    const Device::Usage usage = device->usage();
    const std::string& name = device->name();
    Report(memory, {{"device", name}, {"state", "used"}}, usage.used);
    Report(memory, {{"device", name}, {"state", "resident"}}, usage.resident);
    Report(memory, {{"device", name}, {"state", "peak"}}, usage.peak);
    Report(memory, {{"device", name}, {"state", "capacity"}}, usage.capacity);
    Report(queue, {{"device", name}}, usage.queued);
    Report(busy, {{"device", name}}, ToSeconds(usage.busy));
  }
}

const std::time_t kStarted = std::time(nullptr);

void ReadProcess(Registry& registry) {
  Report(BuildGauge()
             .Name("process_start_time_seconds")
             .Help("When the process started, since 1970.")
             .Register(registry),
         {}, kStarted);
  int64_t total_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> total_pages >> resident_pages;
  Report(BuildGauge()
             .Name("process_resident_memory_bytes")
             .Help("The process's resident memory.")
             .Register(registry),
         {}, resident_pages * getpagesize());
}

}  // namespace

std::vector<prometheus::MetricFamily> Readings::Collect() const {
  Registry registry;
  ReadCache(cache_.usage(), registry);
  ReadMemory(devices_.total(), registry);
  ReadDevices(devices_, registry);
  ReadProcess(registry);
  return registry.Collect();
}

}  // namespace opkiln

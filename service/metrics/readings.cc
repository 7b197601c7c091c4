#include "service/metrics/readings.h"

#include <unistd.h>

#include <ctime>
#include <fstream>

#include "prometheus/counter.h"
#include "prometheus/gauge.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"

namespace opkiln {
namespace {

using prometheus::Registry;

auto& AddCounter(Registry& registry, const std::string& name, const std::string& help) {
  return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
}

auto& AddGauge(Registry& registry, const std::string& name, const std::string& help) {
  return prometheus::BuildGauge().Name(name).Help(help).Register(registry);
}

template <typename Family, typename Amount>
void Report(Family& family, const prometheus::Labels& labels, Amount amount) {
  family.Add(labels).Increment(static_cast<double>(amount));
}

void ReadCache(const KernelCache::Usage& usage, Registry& registry) {
  auto& lookups =
      AddCounter(registry, "opkiln_cache_lookups_total", "Lookups in the kernel cache.");
  auto& bytes = AddGauge(registry, "opkiln_cache_bytes", "The size of the kernel cache.");
  auto& evictions =
      AddCounter(registry, "opkiln_cache_evictions_total", "Entries dropped to make room.");
  for (const CacheLevel& level : usage.levels) {
    const std::string name(level.name);
    Report(lookups, {{"level", name}, {"result", "hit"}}, level.hits);
    Report(lookups, {{"level", name}, {"result", "miss"}}, level.misses);
    Report(bytes, {{"level", name}}, level.bytes);
    Report(evictions, {{"level", name}}, level.evictions);
  }
  Report(AddCounter(registry, "opkiln_compiles_total", "Runs of LLVM."), {}, usage.compiles);
}

// Devices that share a budget each report all of it, so their capacities cannot be added up.
void ReadMemory(const Budget::Ledger& total, Registry& registry) {
  auto& memory = AddGauge(
      registry, "opkiln_memory_bytes",
      "The memory of all devices together. Used counts reservations and resident tensors, but not "
      "idle buffers. Committed is what handles and graphs hold, with room for packed weights.");
  Report(memory, {{"state", "used"}}, total.held.used());
  Report(memory, {{"state", "resident"}}, total.held.resident());
  Report(memory, {{"state", "committed"}}, total.held.tensors + total.held.promised);
  Report(memory, {{"state", "capacity"}}, total.capacity);
}

void ReadDevices(const DevicePool& pool, Registry& registry) {
  auto& memory = AddGauge(
      registry, "opkiln_device_memory_bytes",
      "Device memory. Used counts reservations and resident tensors. Capacity is the budget less "
      "what is resident on the devices that share it, so capacities do not add up.");
  auto& queue = AddGauge(registry, "opkiln_device_queue_depth",
                         "Calls that wait for memory or for a worker.");
  auto& busy = AddCounter(registry, "opkiln_device_busy_seconds_total",
                          "Wall time during which at least one tile ran.");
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

std::string KindOfFailure(const absl::Status& failure) {
  if (absl::IsInvalidArgument(failure)) return "invalid";
  if (absl::IsUnimplemented(failure)) return "unsupported";
  if (absl::IsResourceExhausted(failure)) return "too_large";
  return absl::IsUnavailable(failure) ? "incomplete" : "unreadable";
}

void ReadModelStates(const std::vector<ModelStatus>& models, Registry& registry) {
  auto& states = AddGauge(registry, "opkiln_model_state",
                          "1 for the state that a model's version is in: ready, on_demand, "
                          "loading, failed or unloaded.");
  auto& defaults = AddGauge(registry, "opkiln_model_default_version",
                            "The version that answers calls which name none.");
  auto& failures =
      AddGauge(registry, "opkiln_model_load_failure",
               "1 while the file of a model's version, or of a plugin, cannot load. The reason is "
               "invalid, unsupported, too_large, incomplete or unreadable.");
  auto& memory =
      AddGauge(registry, "opkiln_model_memory_bytes", "The weights of a model's version.");
  for (const ModelStatus& model : models) {
    const std::pair<std::string, std::string> name{"model", model.name};
    const std::pair<std::string, std::string> version{"version", absl::StrCat(model.version)};
    states.Add({name, version, {"state", std::string(Name(model.state))}}).Set(1);
    if (model.is_default) defaults.Add({name}).Set(static_cast<double>(model.version));
    if (!model.failure.ok())
      failures.Add({name, version, {"reason", KindOfFailure(model.failure)}}).Set(1);
    if (model.graph) Report(memory, {name, version}, model.graph->weight_bytes());
  }
}

// Callers' graphs of one name are added up.
void ReadModelCalls(const std::vector<ModelStatus>& models, Registry& registry) {
  auto& requests = AddCounter(registry, "opkiln_model_requests_total",
                              "Calls of a model's version that have ended.");
  auto& seconds = prometheus::BuildHistogram()
                      .Name("opkiln_model_request_seconds")
                      .Help("Their times, from the header to the last message.")
                      .Register(registry);
  for (const ModelStatus& model : models) {
    const Meter::Sums& sums = model.calls;
    if (!model.graph && sums.successes() + sums.failures() == 0) continue;
    prometheus::Labels labels{{"model", model.name}, {"version", absl::StrCat(model.version)}};
    seconds.Add(labels, std::vector(kSecondsBuckets.begin(), kSecondsBuckets.end()))
        .ObserveMultiple({sums.by_bucket.begin(), sums.by_bucket.end()},
                         ToSeconds(sums.success_time + sums.failure_time));
    for (size_t code = 0; code < sums.by_code.size(); ++code) {
      labels["code"] = absl::StatusCodeToString(static_cast<absl::StatusCode>(code));
      if (code == 0 || sums.by_code[code] > 0) Report(requests, labels, sums.by_code[code]);
    }
  }
}

const std::time_t kStarted = std::time(nullptr);

void ReadProcess(Registry& registry) {
  Report(AddGauge(registry, "process_start_time_seconds", "When the process started, since 1970."),
         {}, kStarted);
  int64_t total_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> total_pages >> resident_pages;
  Report(AddGauge(registry, "process_resident_memory_bytes", "The process's resident memory."), {},
         resident_pages * getpagesize());
}

}  // namespace

std::vector<prometheus::MetricFamily> Readings::Collect() const {
  Registry registry;
  ReadCache(cache_.usage(), registry);
  ReadMemory(devices_.total(), registry);
  ReadDevices(devices_, registry);
  // Callers choose the names of their graphs, so only so many of those become labels.
  constexpr size_t kMostGraphNames = 256;
  const std::vector<ModelStatus> models = catalogue_.ModelsOfAll(kMostGraphNames);
  ReadModelStates(models, registry);
  ReadModelCalls(models, registry);
  ReadProcess(registry);
  return registry.Collect();
}

}  // namespace opkiln

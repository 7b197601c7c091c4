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

std::string KindOfFailure(const absl::Status& failure) {
  if (absl::IsInvalidArgument(failure)) return "invalid";
  if (absl::IsUnimplemented(failure)) return "unsupported";
  if (absl::IsResourceExhausted(failure)) return "too_large";
  return absl::IsUnavailable(failure) ? "incomplete" : "unreadable";
}

void ReadModelStates(const std::vector<ModelStatus>& models, Registry& registry) {
  auto& states = BuildGauge()
                     .Name("opkiln_model_state")
                     .Help("1 for the state that a model's version is in.")
                     .Register(registry);
  auto& defaults = BuildGauge()
                       .Name("opkiln_model_default_version")
                       .Help("The version that answers calls which name none.")
                       .Register(registry);
  auto& failures = BuildGauge()
                       .Name("opkiln_model_load_failure")
                       .Help("1 while the file of a model's version, or of a plugin, cannot load.")
                       .Register(registry);
  auto& memory = BuildGauge()
                     .Name("opkiln_model_memory_bytes")
                     .Help("The weights of a model's version.")
                     .Register(registry);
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
  auto& requests = BuildCounter()
                       .Name("opkiln_model_requests_total")
                       .Help("Calls of a model's version that have ended.")
                       .Register(registry);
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
  // Callers choose the names of their graphs, so only so many of those become labels.
  constexpr size_t kMostGraphNames = 256;
  const std::vector<ModelStatus> models = catalogue_.ModelsOfAll(kMostGraphNames);
  ReadModelStates(models, registry);
  ReadModelCalls(models, registry);
  ReadProcess(registry);
  return registry.Collect();
}

}  // namespace opkiln

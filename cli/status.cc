#include <iostream>
#include <memory>

#include "absl/strings/str_replace.h"
#include "cli/commands.h"
#include "cli/common/calls/connection.h"
#include "cli/common/calls/json.h"
#include "cli/common/flags/flag_values.h"
#include "cli/common/io/text.h"

namespace opkiln::cli {
namespace {

using absl::StrCat;

struct StatusCommandOptions {
  bool cache = false;
  bool json = false;
  ConnectionOptions connection;
};

std::string FormatServer(const ServerStatus& status) {
  return FormatTable({{"version", status.version},
                      {"replica", status.replica},
                      {"uptime", FormatDuration(status.uptime)},
                      {"isa", status.isa},
                      {"threads", StrCat(status.threads)},
                      {"default soc", status.default_soc},
                      {"compiles", StrCat(status.compiles)},
                      {"handles", StrCat(status.handles)}});
}

std::string FormatDevices(const std::vector<DeviceStatus>& devices) {
  Table rows{
      {"DEVICE", "CORES", "BUFFER", "USED", "RESIDENT", "PEAK", "CAPACITY", "QUEUE", "BUSY"}};
  for (const DeviceStatus& device : devices) {
    rows.push_back({device.name, StrCat(device.vector_cores),
                    FormatBytes(device.unified_buffer_bytes), FormatBytes(device.used_bytes),
                    FormatBytes(device.resident_bytes), FormatBytes(device.peak_bytes),
                    FormatBytes(device.capacity_bytes), StrCat(device.queue_depth),
                    FormatDuration(device.busy_time)});
  }
  return FormatTable(rows);
}

std::string FormatCaches(const std::vector<CacheStatus>& caches) {
  Table rows{{"CACHE", "ENTRIES", "SIZE", "CAPACITY", "HITS", "MISSES", "EVICTIONS"}};
  for (const CacheStatus& cache : caches) {
    rows.push_back({cache.level, StrCat(cache.entries), FormatBytes(cache.bytes),
                    FormatBytes(cache.capacity_bytes), StrCat(cache.hits), StrCat(cache.misses),
                    StrCat(cache.evictions)});
  }
  return FormatTable(rows);
}

std::string FormatModels(const std::vector<ModelStatus>& models) {
  Table rows{{"MODEL", "VERSION", "STATE", "WEIGHTS", "CALLS", "FAILED", "MEAN", "PROBLEM"}};
  for (const ModelStatus& model : models) {
    rows.push_back({model.name, StrCat(model.version), model.is_default ? "default" : model.state,
                    FormatBytes(model.weight_bytes), StrCat(model.calls),
                    StrCat(model.failed_calls),
                    model.calls > 0 ? FormatDuration(model.call_time / model.calls) : "-",
                    absl::StrReplaceAll(model.failure, {{"\n", " "}})});
  }
  return FormatTable(rows);
}

std::string FormatPlans(const std::vector<PlanStatus>& plans) {
  Table rows{{"HITS", "BYTES", "PLAN"}};
  for (const PlanStatus& plan : plans) {
    rows.push_back({StrCat(plan.hits), StrCat(plan.bytes), plan.key});
  }
  return FormatTable(rows);
}

absl::Status ShowStatus(const StatusCommandOptions& options) {
  ASSIGN_OR_RETURN(const Connection connection, Connect(options.connection));
  if (options.json) return PrintStatusAsJson(connection, options.cache);
  ASSIGN_OR_RETURN(const ServerStatus status,
                   connection.client.GetStatus({.plans = options.cache}));
  std::cout << FormatServer(status) << '\n'
            << FormatDevices(status.devices) << '\n'
            << FormatCaches(status.caches);
  if (!status.models.empty()) std::cout << '\n' << FormatModels(status.models);
  if (options.cache) std::cout << '\n' << FormatPlans(status.plans);
  return absl::OkStatus();
}

}  // namespace

Command StatusCommand() {
  auto options = std::make_shared<StatusCommandOptions>();
  return {.name = "status",
          .summary = "Show a server's devices, caches and models.",
          .details =
              "--json prints the fields of kiln.proto under their names there. Unlike in\n"
              "Protobuf's usual JSON, 64-bit integers are numbers, and defaults are printed.",
          .flags = WithConnectionFlags(
              {{"cache", "", "Also list each cached plan", SetTrue(options->cache)},
               {"json", "", "Print JSON", SetTrue(options->json)}},
              options->connection),
          .run = [options](const Operands&) { return ShowStatus(*options); }};
}

}  // namespace opkiln::cli

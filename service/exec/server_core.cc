#include "service/exec/server_core.h"

#include <malloc.h>

#include "service/device/pace.h"
#include "service/device/rejection.h"
#include "service/host/limits.h"

namespace opkiln {
namespace {

constexpr auto kHousekeepingPeriod = std::chrono::milliseconds(250);
constexpr auto kIdleMemoryLife = std::chrono::seconds(5);
// A plugin's thread only waits for its process. With so many, a few that loop delay no other.
constexpr int kPluginThreads = 32;

absl::Status CheckOptions(const ServerOptions& options) {
  constexpr int kMostThreads = 1024;
  if (options.threads < 0 || options.threads > kMostThreads) {
    return InvalidArgument("--threads must be from 0 to ", kMostThreads);
  }
  if (options.queue_depth < 0) return InvalidArgument("--queue-depth must not be negative");
  if (options.cache_size < 0) return InvalidArgument("--cache-size must not be negative");
  if (options.device_memory.value_or(1) <= 0 || options.device_memory > 1024 * 1024 * kGiB) {
    return InvalidArgument("--device-memory must be above 0, and at most 1 PiB");
  }
  if (options.stall_timeout <= Duration::zero()) {
    return InvalidArgument("--stall-timeout must be above 0");
  }
  if (options.plugin_timeout <= Duration::zero()) {
    return InvalidArgument("--plugin-timeout must be above 0");
  }
  return absl::OkStatus();
}

std::unique_ptr<DiskCache> OpenDisk(const ServerOptions& options, const Jit& jit) {
  if (options.cache_dir.empty()) return nullptr;
  const std::string build = BuildFingerprint();
  if (build.empty()) {
    options.log.Warn("disk_cache_off", {{"message", "this program cannot read its own file"}});
    return nullptr;
  }
  return std::make_unique<DiskCache>(options.cache_dir, options.cache_dir_size,
                                     build + jit.target(), options.log);
}

// The rest is for the cache, for gRPC's buffers and for the inputs of calls that wait.
int64_t SharedBudgetBytes() { return UsableMemoryBytes() / 10 * 7; }

}  // namespace

absl::StatusOr<std::unique_ptr<ServerCore>> ServerCore::Create(const ServerOptions& options) {
  RETURN_IF_ERROR(CheckOptions(options));
  const auto socs = DevicePool::ParseList(options.devices);
  if (!socs.ok()) return WithContext("--devices", socs.status());
  RETURN_IF_ERROR(CheckExecutableMemory());
  ASSIGN_OR_RETURN(const Isa isa, ChooseIsa(options.isa));
  ASSIGN_OR_RETURN(std::unique_ptr<Jit> jit, Jit::Create(isa));
  const int threads = options.threads != 0 ? options.threads : UsableCpus();
  std::unique_ptr<DiskCache> disk = OpenDisk(options, *jit);
  return std::unique_ptr<ServerCore>(
      new ServerCore(options, threads, *socs, std::move(jit), std::move(disk)));
}

// Plans and compiles each get half of the threads, so that a burst leaves room for warm calls.
ServerCore::ServerCore(const ServerOptions& options, int threads,
                       const std::vector<const Soc*>& socs, std::unique_ptr<Jit> jit,
                       std::unique_ptr<DiskCache> disk)
    : stall_timeout_(options.stall_timeout),
      devices_(socs,
               {.memory_bytes = options.device_memory.value_or(0),
                .queue_calls = options.queue_depth,
                .workers = threads},
               SharedBudgetBytes(), Pace::Patience(stall_timeout_)),
      buffers_(devices_.total().capacity),
      cache_(std::move(jit), options.cache_size, threads, std::move(disk),
             options.plugin_dir.empty() ? 1 : kPluginThreads),
      loader_(devices_, buffers_, graphs(), catalogue_.plugins(),
              {.patience = stall_timeout_,
               .multiplier = BestMultiplier(cache_.isa()),
               .threads = threads}),
      metrics_(cache_, devices_, catalogue_),
      workers_(threads),
      simulators_(options.plugin_dir.empty() ? threads : std::max(threads, kPluginThreads)),
      interpreters_(threads),
      housekeeper_(kHousekeepingPeriod, [this] { KeepHouse(); }),
      // gRPC's buffers come from malloc, which is tuned to keep what a burst made it take.
      heap_trimmer_(kIdleMemoryLife, [] { malloc_trim(0); }) {}

void ServerCore::Drain() {
  if (!draining_.exchange(true)) cache_.StopPlanning(CheckServing());
}

absl::Status ServerCore::CheckServing() const {
  return draining_ ? Reject(Rejection::kDraining, "this server is stopping") : absl::OkStatus();
}

void ServerCore::KeepHouse() {
  handles_.Expire(Clock::now());
  states_.Expire(Clock::now());
  devices_.ExpireClaims(Clock::now());
  graphs().EvictUnused(Clock::now());
  catalogue_.models().EvictUnused(Clock::now());
  buffers_.Trim(Clock::now() - kIdleMemoryLife);
}

}  // namespace opkiln

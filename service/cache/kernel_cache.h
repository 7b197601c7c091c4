// Finds or makes the executable of a request.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "kernels/compiler.h"
#include "service/cache/code_cache.h"

namespace opkiln {

// Keeps executables by (operator, shapes, dtypes, attributes, SoC), each with all of its machine
// code. So a warm call is one look-up, however many kernels it has. Behind that level is the
// CodeCache, whose routines hold no shape.
//
// A miss starts a build in two phases: planning, and then compiling the routines that have no code.
// Between the two, a call knows its memory and can be admitted. Concurrent misses on one key share
// one build, which stops when nobody waits for it any more. A tiny plan is made on the thread that
// asked. Any other is made on the cache's own threads, where plans take turns. Large graphs have
// threads apart, so that no number of them can hold up a small one. So have plugins, whose plans
// are never tiny, since they may wait for a process.
//
// Thread-safe.
class KernelCache {
  struct Build;

 public:
  using Planner = std::function<absl::StatusOr<Executable>(const PlanRequest&, const PlanOptions&)>;

  // A build that only the background waits for compiles one routine at a time, and so leaves CPUs
  // to the calls that run meanwhile.
  enum class Urgency : uint8_t { kBackground, kCall };

  struct Found {
    // Null while it is being planned. It cannot run until it has its code.
    std::shared_ptr<const Executable> executable;
    bool has_code = false;
    CacheOutcome outcome = CacheOutcome::kMiss;
  };

  // Keeps a build going. It must not outlive the cache.
  class Ticket {
   public:
    // It is called at most once, from any thread, and perhaps after the ticket is gone.
    using Listener = std::function<void(absl::StatusOr<Found>)>;

    Ticket(KernelCache& cache, std::shared_ptr<Build> build);
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket();

    // What the build has so far.
    absl::StatusOr<Found> Peek() const;
    void AwaitPlan(Listener listener);
    // Nothing is compiled until somebody asks for this.
    void AwaitCode(Listener listener, Urgency urgency = Urgency::kCall);

   private:
    KernelCache& cache_;
    const std::shared_ptr<Build> build_;
  };

  struct Lookup {
    Found found;
    // Null once the executable has its code.
    std::unique_ptr<Ticket> ticket;
  };

  struct Usage {
    std::vector<CacheLevel> levels;
    int64_t compiles = 0;
  };

  // It has this many threads for compiles, and half as many for each of small and large plans.
  // `disk` may be null. Up to `plugin_threads` plans of plugins wait at once.
  KernelCache(std::unique_ptr<Jit> jit, int64_t capacity_bytes, int threads,
              std::unique_ptr<DiskCache> disk = nullptr, int plugin_threads = 1);
  ~KernelCache();

  // Never waits, and works for under a millisecond. Unless it `keeps` a new plan, that plan is for
  // those alone who wait for it, and evicts no other.
  absl::StatusOr<Lookup> Find(const PlanRequest& request, const Planner& planner = MakeExecutable,
                              bool keeps = true);

  // Waits for the code. Meanwhile it calls `check` every few milliseconds, and gives up if that
  // fails.
  absl::StatusOr<Found> Await(const PlanRequest& request, const Planner& planner = MakeExecutable,
                              absl::FunctionRef<absl::Status()> check = absl::OkStatus,
                              Urgency urgency = Urgency::kCall);

  // Every plan that is not tiny fails with this status, from now on. Call it once.
  void StopPlanning(absl::Status reason);

  Usage usage() const;
  // The most recently used first.
  std::vector<Lru<Executable>::Entry> Plans(size_t most) const;
  Isa isa() const { return code_.isa(); }

 private:
  void StartPlanning(const std::shared_ptr<Build>& build, const PlanRequest& request,
                     const Planner& planner);
  void OnPlanned(const std::shared_ptr<Build>& build, absl::StatusOr<Executable> planned);
  // Compiles the missing routines, no more at once than there are threads, so that builds take
  // turns.
  void Compile(const std::shared_ptr<Build>& build);
  void OnCompiled(const std::shared_ptr<Build>& build, size_t symbol,
                  const absl::StatusOr<CodeCache::Made>& made);
  void Complete(const std::shared_ptr<Build>& build, const absl::Status& status);
  // These need the lock.
  void Forget(const Build& build);
  std::list<Lru<Executable>::Entry> Insert(Build& build, CodeCache::Evicted& evicted_code);

  mutable std::mutex mutex_;
  Lru<Executable> executables_;
  int64_t hits_ = 0;
  int64_t misses_ = 0;
  // The builds that are under way, by their keys.
  absl::flat_hash_map<absl::string_view, std::shared_ptr<Build>> builds_;
  const int compile_threads_;
  CodeCache code_;
  // The reason is set before the flag.
  absl::Status stop_reason_;
  std::atomic<bool> is_stopped_ = false;
  Workers small_planners_;
  Workers large_planners_;
  Workers plugin_planners_;
};

}  // namespace opkiln

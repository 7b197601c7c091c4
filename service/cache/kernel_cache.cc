#include "service/cache/kernel_cache.h"

#include <algorithm>
#include <array>
#include <future>

#include "kernels/sim/engine/script.h"
#include "kernels/sim/engine/simulate.h"

namespace opkiln {
namespace {

template <typename T>
int64_t HeapBytes(const std::vector<T>& items) {
  return static_cast<int64_t>(items.capacity() * sizeof(T));
}

int64_t BytesOf(const sim::Script& script) {
  int64_t bytes = int64_t{sizeof(script)} + HeapBytes(script.places) + HeapBytes(script.passes);
  for (const sim::Script::Pass& pass : script.passes) {
    bytes += HeapBytes(pass.copy_in) + HeapBytes(pass.compute) + HeapBytes(pass.copy_out);
  }
  return bytes;
}

int64_t BytesOf(const Launch::Cube& cube) {
  int64_t bytes = HeapBytes(cube.regions);
  for (const Launch::Region& region : cube.regions) bytes += HeapBytes(region.runs);
  return bytes;
}

int64_t BytesOf(const Plan& plan) {
  int64_t bytes = int64_t{sizeof(plan)} + HeapBytes(plan.buffers) + HeapBytes(plan.outputs) +
                  HeapBytes(plan.launches);
  for (const Plan::Storage& buffer : plan.buffers) bytes += buffer.contents ? buffer.bytes : 0;
  for (const Plan::Preparation& kept : plan.preparations) bytes += std::ssize(kept.key);
  for (const Launch& launch : plan.launches) {
    bytes += HeapBytes(launch.operands) + HeapBytes(launch.scalars) +
             HeapBytes(launch.routine.exprs) + static_cast<int64_t>(launch.code_key.capacity());
    if (launch.cube) bytes += BytesOf(*launch.cube);
    if (launch.script) bytes += BytesOf(*launch.script);
  }
  return bytes;
}

}  // namespace

absl::string_view Name(CacheOutcome outcome) {
  constexpr std::array kNames{"plan", "code", "disk", "miss"};
  return kNames[static_cast<size_t>(outcome)];
}

// Code costs a thousand times more to make again, so it gets most of the room.
KernelCache::KernelCache(std::unique_ptr<Jit> jit, int64_t capacity_bytes, int compile_threads,
                         std::unique_ptr<DiskCache> disk)
    : jit_(std::move(jit)),
      disk_(std::move(disk)),
      plans_(capacity_bytes / 4),
      code_(capacity_bytes - plans_.capacity()),
      compilers_(compile_threads) {}

absl::StatusOr<KernelCache::Found> KernelCache::Find(const PlanRequest& request) {
  std::string key = PlanKey(request);
  {
    const std::lock_guard lock(mutex_);
    if (auto plan = plans_.Find(key)) {
      ++plan_lookups_.hits;
      return FindCode(std::move(plan), CacheOutcome::kPlan);
    }
    ++plan_lookups_.misses;
  }
  ASSIGN_OR_RETURN(Plan made, MakePlan(request));
  auto plan = std::make_shared<const Plan>(std::move(made));
  std::list<Lru<Plan>::Entry> evicted;
  const std::lock_guard lock(mutex_);
  evicted = plans_.Insert(std::move(key), plan, BytesOf(*plan));
  return FindCode(std::move(plan), CacheOutcome::kCode);
}

KernelCache::Found KernelCache::FindCode(std::shared_ptr<const Plan> plan, CacheOutcome best) {
  Found found{{std::move(plan)}, best};
  if (const auto& simulated = found.executable.plan; simulated->simulated_soc != nullptr) {
    found.executable.simulate = [simulated](auto buffers, bool trace, const auto& cancelled) {
      return sim::Simulate(*simulated, buffers, trace,
                           [&] { return !cancelled && Workers::Yield(); });
    };
    return found;
  }
  for (const Launch& launch : found.executable.plan->launches) {
    if (found.executable.code.emplace_back(code_.Find(launch.code_key)) == nullptr) {
      ++code_lookups_.misses;
      found.outcome = CacheOutcome::kMiss;
    } else if (best == CacheOutcome::kCode) {
      ++code_lookups_.hits;
    }
  }
  return found;
}

void KernelCache::Complete(Executable executable, Done done) {
  CompleteFrom({std::move(executable), CacheOutcome::kDisk}, std::move(done));
}

absl::StatusOr<KernelCache::Found> KernelCache::Get(const PlanRequest& request) {
  ASSIGN_OR_RETURN(Found found, Find(request));
  if (found.outcome != CacheOutcome::kMiss) return found;
  const auto promise = std::make_shared<std::promise<absl::StatusOr<Found>>>();
  auto complete = promise->get_future();
  Complete(std::move(found.executable),
           [promise](absl::StatusOr<Found> result) { promise->set_value(std::move(result)); });
  return complete.get();
}

void KernelCache::CompleteFrom(Found found, Done done) {
  const auto& code = found.executable.code;
  const size_t missing = std::ranges::find(code, nullptr) - code.begin();
  if (missing == code.size()) {
    done(std::move(found));
    return;
  }
  MakeOnce(found.executable.plan, missing,
           [this, found, missing, done = std::move(done)](const auto& made) mutable {
             if (!made.ok()) {
               done(made.status());
               return;
             }
             // The pieces of one result often share their code.
             const std::vector<Launch>& launches = found.executable.plan->launches;
             for (size_t i = missing; i < launches.size(); ++i) {
               if (launches[i].code_key == launches[missing].code_key)
                 found.executable.code[i] = made->code;
             }
             found.outcome = std::max(found.outcome, made->outcome);
             CompleteFrom(std::move(found), std::move(done));
           });
}

void KernelCache::MakeOnce(const std::shared_ptr<const Plan>& plan, size_t launch, Waiter waiter) {
  const std::string& key = plan->launches[launch].code_key;
  std::unique_lock lock(mutex_);
  // Another call may have compiled it since the lookup.
  if (std::shared_ptr<const Code> code = code_.Find(key)) {
    lock.unlock();
    waiter(Made{std::move(code), CacheOutcome::kMiss});
    return;
  }
  std::vector<Waiter>& waiters = compiling_[key];
  waiters.push_back(std::move(waiter));
  if (waiters.size() > 1) return;
  compilers_.Submit(
      {.run = [this, plan, launch](int64_t, int64_t) { MakeForWaiters(plan->launches[launch]); }});
}

void KernelCache::MakeForWaiters(const Launch& launch) {
  const absl::StatusOr<Made> made = Make(launch);
  std::list<Lru<Code>::Entry> evicted;
  std::vector<Waiter> waiters;
  {
    const std::lock_guard lock(mutex_);
    if (made.ok()) evicted = code_.Insert(launch.code_key, made->code, made->code->bytes());
    waiters = std::move(compiling_.extract(launch.code_key).mapped());
  }
  for (const Waiter& waiter : waiters) waiter(made);
}

absl::StatusOr<KernelCache::Made> KernelCache::Make(const Launch& launch) {
  std::optional<std::string> object = disk_ ? disk_->Find(launch.code_key) : std::nullopt;
  Made made{.outcome = object ? CacheOutcome::kDisk : CacheOutcome::kMiss};
  if (!object) {
    ++compiles_;
    ASSIGN_OR_RETURN(object, jit_->Generate(launch.routine));
    if (disk_) disk_->Insert(launch.code_key, *object);
  }
  ASSIGN_OR_RETURN(made.code, jit_->Load(*object));
  return made;
}

KernelCache::Usage KernelCache::usage() const {
  const auto describe = [](absl::string_view name, const auto& lru, const Lookups& lookups) {
    return CacheLevel{name,           std::ssize(lru.entries()),
                      lru.bytes(),    lru.capacity(),
                      lookups.hits,   lookups.misses,
                      lru.evictions()};
  };
  const std::lock_guard lock(mutex_);
  Usage usage{{describe("plan", plans_, plan_lookups_), describe("code", code_, code_lookups_)},
              compiles_};
  if (disk_) usage.levels.push_back(disk_->usage());
  return usage;
}

std::vector<Lru<Plan>::Entry> KernelCache::Plans(size_t most) const {
  const std::lock_guard lock(mutex_);
  const auto& entries = plans_.entries();
  return {entries.begin(), std::next(entries.begin(), std::min(most, entries.size()))};
}

}  // namespace opkiln

#include "service/cache/kernel_cache.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <future>
#include <utility>

#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

// A plan is tiny if its graph has no more nodes and inputs than this, and planning ends within this
// much of PlanOptions' work. Handing such a plan to another thread would take about as long.
constexpr size_t kMostPartsOfTinyGraph = 32;
constexpr int64_t kWorkOfTinyPlan = 4000;

// A small graph is planned in tens of milliseconds.
constexpr size_t kMostPartsOfSmallGraph = 512;
// Each paused plan holds its memory, so further ones wait until one of these has ended.
constexpr int kMostPausedPlans = 3;

}  // namespace

// The cache's lock guards it.
struct KernelCache::Build {
  absl::StatusOr<Found> State() const {
    RETURN_IF_ERROR(status);
    return Found{executable, is_complete, is_complete ? outcome : CacheOutcome::kMiss};
  }

  const std::string key;
  const bool is_kept;
  int tickets = 0;
  std::atomic<bool> is_abandoned = false;
  std::shared_ptr<Executable> executable;
  bool wants_code = false;
  Urgency urgency = Urgency::kBackground;
  // The first symbol that no compile has been started for, and how many are under way.
  size_t next_symbol = 0;
  int compiling = 0;
  // Of a compile. The build ends once, when the others have ended too.
  absl::Status compile_error;
  bool is_ending = false;
  bool is_complete = false;
  absl::Status status;
  CacheOutcome outcome = CacheOutcome::kCode;
  std::vector<Ticket::Listener> plan_listeners;
  std::vector<Ticket::Listener> code_listeners;
};

KernelCache::Ticket::Ticket(KernelCache& cache, std::shared_ptr<Build> build)
    : cache_(cache), build_(std::move(build)) {
  ++build_->tickets;
}

KernelCache::Ticket::~Ticket() {
  const std::lock_guard lock(cache_.mutex_);
  if (--build_->tickets > 0) return;
  build_->is_abandoned = true;
  cache_.Forget(*build_);
}

absl::StatusOr<KernelCache::Found> KernelCache::Ticket::Peek() const {
  const std::lock_guard lock(cache_.mutex_);
  return build_->State();
}

void KernelCache::Ticket::AwaitPlan(Listener listener) {
  std::unique_lock lock(cache_.mutex_);
  if (build_->executable == nullptr && !build_->is_complete) {
    build_->plan_listeners.push_back(std::move(listener));
    return;
  }
  absl::StatusOr<Found> state = build_->State();
  lock.unlock();
  listener(std::move(state));
}

void KernelCache::Ticket::AwaitCode(Listener listener, Urgency urgency) {
  std::unique_lock lock(cache_.mutex_);
  if (build_->is_complete) {
    absl::StatusOr<Found> state = build_->State();
    lock.unlock();
    listener(std::move(state));
    return;
  }
  build_->code_listeners.push_back(std::move(listener));
  build_->urgency = std::max(build_->urgency, urgency);
  const bool starts = !std::exchange(build_->wants_code, true) && build_->executable != nullptr;
  lock.unlock();
  if (starts) cache_.Compile(build_);
}

// Code costs a thousand times more to make again than a plan, so it gets most of the room.
KernelCache::KernelCache(std::unique_ptr<Jit> jit, int64_t capacity_bytes, int threads,
                         std::unique_ptr<DiskCache> disk, int plugin_threads)
    : executables_(capacity_bytes / 4),
      compile_threads_(threads),
      code_(std::move(jit), capacity_bytes - executables_.capacity(), threads, std::move(disk)),
      small_planners_(std::max(threads / 2, 1), kMostPausedPlans),
      large_planners_(std::max(threads / 2, 1), kMostPausedPlans),
      plugin_planners_(plugin_threads, kMostPausedPlans) {}

KernelCache::~KernelCache() {
  small_planners_.Finish();
  large_planners_.Finish();
  plugin_planners_.Finish();
  code_.Finish();
}

absl::StatusOr<KernelCache::Lookup> KernelCache::Find(const PlanRequest& request,
                                                      const Planner& planner, bool keeps) {
  std::string key = PlanKey(request);
  std::unique_ptr<Ticket> ticket;  // Its destructor takes the lock.
  std::unique_lock lock(mutex_);
  if (auto executable = executables_.Find(key)) {
    ++hits_;
    return Lookup{{std::move(executable), true, CacheOutcome::kPlan}};
  }
  ++misses_;
  const auto under_way = builds_.find(key);
  const bool is_first = under_way == builds_.end();
  const auto build = is_first ? std::make_shared<Build>(std::move(key), keeps) : under_way->second;
  ticket = std::make_unique<Ticket>(*this, build);
  if (is_first) {
    builds_.emplace(build->key, build);
    lock.unlock();
    StartPlanning(build, request, planner);
    lock.lock();
  }
  ASSIGN_OR_RETURN(Found found, build->State());
  return Lookup{std::move(found), build->is_complete ? nullptr : std::move(ticket)};
}

absl::StatusOr<KernelCache::Found> KernelCache::Await(const PlanRequest& request,
                                                      const Planner& planner,
                                                      absl::FunctionRef<absl::Status()> check,
                                                      Urgency urgency) {
  ASSIGN_OR_RETURN(const Lookup lookup, Find(request, planner));
  if (lookup.ticket == nullptr) return lookup.found;
  const auto promise = std::make_shared<std::promise<absl::StatusOr<Found>>>();
  auto found = promise->get_future();
  lookup.ticket->AwaitCode(
      [promise](absl::StatusOr<Found> result) { promise->set_value(std::move(result)); }, urgency);
  while (found.wait_for(std::chrono::milliseconds(5)) != std::future_status::ready) {
    RETURN_IF_ERROR(check());
  }
  return found.get();
}

void KernelCache::StartPlanning(const std::shared_ptr<Build>& build, const PlanRequest& request,
                                const Planner& planner) {
  const size_t parts = request.graph ? request.graph->nodes.size() + request.inputs.size() : 1;
  const bool is_plugin = request.serial != 0;
  if (parts <= kMostPartsOfTinyGraph && !is_plugin) {
    int64_t work_left = kWorkOfTinyPlan;
    const auto is_tiny = [&work_left](int64_t work) { return (work_left -= work) >= 0; };
    absl::StatusOr<Executable> planned = planner(request, {.keep_going = is_tiny});
    if (work_left >= 0) {
      OnPlanned(build, std::move(planned));
      return;
    }
  }
  const auto plan = [this, build, request, planner](int64_t, int64_t) {
    const auto keep_going = [this](int64_t /*work*/) { return Workers::Yield() && !is_stopped_; };
    absl::StatusOr<Executable> planned = planner(request, {.keep_going = keep_going});
    if (absl::IsCancelled(planned.status()) && is_stopped_) planned = stop_reason_;
    OnPlanned(build, std::move(planned));
  };
  Workers& by_size = parts <= kMostPartsOfSmallGraph ? small_planners_ : large_planners_;
  Workers& planners = is_plugin ? plugin_planners_ : by_size;
  planners.Submit({.items = {.yields = true}, .run = plan, .cancelled = &build->is_abandoned});
}

void KernelCache::StopPlanning(absl::Status reason) {
  stop_reason_ = std::move(reason);
  is_stopped_ = true;
}

void KernelCache::OnPlanned(const std::shared_ptr<Build>& build,
                            absl::StatusOr<Executable> planned) {
  if (!planned.ok()) {
    Complete(build, planned.status());
    return;
  }
  auto executable = std::make_shared<Executable>(*std::move(planned));
  const bool has_code = code_.FindAll(executable->symbols);
  std::unique_lock lock(mutex_);
  build->executable = std::move(executable);
  build->wants_code |= has_code;
  const bool goes_on = build->wants_code;
  // With all its code, it completes at once, and its listeners then hear of both phases.
  std::vector<Ticket::Listener> listeners;
  if (!has_code) listeners.swap(build->plan_listeners);
  const absl::StatusOr<Found> state = build->State();
  lock.unlock();
  for (const Ticket::Listener& listener : listeners) listener(state);
  if (goes_on) Compile(build);
}

void KernelCache::Compile(const std::shared_ptr<Build>& build) {
  std::vector<Executable::Symbol>& symbols = build->executable->symbols;
  std::vector<size_t> started;
  std::unique_lock lock(mutex_);
  const int most = build->urgency == Urgency::kCall ? compile_threads_ : 1;
  for (size_t& next = build->next_symbol; next < symbols.size(); ++next) {
    if (symbols[next].code != nullptr) continue;
    if (build->compiling == most || build->is_abandoned) break;
    started.push_back(next);
    ++build->compiling;
  }
  const bool is_done = build->next_symbol == symbols.size() && build->compiling == 0 &&
                       !std::exchange(build->is_ending, true);
  const absl::Status status = build->compile_error;
  lock.unlock();
  if (is_done) Complete(build, status);
  for (size_t symbol : started) {
    code_.Make({build->executable, &symbols[symbol]},
               [this, build, symbol](const auto& made) { OnCompiled(build, symbol, made); });
  }
}

void KernelCache::OnCompiled(const std::shared_ptr<Build>& build, size_t symbol,
                             const absl::StatusOr<CodeCache::Made>& made) {
  std::unique_lock lock(mutex_);
  --build->compiling;
  if (made.ok()) {
    build->executable->symbols[symbol].code = made->code;
    build->outcome = std::max(build->outcome, made->outcome);
  } else {
    build->compile_error.Update(made.status());
    build->next_symbol = build->executable->symbols.size();
  }
  lock.unlock();
  Compile(build);
}

void KernelCache::Complete(const std::shared_ptr<Build>& build, const absl::Status& status) {
  CodeCache::Evicted evicted_code;
  std::list<Lru<Executable>::Entry> evicted;
  std::unique_lock lock(mutex_);
  if (status.ok()) evicted = Insert(*build, evicted_code);
  build->status = status;
  build->is_complete = true;
  Forget(*build);
  const absl::StatusOr<Found> state = build->State();
  const std::array all{std::move(build->plan_listeners), std::move(build->code_listeners)};
  lock.unlock();
  for (const std::vector<Ticket::Listener>& listeners : all) {
    for (const Ticket::Listener& listener : listeners) listener(state);
  }
}

void KernelCache::Forget(const Build& build) {
  // An abandoned build's key may belong to a later one by now.
  const auto found = builds_.find(build.key);
  if (found != builds_.end() && found->second.get() == &build) builds_.erase(found);
}

// An executable keeps its code mapped, so the oldest executables go when their code takes too much.
std::list<Lru<Executable>::Entry> KernelCache::Insert(Build& build,
                                                      CodeCache::Evicted& evicted_code) {
  Executable& executable = *build.executable;
  if (!build.is_kept && build.outcome != CacheOutcome::kCode) code_.Trim(evicted_code);
  if (!build.is_kept || executables_.Contains(build.key) || !code_.Pin(executable.symbols))
    return {};
  auto evicted = executables_.Insert(build.key, build.executable, executable.host_bytes);
  for (const auto& entry : evicted) code_.Unpin(entry.value->symbols);
  while (!code_.Trim(evicted_code)) {
    evicted.splice(evicted.end(), executables_.EvictOldest());
    code_.Unpin(evicted.back().value->symbols);
  }
  return evicted;
}

KernelCache::Usage KernelCache::usage() const {
  const std::lock_guard lock(mutex_);
  Usage usage{code_.levels(), code_.compiles()};
  usage.levels.insert(usage.levels.begin(), executables_.Describe("plan", hits_, misses_));
  return usage;
}

std::vector<Lru<Executable>::Entry> KernelCache::Plans(size_t most) const {
  const std::lock_guard lock(mutex_);
  const auto& entries = executables_.entries();
  return {entries.begin(), std::next(entries.begin(), std::min(most, entries.size()))};
}

}  // namespace opkiln

#include "service/exec/call.h"

#include <algorithm>

#include "service/exec/dealing.h"

namespace opkiln {
namespace {

// Work, in Launch::tile_cost: about one unit a nanosecond.
// Up to this much runs at once on the call's own thread, where its input is still in the cache.
constexpr int64_t kInlineCost = 100'000;
// One job, for each worker. Results leave between jobs.
constexpr int64_t kJobCost = 1'000'000;

// Up to a little over kInlineCost, so that no sum overflows.
int64_t CostOf(const Launch& launch, int64_t tiles) {
  if (launch.is_preemptible) return kInlineCost + 1;
  return launch.tile_cost * std::min(tiles, kInlineCost / launch.tile_cost + 1);
}

bool RunsInline(const Plan& plan, absl::Span<const Execution::Span> spans) {
  int64_t cost = 0;
  for (const Execution::Span& span : spans) {
    cost += CostOf(plan.launches[span.launch], span.end - span.begin);
    if (cost > kInlineCost) return false;
  }
  return true;
}

Device::Demand DemandOf(const Executable& executable,
                        absl::Span<const std::shared_ptr<const ResidentTensor>> residents,
                        const Device& device, const Preparations& preparations, bool keep,
                        int threads) {
  const Plan& plan = *executable.plan;
  Device::Demand demand{.bytes = plan.memory_bytes(threads) - preparations.found_bytes(),
                        .beside_bytes = preparations.found_bytes()};
  for (int i = 0; i < plan.inputs; ++i) {
    if (residents[i] == nullptr) {
      demand.payload_bytes += plan.buffers[i].bytes;
    } else if (residents[i]->device->SharesMemoryWith(device)) {
      demand.bytes -= plan.buffers[i].bytes;
      if (residents[i]->reservation->is_cached()) demand.beside_bytes += plan.buffers[i].bytes;
    }
  }
  // Each handle is charged, even for an output that only renames another handle's tensor.
  for (const Plan::Output& output : plan.outputs) {
    demand.kept_bytes += keep ? output.desc.bytes() : 0;
  }
  demand.bytes = std::max(demand.bytes, demand.kept_bytes + preparations.missing_bytes());
  demand.needs_worker = executable.simulate != nullptr;
  int64_t cost = 0;
  for (size_t i = 0; i < plan.launches.size() && !demand.needs_worker; ++i) {
    const Launch& launch = plan.launches[i];
    if (launch.prepares && preparations.missing_bytes() == 0) continue;
    cost += CostOf(launch, launch.tiles());
    demand.needs_worker = cost > kInlineCost;
  }
  return demand;
}

}  // namespace

Call::Call(Executor& executor, EventLoop& loop, Owner& owner, uint64_t id)
    : executor_(executor),
      loop_(loop),
      owner_(&owner),
      id_(id),
      pace_(executor.stall_timeout(), {.time = started_, .stream_bytes = owner.moved_bytes_}),
      timer_(loop, [this] { OnTimer(); }) {}

template <typename Argument, typename Step>
auto Call::Resume(Step step) {
  return [weak = weak_from_this(), &loop = loop_, step](Argument argument) {
    loop.Post([weak, step, argument = std::move(argument)] {
      const std::shared_ptr<Call> call = weak.lock();
      if (call == nullptr || call->ended()) return;
      call->SettlePace(Clock::now(), call->WaitsOnClient());
      call->ContinueAfter(step(*call, argument));
    });
  };
}

void Call::ContinueAfter(const absl::Status& step) {
  last_moved_ = Clock::now();
  if (!step.ok()) Fail(step);
  Advance();
  if (owner_ != nullptr) owner_->OnProgress(*this);
}

void Call::Start(const CallSpec& spec, const absl::Status& checked) {
  executor_.metrics().CallStarted();
  record_ = executor_.RecordFor(spec);
  if (spec.keep) caller_ = spec.caller;
  lease_ = spec.keep;
  timeout_ = spec.timeout;
  trace_ = spec.trace;
  if (const absl::Status status = checked.ok() ? Begin(spec) : checked; !status.ok()) {
    Fail(status);
  } else {
    SetTimer(started_);
  }
}

absl::Status Call::Begin(const CallSpec& spec) {
  RETURN_IF_ERROR(executor_.CheckServing());
  ASSIGN_OR_RETURN(ResolvedCall resolved, executor_.Resolve(spec));
  record_.soc = resolved.request.soc;
  if (resolved.request.graph) record_.op = &AnyGraph();
  ASSIGN_OR_RETURN(device_, resolved.device != nullptr
                                ? resolved.device
                                : executor_.devices().Pick(*resolved.request.soc));
  const Time planning = Clock::now();
  ASSIGN_OR_RETURN(KernelCache::Found found, executor_.Find(resolved));
  executable_ = std::move(found.executable);
  stats_ = {.cache = found.outcome,
            .device = device_,
            .tiles = executable_.plan->tiles(),
            .graph = resolved.request.graph};
  if (found.outcome != CacheOutcome::kPlan) {
    stats_.compile = Clock::now() - planning;
    SettlePace(planning + stats_.compile, /*waited_on_client=*/false);
  }

  if (spec.time_kernels) {
    stats_.plan = executable_.plan;
    stats_.kernel_times.resize(executable_.plan->launches.size());
  }

  residents_ = std::move(resolved.residents);
  graph_ = std::move(resolved.graph);
  if (std::ranges::any_of(residents_, [](const auto& tensor) { return tensor != nullptr; })) {
    for (const CallSpec::Input& input : spec.inputs) handles_.push_back(input.handle);
  }
  RETURN_IF_ERROR(Reserve());
  taken_.resize(outputs().size());
  for (const CallSpec::Input& input : spec.inputs) {
    if (input.contents) record_.bytes_in += input.contents->size();
  }
  // Input lands in its own buffers from the start. Until the call is admitted, they count against
  // the queue's bytes.
  ASSIGN_OR_RETURN(execution_, Execution::Create(executable_.plan, resolved.request.inputs,
                                                 executor_.buffers()));
  compiled_ = found.outcome != CacheOutcome::kMiss;
  if (!compiled_) {
    using Compiled = absl::StatusOr<KernelCache::Found>;
    executor_.cache().Complete(executable_, Resume<Compiled>([](Call& call, const Compiled& code) {
                                 return call.OnCompiled(code);
                               }));
  }
  return reservation_->waited() ? absl::OkStatus() : OnAdmitted();
}

absl::Status Call::Reserve() {
  preparations_ = {*executable_.plan, residents_, *device_};
  Device::Demand demand = DemandOf(executable_, residents_, *device_, preparations_,
                                   keeps_outputs(), executor_.workers().threads());
  demand.stream = owner_;
  const auto on_turn =
      Resume<absl::Status>([](Call& call, const absl::Status& turn) { return call.OnTurn(turn); });
  ASSIGN_OR_RETURN(reservation_,
                   device_->Admit(demand, [&] { return owner_->ReservedOn(*device_); }, on_turn));
  CountAsHeld(demand.payload_bytes);
  return absl::OkStatus();
}

absl::Status Call::OnTurn(const absl::Status& turn) {
  if (!turn.ok()) {
    // What has become resident meanwhile may be the very copies that it meant to make.
    reservation_.reset();
    RETURN_IF_ERROR(Reserve());
    if (reservation_->waited()) return absl::OkStatus();
  }
  const Time now = Clock::now();
  stats_.queue = now - started_;
  // A client that has not used its time in the queue to send gets no more at the others' cost.
  RETURN_IF_ERROR(CheckPace(now));
  RETURN_IF_ERROR(OnAdmitted());
  SetTimer(now);
  return absl::OkStatus();
}

absl::Status Call::OnAdmitted() {
  CountAsHeld(reservation_->bytes());
  record_.stages[CallRecord::kQueue] = stats_.queue;
  admitted_ = true;
  return execution_->AllocateResults(executor_.buffers(), preparations_.Found());
}

absl::Status Call::OnCompiled(const absl::StatusOr<KernelCache::Found>& compiled) {
  RETURN_IF_ERROR(compiled.status());
  executable_ = compiled->executable;
  stats_.cache = compiled->outcome;
  stats_.compile = Clock::now() - started_;
  compiled_ = true;
  return absl::OkStatus();
}

std::byte* Call::Receive(uint32_t input, uint64_t offset, int64_t size) {
  if (!status().ok()) return nullptr;
  const absl::StatusOr<std::byte*> place = execution_->Extend(input, offset, size);
  if (!place.ok()) {
    Fail(place.status());
    return nullptr;
  }
  if (size == 0) return nullptr;
  last_moved_ = Clock::now();
  record_.bytes_in += size;
  record_.stages[CallRecord::kReceive] = last_moved_ - started_;
  return *place;
}

void Call::Advance() {
  if (ended() || !compiled_ || !admitted_ || on_workers_) return;
  if (executable_.simulate) {
    if (execution_->missing_bytes() == 0) Simulate();
    return;
  }
  while (true) {
    spans_ = execution_->NextTiles(kJobCost * executor_.workers().threads());
    if (spans_.empty()) break;
    span_ = 0;
    StartSpan();
    if (!RunsInline(*executable_.plan, spans_)) {
      SubmitSpans();
      return;
    }
    do {
      RunTiles(spans_[span_]);
    } while (EndSpan());
    last_tile_ = Clock::now();
    if (const absl::Status run = OnSpansRun(); !run.ok()) {
      Fail(run);
      return;
    }
  }
  succeeded_ = execution_->complete();
  if (succeeded_) preparations_.Keep(execution_->buffers(), *reservation_);
}

void Call::StartSpan() {
  if (!stats_.kernel_times.empty()) span_started_ = Clock::now();
}

bool Call::EndSpan() {
  if (!stats_.kernel_times.empty()) {
    stats_.kernel_times[spans_[span_].launch] += Clock::now() - span_started_;
  }
  StartSpan();
  return fault_.ok() && ++span_ < spans_.size();
}

void Call::RunTiles(const Execution::Span& span) {
  if (span.begin > faulty_tile_) return;
  if (Time none{}; first_tile_.load() == none)
    first_tile_.compare_exchange_strong(none, Clock::now());
  device_->Run([&] {
    absl::Status run = executable_.RunTiles(span.launch, execution_->buffers(), span.begin,
                                            span.end, Workers::Yield);
    if (run.ok()) return;
    const std::lock_guard lock(fault_mutex_);
    if (span.begin > faulty_tile_) return;
    faulty_tile_ = span.begin;
    fault_ = std::move(run);
  });
}

// The workers go from one launch to the next by themselves: a way back to the loop would take
// longer than many a kernel.
void Call::SubmitSpans() {
  const auto items = [this] {
    const auto [launch, begin, end] = spans_[span_];
    return DealOut(executable_.plan->launches[launch], begin, end, executor_.workers().threads());
  };
  Workers::Job job{.items = items(), .run = [this](int64_t begin, int64_t end) {
                     RunTiles({spans_[span_].launch, begin, end});
                   }};
  if (spans_.size() > 1 || !stats_.kernel_times.empty()) {
    job.next = [this, items] { return EndSpan() ? std::optional(items()) : std::nullopt; };
  }
  Submit(executor_.workers(), std::move(job), [this] { return OnSpansRun(); });
}

void Call::Simulate() {
  const auto profile = std::make_shared<absl::StatusOr<sim::Profile>>();
  const auto run = [this, profile](int64_t /*begin*/, int64_t /*end*/) {
    first_tile_ = Clock::now();
    device_->Run(
        [&] { *profile = executable_.simulate(execution_->buffers(), trace_, cancelled_); });
  };
  Submit(executor_.simulators(), {.items = {.yields = true}, .run = run},
         [this, profile] { return OnSimulated(std::move(*profile)); });
}

void Call::Submit(Workers& workers, Workers::Job job, std::function<absl::Status()> step) {
  SettlePace(Clock::now(), /*waited_on_client=*/true);
  on_workers_ = true;
  device_->AddJobs(1);
  job.cancelled = &cancelled_;
  // The job keeps the call alive, and hands it back so that it dies on its own thread.
  job.done = [self = shared_from_this(), step = std::move(step)]() mutable {
    self->last_tile_ = Clock::now();
    self->device_->AddJobs(-1);
    EventLoop& loop = self->loop_;
    loop.Post([call = std::move(self), step = std::move(step)] {
      call->on_workers_ = false;
      if (call->ended()) {
        call->FreeMemory();
      } else {
        call->SettlePace(Clock::now(), /*waited_on_client=*/false);
        call->ContinueAfter(step());
      }
    });
  };
  workers.Submit(std::move(job));
}

absl::Status Call::OnSpansRun() {
  RETURN_IF_ERROR(fault_);
  for (const Execution::Span& span : spans_) execution_->MarkRun(span);
  RecordExecuteTime();
  return absl::OkStatus();
}

absl::Status Call::OnSimulated(absl::StatusOr<sim::Profile> profile) {
  ASSIGN_OR_RETURN(stats_.profile, std::move(profile));
  execution_->MarkAllRun();
  RecordExecuteTime();
  succeeded_ = true;
  return absl::OkStatus();
}

void Call::RecordExecuteTime() {
  stats_.execute = last_tile_ - first_tile_.load();
  record_.stages[CallRecord::kExecute] = stats_.execute;
}

void Call::EndInput() {
  if (ended()) return;
  if (const absl::Status complete = execution_->CheckInputsComplete(); !complete.ok())
    Fail(complete);
}

void Call::Fail(const absl::Status& status) {
  record_.status.Update(Abridged(status));
  cancelled_ = true;
  FreeMemory();
}

bool Call::has_output() const {
  if (!status().ok() || keeps_outputs() || !admitted_) return false;
  for (size_t i = 0; i < taken_.size(); ++i) {
    if (execution_->FinalPart(i).size() > taken_[i]) return true;
  }
  return false;
}

std::optional<Call::Piece> Call::TakeOutput(int64_t most_bytes) {
  if (most_bytes <= 0 || !has_output()) return std::nullopt;
  uint32_t output = 0;
  while (execution_->FinalPart(output).size() == taken_[output]) ++output;
  const Buffer ready = execution_->FinalPart(output);
  const int64_t offset = taken_[output];
  const int64_t size = std::min(ready.size() - offset, most_bytes);
  taken_[output] += size;
  largest_piece_ = std::max(largest_piece_, size);
  record_.bytes_out += size;
  owner_->moved_bytes_ += size;
  last_moved_ = Clock::now();
  if (!first_output_) first_output_ = last_moved_;
  return Piece{output, offset, ready.Slice(offset, size)};
}

std::vector<Buffer> Call::TakeWholeOutputs() {
  std::vector<Buffer> contents(outputs().size());
  while (const auto piece = TakeOutput(INT64_MAX)) contents[piece->output] = piece->bytes;
  return contents;
}

std::vector<std::string> Call::KeepOutputs() {
  std::vector<std::string> handles;
  for (size_t i = 0; status().ok() && keeps_outputs() && i < outputs().size(); ++i) {
    const TensorDesc& desc = outputs()[i].desc;
    absl::StatusOr<std::string> handle = executor_.handles().Add(
        {desc, execution_->FinalPart(i), device_, reservation_->Keep(desc.bytes()), caller_},
        *lease_, Clock::now());
    if (handle.ok()) {
      handles.push_back(*std::move(handle));
      continue;
    }
    for (const std::string& unwanted : std::exchange(handles, {}))
      executor_.handles().Release(unwanted, caller_);
    Fail(handle.status());
  }
  return handles;
}

void Call::Close() {
  if (closed()) return;
  CountAsHeld(0);
  owner_ = nullptr;
  if (!ended() || has_output()) Fail(absl::CancelledError("the client went away"));
  FreeMemory();
  const Time now = Clock::now();
  record_.total = now - started_;
  if (stats_.cache != CacheOutcome::kPlan) record_.stages[CallRecord::kCompile] = stats_.compile;
  if (first_output_) record_.stages[CallRecord::kSend] = now - *first_output_;
  executor_.metrics().CallEnded(record_);
}

int64_t Call::ReservedOn(const Device& device) const {
  return reservation_ != nullptr && device_->SharesMemoryWith(device) ? reservation_->bytes() : 0;
}

void Call::FreeMemory() {
  timer_.Cancel();
  if (!closed()) CountAsHeld(0);
  if (on_workers_) return;  // They still read the buffers, and their job's end comes back here.
  if (execution_ && !status().ok()) DiscardOutputs();
  execution_.reset();
  preparations_ = {};
  residents_.clear();
  reservation_.reset();
}

// A client that does not read leaves its last pieces with the transport, and each keeps its whole
// buffer alive. So the rest of such a buffer goes back to the system now.
void Call::DiscardOutputs() {
  for (size_t i = 0; i < taken_.size(); ++i) {
    const int index = outputs()[i].buffer;
    const bool is_resident = index < std::ssize(residents_) && residents_[index] != nullptr;
    const bool is_shared = std::ranges::count(outputs(), index, &Plan::Output::buffer) > 1;
    if (taken_[i] == 0 || is_resident || is_shared) continue;
    const Buffer& buffer = execution_->buffers()[index];
    DiscardPages(buffer.Slice(0, std::max<int64_t>(taken_[i] - largest_piece_, 0)));
    DiscardPages(buffer.Slice(taken_[i], buffer.size() - taken_[i]));
  }
}

bool Call::WaitsOnClient() const {
  if (on_workers_) return false;
  return succeeded_ ? !owner_->HoldsResultsBack() : execution_->missing_bytes() > 0;
}

void Call::CountAsHeld(int64_t bytes) {
  owner_->held_bytes_ += bytes - std::exchange(held_bytes_, bytes);
}

void Call::SettlePace(Time now, bool waited_on_client) {
  pace_.Settle({now, record_.bytes_in + record_.bytes_out, owner_->moved_bytes_},
               owner_->held_bytes_ + orphaned_bytes_, waited_on_client);
}

int64_t Call::OrphanedBytes() const {
  int64_t bytes = 0;
  for (size_t i = 0; i < residents_.size(); ++i) {
    if (residents_[i] == nullptr) continue;
    const bool is_gone =
        i < handles_.size() ? !executor_.handles().Contains(handles_[i]) : graph_.expired();
    if (is_gone) bytes += residents_[i]->desc.bytes();
  }
  return bytes;
}

absl::Status Call::CheckPace(Time now) {
  if (!pace_.lags() || !WaitsOnClient()) return absl::OkStatus();
  const Budget& budget = device_->budget();
  const int64_t bytes = reservation_->bytes() + orphaned_bytes_;
  const bool is_in_the_way = (bytes > 0 && budget.OthersWait(owner_, now)) ||
                             (orphaned_bytes_ > 0 && budget.RefusesForResidents(now));
  if (!is_in_the_way) return absl::OkStatus();
  device_->HonourOldestClaim(now);
  return absl::DeadlineExceededError(
      absl::StrCat("the call was too slow: its client ", succeeded_ ? "read " : "sent ",
                   pace_.DescribeLag(), ", and other calls needed the memory"));
}

void Call::SetTimer(Time now) {
  const Duration stall = executor_.stall_timeout();
  // A shortage that starts before the next look has not outlasted the patience by then.
  const bool is_short = admitted_ && device_->budget().IsShort(now);
  timer_due_ =
      std::min(last_moved_ + stall, now + (is_short ? Pace::Period(stall) : Pace::Patience(stall)));
  if (timeout_) timer_due_ = std::min(timer_due_, started_ + *timeout_);
  timer_.Set(timer_due_);
}

void Call::OnTimer() {
  const std::shared_ptr<Call> self = shared_from_this();
  const Time now = Clock::now();
  const bool awaits_input = execution_->missing_bytes() > 0;
  // Waiting for the server is no stall.
  if (!WaitsOnClient()) last_moved_ = now;
  last_moved_ =
      std::max(last_moved_, awaits_input ? owner_->LastInputAheadOf(*this) : owner_->LastOutput());
  orphaned_bytes_ = OrphanedBytes();
  // If the timer is late, this thread has not been reading either.
  SettlePace(timer_due_, WaitsOnClient());
  SettlePace(now, /*waited_on_client=*/false);
  if (timeout_ && now >= started_ + *timeout_) {
    ContinueAfter(
        absl::DeadlineExceededError("the call ran past its timeout of " + ToSetting(*timeout_)));
  } else if (now >= last_moved_ + executor_.stall_timeout()) {
    ContinueAfter(absl::DeadlineExceededError(
        absl::StrCat("the call stalled: its client ", awaits_input ? "sent" : "read",
                     " no byte for ", ToSetting(executor_.stall_timeout()))));
  } else if (const absl::Status pace = admitted_ ? CheckPace(now) : absl::OkStatus(); !pace.ok()) {
    ContinueAfter(pace);
  } else {
    SetTimer(now);
  }
}

}  // namespace opkiln

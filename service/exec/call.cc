#include "service/exec/call.h"

#include <algorithm>

#include "kernels/tensor/status.h"

namespace opkiln {

Call::Call(ServerCore& core, EventLoop& loop, Owner& owner, uint64_t id)
    : core_(core),
      loop_(loop),
      owner_(&owner),
      id_(id),
      watchdog_(core.stall_timeout(), started_, owner.moved_bytes_),
      timer_(loop, [this] { OnTimer(); }) {}

template <typename Argument>
auto Call::Resume(absl::Status (Call::*next)(const Argument&)) {
  return [weak = weak_from_this(), inbox = loop_.inbox(), next](Argument argument) {
    inbox->Post([weak, next, argument = std::move(argument)] {
      const std::shared_ptr<Call> call = weak.lock();
      if (call == nullptr || call->ended()) return;
      const Watchdog::Observation before = call->Observe();
      call->watchdog_.ChargeElapsed(Clock::now(), before,
                                    before.waits_for != Watchdog::Wait::kServer);
      call->ContinueAfter(((*call).*next)(argument));
    });
  };
}

void Call::ContinueAfter(const absl::Status& status) {
  watchdog_.NoteProgress(Clock::now());
  if (!status.ok()) Fail(status);
  Advance();
  if (owner_ != nullptr) owner_->OnProgress(*this);
}

void Call::Start(const CallSpec& spec, const absl::Status& checked) {
  if (spec.graph || IsGraphHash(spec.op)) record_.op = kAnyGraph;
  record_.soc = core_.devices().SocOrDefault(spec.soc).value_or(nullptr);
  is_counted_ = !spec.is_warm_up;
  if (is_counted_) core_.metrics().CallStarted();
  if (spec.keep) caller_ = spec.caller;
  lease_ = spec.keep;
  takes_only_tensors_ = spec.takes_only_tensors;
  watchdog_.set_timeout(spec.timeout);
  run_options_ = {core_.workers().threads(), spec.trace, spec.time_kernels,
                  spec.keep || spec.shares_memory ? Run::Sink::kMemory : Run::Sink::kSocket};
  absl::Status status = checked;
  status.Update(core_.CheckServing());
  if (status.ok()) {
    status = Begin(spec);
  } else if (!spec.op.empty() && !spec.graph) {
    Label(spec, FindCallee(core_, spec).value_or(Callee()));
  }
  status.ok() ? SetTimer(started_) : Fail(status);
}

void Call::Label(const CallSpec& spec, const Callee& callee) {
  if (callee.op != nullptr) {
    record_.op = std::string(callee.op->name);
    return;
  }
  // A model that cannot serve still counts its calls.
  meter_ =
      callee.graph ? callee.meter : core_.catalogue().models().MeterOf(ModelKey::Parse(spec.op));
  if (!callee.graph && !meter_) return;
  record_.op = kAnyGraph;
  record_.model = spec.op;
  recent_ = callee.recent;
}

absl::Status Call::Begin(const CallSpec& spec) {
  const absl::StatusOr<Callee> callee = FindCallee(core_, spec);
  if (!callee.ok()) Label(spec, {});
  // The model may have come since the transport missed it, but the rest is still to be decoded.
  if (IsNotLoaded(callee.status()) || spec.finish_decoding) return AwaitModel(spec);
  RETURN_IF_ERROR(callee.status());
  return BeginWith(spec, *callee);
}

absl::Status Call::AwaitModel(const CallSpec& spec) {
  ASSIGN_OR_RETURN(const Soc* soc, core_.devices().SocOrDefault(spec.soc));
  ASSIGN_OR_RETURN(device_, core_.devices().Pick(*soc));
  ResolvedCall early = WithoutCallee(spec);
  admission_.emplace(*device_, spec, early);
  RETURN_IF_ERROR(AwaitWithPayload());
  if (spec.shares_memory) shared_.emplace(spec, early.request);
  ASSIGN_OR_RETURN(buffers_,
                   CallBuffers::Create(early.request.inputs, core_.buffers(), spec.inputs));
  waiting_spec_ = std::make_unique<CallSpec>(spec);
  core_.catalogue().models().Demand(ModelKey::Parse(spec.op), Resume(&Call::OnModelLoaded));
  return absl::OkStatus();
}

absl::Status Call::OnModelLoaded(const absl::StatusOr<Callee>& callee) {
  const std::unique_ptr<CallSpec> spec = std::move(waiting_spec_);
  RETURN_IF_ERROR(callee.status());
  Label(*spec, *callee);
  spec->callee = std::make_shared<const Callee>(*callee);
  if (spec->finish_decoding) RETURN_IF_ERROR(spec->finish_decoding(*spec));
  return BeginWith(*spec, *callee);
}

absl::Status Call::BeginWith(const CallSpec& spec, const Callee& callee) {
  Label(spec, callee);
  ASSIGN_OR_RETURN(ResolvedCall resolved, Resolve(core_, spec, callee));
  if (spec.step) {
    ASSIGN_OR_RETURN(step_, StateStep::Create(core_, spec, callee, resolved));
  }
  record_.soc = resolved.request.soc;
  ASSIGN_OR_RETURN(
      device_, resolved.device != nullptr ? resolved.device : core_.devices().Pick(*record_.soc));
  stats_ = {
      .device = device_, .graph = resolved.request.graph, .state = step_ ? step_->handle() : ""};
  admission_.emplace(*device_, spec, resolved);
  request_ = std::make_unique<PlanRequest>(std::move(resolved.request));
  planner_ = std::move(resolved.planner);
  picks_ = request_->picks;
  carried_outputs_ = request_->carries.size();
  RETURN_IF_ERROR(step_ ? AwaitWithPayload() : FindExecutable());

  for (const CallSpec::Input& input : spec.inputs) {
    if (input.contents) record_.bytes_in += input.contents->size();
    if (input.shared && !input.shared->is_pending) record_.bytes_in += input.desc->bytes();
  }
  if (spec.shares_memory) shared_.emplace(spec, *request_);
  // Input lands in its own buffers from the start. While the call waits in the queue, they count
  // against the queue's bytes.
  if (buffers_) {
    buffers_->AddInputs(request_->inputs);
  } else {
    ASSIGN_OR_RETURN(buffers_, CallBuffers::Create(request_->inputs, core_.buffers(), spec.inputs));
  }
  if (step_ && step_->Queue(std::bind_front(Resume(&Call::OnTurn), std::monostate())))
    return OnTurn({});
  return is_planned() ? OnAccepted() : absl::OkStatus();
}

absl::Status Call::OnTurn(const std::monostate& /*nothing*/) {
  RETURN_IF_ERROR(step_->Begin(*request_, *admission_, *buffers_));
  RETURN_IF_ERROR(FindExecutable());
  return is_planned() ? OnAccepted() : absl::OkStatus();
}

// Reserves the executable's memory if that is known, and otherwise waits for the plan.
absl::Status Call::FindExecutable() {
  ASSIGN_OR_RETURN(KernelCache::Lookup lookup, step_ ? step_->FindExecutable(*request_)
                                                     : core_.cache().Find(*request_, planner_));
  ticket_ = std::move(lookup.ticket);
  if (lookup.found.executable == nullptr) {
    RETURN_IF_ERROR(AwaitWithPayload());
    stats_.cache = lookup.found.outcome;
    stats_.compile = Clock::now() - started_;
    ticket_->AwaitPlan(Resume(&Call::OnPlanned));
    return absl::OkStatus();
  }
  AdoptExecutable(lookup.found);
  return Reserve();
}

absl::Status Call::AwaitWithPayload() {
  RETURN_IF_ERROR(
      admission_->ReservePayload({owner_, [&] { return owner_->ReservedOn(*device_); }}));
  CountAsHeld(admission_->payload_bytes());
  return absl::OkStatus();
}

void Call::AdoptExecutable(const KernelCache::Found& found) {
  executable_ = found.executable;
  has_code_ = found.has_code;
  if (has_code_) ticket_.reset();
  stats_.cache = found.outcome;
  stats_.tiles = executable_->tiles;
  if (found.outcome == CacheOutcome::kPlan) return;
  const Time now = Clock::now();
  stats_.compile = now - started_;
  watchdog_.ChargeElapsed(now, Observe(), /*waited_on_client=*/false);
}

absl::Status Call::OnPlanned(const absl::StatusOr<KernelCache::Found>& planned) {
  RETURN_IF_ERROR(planned.status());
  AdoptExecutable(*planned);
  RETURN_IF_ERROR(Reserve());
  return OnAccepted();
}

absl::Status Call::Reserve() {
  RETURN_IF_ERROR(admission_->Reserve(*executable_, run_options_.threads,
                                      {owner_, [&] { return owner_->ReservedOn(*device_); }},
                                      Resume(&Call::OnDequeued)));
  CountAsHeld(admission_->payload_bytes());
  return absl::OkStatus();
}

// Nothing is compiled for a call that is refused.
absl::Status Call::OnAccepted() {
  RETURN_IF_ERROR(owner_->CheckOutputs(*this));
  if (const auto recent = std::exchange(recent_, nullptr)) recent->Note(*request_);
  guesses_ = std::ranges::any_of(executable_->steps,
                                 [](const auto& step) { return step->traits().guesses; });
  if (!executable_->flow && !guesses_) request_.reset();
  if (!has_code_) ticket_->AwaitCode(Resume(&Call::OnCompiled));
  if (!admission_->reservation()->waited()) OnMemoryGranted();
  return absl::OkStatus();
}

absl::Status Call::OnCompiled(const absl::StatusOr<KernelCache::Found>& compiled) {
  RETURN_IF_ERROR(compiled.status());
  AdoptExecutable(*compiled);
  return absl::OkStatus();
}

absl::Status Call::OnDequeued(const absl::Status& turn) {
  if (!turn.ok()) {
    // What has become resident meanwhile may be the very copies that it meant to make.
    RETURN_IF_ERROR(Reserve());
    if (admission_->reservation()->waited()) return absl::OkStatus();
  }
  const Time now = Clock::now();
  stats_.queue = now - started_;
  OnMemoryGranted();
  // A client that has not used its time in the queue to send gets no more at the others' cost.
  RETURN_IF_ERROR(watchdog_.CheckPace(now, Observe()));
  SetTimer(now);
  return absl::OkStatus();
}

void Call::OnMemoryGranted() {
  is_admitted_ = true;
  CountAsHeld(admission_->reserved_bytes());
  record_.stages[CallRecord::kQueue] = stats_.queue;
}

std::byte* Call::Receive(uint32_t input, uint64_t offset, int64_t size) {
  if (!status().ok()) return nullptr;
  const absl::StatusOr<std::byte*> place = buffers_->Extend(input, offset, size);
  if (!place.ok()) {
    Fail(place.status());
    return nullptr;
  }
  if (size == 0) return nullptr;
  const Time now = Clock::now();
  watchdog_.NoteProgress(now);
  record_.bytes_in += size;
  record_.stages[CallRecord::kReceive] = now - started_;
  return *place;
}

void Call::NoteFilled(uint32_t input, uint64_t offset, uint64_t size) {
  if (ended()) return;
  // Any other buffer is the server's, and may still hold another caller's tensor.
  if (!shared_->IsInput(input)) {
    Fail(InvalidArgument("input ", input, " is said to be filled, but is not pending"));
    return;
  }
  const int64_t before = record_.bytes_in;
  Receive(input, offset, static_cast<int64_t>(std::min<uint64_t>(size, INT64_MAX / 2)));
  owner_->moved_bytes_ += record_.bytes_in - before;
}

bool Call::awaits_destinations() const {
  return shared_ && !shared_->has_destinations() && !keeps_outputs() && !ended() && is_planned() &&
         !executable_->flow;
}

void Call::SetDestinations(std::vector<Buffer> places) {
  shared_->set_destinations(std::move(places));
}

void Call::EndInput() {
  if (ended()) return;
  if (const absl::Status complete = buffers_->CheckInputsComplete(); !complete.ok()) Fail(complete);
}

void Call::Advance() {
  if (ended() || !has_code_ || !is_admitted_ || on_workers_ || awaits_destinations()) return;
  if (const absl::Status status = Proceed(); !status.ok()) Fail(status);
}

absl::Status Call::Proceed() {
  if (!run_) RETURN_IF_ERROR(StartOnceInputsAllow());
  if (!run_) return absl::OkStatus();
  while (!on_workers_ && run_->PickTiles()) {
    if (run_->is_brief()) {
      run_->RunHere();
      RETURN_IF_ERROR(OnRoundEnded());
      if (!run_) return has_code_ && is_admitted_ ? Proceed() : absl::OkStatus();
    } else {
      core_.batcher().Submit(run_->simulates() ? core_.simulators() : core_.workers(), *run_,
                             HandOver(&Call::OnRoundEnded));
    }
  }
  if (!on_workers_ && run_->is_complete()) Deliver();
  return absl::OkStatus();
}

void Call::Deliver() {
  if (!has_results_) OnRunComplete();
  if (shared_ && !std::exchange(has_copied_outputs_, true)) {
    shared_->CopyOutputs(*executable_, *buffers_);
    if (!RunCopies()) return;
  }
  Succeed();
}

absl::Status Call::StartOnceInputsAllow() {
  const bool copies = shared_ && shared_->MustCopyInputs(*executable_);
  if ((copies || executable_->flow) && buffers_->missing_bytes() > 0) return absl::OkStatus();
  if (copies) RETURN_IF_ERROR(shared_->CopyInputs(*executable_, *buffers_, core_.buffers()));
  return copies && !RunCopies() ? absl::OkStatus() : StartRun();
}

absl::Status Call::StartRun() {
  if (executable_->flow) {
    for (size_t i = 0; i < request_->inputs.size(); ++i) {
      if (request_->inputs[i]) request_->inputs[i]->contents = buffers_->all()[i];
    }
    flow_run_ = std::make_unique<FlowRun>(core_, *device_, *admission_, run_options_, stats_);
    Submit(core_.interpreters(), flow_run_->AsJob(*executable_->flow, *request_),
           &Call::OnInterpreted);
    return absl::OkStatus();
  }
  if (shared_) shared_->PlaceOutputs(*executable_, *buffers_);
  const std::vector<Buffer> prepared = admission_->preparations().Found();
  RETURN_IF_ERROR(buffers_->AllocateRest(*executable_, core_.buffers(), prepared));
  taken_.resize(outputs().size());
  run_.emplace(*executable_, *buffers_, *device_, prepared, run_options_);
  return absl::OkStatus();
}

void Call::Submit(Workers& workers, Workers::Job job, absl::Status (Call::*next)()) {
  job.done = HandOver(next);
  workers.Submit(std::move(job));
}

std::function<void()> Call::HandOver(absl::Status (Call::*next)()) {
  watchdog_.ChargeElapsed(Clock::now(), Observe(), /*waited_on_client=*/true);
  on_workers_ = true;
  device_->AddJobs(1);
  // The job keeps the call alive, and hands it back so that it dies on its own thread.
  return [self = shared_from_this(), next]() mutable {
    if (self->run_) self->run_->EndRound();
    self->device_->AddJobs(-1);
    EventLoop& loop = self->loop_;
    loop.Post([call = std::move(self), next] { call->OnJobEnded(next); });
  };
}

void Call::OnJobEnded(absl::Status (Call::*next)()) {
  on_workers_ = false;
  if (ended()) {
    FreeMemory();
    if (owner_ != nullptr) owner_->OnProgress(*this);
    return;
  }
  watchdog_.ChargeElapsed(Clock::now(), Observe(), /*waited_on_client=*/false);
  ContinueAfter((this->*next)());
}

bool Call::RunCopies() {
  Copies& copies = shared_->copies();
  if (!copies.is_brief()) {
    Submit(core_.workers(), copies.AsJob(), &Call::OnCopied);
    return false;
  }
  copies.RunHere();
  copies.Clear();
  return true;
}

absl::Status Call::OnCopied() {
  shared_->copies().Clear();
  return absl::OkStatus();
}

absl::Status Call::OnRoundEnded() {
  const absl::Status status = run_->Commit();
  return IsWrongGuess(status) ? StartAgainWithoutGuesses() : status;
}

// Until the new plan is there, the old one describes the outputs, which are the same.
absl::Status Call::StartAgainWithoutGuesses() {
  run_.reset();
  buffers_->KeepOnlyInputs();
  has_code_ = is_admitted_ = false;
  request_->leeway.guesses = false;
  if (step_) step_->NoteWrongGuess();
  const std::shared_ptr<const Executable> guessing = executable_;
  RETURN_IF_ERROR(FindExecutable());
  const bool awaits_plan = executable_ == guessing;
  return awaits_plan ? absl::OkStatus() : OnAccepted();
}

absl::Status Call::OnInterpreted() {
  const std::unique_ptr<FlowRun> ended = std::move(flow_run_);
  // It may not wait for memory while it holds some. So it lets go, queues, and starts again.
  if (ended->wanted_bytes() > 0) {
    is_admitted_ = false;
    admission_->set_flow_bytes(ended->wanted_bytes());
    RETURN_IF_ERROR(Reserve());
    if (!admission_->reservation()->waited()) OnMemoryGranted();
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(ended->results().status());
  for (const RunValue& carried : absl::MakeSpan(*ended->results()).last(carried_outputs_)) {
    if (!std::holds_alternative<RunTensor>(carried))
      return InvalidArgument(
          "an output that is carried is a sequence or is empty, but must be a tensor");
  }
  ASSIGN_OR_RETURN(FlowResults results, LayOutResults(*ended->results(), *buffers_));
  if (takes_only_tensors_ && !results.marks.empty()) {
    return InvalidArgument("output ", results.marks.begin()->first, " of ", record_.op,
                           " is a sequence or is empty, and this protocol has only tensors");
  }
  request_.reset();
  executable_ = std::move(results.executable);
  output_marks_ = std::move(results.marks);
  stats_ = std::move(ended->stats());
  RETURN_IF_ERROR(owner_->CheckOutputs(*this));
  const int64_t kept = admission_->KeptBytes(*executable_->memory);
  RETURN_IF_ERROR(admission_->reservation()->Resize(std::max(ended->HeldBytes(), kept), kept));
  CountAsHeld(admission_->reserved_bytes());
  taken_.resize(outputs().size());
  run_.emplace(*executable_, *buffers_, *device_, absl::Span<const Buffer>(), run_options_);
  record_.stages[CallRecord::kExecute] = stats_.execute;
  has_results_ = true;
  return absl::OkStatus();
}

void Call::OnRunComplete() {
  has_results_ = true;
  guesses_ = false;
  stats_.shared_products = run_->shared_products();
  admission_->preparations().Keep(buffers_->all(), *admission_->reservation());
  record_.stages[CallRecord::kExecute] = run_->elapsed();
  stats_.execute = run_->elapsed().value_or(Duration());
  stats_.profile = std::move(run_->profile());
  if (run_options_.times_steps) stats_.step_times = {{executable_, std::move(run_->step_times())}};
}

void Call::Succeed() {
  succeeded_ = true;
  for (size_t i = 0; shared_ && i < taken_.size(); ++i) {
    if (!shared_->HasDestination(i)) continue;
    taken_[i] = outputs()[i].desc.bytes();
    record_.bytes_out += taken_[i];
    owner_->moved_bytes_ += taken_[i];
    if (!first_output_) first_output_ = Clock::now();
  }
}

void Call::Fail(const absl::Status& status) {
  record_.status.Update(Abridged(status));
  if (run_) run_->Cancel();
  if (flow_run_) flow_run_->Cancel();
  if (shared_) shared_->copies().Cancel();
  FreeMemory();
}

Buffer Call::FinalPart(size_t output) const {
  return buffers_->FinalPart(outputs()[output].buffer);
}

bool Call::has_output() const {
  if (!status().ok() || keeps_outputs() || !run_ || guesses_) return false;
  for (size_t i = 0; i < taken_.size(); ++i) {
    if (FinalPart(i).size() > taken_[i]) return true;
  }
  return false;
}

std::optional<Call::Piece> Call::TakeOutput(int64_t most_bytes) {
  if (most_bytes <= 0 || !has_output()) return std::nullopt;
  uint32_t output = 0;
  while (FinalPart(output).size() == taken_[output]) ++output;
  const Buffer ready = FinalPart(output);
  const int64_t offset = taken_[output];
  const int64_t size = std::min(ready.size() - offset, most_bytes);
  taken_[output] += size;
  largest_piece_ = std::max(largest_piece_, size);
  record_.bytes_out += size;
  owner_->moved_bytes_ += size;
  const Time now = Clock::now();
  watchdog_.NoteProgress(now);
  if (!first_output_) first_output_ = now;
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
    if (output_marks_.contains(i)) {
      handles.emplace_back();
      continue;
    }
    const TensorDesc& desc = outputs()[i].desc;
    absl::StatusOr<std::string> handle = core_.handles().Add(
        {desc, FinalPart(i), device_, admission_->reservation()->Keep(desc.bytes()), caller_},
        *lease_, Clock::now());
    if (handle.ok()) {
      handles.push_back(*std::move(handle));
      continue;
    }
    for (const std::string& unwanted : std::exchange(handles, {}))
      core_.handles().Release(unwanted, caller_);
    Fail(handle.status());
  }
  return handles;
}

void Call::Close() {
  if (closed()) return;
  CountAsHeld(0);
  owner_ = nullptr;
  if (!ended() || has_output()) Fail(absl::CancelledError("the client went away"));
  if (step_ && status().ok()) step_->Commit(*executable_->memory, *buffers_, *admission_);
  FreeMemory();
  const Time now = Clock::now();
  record_.total = now - started_;
  if (stats_.cache != CacheOutcome::kPlan) record_.stages[CallRecord::kCompile] = stats_.compile;
  if (first_output_) record_.stages[CallRecord::kSend] = now - *first_output_;
  if (is_counted_) core_.metrics().CallEnded(record_);
  if (meter_) meter_->Add(record_);
}

int64_t Call::ReservedOn(const Device& device) const {
  return admission_ && device_->SharesMemoryWith(device) ? admission_->reserved_bytes() : 0;
}

void Call::FreeMemory() {
  timer_.Cancel();
  ticket_.reset();
  waiting_spec_.reset();
  if (!closed()) CountAsHeld(0);
  if (on_workers_) return;  // They still read the buffers, and their job's end comes back here.
  if (run_ && !shared_ && !status().ok()) DiscardOutputs();
  run_.reset();
  flow_run_.reset();
  request_.reset();
  shared_.reset();
  buffers_.reset();
  admission_.reset();
  step_.reset();
}

// A client that does not read leaves its last pieces with the transport, and each keeps its whole
// buffer alive. So the rest of such a buffer goes back to the system now.
void Call::DiscardOutputs() {
  for (size_t i = 0; i < taken_.size(); ++i) {
    const int index = outputs()[i].buffer;
    if (taken_[i] == 0 || admission_->IsResident(index)) continue;
    if (std::ranges::count(outputs(), index, &BufferAssignment::Output::buffer) > 1) continue;
    const Buffer& buffer = buffers_->all()[index];
    DiscardPages(buffer.Slice(0, std::max<int64_t>(taken_[i] - largest_piece_, 0)));
    DiscardPages(buffer.Slice(taken_[i], buffer.size() - taken_[i]));
  }
}

void Call::CountAsHeld(int64_t bytes) {
  owner_->held_bytes_ += bytes - std::exchange(held_bytes_, bytes);
}

Watchdog::Observation Call::Observe() const {
  Watchdog::Observation call{.own_bytes = record_.bytes_in + record_.bytes_out,
                             .stream_bytes = owner_->moved_bytes_,
                             .stream_held_bytes = owner_->held_bytes_};
  if (succeeded_ && !owner_->HoldsResultsBack()) call.waits_for = Watchdog::Wait::kOutput;
  // While the call is being planned, its client may be waiting to hear that it is accepted.
  if (is_planned() && !on_workers_ && buffers_ && buffers_->missing_bytes() > 0) {
    call.waits_for = Watchdog::Wait::kInput;
  }
  if (awaits_destinations()) call.waits_for = Watchdog::Wait::kInput;
  if (!is_admitted_) return call;
  call.device = device_;
  call.reserved_bytes = admission_->reserved_bytes();
  call.stream = owner_;
  return call;
}

void Call::SetTimer(Time now) { timer_.Set(watchdog_.ScheduleCheck(now, Observe())); }

void Call::OnTimer() {
  const std::shared_ptr<Call> self = shared_from_this();
  const Time now = Clock::now();
  watchdog_.NoteProgress(buffers_->missing_bytes() > 0 ? owner_->LastInputAheadOf(*this)
                                                       : owner_->LastOutput());
  watchdog_.set_orphaned_bytes(admission_->OrphanedBytes(core_.handles()));
  if (const absl::Status checked = watchdog_.Check(now, Observe()); !checked.ok()) {
    ContinueAfter(checked);
  } else {
    SetTimer(now);
  }
}

}  // namespace opkiln

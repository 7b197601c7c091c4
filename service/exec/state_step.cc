#include "service/exec/state_step.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

template <typename Declared>
absl::StatusOr<int> PositionOfTensor(const std::vector<Declared>& all, absl::string_view role,
                                     const std::string& name) {
  const auto found = std::ranges::find(all, name, &Composite::Declared::name);
  if (found == all.end())
    return InvalidArgument("carry names the ", role, " ", Quote(name), ", which the graph lacks");
  if (found->is_sequence)
    return InvalidArgument("the ", role, " ", Quote(name),
                           " is a sequence, but only tensors are carried");
  return static_cast<int>(found - all.begin());
}

absl::StatusOr<std::vector<Graph::Carry>> CarriesOf(const Composite& graph,
                                                    const CallSpec::Step& step) {
  if (step.carries.empty()) return InvalidArgument("the first step must carry at least one output");
  std::vector<Graph::Carry> carries;
  std::vector<bool> is_fed(graph.inputs.size());
  for (const auto& [from, to] : step.carries) {
    ASSIGN_OR_RETURN(const int output, PositionOfTensor(graph.outputs, "output", from));
    ASSIGN_OR_RETURN(const int input, PositionOfTensor(graph.inputs, "input", to));
    if (is_fed[input]) return InvalidArgument("carry names the input ", Quote(to), " twice");
    is_fed[input] = true;
    const std::optional<DType> given = graph.outputs[output].dtype;
    const std::optional<DType> wanted = graph.inputs[input].dtype;
    if (given && wanted && given != wanted) {
      return InvalidArgument("the output ", Quote(from), " is ", Name(*given),
                             ", but is carried to ", Quote(to), ", which is ", Name(*wanted));
    }
    carries.push_back({output, input});
  }
  // So that states share their plans, in whatever order their callers have named the pairs.
  std::ranges::sort(carries);
  return carries;
}

// Unless the call names its outputs, it returns the first `count` that are not carried, or all
// those.
void PickOutputs(const CallSpec& spec, const std::vector<Graph::Carry>& carries,
                 PlanRequest& request) {
  if (spec.output_names.empty()) {
    request.picks.clear();
    for (int i = 0; i < std::ssize(request.graph->outputs); ++i) {
      const bool is_wanted = spec.outputs == 0 || std::ssize(request.picks) < spec.outputs;
      if (is_wanted && !std::ranges::binary_search(carries, i, {}, &Graph::Carry::output))
        request.picks.push_back(i);
    }
  }
  for (const auto [output, input] : carries) {
    request.carries.push_back({static_cast<int>(request.picks.size()), input});
    request.picks.push_back(output);
  }
}

// The weights come last among the inputs, and each device may have a copy of its own.
void MoveTo(Device& device, ResolvedCall& call) {
  call.request.soc = &device.soc();
  const std::shared_ptr<const LoadedGraph> graph = call.graph.lock();
  if (std::exchange(call.device, &device) == &device || graph == nullptr) return;
  const LoadedGraph::Weights& weights = graph->WeightsFor(&device);
  std::ranges::copy_backward(weights, call.residents.end());
  std::ranges::transform(weights, call.request.inputs.end() - std::ssize(weights),
                         &ResidentTensor::AsInput);
}

}  // namespace

StateStep::StateStep(ServerCore& core, const CallSpec& spec)
    : core_(core), spec_(*spec.step), caller_(spec.caller), key_(StateTable::KeyOf(spec)) {}

StateStep::~StateStep() {
  if (releases_) core_.states().Release(key_, caller_, state_.get());
}

absl::StatusOr<std::unique_ptr<StateStep>> StateStep::Create(ServerCore& core, const CallSpec& spec,
                                                             const Callee& callee,
                                                             ResolvedCall& call) {
  PlanRequest& request = call.request;
  if (!request.graph)
    return InvalidArgument("only a graph has a state, but ", spec.op, " is an operator");
  std::unique_ptr<StateStep> step(new StateStep(core, spec));
  const absl::Status opened = step->Open(spec.op, callee, call);
  const auto is_given = [](const auto& input) { return input.has_value(); };
  if (absl::IsNotFound(opened) && spec.step->sequence &&
      std::ranges::all_of(request.inputs, is_given)) {
    return nullptr;
  }
  RETURN_IF_ERROR(opened);
  const State::Origin& origin = step->state_->origin();
  if (!spec.soc.empty() && request.soc != &origin.device->soc()) {
    return InvalidArgument("the state is on ", origin.device->soc().name,
                           ", so its steps cannot run on ", request.soc->name);
  }
  MoveTo(*origin.device, call);
  PickOutputs(spec, origin.carries, request);
  if (request.out_dtype && request.picks.size() == request.carries.size())
    return InvalidArgument("out_dtype converts the first output, but this step returns none");
  return step;
}

absl::Status StateStep::Open(const std::string& key, const Callee& callee, ResolvedCall& call) {
  const Composite& graph = *call.request.graph;
  if (spec_.sequence ? spec_.starts : key_.empty()) return Start(key, callee, call);
  state_ = core_.states().Use(key_, caller_, Clock::now());
  if (state_ == nullptr && !spec_.sequence) return core_.handles().NotFound("state", key_);
  if (state_ == nullptr) {
    return absl::NotFoundError(absl::StrCat(
        "sequence ", Quote(*spec_.sequence),
        " has no state here: its first request needs sequence_start, and the parameter carry "
        "unless outputs are named present. It is gone once it has ended or its lease has run out"));
  }
  if (state_->origin().graph == graph.hash) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "the state is one of the graph ", state_->origin().graph, ", not of ", graph.hash));
}

absl::Status StateStep::Start(const std::string& key, const Callee& callee, ResolvedCall& call) {
  const Composite& graph = *call.request.graph;
  ASSIGN_OR_RETURN(std::vector<Graph::Carry> carries, CarriesOf(graph, spec_));
  if (call.device == nullptr) {
    ASSIGN_OR_RETURN(call.device, core_.devices().Pick(*call.request.soc));
  }
  if (!spec_.sequence) key_ = core_.handles().NewHandle();
  state_ =
      std::make_shared<State>(State::Origin{caller_, graph.hash, std::move(carries), call.device,
                                            key, callee.is_named_graph() ? callee : Callee()});
  releases_ = true;
  return core_.states().Add(key_, state_, spec_.lease, Clock::now());
}

bool StateStep::Queue(std::function<void()> on_turn) {
  return !turn_.emplace(state_, std::move(on_turn)).waited();
}

absl::Status StateStep::Begin(PlanRequest& request, Admission& admission, CallBuffers& buffers) {
  ASSIGN_OR_RETURN(const State::Tensors tensors, turn_->Begin(spec_.number, spec_.after));
  for (size_t i = 0; i < tensors.size(); ++i) {
    const int input = request.carries[i].input;
    if (request.inputs[input]) continue;
    // It does not count as resident, since nothing that follows from it would serve a second call.
    const auto& [desc, room, array] = tensors[i];
    request.inputs[input] = {.desc = desc, .contents = array->contents, .room = room};
    admission.AddCarried(input, array);
    buffers.ReplaceInput(input, array->contents);
  }
  if (int& left = state_->habits().careful_steps; left > 0) {
    --left;
    request.leeway.guesses = false;
  }
  return absl::OkStatus();
}

absl::StatusOr<KernelCache::Lookup> StateStep::FindExecutable(const PlanRequest& request) {
  State::Habits& habits = state_->habits();
  if (!habits.grows || request.is_dynamic()) return core_.cache().Find(request);
  return habits.plans.Find(core_.cache(), request, core_.states().PlannerFor(request));
}

void StateStep::Commit(const BufferAssignment& memory, const CallBuffers& buffers,
                       Admission& admission) {
  const State::Origin& origin = state_->origin();
  State::Tensors tensors;
  for (const auto& [desc, buffer, room] :
       absl::MakeSpan(memory.outputs).last(origin.carries.size())) {
    std::shared_ptr<const ResidentTensor> array = admission.CarriedAt(buffer);
    if (array == nullptr) {
      const Buffer& contents = buffers.all()[buffer];
      array = std::make_shared<const ResidentTensor>(
          ResidentTensor{{DType::kUint8, {contents.size()}},
                         contents,
                         origin.device,
                         admission.reservation()->Keep(contents.size()),
                         caller_});
    }
    tensors.push_back({desc, room, std::move(array)});
  }
  turn_->Commit(spec_.number, std::move(tensors));
  releases_ = spec_.ends;
  // However long the step has taken, the next has a whole lease.
  core_.states().Use(key_, caller_, Clock::now());
}

}  // namespace opkiln

#include "service/exec/warming.h"

#include <algorithm>

#include "kernels/shape_inference.h"
#include "kernels/tensor/element.h"
#include "kernels/tensor/status.h"
#include "service/exec/blocking_call.h"
#include "service/exec/resolve.h"

namespace opkiln {
namespace {

using Example = RecentCalls::Example;

constexpr auto kTimeForRuns = std::chrono::seconds(1);
// Made-up values may send a Loop on for ever.
constexpr auto kLongestRun = std::chrono::seconds(5);
constexpr int64_t kLargestRunInput = 256 * kMiB;

std::optional<TensorDesc> DeclaredDesc(const Composite::Input& input) {
  if (!input.shape || input.is_sequence) return std::nullopt;
  TensorDesc desc{input.dtype.value_or(DType::kFloat32), input.shape->sizes};
  std::ranges::replace(desc.shape, kAnySize, 1);
  return desc;
}

// The example's input of that name, or else as the graph declares it.
CallSpec::Input InputLike(const Example& example, const Composite::Input& declared) {
  const auto given = std::ranges::find(example.inputs, declared.name, &Example::Input::name);
  CallSpec::Input input{.desc = DeclaredDesc(declared)};
  if (given != example.inputs.end()) input = {given->desc, given->contents};
  if (!input.desc || !Validate(*input.desc).ok()) return {};
  if (input.desc->dtype != declared.dtype.value_or(input.desc->dtype)) {
    input.desc->dtype = *declared.dtype;
    input.contents.reset();
  }
  if (!input.contents && declared.decides_shape) input.contents = Ones(*input.desc);
  return input;
}

CallSpec CallLike(const Example& example, const std::shared_ptr<const LoadedGraph>& graph) {
  CallSpec spec{.soc = example.soc != nullptr ? std::string(example.soc->name) : "",
                .attributes = {{"exact", int64_t{example.is_exact}}},
                .out_dtype = example.out_dtype,
                .output_names = example.outputs,
                .timeout = kLongestRun,
                .engine = example.engine,
                .callee = std::make_shared<const Callee>(Callee{.graph = graph}),
                .is_warm_up = true};
  for (const Composite::Input& input : graph->composite->inputs)
    spec.inputs.push_back(InputLike(example, input));
  return spec;
}

bool MakeUpContents(CallSpec& spec) {
  int64_t bytes = 0;
  for (CallSpec::Input& input : spec.inputs) {
    if (!input.desc || input.contents) continue;
    bytes += input.desc->bytes();
    if (bytes > kLargestRunInput) return false;
    input.contents = Buffer::Allocate(input.desc->bytes());
    FillWithOnes(input.desc->dtype, absl::MakeSpan(input.contents->data(), input.contents->size()));
  }
  return true;
}

absl::Status Compile(ServerCore& core, const CallSpec& spec, KernelCache::Urgency urgency,
                     const std::function<bool()>& is_cancelled) {
  ASSIGN_OR_RETURN(const ResolvedCall call, Resolve(core, spec, *spec.callee));
  const auto check = [&] { return is_cancelled() ? absl::CancelledError() : absl::OkStatus(); };
  return core.cache().Await(call.request, call.planner, check, urgency).status();
}

}  // namespace

bool Warm(ServerCore& core, const std::shared_ptr<const LoadedGraph>& graph,
          absl::Span<const Example> examples, const std::function<bool()>& is_cancelled,
          KernelCache::Urgency urgency) {
  bool suits = false;
  Duration spent_on_runs{};
  for (const Example& example : examples) {
    CallSpec spec = CallLike(example, graph);
    if (is_cancelled() || !Compile(core, spec, urgency, is_cancelled).ok()) continue;
    suits = true;
    if (spent_on_runs >= kTimeForRuns || !MakeUpContents(spec)) continue;
    BlockingCall warm_up(core);
    Call& call = warm_up.Run(spec, absl::OkStatus(), is_cancelled);
    const bool is_late = absl::IsDeadlineExceeded(call.status());
    spent_on_runs += is_late ? kLongestRun : call.stats().execute;
  }
  return suits;
}

}  // namespace opkiln

#include "kernels/compiler.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "kernels/branches.h"
#include "kernels/flow/cut.h"
#include "kernels/ir/printer.h"
#include "kernels/ir/verifier.h"
#include "kernels/lower/lowering.h"
#include "kernels/lower/strided_inputs.h"
#include "kernels/passes/passes.h"
#include "kernels/runtime/kernel_step.h"
#include "kernels/runtime/simulation_step.h"
#include "kernels/sections/sections.h"

namespace opkiln {
namespace {

// The level of the IR that a pass leaves changed.
enum class Level : uint8_t { kGraph, kProgram, kKernels, kLegalKernels, kLaunches, kMemory };

struct Pass {
  absl::string_view name;
  absl::Status (*run)(Compilation&);
  Level level;
  // Set if it is for one engine alone.
  std::optional<Engine> engine;
  // A rare pass is listed only when it has changed something.
  bool is_rare = false;
};

constexpr auto kPasses = std::to_array<Pass>({
    {"Convert", Convert, Level::kGraph},
    {"Check", Check, Level::kProgram},
    {"Fold", Fold, Level::kProgram, {}, true},
    {"Split", Split, Level::kProgram},
    {"Fuse", Fuse, Level::kKernels},
    {"Pack", Pack, Level::kKernels, {}, true},
    {"Refine", Refine, Level::kKernels},
    {"Legalise", Legalise, Level::kLegalKernels, Engine::kSim},
    {"Tile", TileForHost, Level::kLaunches, Engine::kJit},
    {"Tile", TileForCores, Level::kLaunches, Engine::kSim},
    {"Chain", Chain, Level::kLaunches, Engine::kJit, true},
    {"Prepare", Prepare, Level::kLaunches, Engine::kJit, true},
    {"Preempt", Preempt, Level::kLaunches, Engine::kJit, true},
    {"Allocate", Allocate, Level::kMemory},
});

// Every plan is verified as the definitions have written it, and as it goes to be tiled, so no
// wrong kernel can run. One that is being listed is verified after each pass, to find which is to
// blame.
bool IsAlwaysVerified(const Pass& pass) { return pass.run == Check || pass.run == Refine; }

absl::Status Verify(Compilation& compilation, Level level) {
  if (level == Level::kProgram) return Verify(compilation.program);
  if (level != Level::kKernels) return absl::OkStatus();
  for (const Kernel& kernel : compilation.kernels)
    RETURN_IF_ERROR(Verify(kernel, compilation.plan()));
  return absl::OkStatus();
}

template <typename Items, typename PrintItem>
std::string PrintAll(const Items& items, PrintItem print) {
  if (items.empty()) return "no kernel is needed\n";
  return absl::StrJoin(items, "", [&](std::string* out, const auto& item) { *out += print(item); });
}

std::string Print(Compilation& compilation, Level level) {
  if (level == Level::kGraph) return Print(compilation.graph);
  if (level == Level::kProgram) return Print(compilation.program);
  if (level == Level::kMemory) return PrintMemory(compilation.plan());
  if (level != Level::kLaunches) {
    return PrintAll(compilation.kernels, [](const Kernel& kernel) { return Print(kernel); });
  }
  if (compilation.engine == Engine::kJit) return PrintAll(compilation.jit.launches, jit::Print);
  return PrintAll(compilation.sim.launches,
                  [](const sim::Launch& launch) { return sim::Print(launch, launch.script); });
}

absl::Status RunPasses(Compilation& compilation, std::vector<Listing>* listings) {
  if (listings) listings->push_back({"Graph", Print(compilation.graph)});
  for (const Pass& pass : kPasses) {
    if (pass.engine.value_or(compilation.engine) != compilation.engine) continue;
    RETURN_IF_ERROR(compilation.Checkpoint(0));
    RETURN_IF_ERROR(pass.run(compilation));
    if (!listings && !IsAlwaysVerified(pass)) continue;
    if (const absl::Status status = Verify(compilation, pass.level); !status.ok()) {
      return WithContext(absl::StrCat("the compiler went wrong by its ", pass.name, " pass"),
                         status);
    }
    if (!listings) continue;
    std::string text = Print(compilation, pass.level);
    if (pass.is_rare && text == listings->back().text) continue;
    listings->push_back({std::string(pass.name), std::move(text)});
  }
  return absl::OkStatus();
}

bool DecidesShape(const PlanRequest& request, size_t input) {
  if (const auto& graph = request.graph) {
    return input < graph->inputs.size() && graph->inputs[input].decides_shape;
  }
  const InputDef* def = request.op->InputAt(input);
  return def != nullptr && def->role == InputRole::kDecidesShape;
}

void AppendInput(const Graph::Input& input, bool decides_shape, std::string& key) {
  const TensorDesc& desc = input.desc;
  key += ToString(desc);
  if (input.is_resident) key += " resident";
  if (input.room) absl::StrAppend(&key, " in ", ToString(input.room->ArrayOf(desc.shape)));
  // Planning reads no value of a longer one.
  if (!decides_shape || !input.contents || desc.elements() > kLongestList) return;
  for (int64_t i = 0; i < desc.elements(); ++i) {
    const Number number = LoadNumber(desc.dtype, input.contents->data() + i * SizeOf(desc.dtype));
    absl::StrAppend(&key, i == 0 ? "=" : ",", ToString(number));
  }
}

// All of a key but the operator and the caller's inputs.
void AppendSettings(const PlanRequest& request, std::string& key) {
  if (request.outputs != 0) absl::StrAppend(&key, " giving ", request.outputs);
  if (!request.picks.empty())
    absl::StrAppend(&key, " giving [", absl::StrJoin(request.picks, ","), "]");
  if (request.out_dtype) absl::StrAppend(&key, " as ", Name(*request.out_dtype));
  for (const auto [output, input] : request.carries) absl::StrAppend(&key, " ", output, ">", input);
  // Equal graphs pack a weight alike, unless one of them has come inside a call.
  const auto is_packed = [](const auto& input) { return input && input->packing; };
  if (std::ranges::any_of(request.inputs, is_packed)) {
    key += " packed ";
    for (size_t i = 0; i < request.inputs.size(); i += 4) {
      int digit = 0;
      for (size_t j = i; j < std::min(i + 4, request.inputs.size()); ++j)
        digit = 2 * digit + (is_packed(request.inputs[j]) ? 1 : 0);
      key += "0123456789abcdef"[digit];
    }
  }
  if (request.graph && !request.leeway.reorders) key += " exactly";
  if (request.graph && !request.leeway.guesses) key += " without guesses";
  absl::StrAppend(&key, " on ", request.soc->name);
  if (request.engine != Engine::kJit) absl::StrAppend(&key, " by ", Name(request.engine));
}

// With the contents that a plan's key stands for, since the compiler may read no others.
std::vector<Graph::Input> InputsOfGraph(const PlanRequest& request) {
  std::vector<Graph::Input> inputs;
  inputs.reserve(request.inputs.size());
  for (const std::optional<Graph::Input>& input : request.inputs) inputs.push_back(*input);
  for (size_t i = 0; i < request.graph->inputs.size(); ++i) {
    if (!DecidesShape(request, i)) inputs[i].contents.reset();
  }
  return inputs;
}

// A tensor grows in place only where the node that appends to it gives the carried output.
void SkipRenamings(const Graph& graph, Graph::Edge& edge) {
  while (edge.node && edge.index == 0) {
    const Graph::Node& node = graph.nodes[*edge.node];
    if (node.op != "Identity" || node.out_dtype || node.inputs.size() != 1 || !node.inputs[0])
      return;
    edge = *node.inputs[0];
  }
}

absl::Status CheckNoAttributes(const PlanRequest& request) {
  if (request.attributes.empty()) return absl::OkStatus();
  return InvalidArgument("unknown attribute ", Quote(request.attributes.begin()->first),
                         "; a graph takes none");
}

absl::Status CheckResults(const PlanRequest& request, const Executable& executable) {
  ASSIGN_OR_RETURN(NamedSizes named, request.graph->CheckInputs(request.inputs));
  const std::vector<BufferAssignment::Output>& results = executable.memory->outputs;
  for (size_t i = 0; i < results.size(); ++i) {
    const Composite::Output& declared = request.graph->Picked(request.picks, i);
    RETURN_IF_ERROR(declared.Check(results[i].desc, named, i == 0 && request.out_dtype));
  }
  return absl::OkStatus();
}

// A sequence counts as one.
int ArgumentCount(const PlanRequest& request) {
  int count = static_cast<int>(request.inputs.size());
  for (const auto& [position, length] : request.sequences) count -= length;
  return count;
}

// A host operator's call, as a graph of one node.
Composite CompositeOf(const PlanRequest& request) {
  const Operator& op = *request.op;
  Composite graph{.bytes = sizeof(Flow::Step),
                  .inputs = std::vector<Composite::Input>(ArgumentCount(request))};
  Graph::Node node{
      .op = std::string(op.name), .attributes = request.attributes, .outputs = request.outputs};
  for (int i = 0; i < std::ssize(graph.inputs); ++i)
    node.inputs.emplace_back(Graph::Edge{.index = i});
  graph.nodes.push_back(std::move(node));
  // One more than any operator has is enough to be refused.
  const int64_t outputs =
      std::min(request.outputs > 0 ? request.outputs : op.required_outputs, kMostOutputs + 1);
  for (int i = 0; i < outputs; ++i) graph.outputs.push_back({.edge = {0, i}});
  return graph;
}

absl::StatusOr<Executable> MakeFlow(const Composite& graph, const PlanRequest& request, Cuts cuts) {
  ASSIGN_OR_RETURN(auto flow, Cut(graph, graph.Select(request.picks, request.out_dtype), cuts));
  return Executable{.memory = std::make_shared<const BufferAssignment>(),
                    .host_bytes = graph.bytes,
                    .flow = std::move(flow)};
}

// Only a graph has any leeway, so that an operator by itself always gives the same bits.
Compilation CompilationOf(Graph graph, const PlanRequest& request, const PlanOptions& options) {
  return {std::move(graph),   *request.soc,       Engine::kJit,
          request.multiplier, options.keep_going, request.graph ? request.leeway : Leeway()};
}

absl::StatusOr<Executable> MakeJitPlan(Graph graph, const PlanRequest& request,
                                       const PlanOptions& options) {
  Compilation whole = CompilationOf(std::move(graph), request, options);
  std::vector<Listing>* const listings = options.listings;
  const size_t listed = listings ? listings->size() : 0;
  std::string sections;
  const auto run_passes = [&](Compilation& section) { return RunPasses(section, listings); };
  ASSIGN_OR_RETURN(const std::unique_ptr<SectionPlanner> planner, SectionPlanner::Create(whole));
  std::optional<Executable> linked;
  if (planner != nullptr) {
    ASSIGN_OR_RETURN(linked, planner->Plan(whole, run_passes, listings ? &sections : nullptr));
  }
  if (linked) {
    if (listings) listings->push_back({"Link", std::move(sections)});
    return *std::move(linked);
  }
  if (listings) listings->resize(listed);
  RETURN_IF_ERROR(RunPasses(whole, listings));
  return ToExecutable(std::make_shared<const jit::Plan>(std::move(whole.jit)));
}

absl::StatusOr<Executable> MakeSimPlan(Graph graph, const PlanRequest& request,
                                       const PlanOptions& options) {
  ASSIGN_OR_RETURN(sim::Plan plan, PlanForSim(std::move(graph), *request.soc, options));
  return ToExecutable(std::make_shared<const sim::Plan>(std::move(plan)));
}

absl::StatusOr<Executable> MakePlan(const PlanRequest& request, const PlanOptions& options) {
  ASSIGN_OR_RETURN(Graph graph, GraphOf(request));
  if (request.graph) {
    ASSIGN_OR_RETURN(const bool is_flat, InlineBranches(*request.graph, graph, options.keep_going));
    if (!is_flat) return MakeFlow(*request.graph, request, Cuts::kWhereNeeded);
  }
  ReadThroughViews(request.views, graph);
  const auto make = request.engine == Engine::kJit ? MakeJitPlan : MakeSimPlan;
  ASSIGN_OR_RETURN(Executable executable, make(std::move(graph), request, options));
  if (request.graph) RETURN_IF_ERROR(CheckResults(request, executable));
  return executable;
}

}  // namespace

std::string PlanKey(const PlanRequest& request) {
  std::string key = absl::StrCat(request.graph ? request.graph->hash : request.op->name, "(");
  // The hash stands for the weights.
  const size_t own = request.inputs.size() - (request.graph ? request.graph->weights.size() : 0);
  // A flow holds no shape.
  if (request.is_dynamic())
    absl::StrAppend(&key, request.graph ? "any" : absl::StrCat("any ", ArgumentCount(request)));
  for (size_t i = 0; i < own && !request.is_dynamic(); ++i) {
    if (i > 0) key += ", ";
    if (request.inputs[i]) {
      AppendInput(*request.inputs[i], DecidesShape(request, i), key);
    } else {
      key += "none";
    }
  }
  key += ")";
  for (const auto& [input, view] : request.views) {
    absl::StrAppend(&key, " input ", input, " by ", ToString(view.strides));
  }
  for (const auto& [name, value] : request.attributes) {
    // In quotes, a name that no operator has cannot pass for other parts of a key.
    const bool is_word =
        std::ranges::all_of(name, [](char c) { return c == '_' || absl::ascii_isalnum(c); });
    absl::StrAppend(&key, " ", is_word ? name : Quote(name), "=", ToString(value));
  }
  AppendSettings(request, key);
  if (request.serial != 0) absl::StrAppend(&key, " plugin ", request.serial);
  return key;
}

absl::StatusOr<Graph> GraphOf(const PlanRequest& request) {
  if (request.graph) {
    RETURN_IF_ERROR(CheckNoAttributes(request));
    RETURN_IF_ERROR(request.graph->CheckInputs(request.inputs).status());
    Graph graph = request.graph->Select(request.picks, request.out_dtype);
    graph.inputs = InputsOfGraph(request);
    graph.carries = request.carries;
    for (const Graph::Carry& carry : graph.carries)
      SkipRenamings(graph, graph.outputs[carry.output]);
    return graph;
  }
  Graph graph;
  graph.inputs.reserve(request.inputs.size());
  Graph::Node& node = graph.nodes.emplace_back(Graph::Node{.op = std::string(request.op->name),
                                                           .attributes = request.attributes,
                                                           .out_dtype = request.out_dtype,
                                                           .outputs = request.outputs});
  for (int i = 0; i < std::ssize(request.inputs); ++i) {
    // An empty tensor stands in for an omitted one, so that buffers keep the inputs' numbers.
    graph.inputs.push_back(request.inputs[i].value_or(Graph::Input{{DType::kBool, {0}}}));
    // The compiler may read only the values that a plan's key stands for.
    if (!DecidesShape(request, i)) graph.inputs.back().contents.reset();
    node.inputs.push_back(request.inputs[i] ? std::optional(Graph::Edge{.index = i})
                                            : std::nullopt);
  }
  return graph;
}

absl::StatusOr<jit::Plan> PlanForJit(Graph graph, const Soc& soc, Multiplier multiplier,
                                     const PlanOptions& options) {
  Compilation compilation{std::move(graph), soc, Engine::kJit, multiplier, options.keep_going};
  RETURN_IF_ERROR(RunPasses(compilation, options.listings));
  return std::move(compilation.jit);
}

absl::StatusOr<sim::Plan> PlanForSim(Graph graph, const Soc& soc, const PlanOptions& options) {
  Compilation compilation{std::move(graph), soc, Engine::kSim, Multiplier::kVectors,
                          options.keep_going};
  RETURN_IF_ERROR(RunPasses(compilation, options.listings));
  return std::move(compilation.sim);
}

absl::StatusOr<Executable> MakeExecutable(const PlanRequest& request, const PlanOptions& options) {
  if (request.is_dynamic()) {
    if (!request.graph) return MakeFlow(CompositeOf(request), request, Cuts::kWhereNeeded);
    RETURN_IF_ERROR(CheckNoAttributes(request));
    return MakeFlow(*request.graph, request, Cuts::kWhereNeeded);
  }
  absl::StatusOr<Executable> plan = MakePlan(request, options);
  if (!request.graph || !IsNeedForRun(plan.status())) return plan;
  // At these sizes, a shape follows from more values than planning folds.
  ASSIGN_OR_RETURN(Executable cut, MakeFlow(*request.graph, request, Cuts::kEverywhere));
  const auto is_whole = [&](const Flow::Step& step) {
    return step.segment && step.segment->nodes.size() == request.graph->nodes.size();
  };
  if (std::ranges::any_of(cut.flow->steps, is_whole)) return plan;
  return cut;
}

std::string StepPlanner::KeyOf(const PlanRequest& request) {
  std::string key = request.graph->hash;
  AppendSettings(request, key);
  return key;
}

StepPlanner::StepPlanner() = default;
StepPlanner::~StepPlanner() = default;

absl::StatusOr<Executable> StepPlanner::Plan(const PlanRequest& request,
                                             const PlanOptions& options) {
  const Composite& composite = *request.graph;
  const auto is_valid = [](const auto& input) { return input && Validate(input->desc).ok(); };
  if (request.is_dynamic() || request.engine != Engine::kJit || !request.views.empty() ||
      !request.attributes.empty() || !composite.CheckInputs(request.inputs).ok() ||
      !std::ranges::all_of(request.inputs | std::views::take(composite.inputs.size()), is_valid)) {
    return MakeExecutable(request, options);
  }
  std::call_once(has_sections_, [&] {
    const Graph graph = Prune(*GraphOf(request));
    const auto has_bodies = [](const Graph::Node& node) { return !node.bodies.empty(); };
    if (!graph.nodes.empty() && std::ranges::none_of(graph.nodes, has_bodies))
      sections_ = SectionPlanner::ForSteps(graph, composite.inputs.size());
  });
  if (sections_ == nullptr) return MakeExecutable(request, options);
  const auto run_passes = [](Compilation& section) { return RunPasses(section, nullptr); };
  ASSIGN_OR_RETURN(
      std::optional<Executable> linked,
      sections_->Plan(CompilationOf({InputsOfGraph(request)}, request, options), run_passes));
  if (!linked) return MakeExecutable(request, options);
  RETURN_IF_ERROR(CheckResults(request, *linked));
  return *std::move(linked);
}

}  // namespace opkiln

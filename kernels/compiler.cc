#include "kernels/compiler.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "kernels/ir/printer.h"
#include "kernels/ir/verifier.h"
#include "kernels/passes/passes.h"
#include "kernels/sim/engine/script.h"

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
  // If so, it is listed only when it has changed something.
  bool is_rare = false;
};

constexpr auto kPasses = std::to_array<Pass>({
    {"Convert", Convert, Level::kGraph},
    {"Check", Check, Level::kProgram},
    {"Fold", Fold, Level::kProgram, {}, true},
    {"Split", SplitReductions, Level::kProgram},
    {"Fuse", Fuse, Level::kKernels},
    {"Refine", Refine, Level::kKernels},
    {"Legalise", Legalise, Level::kLegalKernels, Engine::kSim},
    {"Tile", Tile, Level::kLaunches, Engine::kJit},
    {"Tile", TileForCores, Level::kLaunches, Engine::kSim},
    {"Chain", Chain, Level::kLaunches, Engine::kJit, true},
    {"Prepare", Prepare, Level::kLaunches, Engine::kJit, true},
    {"Preempt", Preempt, Level::kLaunches, Engine::kJit, true},
    {"Allocate", Allocate, Level::kMemory},
});

absl::Status Verify(const Compilation& compilation, Level level) {
  if (level == Level::kProgram) return Verify(compilation.program);
  if (level != Level::kKernels) return absl::OkStatus();
  for (const Kernel& kernel : compilation.kernels)
    RETURN_IF_ERROR(Verify(kernel, compilation.plan));
  return absl::OkStatus();
}

template <typename Items, typename PrintItem>
std::string PrintAll(const Items& items, PrintItem print) {
  if (items.empty()) return "no kernel is needed\n";
  return absl::StrJoin(items, "", [&](std::string* out, const auto& item) { *out += print(item); });
}

std::string Print(const Compilation& compilation, Level level) {
  if (level == Level::kGraph) return Print(compilation.graph);
  if (level == Level::kProgram) return Print(compilation.program);
  if (level == Level::kMemory) return PrintMemory(compilation.plan);
  if (level != Level::kLaunches) {
    return PrintAll(compilation.kernels, [](const Kernel& kernel) { return Print(kernel); });
  }
  return PrintAll(compilation.plan.launches, [](const Launch& launch) {
    return launch.script ? sim::Print(launch, *launch.script) : Print(launch);
  });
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
  if (!decides_shape || !input.contents) return;
  for (int64_t i = 0; i < std::min(desc.elements(), kLongestList); ++i) {
    const Number number = LoadNumber(desc.dtype, input.contents->data() + i * SizeOf(desc.dtype));
    absl::StrAppend(&key, i == 0 ? "=" : ",", ToString(number));
  }
}

}  // namespace

std::string PlanKey(const PlanRequest& request) {
  std::string key = absl::StrCat(request.graph ? request.graph->hash : request.op->name, "(");
  // The hash stands for the weights.
  const size_t own = request.inputs.size() - (request.graph ? request.graph->weights.size() : 0);
  for (size_t i = 0; i < own; ++i) {
    if (i > 0) key += ", ";
    if (request.inputs[i]) {
      AppendInput(*request.inputs[i], DecidesShape(request, i), key);
    } else {
      key += "none";
    }
  }
  key += ")";
  for (const auto& [name, value] : request.attributes) {
    // In quotes, a name that no operator has cannot pass for other parts of a key.
    const bool is_word =
        std::ranges::all_of(name, [](char c) { return c == '_' || absl::ascii_isalnum(c); });
    absl::StrAppend(&key, " ", is_word ? name : Quote(name), "=", ToString(value));
  }
  if (request.outputs != 0) absl::StrAppend(&key, " giving ", request.outputs);
  if (request.out_dtype) absl::StrAppend(&key, " as ", Name(*request.out_dtype));
  absl::StrAppend(&key, " on ", request.soc->name);
  if (request.engine != Engine::kJit) absl::StrAppend(&key, " by ", Name(request.engine));
  return key;
}

absl::StatusOr<Plan> MakePlan(Graph graph, const Soc& soc, std::vector<Listing>* listings,
                              Engine engine, Multiplier multiplier) {
  if (listings) listings->push_back({"Graph", Print(graph)});
  Compilation compilation{std::move(graph), soc, engine, multiplier};
  for (const Pass& pass : kPasses) {
    if (pass.engine.value_or(engine) != engine) continue;
    RETURN_IF_ERROR(pass.run(compilation));
    if (const absl::Status status = Verify(compilation, pass.level); !status.ok()) {
      return WithContext(absl::StrCat("the compiler's ", pass.name, " pass went wrong"), status);
    }
    if (!listings) continue;
    std::string text = Print(compilation, pass.level);
    if (pass.is_rare && text == listings->back().text) continue;
    listings->push_back({std::string(pass.name), std::move(text)});
  }
  return std::move(compilation.plan);
}

absl::StatusOr<Plan> MakePlan(const PlanRequest& request, std::vector<Listing>* listings) {
  if (request.graph) {
    ASSIGN_OR_RETURN(Graph graph, request.graph->Instantiate(request.inputs, request.attributes,
                                                             request.out_dtype, request.outputs));
    ASSIGN_OR_RETURN(Plan plan, MakePlan(std::move(graph), *request.soc, listings, request.engine,
                                         request.multiplier));
    std::vector<TensorDesc> results;
    results.reserve(plan.outputs.size());
    for (const Plan::Output& output : plan.outputs) results.push_back(output.desc);
    RETURN_IF_ERROR(request.graph->CheckResults(request.inputs, request.out_dtype, results));
    return plan;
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
  return MakePlan(std::move(graph), *request.soc, listings, request.engine, request.multiplier);
}

}  // namespace opkiln

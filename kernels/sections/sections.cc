#include "kernels/sections/sections.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "kernels/lower/lowering.h"
#include "kernels/lower/shape_inputs.h"
#include "kernels/runtime/kernel_step.h"
#include "kernels/sections/linker.h"
#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

absl::Status BetterWhole() { return absl::AbortedError("the graph is better planned whole"); }

// Whether a section that repeats does without an input's contents. Layers differ in their biases,
// but seldom in a list of zero points that are all the same.
bool IsOpaque(const Graph::Input& input, bool decides_shape) {
  const int64_t elements = input.desc.elements();
  if (!input.contents || elements <= (decides_shape ? kLargestFolded : 1)) return false;
  const std::byte* const first = input.contents->data();
  return elements > kLargestFolded || SizeOf(input.desc.dtype) > 1 ||
         !std::equal(first + 1, first + input.contents->size(), first);
}

}  // namespace

// One plan, while it is being made.
class SectionPlanner::Attempt {
 public:
  Attempt(SectionPlanner& planner, const Compilation& whole, RunPasses run_passes)
      : planner_(planner),
        whole_(whole),
        run_passes_(run_passes),
        linker_(whole.graph.inputs),
        results_(planner.outputs_) {
    const std::vector<Graph::Input>& inputs = whole.graph.inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const bool varies = i < planner.varying_inputs_;
      values_.push_back(
          {&inputs[i], static_cast<int>(i),
           varies ? IsOpaque(inputs[i], planner.decides_shape_[i]) : planner.is_opaque_[i],
           varies ? std::nullopt : std::optional(planner.signatures_[i])});
    }
  }

  absl::StatusOr<Executable> Run(std::string* listing) && {
    for (size_t i = 0; i < planner_.sections_.size(); ++i) {
      const Section& section = planner_.sections_[i];
      RETURN_IF_ERROR(whole_.Checkpoint(std::ssize(*section.names)));
      ASSIGN_OR_RETURN(const int plan, AddSection(section));
      if (listing == nullptr) continue;
      absl::StrAppend(listing, "section ", i, ": ", section.names->size(), " nodes, from ",
                      section.title, ", by plan ", plan, "\n");
    }
    // A step saves more by its cuts than they can cost.
    if (!planner_.is_for_steps_ && !linker_.CrossingsAreCheap(results_)) return BetterWhole();
    std::optional<Executable> executable = std::move(linker_).Finish(std::move(results_));
    if (!executable) return BetterWhole();
    return *std::move(executable);
  }

 private:
  // An input of the graph, or what a section hands on.
  struct Value {
    const Graph::Input* input;
    int buffer = 0;
    bool is_opaque = false;
    // Set if it is the same in every plan.
    std::optional<int> signature;
  };

  // A section's plan within this executable.
  struct Linked {
    std::shared_ptr<const Planned> planned;
    int number = 0;
    // By its constants.
    std::vector<int> buffers;
  };

  // Says all that Plan reads of a section that repeats.
  std::string KeyOf(const Section& section) const {
    std::string key;
    const auto append = [&](int number) {
      key.append(reinterpret_cast<const char*>(&number), sizeof(number));
    };
    append(section.structure);
    for (int input : section.inputs) {
      const Value& value = values_[input];
      append(value.signature.value_or(-1));
      if (!value.signature) AppendSignature(*value.input, value.is_opaque, key);
    }
    return key;
  }

  absl::StatusOr<std::shared_ptr<const Planned>> Plan(const Section& section) {
    if (section.graph->outputs.empty()) return BetterWhole();
    Compilation compilation{*section.graph,    whole_.soc,        whole_.engine,
                            whole_.multiplier, whole_.keep_going, whole_.leeway};
    Graph& graph = compilation.graph;
    graph.inputs.reserve(section.inputs.size());
    for (int input : section.inputs) {
      graph.inputs.push_back(*values_[input].input);
      if (section.repeats && values_[input].is_opaque) graph.inputs.back().contents.reset();
    }
    compilation.folding_budget = folding_budget_;
    compilation.handed_on.resize(section.hands_on_fixed.size());
    RETURN_IF_ERROR(run_passes_(compilation));
    folding_budget_ = compilation.folding_budget;

    // A tensor that leaves its blocks for a cut would be read in another order, and more slowly.
    for (size_t i = 0; i < compilation.handed_on.size(); ++i) {
      const std::optional<int>& last = graph.outputs[i].node;
      if (last && graph.nodes[*last].is_inserted && graph.nodes[*last].op == "TransData") {
        return BetterWhole();
      }
    }
    auto shared = std::make_shared<SharedSection>(
        ToExecutable(std::make_shared<const jit::Plan>(std::move(compilation.jit))));
    return std::make_shared<const Planned>(
        Planned{std::move(shared), compilation.lowered_stages, std::move(compilation.handed_on)});
  }

  absl::StatusOr<const Linked*> Link(const Section& section) {
    std::string key = section.repeats ? KeyOf(section) : std::string();
    if (const auto found = by_key_.find(key); found != by_key_.end()) return found->second;
    std::shared_ptr<const Planned> planned =
        planner_.is_for_steps_ ? planner_.Recall(key) : nullptr;
    if (planned == nullptr) {
      ASSIGN_OR_RETURN(planned, Plan(section));
    }
    if (planner_.is_for_steps_) planner_.Remember(key, planned);

    Linked& linked = linked_.emplace_back(planned, linker_.AddShared(planned->section));
    for (const std::optional<Graph::Input>& constant : planned->constants)
      linked.buffers.push_back(constant ? linker_.AddConstant(*constant->contents) : 0);
    if (section.repeats) by_key_.emplace(std::move(key), &linked);
    return &linked;
  }

  // Gives the number of its plan.
  absl::StatusOr<int> AddSection(const Section& section) {
    ASSIGN_OR_RETURN(const Linked* linked, Link(section));
    stages_ += linked->planned->stages;
    if (std::cmp_greater(stages_, planner_.most_stages_)) return BetterWhole();
    std::vector<int> inputs = section.inputs;
    for (int& input : inputs) input = values_[input].buffer;
    RETURN_IF_ERROR(
        HandOn(section, *linked, linker_.AddSection(linked->number, inputs, section.names)));
    return linked->number;
  }

  // Notes where a section has left its outputs.
  absl::Status HandOn(const Section& section, const Linked& linked,
                      const std::vector<int>& buffers) {
    const BufferAssignment& memory = *linked.planned->section->executable().memory;
    size_t next = 0;
    for (size_t i = 0; i < section.hands_on_fixed.size(); ++i) {
      if (const std::optional<Graph::Input>& constant = linked.planned->constants[i]) {
        values_.push_back({&*constant, linked.buffers[i]});
        continue;
      }
      const BufferAssignment::Output& output = memory.outputs[next];
      Graph::Input& input = handed_on_.emplace_back(Graph::Input{output.desc});
      bool is_opaque = false;
      if (output.buffer < memory.inputs) {
        const Value& renamed = values_[section.inputs[output.buffer]];
        input.contents = renamed.input->contents;
        input.is_resident = renamed.input->is_resident;
        is_opaque = renamed.is_opaque;
      } else if (section.hands_on_fixed[i]) {
        // Its readers would not know that they can keep what they make of it.
        return BetterWhole();
      }
      values_.push_back({&input, buffers[next++], is_opaque});
    }
    for (int result : section.results) {
      results_[result] = memory.outputs[next];
      results_[result].buffer = buffers[next++];
    }
    return absl::OkStatus();
  }

  SectionPlanner& planner_;
  const Compilation& whole_;
  const RunPasses run_passes_;
  std::vector<Value> values_;
  std::deque<Graph::Input> handed_on_;
  std::deque<Linked> linked_;
  absl::flat_hash_map<std::string, const Linked*> by_key_;
  // The limits of one plan hold for all sections together.
  int64_t folding_budget_ = kFoldingBudget;
  int64_t stages_ = 0;
  Linker linker_;
  std::vector<BufferAssignment::Output> results_;
};

SectionPlanner::SectionPlanner(const Graph& graph, size_t varying_inputs, Signatures& signatures)
    : varying_inputs_(varying_inputs),
      outputs_(graph.outputs.size()),
      most_stages_(MostStages(graph)),
      is_for_steps_(varying_inputs > 0),
      decides_shape_(InputsThatDecideShapes(graph.nodes, graph.inputs.size())) {
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    is_opaque_.push_back(IsOpaque(graph.inputs[i], decides_shape_[i]));
    signatures_.push_back(signatures.Of(graph.inputs[i], is_opaque_.back()));
  }
}

absl::StatusOr<std::unique_ptr<SectionPlanner>> SectionPlanner::Create(const Compilation& whole) {
  const Graph& graph = whole.graph;
  if (graph.nodes.size() < kFewestOutlinedNodes) return nullptr;
  const auto is_valid = [](const Graph::Input& input) { return Validate(input.desc).ok(); };
  if (!std::ranges::all_of(graph.inputs, is_valid)) return nullptr;
  Signatures signatures;
  std::vector<int> nodes;
  for (const Graph::Node& node : graph.nodes) {
    RETURN_IF_ERROR(whole.Checkpoint(1));
    nodes.push_back(signatures.Of(node));
  }
  std::unique_ptr<SectionPlanner> planner(new SectionPlanner(graph, 0, signatures));
  const Outline outline = OutlineOf(graph, nodes, planner->signatures_);
  if (outline.sections.size() < 2) return nullptr;
  planner->sections_ = CutIntoSections(graph, outline, nodes, signatures);
  return planner;
}

std::unique_ptr<SectionPlanner> SectionPlanner::ForSteps(const Graph& graph,
                                                         size_t varying_inputs) {
  Signatures signatures;
  std::vector<int> nodes;
  nodes.reserve(graph.nodes.size());
  for (const Graph::Node& node : graph.nodes) nodes.push_back(signatures.Of(node));
  std::unique_ptr<SectionPlanner> planner(new SectionPlanner(graph, varying_inputs, signatures));
  planner->sections_ = CutIntoSections(graph, OutlineOfSteps(graph), nodes, signatures);
  return planner;
}

absl::StatusOr<std::optional<Executable>> SectionPlanner::Plan(const Compilation& whole,
                                                               RunPasses run_passes,
                                                               std::string* listing) {
  absl::StatusOr<Executable> executable = Attempt(*this, whole, run_passes).Run(listing);
  if (absl::IsCancelled(executable.status())) return executable.status();
  // A fault is left for the whole plan to report, since a section knows its nodes only by number.
  return executable.ok() ? std::optional(*std::move(executable)) : std::nullopt;
}

std::shared_ptr<const SectionPlanner::Planned> SectionPlanner::Recall(const std::string& key) {
  const std::lock_guard lock(mutex_);
  for (const Plans* plans : {&recent_, &older_}) {
    if (const auto found = plans->find(key); found != plans->end()) return found->second;
  }
  return nullptr;
}

void SectionPlanner::Remember(const std::string& key,
                              const std::shared_ptr<const Planned>& planned) {
  constexpr size_t kMostRecent = 64;
  Plans forgotten;  // Freed after the lock is released.
  const std::lock_guard lock(mutex_);
  // One step's sections always fit.
  if (recent_.size() >= std::max(kMostRecent, sections_.size()))
    forgotten = std::exchange(older_, std::exchange(recent_, {}));
  recent_.try_emplace(key, planned);
}

}  // namespace opkiln

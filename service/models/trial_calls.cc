#include "service/models/trial_calls.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "kernels/dsl/clash.h"
#include "kernels/shape_inference.h"
#include "kernels/tensor/status.h"
#include "service/models/free_sizes.h"

namespace opkiln {
namespace {

// The larger sizes are for windows, images and sound.
constexpr auto kStarts = std::to_array<FreeSizes::Start>(
    {{1, 1}, {2, 32}, {3, 224}, {5, 1000, /*differ=*/true}, {1, 40'000}, {16'000, 8}});
// From how many starts a clash must be reached, and stay the same, to be certain.
constexpr size_t kStartsForCertainty = 3;
// How many nodes the trials from one start may visit, beside a few times the graph's.
constexpr int64_t kVisitsForEachStart = 150'000;

// What the trials have shown of one cause of faults.
struct Evidence {
  absl::Status first;
  // The two sizes, or for a fault that is no clash, all that is known of it.
  std::string detail;
  bool has_varied = false;
  // From how many starts it was left, after every suggested guess. In how many of those, one of its
  // sizes was a free one.
  size_t starts = 0;
  size_t with_free_size = 0;
};

class TrialSearch {
 public:
  TrialSearch(const LinkedGraph& graph, const PluginSet& plugins, const Soc& soc,
              const std::function<bool()>& is_cancelled)
      : graph_(graph),
        keep_going_([&is_cancelled](int64_t /*work*/) { return !is_cancelled || !is_cancelled(); }),
        describe_plugin_(plugins.Describer(soc, keep_going_)),
        sizes_(*graph.composite) {}

  absl::StatusOr<Verdict> Run() && {
    std::optional<Inference> best;
    for (const FreeSizes::Start& start : kStarts) {
      ASSIGN_OR_RETURN(std::optional<Inference> trial, Fit({start}));
      if (!trial) continue;
      const bool depends_on_sizes = std::ranges::any_of(
          trial->faults, [](const NodeFault& fault) { return fault.basis.free_sizes != 0; });
      if (!best || Rank(*trial) > Rank(*best)) best = std::move(trial);
      if (!depends_on_sizes) break;
    }
    if (!best) return std::move(verdict_);
    for (const Cause& cause : causes_) {
      if (!IsCertain(cause)) continue;
      verdict_.faults.push_back(
          WithContext("whatever the sizes of its free axes", evidence_[cause].first));
    }
    if (const NodeFault* fault = FirstDoubt(*best))
      verdict_.doubt = std::string(fault->status.message());
    return std::move(verdict_);
  }

 private:
  using Guess = FreeSizes::Guess;
  // A node, and the place of a clash in it. A fault that is no clash has no place.
  using Cause = std::pair<const Graph::Node*, std::optional<std::string>>;

  // No call need have the sizes that were guessed for data.
  static const NodeFault* FirstDoubt(const Inference& trial) {
    const auto found = std::ranges::find_if(
        trial.faults, [](const NodeFault& fault) { return !fault.basis.follows_data; });
    return found != trial.faults.end() ? &*found : nullptr;
  }

  static std::pair<bool, size_t> Rank(const Inference& trial) {
    return {FirstDoubt(trial) == nullptr, trial.passed.size()};
  }

  static Cause CauseOf(const NodeFault& fault) {
    const std::optional<Clash> clash = FindClash(fault.status);
    return {fault.node, clash ? std::optional(clash->place) : std::nullopt};
  }

  bool IsCertain(const Cause& cause) {
    const Evidence& seen = evidence_[cause];
    return !seen.has_varied && !ever_passed_.contains(cause.first) &&
           seen.with_free_size < seen.starts &&
           seen.starts >= (cause.second ? kStartsForCertainty : kStarts.size());
  }

  // Cures one fault after another, for as long as some guess does. None if the start is too large.
  absl::StatusOr<std::optional<Inference>> Fit(Guess guess) {
    visits_left_ = kVisitsForEachStart + 2 * std::ssize(graph_.composite->nodes);
    ASSIGN_OR_RETURN(std::optional<Inference> trial, Try(guess));
    absl::flat_hash_set<const Graph::Node*> incurable;
    for (size_t next = 0; trial && next < trial->faults.size() && visits_left_ > 0;) {
      const NodeFault fault = trial->faults[next++];
      if (incurable.contains(fault.node)) continue;
      ASSIGN_OR_RETURN(const bool is_cured, Cure(fault, guess, *trial));
      if (is_cured) {
        next = 0;
      } else if (visits_left_ > 0) {
        incurable.insert(fault.node);
        NoteIncurable(fault, guess);
      }
    }
    return trial;
  }

  // Replaces the guess and its trial, if one that the fault suggests gets further.
  absl::StatusOr<bool> Cure(const NodeFault& fault, Guess& guess, Inference& trial) {
    const std::optional<Clash> clash = FindClash(fault.status);
    if (!clash) return false;
    std::vector<FreeSizes::Change> changes = sizes_.Suggest(guess, fault.basis.free_sizes, *clash);
    const size_t suggested = changes.size();
    for (size_t i = 0; i < changes.size() && visits_left_ > 0; ++i) {
      Guess changed = guess.With(changes[i]);
      ASSIGN_OR_RETURN(std::optional<Inference> other, Try(changed));
      if (!other) continue;
      if (GetsFurther(*other, trial, fault)) {
        guess = std::move(changed);
        trial = *std::move(other);
        return true;
      }
      const std::optional<Clash> moved = i < suggested ? ClashAt(*other, fault.node) : std::nullopt;
      if (!moved || moved->place != clash->place) continue;
      if (auto closer = sizes_.Interpolate(guess, changes[i], *clash, *moved))
        changes.push_back(*std::move(closer));
    }
    return false;
  }

  static std::optional<Clash> ClashAt(const Inference& trial, const Graph::Node* node) {
    const auto fault = std::ranges::find(trial.faults, node, &NodeFault::node);
    return fault != trial.faults.end() ? FindClash(fault->status) : std::nullopt;
  }

  // Nothing that passed may fail now. A node that passes only by being empty is not cured, but one
  // whose next two sizes clash is on the way.
  static bool GetsFurther(const Inference& now, const Inference& before, const NodeFault& fault) {
    const auto had_passed = [&](const NodeFault& each) {
      return before.passed.contains(each.node);
    };
    if (std::ranges::any_of(now.faults, had_passed)) return false;
    if (const auto passed = now.passed.find(fault.node); passed != now.passed.end())
      return passed->second;
    const std::optional<Clash> clash = ClashAt(now, fault.node);
    return clash && clash->place > FindClash(fault.status)->place;
  }

  void NoteIncurable(const NodeFault& fault, const Guess& guess) {
    if (fault.basis.may_differ || fault.basis.free_sizes == 0) return;
    Evidence& seen = evidence_[CauseOf(fault)];
    if (seen.starts++ == 0) causes_.push_back(CauseOf(fault));
    const std::optional<Clash> clash = FindClash(fault.status);
    if (clash && sizes_.HasSizeOf(guess, fault.basis.free_sizes, *clash)) ++seen.with_free_size;
  }

  // None if an input would be too large.
  absl::StatusOr<std::optional<Inference>> Try(const Guess& guess) {
    visits_left_ -= std::ssize(graph_.composite->inputs) + std::ssize(graph_.weights) / 8 +
                    std::ssize(graph_.composite->nodes) / 8 + 1;
    std::optional<InferredTensors> inputs = sizes_.Inputs(guess);
    if (!inputs) return std::nullopt;
    for (const GraphSpec::Weight& weight : graph_.weights)
      inputs->emplace_back(InferredTensor{{weight.desc, weight.contents}});
    const InferenceOptions options{
        .guess = [&](const Graph::Node& node) { return sizes_.OfData(guess, node); },
        .keep_going = keep_going_,
        .describe_external = describe_plugin_};
    ASSIGN_OR_RETURN(Inference trial, InferShapes(*graph_.composite, *std::move(inputs), options));
    visits_left_ -= std::ssize(trial.passed) + std::ssize(trial.faults);
    Record(trial);
    return trial;
  }

  void Record(const Inference& trial) {
    for (const auto& [node, has_elements] : trial.passed) {
      if (has_elements) ever_passed_.insert(node);
    }
    for (const NodeFault& fault : trial.faults) {
      if (fault.basis.is_fixed()) {
        AddCertain(fault.node, fault.status);
        continue;
      }
      const std::optional<Clash> clash = FindClash(fault.status);
      const std::string detail = clash ? absl::StrCat(clash->left, " ", clash->right)
                                       : absl::StrCat(fault.status.message(), fault.inputs);
      Evidence& seen =
          evidence_.try_emplace(CauseOf(fault), Evidence{fault.status, detail}).first->second;
      seen.has_varied |= detail != seen.detail;
    }
    for (size_t i = 0; i < trial.outputs.size(); ++i) {
      const Composite::Output& declared = graph_.composite->outputs[i];
      const std::optional<InferredTensor>& output = trial.outputs[i];
      if (!output || declared.dtype.value_or(output->desc.dtype) == output->desc.dtype) continue;
      NamedSizes named;
      AddCertain(&declared, declared.Check(output->desc, named, /*is_cast=*/false));
    }
  }

  // Each node and each output is named once.
  void AddCertain(const void* place, const absl::Status& fault) {
    if (named_.insert(place).second) verdict_.faults.push_back(fault);
  }

  const LinkedGraph& graph_;
  const std::function<bool(int64_t)> keep_going_;
  const ExternalDescriber describe_plugin_;
  FreeSizes sizes_;
  int64_t visits_left_ = 0;
  absl::flat_hash_map<Cause, Evidence> evidence_;
  // Those that were left from some start, in the order of their finding.
  std::vector<Cause> causes_;
  absl::flat_hash_set<const Graph::Node*> ever_passed_;
  absl::flat_hash_set<const void*> named_;
  Verdict verdict_;
};

}  // namespace

absl::StatusOr<Verdict> TryCalls(const LinkedGraph& graph, const PluginSet& plugins, const Soc& soc,
                                 const std::function<bool()>& is_cancelled) {
  return TrialSearch(graph, plugins, soc, is_cancelled).Run();
}

}  // namespace opkiln

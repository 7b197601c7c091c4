#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "absl/strings/str_join.h"
#include "kernels/passes/passes.h"

namespace opkiln {
namespace {

// Enough for weights with a scale and a zero point. More would be activations.
constexpr size_t kMostInputs = 3;

class Preparer {
 public:
  explicit Preparer(Compilation& compilation)
      : plan_(compilation.plan), writers_(plan_.buffers.size()), readers_(writers_) {
    is_fixed_.assign(plan_.buffers.size(), true);
    for (int i = 0; i < plan_.inputs; ++i) is_fixed_[i] = compilation.graph.inputs[i].is_resident;
    for (int i = 0; i < std::ssize(plan_.launches); ++i) Note(i);
    for (const Plan::Output& output : plan_.outputs) readers_[output.buffer].push_back(kCaller);
  }

  void PrepareFor(const Launch& cube) {
    for (const Launch::Operand& operand : cube.operands) {
      // The left factor holds activations, even when those are resident.
      const bool is_left = &operand == &cube.operands[cube.routine.Factor(0).slot];
      if (operand.buffer && !operand.is_store && !is_left) TryToKeep(*operand.buffer);
    }
  }

  void DropReplacedLaunches() {
    const auto is_replaced = [](const Launch& launch) { return launch.prepares == kNothing; };
    for (const Launch& launch : plan_.launches | std::views::filter(is_replaced)) {
      for (const Launch::Operand& operand : launch.operands) {
        if (operand.is_store) plan_.buffers[*operand.buffer].bytes = 0;
      }
    }
    std::erase_if(plan_.launches, is_replaced);
  }

 private:
  static constexpr int kCaller = -1;
  // What a launch prepares once a twin has replaced its result.
  static constexpr int kNothing = -1;

  void Note(int index) {
    const Launch& launch = plan_.launches[index];
    bool is_fixed = !launch.cube;
    for (const Launch::Operand& operand : launch.operands) {
      if (!operand.buffer) continue;
      (operand.is_store ? writers_ : readers_)[*operand.buffer].push_back(index);
      is_fixed = is_fixed && (operand.is_store || is_fixed_[*operand.buffer]);
    }
    for (const Launch::Operand& operand : launch.operands) {
      if (operand.is_store && !is_fixed) is_fixed_[*operand.buffer] = false;
    }
  }

  void TryToKeep(int buffer) {
    if (!is_fixed_[buffer] || writers_[buffer].empty()) return;
    if (std::ranges::count(readers_[buffer], kCaller) > 0) return;
    if (IsKept(buffer)) return;
    Plan::Preparation preparation{buffer};
    std::vector<int> sources{buffer};
    std::vector<int> launches;
    for (size_t next = 0; next < sources.size(); ++next) {
      if (sources[next] < plan_.inputs) preparation.inputs.push_back(sources[next]);
      Describe(sources[next], sources, preparation.key);
      std::ranges::copy(writers_[sources[next]], std::back_inserter(launches));
    }
    if (preparation.inputs.empty() || preparation.inputs.size() > kMostInputs) return;

    std::ranges::sort(launches, std::greater());
    const auto number = static_cast<int>(plan_.preparations.size());
    const auto is_for_it = [&](int reader) {
      return reader != kCaller && plan_.launches[reader].prepares == number;
    };
    const auto serves_others = [&](const Launch::Operand& operand) {
      if (!operand.is_store || operand.buffer == buffer) return false;
      return IsKept(*operand.buffer) || !std::ranges::all_of(readers_[*operand.buffer], is_for_it);
    };
    // A launch that runs anyway would write to the kept buffer while other calls read it.
    for (int writer : writers_[buffer]) {
      if (std::ranges::any_of(plan_.launches[writer].operands, serves_others)) return;
    }
    for (int index : launches) {
      Launch& launch = plan_.launches[index];
      if (std::ranges::none_of(launch.operands, serves_others)) launch.prepares = number;
    }
    if (const auto twin = EarlierTwin(preparation)) {
      Replace(buffer, *twin, number);
    } else {
      plan_.preparations.push_back(std::move(preparation));
    }
  }

  // A kept buffer with the same bytes, which is complete before anything reads this one. Layers
  // that share a weight have such twins.
  std::optional<int> EarlierTwin(const Plan::Preparation& preparation) const {
    const int first_reader = std::ranges::min(readers_[preparation.buffer]);
    for (const Plan::Preparation& other : plan_.preparations) {
      if (other.inputs == preparation.inputs && other.key == preparation.key &&
          writers_[other.buffer].back() < first_reader) {
        return other.buffer;
      }
    }
    return std::nullopt;
  }

  void Replace(int buffer, int twin, int preparation) {
    for (int reader : std::exchange(readers_[buffer], {})) {
      readers_[twin].push_back(reader);
      for (Launch::Operand& operand : plan_.launches[reader].operands) {
        if (operand.buffer == buffer) operand.buffer = twin;
      }
    }
    for (Launch& launch : plan_.launches) {
      if (launch.prepares == preparation) launch.prepares = kNothing;
    }
  }

  bool IsKept(int buffer) const {
    return std::ranges::count(plan_.preparations, buffer, &Plan::Preparation::buffer) > 0;
  }

  // Says all that a buffer's bytes depend on. It names others by their place in `sources`, to which
  // it adds those that are new.
  void Describe(int buffer, std::vector<int>& sources, std::string& key) const {
    const Plan::Storage& storage = plan_.buffers[buffer];
    absl::StrAppend(&key, "buffer ", storage.bytes, buffer < plan_.inputs ? " given " : " ");
    if (storage.contents) {
      key.append(reinterpret_cast<const char*>(storage.contents->data()), storage.bytes);
    }
    for (int writer : writers_[buffer]) {
      const Launch& launch = plan_.launches[writer];
      absl::StrAppend(&key, launch.code_key, ToString(launch.row_extents), launch.whole.steps, "x",
                      launch.whole.columns, " ", absl::StrJoin(launch.scalars, ","));
      for (const Launch::Operand& operand : launch.operands) {
        const auto place = std::ranges::find(sources, operand.buffer) - sources.begin();
        if (operand.buffer && place == std::ssize(sources)) sources.push_back(*operand.buffer);
        absl::StrAppend(&key, " @", place, "+", operand.offset, ToString(operand.row_strides),
                        operand.step_stride, ",", operand.column_stride);
      }
    }
  }

  Plan& plan_;
  // By buffer.
  std::vector<std::vector<int>> writers_;
  std::vector<std::vector<int>> readers_;
  // Whether it is the same in every call that has the same resident inputs.
  std::vector<bool> is_fixed_;
};

}  // namespace

absl::Status Prepare(Compilation& compilation) {
  const std::vector<Launch>& launches = compilation.plan.launches;
  auto cubes = launches | std::views::filter([](const Launch& x) { return x.cube.has_value(); });
  if (cubes.empty()) return absl::OkStatus();
  Preparer preparer(compilation);
  for (const Launch& cube : cubes) preparer.PrepareFor(cube);
  preparer.DropReplacedLaunches();
  return absl::OkStatus();
}

}  // namespace opkiln

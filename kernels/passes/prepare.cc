#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "kernels/ops/quantised/low_bit_weights.h"
#include "kernels/passes/passes.h"

namespace opkiln {
namespace {

// Enough for weights and a bias, each with a scale and a zero point. More would be activations.
constexpr size_t kMostInputs = 6;
// Each preparation describes all that leads to it, so a longer computation would make planning
// quadratic.
constexpr size_t kMostSources = 64;

class Preparer {
 public:
  explicit Preparer(Compilation& compilation)
      : plan_(compilation.jit),
        writers_(plan_.buffers.size()),
        readers_(writers_),
        is_tried_(writers_.size()),
        is_kept_(is_tried_) {
    is_fixed_.assign(plan_.buffers.size(), true);
    for (int i = 0; i < plan_.inputs; ++i) is_fixed_[i] = compilation.graph.inputs[i].is_resident;
    // An output may lie in its caller's memory, where it can change before it is read back.
    for (const jit::Plan::Output& output : plan_.outputs) {
      if (output.buffer >= plan_.inputs) is_fixed_[output.buffer] = false;
    }
    for (int i = 0; i < std::ssize(plan_.launches); ++i) Note(i);
    for (const jit::Plan::Output& output : plan_.outputs)
      readers_[output.buffer].push_back(kCaller);
  }

  void PrepareFor(const jit::Launch& cube) {
    for (const jit::Launch::Operand& operand : cube.operands) {
      // The left factor holds activations, even when those are resident.
      const bool is_left = &operand == &cube.operands[cube.routine.Factor(0).slot];
      const bool is_right = &operand == &cube.operands[cube.routine.Factor(1).slot];
      if (!operand.buffer || operand.is_store || is_left) continue;
      if (is_right && !cube.cube->contraction->keeps_right) {
        KeepSourcesOf(*operand.buffer);
      } else {
        TryToKeep(*operand.buffer);
      }
    }
  }

  void DropReplacedLaunches() {
    const auto is_replaced = [](const jit::Launch& launch) { return launch.prepares == kNothing; };
    for (const jit::Launch& launch : plan_.launches | std::views::filter(is_replaced)) {
      for (const jit::Launch::Operand& operand : launch.operands) {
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
    const jit::Launch& launch = plan_.launches[index];
    bool is_fixed = !launch.cube;
    for (const jit::Launch::Operand& operand : launch.operands) {
      if (!operand.buffer) continue;
      (operand.is_store ? writers_ : readers_)[*operand.buffer].push_back(index);
      is_fixed = is_fixed && (operand.is_store || is_fixed_[*operand.buffer]);
    }
    for (const jit::Launch::Operand& operand : launch.operands) {
      if (operand.is_store && !is_fixed) is_fixed_[*operand.buffer] = false;
    }
  }

  void KeepSourcesOf(int buffer) {
    for (int writer : writers_[buffer]) {
      for (const jit::Launch::Operand& operand : plan_.launches[writer].operands) {
        if (operand.buffer && !operand.is_store) TryToKeep(*operand.buffer);
      }
    }
  }

  // Whether these launches make something far larger of weights of a few bits.
  bool Unpacks(const jit::Plan::Preparation& preparation, const std::vector<int>& launches) const {
    constexpr int64_t kMostGrowth = 3;
    int64_t bytes = 0;
    for (int input : preparation.inputs) bytes += plan_.buffers[input].bytes;
    return plan_.buffers[preparation.buffer].bytes > kMostGrowth * bytes &&
           std::ranges::any_of(launches, [&](int index) {
             return std::ranges::any_of(plan_.launches[index].routine.exprs, [](const Expr& expr) {
               return UnpacksBits(expr.origin.op);
             });
           });
  }

  void TryToKeep(int buffer) {
    if (!is_fixed_[buffer] || writers_[buffer].empty() || is_tried_[buffer]) return;
    is_tried_[buffer] = true;
    jit::Plan::Preparation preparation{buffer};
    std::vector<int> sources{buffer};
    std::vector<int> launches;
    for (size_t next = 0; next < sources.size(); ++next) {
      if (sources[next] < plan_.inputs) preparation.inputs.push_back(sources[next]);
      AppendRecipe(sources[next], sources, preparation.recipe);
      if (sources.size() > kMostSources) return;
      std::ranges::copy(writers_[sources[next]], std::back_inserter(launches));
    }
    if (preparation.inputs.empty() || preparation.inputs.size() > kMostInputs ||
        Unpacks(preparation, launches)) {
      return;
    }

    std::ranges::sort(launches, std::greater());
    const auto number = static_cast<int>(plan_.preparations.size());
    const auto is_for_it = [&](int reader) {
      return reader != kCaller && plan_.launches[reader].prepares == number;
    };
    const auto serves_others = [&](const jit::Launch::Operand& operand) {
      if (!operand.is_store || operand.buffer == buffer) return false;
      return is_kept_[*operand.buffer] ||
             !std::ranges::all_of(readers_[*operand.buffer], is_for_it);
    };
    // A launch that runs anyway would write to the kept buffer while other calls read it.
    for (int writer : writers_[buffer]) {
      if (std::ranges::any_of(plan_.launches[writer].operands, serves_others)) return;
    }
    for (int index : launches) {
      jit::Launch& launch = plan_.launches[index];
      if (std::ranges::none_of(launch.operands, serves_others)) launch.prepares = number;
    }
    KeepOrShare(std::move(preparation), launches);
  }

  // `launches` are those that lead to the preparation's buffer.
  void KeepOrShare(jit::Plan::Preparation preparation, const std::vector<int>& launches) {
    const int buffer = preparation.buffer;
    // Layers that share a weight have twins: kept buffers with the same bytes. A twin can stand in
    // for this buffer if it is complete before anything reads this one.
    const auto [twin, is_first] =
        kept_.emplace(std::pair(preparation.inputs, preparation.recipe), buffer);
    if (!is_first && writers_[twin->second].back() < std::ranges::min(readers_[buffer])) {
      Replace(buffer, twin->second);
      for (int index : launches) {
        std::optional<int>& prepares = plan_.launches[index].prepares;
        if (prepares == std::ssize(plan_.preparations)) prepares = kNothing;
      }
    } else {
      is_kept_[buffer] = true;
      plan_.preparations.push_back(std::move(preparation));
    }
  }

  void Replace(int buffer, int twin) {
    for (int reader : std::exchange(readers_[buffer], {})) {
      readers_[twin].push_back(reader);
      for (jit::Launch::Operand& operand : plan_.launches[reader].operands) {
        if (operand.buffer == buffer) operand.buffer = twin;
      }
    }
  }

  // Says all that a buffer's bytes depend on. It names others by their place in `sources`, to which
  // it adds those that are new.
  void AppendRecipe(int buffer, std::vector<int>& sources, std::string& recipe) const {
    const jit::Plan::Storage& storage = plan_.buffers[buffer];
    absl::StrAppend(&recipe, "buffer ", storage.bytes, buffer < plan_.inputs ? " given " : " ");
    if (storage.contents) {
      recipe.append(reinterpret_cast<const char*>(storage.contents->data()), storage.bytes);
    }
    for (int writer : writers_[buffer]) {
      const jit::Launch& launch = plan_.launches[writer];
      absl::StrAppend(&recipe, launch.code_key, ToString(launch.row_extents), launch.whole.steps,
                      "x", launch.whole.columns, " ", absl::StrJoin(launch.scalars, ","));
      for (const jit::Launch::Operand& operand : launch.operands) {
        const auto place = std::ranges::find(sources, operand.buffer) - sources.begin();
        if (operand.buffer && place == std::ssize(sources)) sources.push_back(*operand.buffer);
        absl::StrAppend(&recipe, " @", place, "+", operand.offset, ToString(operand.row_strides),
                        operand.step_stride, ",", operand.column_stride);
      }
    }
  }

  jit::Plan& plan_;
  // The launches that write each buffer, and those that read it, with the caller last.
  std::vector<std::vector<int>> writers_;
  std::vector<std::vector<int>> readers_;
  // Whether each buffer is the same in every call that has the same resident inputs, and may
  // be kept.
  std::vector<bool> is_fixed_;
  std::vector<bool> is_tried_;
  std::vector<bool> is_kept_;
  // The first kept buffer with these inputs and this recipe.
  absl::flat_hash_map<std::pair<std::vector<int>, std::string>, int> kept_;
};

}  // namespace

absl::Status Prepare(Compilation& compilation) {
  const std::vector<jit::Launch>& launches = compilation.jit.launches;
  auto cubes =
      launches | std::views::filter([](const jit::Launch& x) { return x.cube.has_value(); });
  if (cubes.empty()) return absl::OkStatus();
  Preparer preparer(compilation);
  for (const jit::Launch& cube : cubes) preparer.PrepareFor(cube);
  preparer.DropReplacedLaunches();
  return absl::OkStatus();
}

}  // namespace opkiln

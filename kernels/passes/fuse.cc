#include <algorithm>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "kernels/passes/partition.h"
#include "kernels/passes/passes.h"
#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

// Turns groups into kernels. Neighbours over the same loop that have a stage in common share one.
class KernelWriter {
 public:
  explicit KernelWriter(Compilation& compilation)
      : program_(compilation.program), kernels_(compilation.kernels), plan_(compilation.plan) {
    plan_.inputs = static_cast<int>(compilation.graph.inputs.size());
    for (const Graph::Input& input : compilation.graph.inputs) {
      plan_.buffers.push_back({input.desc.bytes()});
    }
  }

  absl::Status Write(const Group& group) {
    const Stage& root = program_.stages[group.root];
    if (NumElements(root.shape) == 0) return absl::OkStatus();
    if (!CanJoinLast(group)) {
      kernels_.push_back({group.loop});
      exprs_.clear();
      const size_t stages = std::ranges::count(group.computed, true) + group.loaded.size();
      exprs_.reserve(stages);
      kernels_.back().exprs.reserve(stages + 1);
      first_target_ = group.target;
    }
    const bool scatters = group.loop.sweep == Primitive::kScatter;
    for (int id = 0; id <= group.root; ++id) {
      if (exprs_.contains(id)) continue;
      if (group.computed[id]) RETURN_IF_ERROR(AddComputed(id));
      if (std::ranges::count(group.loaded, id) > 0) AddLoad(id);
    }
    if (!scatters) AddStore(group);
    return absl::OkStatus();
  }

  int BufferOf(int id) {
    const int owner = program_.Owner(id);
    const Stage& stage = program_.stages[owner];
    if (stage.primitive == Primitive::kLoad) return stage.slot;
    const auto [entry, is_new] = buffers_.emplace(owner, plan_.buffers.size());
    if (is_new) plan_.buffers.push_back({stage.desc().bytes()});
    if (stage.primitive == Primitive::kConstant) {
      plan_.buffers[entry->second].contents = stage.contents;
    }
    return entry->second;
  }

 private:
  bool CanJoinLast(const Group& group) const {
    if (kernels_.empty() || kernels_.back().loop != group.loop) return false;
    if (std::ssize(exprs_) >= kMostFusedStages) return false;
    if (group.loop.sweep == Primitive::kSort || group.loop.sweep == Primitive::kScatter) {
      return false;
    }
    const auto shares = [&](const auto& known) {
      return known.first <= group.root &&
             (group.computed[known.first] || std::ranges::count(group.loaded, known.first) > 0);
    };
    return group.root == group.target && std::ranges::any_of(exprs_, shares) &&
           std::ranges::all_of(group.read, [&](int id) { return id < first_target_; });
  }

  absl::Status AddComputed(int id) {
    const Stage& stage = program_.stages[id];
    Expr expr = static_cast<const Expr&>(stage);
    for (int& operand : expr.operands) operand = exprs_[operand];
    if (stage.primitive == Primitive::kView) expr.primitive = Primitive::kLoad;
    if (stage.primitive == Primitive::kScalar) {
      std::vector<uint64_t>& scalars = kernels_.back().scalars;
      expr.slot = static_cast<int>(scalars.size());
      auto* bytes = reinterpret_cast<std::byte*>(&scalars.emplace_back());
      RETURN_IF_ERROR(StoreNumber(stage.value, stage.dtype, bytes));
    } else if (stage.primitive == Primitive::kScatter) {
      const Shape& extents = kernels_.back().loop.extents;
      expr.slot = AddAccess({Walk(stage.window, extents), BufferOf(id), stage.dtype, true});
    } else if (expr.has_access()) {
      const auto buffer = stage.source ? std::optional(BufferOf(*stage.source)) : std::nullopt;
      expr.slot = AddAccess({Walk(stage.window, stage.shape), buffer, stage.dtype});
    }
    exprs_[id] = AddExpr(std::move(expr));
    return absl::OkStatus();
  }

  void AddLoad(int id) {
    const Stage& stage = program_.stages[id];
    const Access access{Walk(Window::Dense(stage.shape), stage.shape), BufferOf(id), stage.dtype};
    exprs_[id] = AddExpr({Primitive::kLoad, stage.dtype, {}, AddAccess(access)});
  }

  void AddStore(const Group& group) {
    const Stage& root = program_.stages[group.root];
    Access access{Walk(group.window, root.shape), BufferOf(group.target), root.dtype, true};
    const size_t axis = group.loop.swept_begin;
    if (group.loop.segment != 0) access.segment_stride = std::exchange(access.strides[axis], 0);
    // A sort's code walks its results even when there is only one.
    if (group.loop.sweep == Primitive::kSort) access.strides[axis] = group.window.strides[axis];
    AddExpr({Primitive::kStore, root.dtype, {exprs_[group.root]}, AddAccess(access)});
  }

  Window Walk(const Window& window, const Shape& shape) const {
    return window.Broadcast(shape, kernels_.back().loop.extents.size());
  }

  int AddExpr(Expr expr) {
    kernels_.back().exprs.push_back(std::move(expr));
    return static_cast<int>(kernels_.back().exprs.size()) - 1;
  }

  int AddAccess(const Access& access) {
    kernels_.back().accesses.push_back(access);
    return static_cast<int>(kernels_.back().accesses.size()) - 1;
  }

  const Program& program_;
  std::vector<Kernel>& kernels_;
  Plan& plan_;
  absl::flat_hash_map<int, int> buffers_;  // By stage.
  // Of the last kernel: each stage's expression, and the earliest stage that it stores.
  absl::flat_hash_map<int, int> exprs_;
  int first_target_ = 0;
};

}  // namespace

absl::Status Fuse(Compilation& compilation) {
  const Program& program = compilation.program;
  KernelWriter writer(compilation);
  // A SoC's cube unit writes its sums to memory, and the vector unit takes them from there.
  const bool has_epilogues = compilation.engine == Engine::kJit;
  for (const Group& group : Partition(program, has_epilogues)) {
    RETURN_IF_ERROR(writer.Write(group));
  }
  for (size_t i = 0; i < program.outputs.size(); ++i) {
    compilation.plan.outputs[i].buffer = writer.BufferOf(program.outputs[i]);
  }
  return absl::OkStatus();
}

}  // namespace opkiln

#include "kernels/fusion/partition.h"

#include <algorithm>
#include <queue>
#include <ranges>

#include "kernels/fusion/epilogues.h"
#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

// Each sweep is a loop of its own, which may compute the stages before it again.
constexpr int kStagesOfSweep = 48;

// From this cost on, an epilogue does not repeat for each row what is the same for all.
constexpr int kWorthStoring = 16;

constexpr size_t kUsualMembers = 16;
constexpr int64_t kLargeImage = 1 << 16;

Loop LoopOf(const Program& program, const Stage& stage) {
  if (stage.contraction) {
    return {.extents = stage.shape, .sweep = stage.primitive, .contraction = stage.contraction};
  }
  // A sort's last operand is its count, and a scatter's is the updates.
  const int swept = stage.operands[stage.primitive == Primitive::kScatter ? 1 : 0];
  Loop loop{program.stages[swept].shape, stage.primitive};
  while (!stage.axes[loop.swept_begin]) ++loop.swept_begin;
  loop.swept_end = loop.swept_begin + stage.axes.count();
  loop.segment = stage.segment;
  if (stage.primitive == Primitive::kSort) loop.kept = stage.shape[loop.swept_begin];
  return loop;
}

// Whether this walk of a tensor of `shape` lets the loop's swept axes become one.
bool SweepsEvenly(const Window& window, const Shape& shape, const Loop& loop) {
  const Shape strides = window.Broadcast(shape, loop.extents.size()).strides;
  std::optional<int64_t> expected;
  for (size_t axis = loop.swept_end; axis-- > loop.swept_begin;) {
    if (loop.extents[axis] == 1) continue;
    if (expected.value_or(strides[axis]) != strides[axis]) return false;
    expected = strides[axis] * loop.extents[axis];
  }
  return true;
}

class Partitioner {
 public:
  Partitioner(const Program& program, bool has_epilogues)
      : program_(program), marks_(program.stages.size()) {
    // Without these, no stage's fate depends on who else uses it.
    const auto needs_uses = [](const Stage& stage) { return stage.source || stage.contraction; };
    if (std::ranges::any_of(program.stages, needs_uses)) CutByUses(has_epilogues);
  }

  absl::StatusOr<std::vector<Group>> Groups(
      absl::FunctionRef<absl::Status(int64_t)> checkpoint) && {
    for (int output : program_.outputs) marks_[program_.Owner(output)].is_stored = true;
    for (int check : program_.checks) marks_[program_.Owner(check)].is_stored = true;
    for (int id = static_cast<int>(marks_.size()) - 1; id >= 0; --id) {
      if (!marks_[id].is_stored || program_.IsGiven(id)) continue;
      Store(id);
      RETURN_IF_ERROR(checkpoint(std::exchange(stages_seen_, 0)));
    }
    std::ranges::reverse(groups_);
    return std::move(groups_);
  }

 private:
  struct Marks {
    bool is_stored = false;
    // A kernel reads it from memory, so no earlier one need compute it again.
    bool is_cut = false;
    // Collect numbers its searches. This is the last one that needed the stage.
    int64_t seen_in = 0;
  };

  void CutByUses(bool has_epilogues) {
    const Uses uses = UsesOf(program_);
    for (size_t id = 0; id < uses.size(); ++id) marks_[id].is_cut = uses[id].in_memory;
    if (has_epilogues) epilogues_ = FindEpilogues(program_, uses);
    if (epilogues_.empty()) return;
    // An image that is padded for one layer and added to a later one is not worked out twice.
    for (size_t id = 0; id < uses.size(); ++id) {
      const Stage& stage = program_.stages[id];
      if (uses[id].pieces > 0 && !uses[id].readers.empty() && !stage.operands.empty() &&
          NumElements(stage.shape) >= kLargeImage) {
        marks_[id].is_cut = true;
      }
    }
    // Only the one piece that is its only use may be stored in its place.
    for (const auto& [end, sum] : epilogues_) marks_[end].is_cut = !uses[end].is_only_a_piece();
    // An epilogue would store a transposed piece lane by lane.
    for (const Stage& stage : program_.stages) {
      for (const auto& [piece, window] : stage.pieces) {
        const bool jumps = !window.strides.empty() && window.strides.back() > 1 &&
                           program_.stages[piece].shape.back() > 1;
        if (jumps && epilogues_.contains(piece)) marks_[piece].is_cut = true;
      }
    }
  }

  void Store(int id) {
    const Stage& stage = program_.stages[id];
    const Window dense = Window::Dense(stage.shape);
    if (stage.primitive == Primitive::kScatter) {
      Add({id, id, stage.window});
      Add({*stage.source, id, dense});
    } else if (stage.pieces.empty()) {
      Add({id, id, dense});
    }
    for (const auto& piece : std::views::reverse(stage.pieces))
      Add({piece.stage, id, piece.window});
  }

  void Add(const Group& store) {
    groups_.push_back(Choose(store));
    for (int id : groups_.back().read) marks_[id].is_stored = marks_[id].is_cut = true;
  }

  // Takes in the nearest reduction or scan if it can.
  Group Choose(const Group& store) {
    const Stage& root = program_.stages[store.root];
    if (const auto epilogue = epilogues_.find(store.root); epilogue != epilogues_.end()) {
      Group group = Collect(store, LoopOf(program_, program_.stages[epilogue->second]));
      const auto sum = std::ranges::find(group.members, epilogue->second, &Group::Member::stage);
      if (sum != group.members.end() && !sum->is_loaded) return group;
    }
    if (store.root == store.target && Sweeps(root.primitive)) {
      Group group = Collect(store, LoopOf(program_, root));
      if (CanMergeSweptAxes(group)) return group;
      marks_[root.operands[0]].is_cut = true;
      return Collect(store, group.loop);
    }
    Group map = Collect(store, {.extents = root.shape});
    for (const auto [id, is_loaded] : map.members) {
      const Stage& stage = program_.stages[id];
      if (!is_loaded || !CanSweepInside(stage) || marks_[id].is_cut) continue;
      const Loop loop = LoopOf(program_, stage);
      if (root.shape != loop.extents && root.shape != stage.shape) continue;
      if (Group group = Collect(store, loop); CanMergeSweptAxes(group)) return group;
    }
    return map;
  }

  // Visits the stages that the root needs from the latest on, so the room goes to the nearest.
  Group Collect(Group group, const Loop& loop) {
    group.loop = loop;
    group.members.reserve(kUsualMembers);
    ++search_;
    Need(group.root);
    int room = kMostFusedStages;
    while (!needed_.empty()) {
      const int id = needed_.top();
      needed_.pop();
      const Stage& stage = program_.stages[id];
      const bool fits = room > 0 || stage.operands.empty();
      const bool is_loaded = id != group.target && !(fits && CanCompute(id, loop));
      group.members.push_back({id, is_loaded});
      if (is_loaded) {
        group.read.push_back(program_.Owner(id));
        continue;
      }
      room -= Sweeps(stage.primitive) ? kStagesOfSweep : 1;
      for (int operand : stage.operands) Need(operand);
      if (stage.source && !Sweeps(stage.primitive)) {
        group.read.push_back(program_.Owner(*stage.source));
      }
    }
    stages_seen_ += std::ssize(group.members);
    return group;
  }

  void Need(int id) {
    if (std::exchange(marks_[id].seen_in, search_) != search_) needed_.push(id);
  }

  static bool CanSweepInside(const Stage& stage) {
    return stage.primitive == Primitive::kScan ||
           (stage.primitive == Primitive::kReduce && stage.segment == 0);
  }

  bool CanCompute(int id, const Loop& loop) const {
    const Stage& stage = program_.stages[id];
    const bool is_memory = program_.IsGiven(id) || stage.primitive == Primitive::kReshape ||
                           stage.primitive == Primitive::kAssemble;
    if (marks_[id].is_cut || is_memory) return false;
    if (stage.contraction) return stage.contraction == loop.contraction;
    if (loop.contraction && TraitsOf(stage.primitive).cost >= kWorthStoring &&
        stage.shape != loop.extents) {
      return false;
    }
    return !Sweeps(stage.primitive) || (CanSweepInside(stage) && LoopOf(program_, stage) == loop);
  }

  bool CanMergeSweptAxes(const Group& group) const {
    if (group.loop.swept_end == group.loop.swept_begin + 1) return true;
    const Stage& root = program_.stages[group.root];
    if (root.segment == 0 && !SweepsEvenly(group.window, root.shape, group.loop)) return false;
    return std::ranges::all_of(group.members, [&](const Group::Member& member) {
      const Stage& stage = program_.stages[member.stage];
      const Window& window = member.is_loaded ? Window::Dense(stage.shape) : stage.window;
      return window.strides.empty() || SweepsEvenly(window, stage.shape, group.loop);
    });
  }

  const Program& program_;
  std::vector<Marks> marks_;
  int64_t search_ = 0;
  std::priority_queue<int> needed_;
  int64_t stages_seen_ = 0;
  Epilogues epilogues_;
  std::vector<Group> groups_;
};

}  // namespace

absl::StatusOr<std::vector<Group>> Partition(const Program& program, bool has_epilogues,
                                             absl::FunctionRef<absl::Status(int64_t)> checkpoint) {
  return Partitioner(program, has_epilogues).Groups(checkpoint);
}

}  // namespace opkiln

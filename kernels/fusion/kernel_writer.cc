#include "kernels/fusion/kernel_writer.h"

#include <algorithm>
#include <optional>
#include <ranges>

#include "kernels/tensor/status.h"

namespace opkiln {

absl::Status KernelWriter::Write(const Group& group) {
  if (NumElements(program_.stages[group.root].shape) == 0) return absl::OkStatus();
  if (!CanJoinLast(group)) {
    kernels_.push_back({group.loop});
    kernels_.back().exprs.reserve(group.members.size() + 1);
    kernels_.back().accesses.reserve(group.read.size() + 1);
    ++written_;
    stages_ = 0;
    first_target_ = group.target;
    first_strides_ = group.window.strides;
  }
  for (const auto [id, is_loaded] : std::views::reverse(group.members)) {
    if (IsInLast(id)) continue;
    if (is_loaded) {
      AddLoad(id);
    } else {
      RETURN_IF_ERROR(AddComputed(id));
    }
  }
  if (group.loop.sweep != Primitive::kScatter) AddStore(group);
  return absl::OkStatus();
}

int KernelWriter::BufferOf(int id) {
  const int owner = program_.Owner(id);
  const Stage& stage = program_.stages[owner];
  if (stage.primitive == Primitive::kLoad) return stage.slot;
  if (stage.primitive == Primitive::kAssemble && stage.source) return BufferOf(*stage.source);
  std::optional<int>& buffer = places_[owner].buffer;
  if (buffer) return *buffer;
  buffer = static_cast<int>(memory_.buffers.size());
  memory_.buffers.push_back({NumElements(stage.shape) * SizeOf(stage.dtype)});
  if (stage.primitive == Primitive::kConstant) memory_.buffers.back().contents = stage.contents;
  return *buffer;
}

void KernelWriter::AddExpr(int id, Expr expr) {
  places_[id].kernel = written_;
  places_[id].expr = static_cast<int>(kernels_.back().exprs.size());
  kernels_.back().exprs.push_back(std::move(expr));
  ++stages_;
}

bool KernelWriter::CanJoinLast(const Group& group) const {
  if (stages_ == 0 || stages_ >= kMostFusedStages) return false;
  const bool is_piece = group.root != group.target;
  const bool is_like_last = joins_pieces_ && !group.loop.sweep && group.target == first_target_ &&
                            group.window.strides == first_strides_;
  if ((is_piece && !is_like_last) || kernels_.back().loop != group.loop) return false;
  if (group.loop.sweep == Primitive::kSort || group.loop.sweep == Primitive::kScatter) return false;
  const auto is_shared = [&](const Group::Member& member) {
    return IsInLast(member.stage) &&
           (!is_piece || program_.stages[member.stage].primitive != Primitive::kScalar);
  };
  return std::ranges::any_of(group.members, is_shared) &&
         std::ranges::all_of(group.read, [&](int id) { return id < first_target_; });
}

absl::Status KernelWriter::AddComputed(int id) {
  Kernel& kernel = kernels_.back();
  const Stage& stage = program_.stages[id];
  Expr expr = static_cast<const Expr&>(stage);
  for (int& operand : expr.operands) operand = places_[operand].expr;
  if (stage.primitive == Primitive::kView) expr.primitive = Primitive::kLoad;
  if (stage.primitive == Primitive::kScalar) {
    expr.slot = static_cast<int>(kernel.scalars.size());
    auto* bytes = reinterpret_cast<std::byte*>(&kernel.scalars.emplace_back());
    RETURN_IF_ERROR(StoreNumber(stage.value, stage.dtype, bytes));
  } else if (stage.primitive == Primitive::kScatter) {
    expr.slot = kernel.Add(
        Access{Walk(stage.window, kernel.loop.extents), BufferOf(id), stage.dtype, true});
  } else if (expr.has_access()) {
    const auto buffer = stage.source ? std::optional(BufferOf(*stage.source)) : std::nullopt;
    expr.slot = kernel.Add(Access{Walk(stage.window, stage.shape), buffer, stage.dtype});
  }
  AddExpr(id, std::move(expr));
  return absl::OkStatus();
}

void KernelWriter::AddLoad(int id) {
  Kernel& kernel = kernels_.back();
  const Stage& stage = program_.stages[id];
  const int slot =
      kernel.Add(Access{Walk(Window::Dense(stage.shape), stage.shape), BufferOf(id), stage.dtype});
  AddExpr(id, {Primitive::kLoad, stage.dtype, {}, slot});
}

void KernelWriter::AddStore(const Group& group) {
  Kernel& kernel = kernels_.back();
  const Stage& root = program_.stages[group.root];
  Access access{Walk(group.window, root.shape), BufferOf(group.target), root.dtype, true};
  const size_t axis = group.loop.swept_begin;
  if (group.loop.segment != 0) access.segment_stride = std::exchange(access.strides[axis], 0);
  // A sort's code walks its results even when there is only one.
  if (group.loop.sweep == Primitive::kSort) access.strides[axis] = group.window.strides[axis];
  const int slot = kernel.Add(std::move(access));
  kernel.Add(Expr{Primitive::kStore, root.dtype, {places_[group.root].expr}, slot});
}

Window KernelWriter::Walk(const Window& window, const Shape& shape) const {
  return window.Broadcast(shape, kernels_.back().loop.extents.size());
}

}  // namespace opkiln

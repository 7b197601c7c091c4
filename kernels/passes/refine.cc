#include <algorithm>
#include <numeric>

#include "kernels/passes/passes.h"

namespace opkiln {
namespace {

void EraseAxis(Kernel& kernel, size_t axis) {
  Loop& loop = kernel.loop;
  loop.extents.erase(loop.extents.begin() + axis);
  for (Access& access : kernel.accesses) access.strides.erase(access.strides.begin() + axis);
  if (loop.swept_begin > axis) --loop.swept_begin;
  if (loop.swept_end > axis) --loop.swept_end;
}

bool MergesWithNext(const Kernel& kernel, size_t axis) {
  const Loop& loop = kernel.loop;
  return loop.IsSwept(axis) == loop.IsSwept(axis + 1) &&
         std::ranges::all_of(kernel.accesses, [&](const Access& access) {
           return access.strides[axis] == access.strides[axis + 1] * loop.extents[axis + 1];
         });
}

// A map may run in any order, so it takes that of its result.
void FollowTheStore(Kernel& kernel) {
  const Shape& strides = std::ranges::find(kernel.accesses, true, &Access::is_store)->strides;
  if (std::ranges::is_sorted(strides, std::greater(), [](int64_t x) { return std::abs(x); }))
    return;
  Shape order(strides.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](int64_t axis) { return std::pair(-std::abs(strides[axis]), axis); });
  kernel.loop.extents = Permute(kernel.loop.extents, order);
  for (Access& access : kernel.accesses) access.strides = Permute(access.strides, order);
}

void RefineAxes(Kernel& kernel) {
  if (!kernel.loop.sweep) FollowTheStore(kernel);
  Shape& extents = kernel.loop.extents;
  // A contraction's columns stay as they are.
  const size_t kept = kernel.loop.contraction ? 1 : 0;
  for (size_t axis = extents.size() - kept; axis-- > 0;) {
    if (extents[axis] == 1) {
      EraseAxis(kernel, axis);
    } else if (axis + 1 + kept < extents.size() && MergesWithNext(kernel, axis)) {
      extents[axis + 1] *= extents[axis];
      EraseAxis(kernel, axis);
    }
  }
  if (!extents.empty()) return;
  // A scalar becomes [1], and shares the code of any other length.
  extents = {1};
  for (Access& access : kernel.accesses) access.strides = {1};
}

}  // namespace

absl::Status Refine(Compilation& compilation) {
  for (Kernel& kernel : compilation.kernels) RefineAxes(kernel);
  return absl::OkStatus();
}

}  // namespace opkiln

// Fused stages: one loop nest, and the expressions inside it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "kernels/ir/contraction.h"
#include "kernels/ir/primitive.h"
#include "kernels/ir/window.h"
#include "kernels/tensor/shape.h"

namespace opkiln {

// The indices that a kernel runs over.
struct Loop {
  Shape extents;
  // The kernel's reductions, scans, sort or scatter all go along the axes from `swept_begin` to
  // `swept_end`. A map has none.
  std::optional<Primitive> sweep;
  size_t swept_begin = 0;
  size_t swept_end = 0;
  // As Stage::segment.
  int64_t segment = 0;
  // How many results a sort stores along its axis.
  int64_t kept = 0;
  // A contraction's terms are no axes of the loop, which runs over its result.
  std::shared_ptr<const Contraction> contraction;

  bool has_steps() const { return swept_end > swept_begin; }
  bool IsSwept(size_t axis) const { return axis >= swept_begin && axis < swept_end; }
  bool operator==(const Loop&) const = default;
};

// How a load or a store walks a buffer. It has a stride for each axis of the loop, which is 0
// where the tensor is broadcast or reduced.
struct Access : Window {
  // A position has none: its value is its index.
  std::optional<int> buffer;
  DType dtype = DType::kFloat32;
  bool is_store = false;
  // From one segment's result to the next.
  int64_t segment_stride = 0;
};

struct Kernel {
  Loop loop;
  // The slots of the expressions that have an access.
  std::vector<Access> accesses;
  // The slots of scalars: each element's bytes, from the lowest.
  std::vector<uint64_t> scalars;
  std::vector<Expr> exprs;

  // Each gives the position of what it has added. Accesses go in the order of their expressions.
  int Add(Expr expr) {
    exprs.push_back(std::move(expr));
    return static_cast<int>(exprs.size()) - 1;
  }
  int Add(Access access) {
    accesses.push_back(std::move(access));
    return static_cast<int>(accesses.size()) - 1;
  }
};

}  // namespace opkiln

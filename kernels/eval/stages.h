// One stage of a program over whole tensors, with the bits that its kernel would give.
#pragma once

#include <cstddef>
#include <optional>

#include "absl/types/span.h"
#include "kernels/ir/program.h"
#include "kernels/ir/routine.h"
#include "kernels/tensor/buffer.h"

namespace opkiln::eval {

// Neighbouring axes, from `begin` up to `end`.
struct AxisRun {
  size_t begin;
  size_t end;
};

// The axes that a reduction takes first. An axis of size 1 neither starts a run nor breaks one.
std::optional<AxisRun> InnermostRun(const Shape& shape, AxisSet axes);

// `values` holds, by stage, the elements of those that stage `id` uses. Neither it nor they may be
// so large that the Split pass would cut a reduction into segments. It must not be empty, given,
// or a contraction.
std::optional<Fault> EvaluateStage(const Program& program, int id, absl::Span<const Buffer> values,
                                   std::byte* out);

}  // namespace opkiln::eval

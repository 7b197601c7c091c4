#include "kernels/runtime/shared_product.h"

#include <algorithm>
#include <vector>

#include "kernels/jit/cube_tiling.h"
#include "kernels/runtime/drivers.h"

namespace opkiln {
namespace {

// The first part's launch over so many rows, whose addresses all come from a table.
jit::Launch LaunchOfRows(const jit::Launch& first, int64_t rows) {
  jit::Launch launch{first};
  launch.row_extents = {rows};
  launch.whole.rows = launch.cube->batch_rows = rows;
  for (jit::Launch::Operand& operand : launch.operands) {
    operand = {.row_strides = {0},
               .step_stride = operand.step_stride,
               .column_stride = operand.column_stride};
  }
  jit::SetCubeTile(launch, jit::ChooseCubeTile(launch));
  return launch;
}

class SharedProduct final : public Step {
 public:
  SharedProduct(jit::Launch launch, RoutineFunction function, std::vector<intptr_t> row_table)
      : Step({.tiles = launch.tiles(), .tile_cost = launch.tile_cost}),
        launch_(std::move(launch)),
        function_(function),
        row_table_(std::move(row_table)) {}

  absl::Status Run(const Context& /*context*/, int64_t begin, int64_t end) const override {
    const TileMemory memory{no_buffers_, {}, nullptr, row_table_.data()};
    const RoutineArguments arguments{.scalars = launch_.scalars.data(),
                                     .library = MathLibrary(),
                                     .scratch = ThreadScratch(launch_.scratch_bytes()),
                                     .scratch_line_bytes = launch_.scratch_line_bytes};
    for (int64_t tile = begin; tile < end; ++tile)
      RunCubeTile(launch_, function_, memory, launch_.BoxOf(launch_.grid(), tile), arguments);
    return absl::OkStatus();
  }

 private:
  const BufferAssignment no_buffers_;
  const jit::Launch launch_;
  const RoutineFunction function_;
  const std::vector<intptr_t> row_table_;
};

}  // namespace

intptr_t ProductRows::weights() const { return starts[launch->routine.Factor(1).slot]; }

bool IsShareable(const jit::Launch& launch) {
  // More rows make up for the weights' trip by themselves, and fewer weights stay in the cache.
  constexpr int64_t kMostSharingRows = 64;
  constexpr int64_t kFewestWeights = 64 << 10;
  if (launch.routine.schedule != Schedule::kCube || launch.is_preemptible) return false;
  const Contraction& sum = *launch.cube->contraction;
  const auto can_fail = [](const Expr& expr) {
    return expr.primitive == Primitive::kCheckIndex || expr.primitive == Primitive::kGuard;
  };
  // Whether pairs are exact depends on the left factor.
  return launch.whole.rows <= kMostSharingRows && launch.cube->batch_rows == launch.whole.rows &&
         NumElements(sum.terms) * launch.whole.columns >= kFewestWeights && !sum.margins &&
         sum.layout->multiplier != Multiplier::kPairs &&
         std::ranges::none_of(launch.routine.exprs, can_fail);
}

bool CanShare(const ProductRows& a, const ProductRows& b) {
  if (a.function != b.function || a.weights() != b.weights()) return false;
  const jit::Launch& x = *a.launch;
  const jit::Launch& y = *b.launch;
  const Contraction& p = *x.cube->contraction;
  const Contraction& q = *y.cube->contraction;
  // The code reads these from its first row alone.
  const auto is_same = [&](Extra extra) {
    const int slot = x.routine.exprs[*x.routine.Find(extra)].slot;
    return a.starts[slot] == b.starts[slot];
  };
  return x.whole.columns == y.whole.columns && x.scalars == y.scalars && p.terms == q.terms &&
         p.left_strides == q.left_strides && p.layout->term_stride == q.layout->term_stride &&
         p.scale_shift == q.scale_shift && std::ranges::all_of(x.routine.cube.extras, is_same) &&
         std::ranges::equal(x.operands, y.operands, [](const auto& one, const auto& other) {
           return one.step_stride == other.step_stride && one.column_stride == other.column_stride;
         });
}

std::unique_ptr<const Step> ShareProduct(absl::Span<const ProductRows> parts) {
  std::vector<intptr_t> table;
  int64_t rows = 0;
  for (const ProductRows& part : parts) {
    const jit::Launch& launch = *part.launch;
    for (int64_t row = 0; row < launch.whole.rows; ++row, ++rows) {
      for (size_t slot = 0; slot < launch.operands.size(); ++slot)
        table.push_back(AddressInRow(launch, launch.operands[slot], part.starts[slot], row));
    }
  }
  const ProductRows& first = parts.front();
  return std::make_unique<SharedProduct>(LaunchOfRows(*first.launch, rows), first.function,
                                         std::move(table));
}

}  // namespace opkiln

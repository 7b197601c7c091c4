#include "kernels/ops/host/recurrent_sizes.h"

#include <array>

#include "kernels/ops/requirements.h"

namespace opkiln {
namespace {

absl::Status CheckRecurrentInputs(const RecurrentCell& cell, const DescribedArguments& in,
                                  const RecurrentSizes& sizes) {
  using enum RecurrentSizes::Input;
  absl::Status status;
  const auto expect = [&](size_t input, absl::string_view name, const Shape& shape) {
    if (!in.Has(input)) return;
    const TensorDesc& desc = in[input];
    const TensorDesc wanted{IsFloat(desc.dtype) ? in[kX].dtype : desc.dtype, shape};
    if (desc.dtype == wanted.dtype && desc.shape == shape) return;
    Clash clash = ClashOfShapes(desc.shape, shape);
    absl::StrAppend(&clash.place, " of ", name);
    status.Update(
        WithClash(InvalidArgument(name, " is ", ToString(desc), ", but must be ", ToString(wanted),
                                  " for X of ", ToString(in[kX]), ", a hidden size of ",
                                  sizes.hidden, " and the direction ", in.String("direction")),
                  clash));
  };
  const bool is_quantised = in.Has(kWScale);
  const int64_t directions = sizes.directions;
  const int64_t gates = cell.gates * sizes.hidden;
  const auto weights_of = [&](int64_t inputs) {
    return is_quantised ? Shape{directions, inputs, gates} : Shape{directions, gates, inputs};
  };
  expect(kW, "W", weights_of(in[kX].shape[2]));
  expect(kR, "R", weights_of(sizes.hidden));
  expect(kB, "B", {directions, 2 * gates});
  expect(kLengths, "sequence_lens", {sizes.batch});
  expect(kInitialH, "initial_h", sizes.InLayout(directions, sizes.hidden));
  expect(kInitialC, "initial_c", sizes.InLayout(directions, sizes.hidden));
  expect(kP, "P", {directions, 3 * sizes.hidden});
  constexpr std::array kQuantisationInputs{"W_scale", "W_zero_point", "R_scale", "R_zero_point"};
  for (size_t i = kWScale; is_quantised && i <= kRZero; ++i) {
    const bool is_by_gate = in[i].shape.size() == 2;
    expect(i, kQuantisationInputs[i - kWScale],
           is_by_gate ? Shape{directions, gates} : Shape{directions});
  }
  return status;
}

}  // namespace

absl::StatusOr<RecurrentSizes> RecurrentSizes::Of(const RecurrentCell& cell,
                                                  const DescribedArguments& in) {
  const Shape& x = in[kX].shape;
  const Shape& r = in[kR].shape;
  if (x.size() != 3 || r.size() != 3) {
    return WithClash(InvalidArgument("X is ", ToString(in[kX]), " and R is ", ToString(in[kR]),
                                     ", but each must have 3 axes"),
                     {"ranks", std::ssize(x), std::ssize(r)});
  }
  const int64_t time_axis = in.Given("layout") && in.Bool("layout") ? 1 : 0;
  const RecurrentSizes sizes{.time_axis = time_axis,
                             .directions = in.String("direction") == "bidirectional" ? 2 : 1,
                             .steps = x[time_axis],
                             .batch = x[1 - time_axis],
                             .hidden = r[in.Has(kWScale) ? 1 : 2]};
  if (in.Given("hidden_size") && in.Int("hidden_size") != sizes.hidden) {
    return WithClash(
        InvalidArgument("hidden_size is ", in.Int("hidden_size"), ", but R is ", ToString(in[kR])),
        {"hidden", in.Int("hidden_size"), sizes.hidden});
  }
  RETURN_IF_ERROR(CheckRecurrentInputs(cell, in, sizes));
  return sizes;
}

Descriptions DescribeRecurrentLayer(const RecurrentCell& cell, const DescribedArguments& in) {
  ASSIGN_OR_RETURN(const RecurrentSizes sizes, RecurrentSizes::Of(cell, in));
  std::vector results(1 + cell.states,
                      TensorDesc{in[0].dtype, sizes.InLayout(sizes.directions, sizes.hidden)});
  Shape& y = results.front().shape;
  y.insert(y.begin() + sizes.time_axis, sizes.steps);
  return results;
}

}  // namespace opkiln

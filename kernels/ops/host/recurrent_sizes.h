// The sizes of a recurrent layer, from its inputs' descriptions.
#pragma once

#include <cstdint>

#include "kernels/ops/host/recurrent_cells.h"

namespace opkiln {

struct RecurrentSizes {
  enum Input : uint8_t {
    kX,
    kW,
    kR,
    kB,
    kLengths,
    kInitialH,
    kInitialC,
    kP,
    kWScale,
    kWZero,
    kRScale,
    kRZero
  };

  // Refuses inputs that disagree.
  static absl::StatusOr<RecurrentSizes> Of(const RecurrentCell& cell, const DescribedArguments& in);

  // A shape whose first two axes change places with the layout.
  Shape InLayout(int64_t first, int64_t last) const {
    return time_axis == 0 ? Shape{first, batch, last} : Shape{batch, first, last};
  }

  // That of time in X, which is also that of the directions in a state.
  int64_t time_axis = 0;
  int64_t directions = 1;
  int64_t steps = 0;
  int64_t batch = 0;
  int64_t hidden = 0;
};

// Y, and then the last states.
Descriptions DescribeRecurrentLayer(const RecurrentCell& cell, const DescribedArguments& in);

}  // namespace opkiln

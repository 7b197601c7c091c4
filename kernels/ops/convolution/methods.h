// The kinds of convolution that have files of their own.
#pragma once

#include <optional>

#include "kernels/ops/convolution/geometry.h"

namespace opkiln {

Results ConvInteger(const Arguments& in);
Results ConvTranspose(const Arguments& in);

// A Conv of images and weights that were both dequantised, as one of their bytes. It gives "n…m".
// None if their scales do not allow that.
std::optional<Value> ConvolveQuantised(const Arguments& in, const Convolution& conv,
                                       const Sliding& sliding);

// A Conv of blocked images by Winograd's method, without its bias. None unless the plan may guess,
// and that is much less work.
std::optional<Value> ConvolveByWinograd(const Arguments& in, const Convolution& conv,
                                        const Sliding& sliding);

}  // namespace opkiln

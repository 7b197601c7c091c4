// How a window slides over an image: the geometry that convolutions and pools share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kernels/dsl/padding.h"
#include "kernels/ops/operator.h"

namespace opkiln {

// Along one axis, tap t of result i reads element i × stride + t × dilation − before.
struct Slide {
  // Of the input, without its padding.
  int64_t size = 0;
  int64_t kernel = 1;
  // These two are 1 where there is no second result, or no second tap, to step to.
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
  int64_t after = 0;
  int64_t output = 0;

  // From a window's first tap to its last.
  int64_t span() const { return (kernel - 1) * dilation + 1; }
  // How far past the input the last window reads. That can be less than `after`, or with ceil_mode
  // more.
  int64_t overhang() const {
    return output == 0 ? 0 : std::max<int64_t>((output - 1) * stride + span() - before - size, 0);
  }
};

// One for each spatial axis.
using Sliding = std::vector<Slide>;

// auto_pad, dilations, pads and strides, then `others`.
std::vector<AttributeDef> SlidingAttributes(std::vector<AttributeDef> others = {});

// Reads those attributes and ceil_mode, as far as the operator has them. After a refusal it is
// empty.
Sliding ReadSliding(const Arguments& in, const Shape& sizes, const Shape& kernel);

// A list of `count` numbers from `least` to 2^31 − 1, so that no product of two overflows. They are
// all `least` if the attribute is not given, or is refused.
Shape ReadPerAxis(const Arguments& in, absl::string_view name, size_t count, int64_t least);

// The padding that the windows read, for a tensor of `rank` axes of which `axes` are spatial.
dsl::Borders BordersOf(const Sliding& sliding, const Shape& axes, size_t rank);

// A view of `x`, padded with the scalar `fill`: its windows go along `axes`, and their taps along
// further ones.
dsl::Value Windows(const Sliding& sliding, dsl::Value x, const Shape& axes, dsl::Value fill);

// The same without the padding, so the view reaches outside `x`.
dsl::Value BareWindows(const Sliding& sliding, dsl::Value x, const Shape& axes);

// Which taps reach outside. None if some window has no tap inside, or there are many kinds of
// place.
std::optional<Margins> MarginsOf(const Sliding& sliding);

// A letter for each stored axis: n, c, and the last of "dhw" for the spatial ones. Blocks are C,
// and their lanes c. It refuses an input that has not 1 to 3 spatial axes.
std::string LettersOf(const Arguments& in, size_t input);

// The stored axes that are neither batch nor channels. A fractal format has none.
Shape SpatialAxes(const TensorDesc& desc);

}  // namespace opkiln

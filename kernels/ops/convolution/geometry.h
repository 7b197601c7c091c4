// What all kinds of convolution share.
//
// Axes go by letters here: n for the batch, g for groups, c and m for the input's and the result's
// channels, C and M for their blocks, dhw for places, and zyx for a kernel's taps.
#pragma once

#include <string>

#include "kernels/ops/families.h"
#include "kernels/ops/sliding.h"
#include "kernels/tensor/layout.h"

namespace opkiln {

// The checked geometry of a node whose first two inputs are images and weights.
class Convolution {
 public:
  explicit Convolution(const Arguments& in);

  // The weights with channels first, whatever their format.
  Value weights() const { return weights_; }
  int64_t groups() const { return groups_; }
  int64_t channels() const { return shape_[1]; }
  Shape sizes() const { return {shape_.begin() + 2, shape_.end()}; }
  Shape kernel() const { return SizesOf(weights_, 2, weights_.rank()); }
  const std::string& places() const { return places_; }
  const std::string& taps() const { return taps_; }
  const std::string& stored() const { return stored_; }
  bool is_blocked() const { return IsBlocked(in_.Desc(0).format); }
  // Whether each channel is convolved by itself, with few enough taps to write them out.
  bool is_depthwise() const { return IsDepthwise(shape_, weights_.shape()); }
  static bool IsDepthwise(const Shape& images, const Shape& weights);

  Sliding ReadWindows() const;
  // Refuses what has not one value for each of `count` output channels.
  Value ForEachOutput(Value list, absl::string_view name, int64_t count) const;

  // The images as "n…c". If they are blocked, they have one block.
  Value ChannelsLast(Value x) const;
  // From "n…m" to the input's plain format.
  Value Plain(Value y) const;
  // The blocked form of a result with these channels and windows.
  TensorDesc Blocked(int64_t channels, const Sliding& sliding) const;

  // From "n…c" to "ng…c", and from "ng…m" to "n…m".
  Value Grouped(Value x) const;
  Value Ungrouped(Value y) const;

 private:
  const Arguments& in_;
  std::string stored_;
  int64_t groups_;
  Value weights_;
  std::string places_;
  std::string taps_;
  // Of the images, with channels first.
  Shape shape_;
};

// A factor of the implicit matrix product.
struct Lettered {
  Value value;
  std::string letters;
};

inline Value ZeroLike(Value x) { return x.builder().Fill(int64_t{0}, x.dtype()); }

// Two axes in place of one, even of an empty one.
Value InGroups(Value x, size_t axis, int64_t groups);

// Where each of the wanted letters is.
Shape AxesOf(absl::string_view wanted, absl::string_view letters);

// With the taps as further axes. The padding is `fill`.
Lettered WindowsOf(const Convolution& conv, const Sliding& sliding, const Lettered& x, Value fill);

Value SumOfProducts(const Lettered& x, const Lettered& w, const std::string& result,
                    const std::string& terms);

// From images "n…c", and weights with channels first, to "n…m". Bytes give int32.
Value ConvolveChannelsLast(const Convolution& conv, const Sliding& sliding, Value x, Value w,
                           Value fill);

// The part of `windows` that one tap reads. Their last axes are the taps, which count row by row.
Value AtTap(const Convolution& conv, Value windows, int64_t tap);

}  // namespace opkiln

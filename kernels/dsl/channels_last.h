// Images whose channels stay last from one convolution to the next.
//
// A convolution that is not blocked makes its result with the channels last, and gives a transposed
// view of that. If the next node computes on the view's own axes, it transposes all of it. So
// elementwise nodes and pools compute on what lies behind the view, and give a view again.
#pragma once

#include "kernels/dsl/movement.h"
#include "kernels/tensor/layout.h"

namespace opkiln::dsl {

// From [batch, channels, places…] to [batch, places…, channels].
inline Value WithChannelsLast(Value x) {
  Shape order{0};
  for (size_t axis = 2; axis < x.rank(); ++axis) order.push_back(static_cast<int64_t>(axis));
  order.push_back(1);
  return Transpose(x, order);
}

// The way back, as a view that later nodes look behind.
inline Value WithChannelsFirst(Value x) {
  Shape order{0, static_cast<int64_t>(x.rank()) - 1};
  for (size_t axis = 1; axis + 1 < x.rank(); ++axis) order.push_back(static_cast<int64_t>(axis));
  const Value view = Transpose(x, order);
  Builder& builder = x.builder();
  if (builder.target.leeway.reorders) builder.notes.channels_last.insert(Unwrap(view).value.id());
  return view;
}

// The same two ways for images in any plain format.
inline Value WithChannelsLast(Value x, Format format) {
  if (format == Format::kHwcn) return Arrange(x, "hwcn", "nhwc");
  return ChannelAxis(format) == 1 ? WithChannelsLast(x) : x;
}

inline Value WithChannelsAsIn(Value x, Format format) {
  if (format == Format::kHwcn) return Arrange(x, "nhwc", "hwcn");
  return ChannelAxis(format) == 1 ? WithChannelsFirst(x) : x;
}

// Whether `x` is such a view, or a slice of one.
inline bool HasChannelsLast(Value x) {
  const Stage& stage = x.stage();
  return stage.primitive == Primitive::kView && x.rank() >= 3 && x.size(1) > 1 &&
         stage.window.strides[1] == 1 && x.builder().notes.channels_last.contains(*stage.source);
}

}  // namespace opkiln::dsl

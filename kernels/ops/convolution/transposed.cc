// ConvTranspose, which spreads each element over a window of the result.
#include <algorithm>
#include <cmath>

#include "kernels/dsl/contraction.h"
#include "kernels/dsl/padding.h"
#include "kernels/ops/convolution/methods.h"

namespace opkiln {
namespace {

// Here a slide goes over the result, and `before` is what is cut from the front of that.
Sliding ReadSpreading(const Arguments& in, const Convolution& conv) {
  const Shape sizes = conv.sizes();
  const Shape kernel = conv.kernel();
  const size_t axes = sizes.size();
  const Shape strides = ReadPerAxis(in, "strides", axes, 1);
  const Shape dilations = ReadPerAxis(in, "dilations", axes, 1);
  const Shape pads = ReadPerAxis(in, "pads", 2 * axes, 0);
  const Shape extra = ReadPerAxis(in, "output_padding", axes, 0);
  const Shape wanted = ReadPerAxis(in, "output_shape", axes, 0);
  const bool has_shape = !in.Ints("output_shape").empty();
  const std::string& auto_pad = in.String("auto_pad");
  in.Require(auto_pad == "NOTSET" || pads == Shape(2 * axes), "pads is ", ToString(pads),
             ", but auto_pad is ", auto_pad, "; give only one of them");
  in.Require(NumElements(kernel) > 0, "the kernel's shape is ", ToString(kernel),
             ", but each must be at least 1");
  Sliding sliding;
  for (size_t i = 0; i < axes; ++i) {
    if (!in.builder().Allows({sizes[i], strides[i]}) ||
        !in.builder().Allows({kernel[i], dilations[i]}))
      break;
    Slide slide{sizes[i], kernel[i], strides[i], dilations[i], pads[i], pads[axes + i]};
    const int64_t full = (slide.size - 1) * slide.stride + slide.span() + extra[i];
    slide.output = full - slide.before - slide.after;
    if (has_shape || auto_pad.starts_with("SAME")) {
      slide.output = has_shape ? wanted[i] : slide.size * slide.stride;
      const int64_t cut = std::max<int64_t>(full - slide.output, 0);
      slide.before = auto_pad == "SAME_UPPER" ? cut / 2 : cut - cut / 2;
    }
    in.Require(slide.output >= 0, "the pads take ", slide.before + slide.after, " of the ", full,
               " elements along spatial axis ", i);
    sliding.push_back(slide);
  }
  return sliding;
}

// Sums, for each place of the result along `axis`, what the taps along `tap_axis` put there.
Value Overlap(Value spread, size_t axis, size_t tap_axis, const Slide& slide) {
  dsl::Builder& builder = spread.builder();
  Shape shape = spread.shape();
  const int64_t size = std::exchange(shape[axis], slide.output);
  if (size == 0) {
    shape[tap_axis] = 1;
    return builder.Fill(int64_t{0}, spread.dtype(), shape);
  }
  const Value distance =
      builder.Iota(shape, axis) + slide.before - builder.Iota(shape, tap_axis) * slide.dilation;
  const Value place = Clip(distance / slide.stride, 0, size - 1);
  Window window = Window::Dense(spread.shape());
  const int64_t stride = std::exchange(window.strides[axis], 0);
  const Value terms = Gather(spread, shape, window, place * stride);
  return ReduceSum(Select(Equal(place * slide.stride, distance), terms, 0),
                   AxisSet().set(tap_axis));
}

// One matrix product gives what each tap makes of each element. No product of an inserted zero is
// taken, so an infinity reaches only its own window. It gives "n…m".
Value SpreadByTaps(const Arguments& in, const Convolution& conv, const Sliding& sliding) {
  const std::string images = "ng" + conv.places();
  const Value taps = Arrange(InGroups(conv.weights(), 0, conv.groups()), "gcm" + conv.taps(),
                             "gc" + conv.taps() + "m");
  const Shape of_taps = SizesOf(taps, 2, taps.rank());
  const Value matrix = Reshape(taps, {taps.size(0), taps.size(1), NumElements(of_taps)});
  Value y = SumOfProducts({conv.Grouped(conv.ChannelsLast(in[0])), images + "c"}, {matrix, "gcm"},
                          images + "m", "c");
  if (!in.ok()) return y;
  Shape shape = SizesOf(y, 0, images.size());
  shape.insert(shape.end(), of_taps.begin(), of_taps.end());
  y = Reshape(y, shape);
  for (size_t i = sliding.size(); i-- > 0 && in.ok();)
    y = Overlap(y, 2 + i, images.size() + i, sliding[i]);
  if (!in.ok()) return y;
  y = conv.Ungrouped(Arrange(y, images + conv.taps() + "m", images + "m"));
  return in.Has(2) ? y + in[2] : y;
}

bool CanSpreadByPhases(const Arguments& in, const Convolution& conv, const Sliding& sliding) {
  const auto is_dense = [](const Slide& slide) {
    return slide.dilation == 1 && slide.kernel >= slide.stride && slide.output > 0 &&
           slide.before < slide.kernel && slide.output <= slide.size * slide.stride + slide.kernel;
  };
  const Leeway& leeway = in.builder().target.leeway;
  return leeway.reorders && leeway.guesses && conv.groups() == 1 &&
         dsl::Working(in[0].dtype()) == DType::kFloat32 && in[0].elements() > 0 &&
         in[1].elements() > 0 && std::ranges::all_of(sliding, is_dense);
}

// With a stride of s, place p × s + r of the result takes tap r + j × s of element p − j. So this
// is a plain convolution over j, whose columns are each phase r of each channel. That multiplies
// zeros too, and is right as long as all is finite. The letters of the phases are ijk.
Value SpreadByPhases(const Arguments& in, const Convolution& conv, const Sliding& spreading) {
  Value w = conv.weights();
  std::string of_weights = "cm";
  std::string interleaved = "n";
  const std::string phases = std::string("ijk").substr(0, spreading.size());
  Sliding sliding;
  Shape of_phases;
  Shape whole{in[0].size(0)};
  for (size_t i = 0; i < spreading.size(); ++i) {
    const auto [size, kernel, stride, dilation, before, after, output] = spreading[i];
    const size_t axis = of_weights.size();
    w = Flip(SplitAxis(Completed(w, axis, stride), axis, stride), axis);
    of_weights += {conv.taps()[i], phases[i]};
    interleaved += {conv.places()[i], phases[i]};
    sliding.push_back({.size = size,
                       .kernel = w.size(axis),
                       .before = w.size(axis) - 1,
                       .output = CeilDiv(before + output, stride)});
    of_phases.push_back(stride);
    whole.push_back(sliding.back().output * stride);
  }
  of_phases.push_back(w.size(1));
  whole.push_back(w.size(1));

  w = Arrange(w, of_weights, conv.taps() + "c" + phases + "m");
  Shape shape = SizesOf(w, 0, sliding.size() + 1);
  shape.push_back(NumElements(of_phases));
  const std::string images = "n" + conv.places();
  Value y = SumOfProducts(
      WindowsOf(conv, sliding, {conv.ChannelsLast(in[0]), images + "c"}, ZeroLike(in[0])),
      {Reshape(w, shape), conv.taps() + "cm"}, images + "m", conv.taps() + "c");
  y = Guarded(Abs(y) < INFINITY, y);
  if (in.Has(2)) y = y + Reshape(Expand(in[2], of_phases), {shape.back()});
  if (!in.ok()) return y;

  shape = SizesOf(y, 0, images.size());
  shape.insert(shape.end(), of_phases.begin(), of_phases.end());
  y = Reshape(Arrange(Reshape(y, shape), images + phases + "m", interleaved + "m"), whole);
  for (size_t i = 0; i < spreading.size() && in.ok(); ++i)
    y = Slice(y, 1 + i, spreading[i].before, spreading[i].output);
  return y;
}

}  // namespace

Results ConvTranspose(const Arguments& in) {
  const Convolution conv(in);
  if (!in.ok()) return {};
  const Value w = conv.weights();
  in.Require(conv.channels() == w.size(0), "the input has ", conv.channels(),
             " channels, but the weights ", ToString(in.Desc(1)), " take ", w.size(0));
  in.Require(conv.channels() % conv.groups() == 0, "group is ", conv.groups(),
             ", but must divide the ", conv.channels(), " channels");
  const Sliding sliding = ReadSpreading(in, conv);
  if (!in.builder().Allows({w.size(1), conv.groups()})) return {};
  if (in.Has(2)) conv.ForEachOutput(in[2], "B", w.size(1) * conv.groups());
  if (!in.ok()) return {};

  const Value y = CanSpreadByPhases(in, conv, sliding) ? SpreadByPhases(in, conv, sliding)
                                                       : SpreadByTaps(in, conv, sliding);
  return in.ok() ? Results{conv.Plain(y)} : Results();
}

}  // namespace opkiln

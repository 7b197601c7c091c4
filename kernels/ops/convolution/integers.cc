// Convolutions of bytes. Their channels are last, so that a window's terms are long runs.
#include "kernels/ops/convolution/methods.h"

namespace opkiln {
namespace {

// Each product and each sum is a whole number below 2^24, so float32 holds it exactly.
Value ConvolveEachChannel(const Convolution& conv, const Sliding& sliding, const dsl::Shifted& x,
                          Value w, Value fill) {
  const std::string images = "n" + conv.places() + "c";
  const Value windows = WindowsOf(conv, sliding, {x.bytes, images}, fill).value;
  const Value by_tap =
      Stored(Cast(Arrange(w, "c1" + conv.taps(), conv.taps() + "c"), DType::kFloat32));
  const Value filters = Arrange(by_tap, conv.taps() + "c", images + conv.taps());
  Value y = w.builder().Fill(0.0, DType::kFloat32);
  for (int64_t tap = 0; tap < NumElements(conv.kernel()); ++tap) {
    y = MulAdd(Cast(AtTap(conv, windows, tap), DType::kFloat32), AtTap(conv, filters, tap), y);
  }
  return Cast(y, DType::kInt32);
}

// Σ (x − p)(w − q) = Σ xw − q Σ x − p Σ (w − q), where the padding is p. The images are "n…c", and
// q is one value or a list.
Value ConvolveShifted(const Convolution& conv, const Sliding& sliding, const dsl::Shifted& x,
                      const dsl::Shifted& w) {
  const int64_t outputs = w.bytes.size(0);
  const Value fill = x.zero ? Cast(*x.zero, DType::kUint8) : ZeroLike(x.bytes);
  Value steps = Cast(w.bytes, DType::kInt32);
  if (w.zero) steps = steps - AlongAxis(*w.zero, 0, steps.rank());
  Value y = conv.is_depthwise() ? ConvolveEachChannel(conv, sliding, x, steps, fill)
                                : ConvolveChannelsLast(conv, sliding, x.bytes, w.bytes, fill);
  if (w.zero && !conv.is_depthwise() && outputs > 0) {
    Shape shape = w.bytes.shape();
    shape[0] = conv.groups();
    const Value ones = y.builder().Fill(int64_t{1}, DType::kInt8, shape);
    const Value by_group = ConvolveChannelsLast(conv, sliding, x.bytes, ones, fill);
    y = y - *w.zero * Repeated(by_group, y.shape(), y.rank() - 1,
                               conv.groups() > 1 ? outputs / conv.groups() : 1);
  }
  if (!x.zero) return y;
  return y - Stored(*x.zero * Reshape(ReduceSum(steps, AxisRange(1, steps.rank())), {outputs}));
}

}  // namespace

Results ConvInteger(const Arguments& in) {
  const Convolution conv(in);
  if (!in.ok()) return {};
  const Sliding sliding = conv.ReadWindows();
  const int64_t outputs = conv.weights().size(0);
  std::optional<Value> x_zero;
  std::optional<Value> w_zero;
  if (in.Has(2) && in.Require(in[2].elements() == 1, "x_zero_point is ", ToString(in.Desc(2)),
                              ", but must be one value")) {
    x_zero = Reshape(in[2], {});
  }
  if (in.Has(3)) {
    w_zero = in[3].elements() == 1 ? Reshape(in[3], {})
                                   : conv.ForEachOutput(in[3], "w_zero_point", outputs);
  }
  if (!in.ok()) return {};
  const dsl::Shifted x = AsBytesOf(DType::kUint8, conv.ChannelsLast(in[0]), x_zero);
  const dsl::Shifted w = AsBytesOf(DType::kInt8, conv.weights(), w_zero);
  return in.ok() ? Results{conv.Plain(ConvolveShifted(conv, sliding, x, w))} : Results();
}

std::optional<Value> ConvolveQuantised(const Arguments& in, const Convolution& conv,
                                       const Sliding& sliding) {
  const std::optional<dsl::Quantised> x = QuantisedOf(conv.ChannelsLast(in[0]));
  const std::optional<dsl::Quantised> w = QuantisedOf(conv.weights());
  const int64_t terms = conv.weights().size(1) * NumElements(conv.kernel());
  if (!x || !w || !CanMultiplyAsIntegers(*x, *w, terms) || !x->IsUniformAlong(~AxisSet()) ||
      !w->IsUniformAlong(~AxisSet().set(0))) {
    return std::nullopt;
  }
  const auto as_list = [](Value parameter) { return Reshape(parameter, {parameter.elements()}); };
  const dsl::Shifted images = AsBytesOf(DType::kUint8, x->codes, x->zero);
  const dsl::Shifted weights =
      AsBytesOf(DType::kInt8, w->codes, w->zero ? std::optional(as_list(*w->zero)) : std::nullopt);
  const Value sums = Cast(ConvolveShifted(conv, sliding, images, weights), DType::kFloat32);
  const Value of_images = Cast(x->scale, DType::kFloat32);
  const Value scale = Stored(of_images * Cast(as_list(w->scale), DType::kFloat32));
  return in.Has(2) ? MulAdd(sums, scale, Stored(in[2])) : sums * scale;
}

}  // namespace opkiln

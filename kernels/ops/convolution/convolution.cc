// Conv, and the table of all convolutions.
#include <algorithm>

#include "kernels/dsl/contraction.h"
#include "kernels/dsl/formats.h"
#include "kernels/ops/convolution/methods.h"

namespace opkiln {
namespace {

// None where the images must be copied with their padding.
std::optional<Margins> MarginsToSkip(const Arguments& in, const Convolution& conv,
                                     const Sliding& sliding) {
  Shape products = SizesOf(conv.weights(), 0, conv.weights().rank());
  products[0] = RoundUp(products[0], kCubeLanes);
  products[1] = RoundUp(products[1], kCubeLanes);
  const int64_t terms = products[1] * NumElements(conv.kernel());
  products.push_back(in[0].size(0));
  for (const Slide& slide : sliding) products.push_back(slide.output);
  if (!in.builder().Allows(products) || NumElements(products) == 0 ||
      !CanSkipMargins(in.builder(), in[0].dtype(), terms)) {
    return std::nullopt;
  }
  std::optional<Margins> margins = MarginsOf(sliding);
  if (!margins) return std::nullopt;
  margins->last_lanes = (conv.channels() - 1) % kCubeLanes + 1;
  margins->last_columns = (conv.weights().size(0) - 1) % kCubeLanes + 1;
  return margins;
}

Results ConvolveIntoBlocks(const Arguments& in, const Convolution& conv, const Sliding& sliding) {
  const std::string result = conv.places().size() == 2 ? "nMhwm" : "ndMhwm";
  const Value w = InBlocks(conv.weights(), 0);
  const Value zero = ZeroLike(in[0]);
  const auto from_blocks = [&] {
    if (const std::optional<Value> y = ConvolveByWinograd(in, conv, sliding)) return *y;
    const Lettered filters{InBlocks(w, 2), "MmCc" + conv.taps()};
    const std::string terms = "C" + conv.taps() + "c";
    std::optional<Margins> margins = MarginsToSkip(in, conv, sliding);
    if (!margins) {
      const Lettered x{ClearPadding(in[0], in.Desc(0)), conv.stored()};
      return SumOfProducts(WindowsOf(conv, sliding, x, zero), filters, result, terms);
    }
    const Value x = BareWindows(sliding, in[0], AxesOf(conv.places(), conv.stored()));
    const std::string all = result + terms;
    return Contract(Arrange(x, conv.stored() + conv.taps(), all),
                    Arrange(filters.value, filters.letters, all),
                    AxisRange(result.size(), all.size()), *std::move(margins), in[1]);
  };
  const auto from_few_channels = [&] {
    const Lettered x{conv.ChannelsLast(in[0]), "n" + conv.places() + "c"};
    return SumOfProducts(WindowsOf(conv, sliding, x, zero), {w, "Mmc" + conv.taps()}, result,
                         conv.taps() + "c");
  };
  Value y = conv.channels() >= kCubeLanes ? from_blocks() : from_few_channels();
  if (in.Has(2)) y = y + Arrange(InBlocks(in[2], 0), "Mm", result);
  return {{y, conv.Blocked(conv.weights().size(0), sliding)}};
}

// Each channel by itself, in the images' own layout.
Results ConvolveDepthwise(const Arguments& in, const Convolution& conv, const Sliding& sliding) {
  const std::string channels = conv.is_blocked() ? "Cc" : "c";
  const auto spread = [&](Value x, const std::string& others) {
    const Value split = conv.is_blocked() ? InBlocks(x, 0) : x;
    // A copy, so that neighbouring channels are neighbours in memory.
    const Value last = Arrange(split, channels + others, others + channels);
    return Arrange(Reshape(Reshape(last, {last.elements(), 1}), last.shape()), others + channels,
                   conv.stored() + conv.taps());
  };
  const Value x = WindowsOf(conv, sliding, {in[0], conv.stored()}, ZeroLike(in[0])).value;
  const Value w = spread(conv.weights(), "1" + conv.taps());
  Value y = AtTap(conv, x, 0) * AtTap(conv, w, 0);
  for (int64_t tap = 1; tap < NumElements(conv.kernel()); ++tap)
    y = MulAdd(AtTap(conv, x, tap), AtTap(conv, w, tap), y);
  if (!in.Has(2)) return {y};
  return {y + Arrange(conv.is_blocked() ? InBlocks(in[2], 0) : in[2], channels, conv.stored())};
}

enum class Method : uint8_t { kIntoBlocks, kDepthwise, kByGroups };

// Of valid inputs, with channels first.
Method MethodFor(const Shape& x, const Shape& w) {
  if (x[1] == w[1]) return x.size() > 3 ? Method::kIntoBlocks : Method::kByGroups;
  return Convolution::IsDepthwise(x, w) ? Method::kDepthwise : Method::kByGroups;
}

Blocks BlocksForConv(const Graph::Node& /*node*/, absl::Span<const TensorDesc> inputs) {
  if (inputs.size() < 2 || inputs[0].shape.size() != inputs[1].shape.size())
    return Blocks::kRefused;
  const Shape x = InFormat(inputs[0], Format::kNd)->shape;
  const Method method = MethodFor(x, InFormat(inputs[1], Format::kNd)->shape);
  if (method == Method::kByGroups) return Blocks::kRefused;
  return method == Method::kIntoBlocks && x[1] >= kCubeLanes ? Blocks::kNeeded : Blocks::kTaken;
}

Results Conv(const Arguments& in) {
  const Convolution conv(in);
  if (!in.ok()) return {};
  const Sliding sliding = conv.ReadWindows();
  const Value w = conv.weights();
  if (in.Has(2)) conv.ForEachOutput(in[2], "B", w.size(0));
  if (!in.ok()) return {};
  Method method = MethodFor(InFormat(in.Desc(0), Format::kNd)->shape, w.shape());
  if (!conv.is_blocked()) {
    if (const std::optional<Value> y = ConvolveQuantised(in, conv, sliding))
      return {conv.Plain(*y)};
    // Images that were dequantised are not blocked, even where their scales rule out integers.
    if (method == Method::kIntoBlocks && conv.channels() >= kCubeLanes) method = Method::kByGroups;
  }
  if (method == Method::kIntoBlocks) return ConvolveIntoBlocks(in, conv, sliding);
  if (method == Method::kDepthwise) return ConvolveDepthwise(in, conv, sliding);
  const Value y = ConvolveChannelsLast(conv, sliding, conv.ChannelsLast(in[0]), w, ZeroLike(w));
  return {conv.Plain(in.Has(2) ? y + in[2] : y)};
}

}  // namespace

std::vector<Operator> ConvolutionOperators() {
  const AttributeDef group{"group", AttributeType::kInt, 1};
  const AttributeDef kernel_shape = Optional("kernel_shape", AttributeType::kIntList);
  const std::vector<InputDef> inputs{
      {"X", kFloats}, {"W", kFloats}, {"B", kFloats, Presence::kOptional}};
  return {
      {.name = "Conv",
       .summary = "Convolves X with the filters W along 1 to 3 axes, and adds B. Padding is 0 and "
                  "is multiplied, so an infinite weight makes NaN of the windows that reach it. "
                  "With finite weights the jit engine may skip the padding, which can only change "
                  "the sign of a sum that underflows to zero.",
       .inputs = inputs,
       .outputs = {"Y"},
       .attributes = SlidingAttributes({group, kernel_shape}),
       .define = Conv,
       .layouts = Layouts::kChannelwise,
       .blocks = BlocksForConv},
      {.name = "ConvInteger",
       .summary =
           "The int32 convolution of x and w less their zero points. Padding is the zero point.",
       .inputs = {Separate("x", kBytes), Separate("w", kBytes),
                  Separate("x_zero_point", kBytes, Presence::kOptional),
                  Separate("w_zero_point", kBytes, Presence::kOptional)},
       .outputs = {"y"},
       .attributes = SlidingAttributes({group, kernel_shape}),
       .define = ConvInteger,
       .layouts = Layouts::kChannelwise},
      {.name = "ConvTranspose",
       .summary = "Spreads each element of X over a window of the result by W, and adds B.",
       .inputs = inputs,
       .outputs = {"Y"},
       .attributes = SlidingAttributes({group, kernel_shape,
                                        Optional("output_padding", AttributeType::kIntList),
                                        Optional("output_shape", AttributeType::kIntList)}),
       .define = ConvTranspose,
       .layouts = Layouts::kChannelwise},
  };
}

}  // namespace opkiln

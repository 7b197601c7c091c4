// Axes go by letters here: n for the batch, g for groups, c and m for the input's and the result's
// channels, C and M for their blocks, dhw for places, and zyx for a kernel's taps.
#include <algorithm>

#include "absl/strings/str_replace.h"
#include "kernels/dsl/clash.h"
#include "kernels/dsl/contraction.h"
#include "kernels/dsl/formats.h"
#include "kernels/dsl/padding.h"
#include "kernels/ops/bytes.h"
#include "kernels/ops/families.h"
#include "kernels/ops/sliding.h"
#include "kernels/tensor/layout.h"

namespace opkiln {
namespace {

// A depthwise kernel of up to this many taps is written out for the vector unit.
constexpr int64_t kMostWrittenTaps = 64;

Value ZeroLike(Value x) { return x.builder().Fill(int64_t{0}, x.dtype()); }

// Two axes in place of one, even of an empty one.
Value InGroups(Value x, size_t axis, int64_t groups) {
  if (x.size(axis) > 0) return SplitAxis(x, axis, x.size(axis) / groups);
  Shape shape = x.shape();
  shape.insert(shape.begin() + axis, groups);
  return Reshape(x, shape);
}

Shape AxesOf(absl::string_view wanted, absl::string_view letters) {
  Shape axes;
  for (char letter : wanted) axes.push_back(static_cast<int64_t>(letters.find(letter)));
  return axes;
}

// The checked geometry of a node whose first two inputs are images and weights.
class Convolution {
 public:
  explicit Convolution(const Arguments& in)
      : in_(in), stored_(LettersOf(in, 0)), groups_(in.Int("group")), weights_(in[1]) {
    const std::string of_weights = LettersOf(in, 1);
    const TensorDesc x = Original(in.Desc(0));
    if (!in.Require(x.shape.size() == in[1].rank(), "the input is ", ToString(x),
                    ", but the weights are ", ToString(in.Desc(1)), "; they need one rank") ||
        !in.Require(groups_ > 0, "group is ", groups_, ", but must be at least 1")) {
      return;
    }
    places_ = std::string("dhw").substr(5 - x.shape.size());
    taps_ = std::string("zyx").substr(5 - x.shape.size());
    shape_ = InFormat(x, Format::kNd)->shape;
    weights_ = Arrange(in[1], of_weights, "nc" + places_);
    in.Require(!in.Given("kernel_shape") || in.Ints("kernel_shape") == kernel(), "kernel_shape is ",
               ToString(in.Ints("kernel_shape")), ", but the weights' is ", ToString(kernel()));
  }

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

  Sliding ReadWindows() const {
    if (channels() % groups_ != 0 || channels() / groups_ != weights_.size(1)) {
      const Shape all{groups_, weights_.size(1)};
      Refuse(in_.builder(), {"channels", channels(), CheckSizes(all).ok() ? NumElements(all) : 0},
             "the input has ", channels(), " channels in ", groups_, " groups, but the weights ",
             ToString(in_.Desc(1)), " take ", weights_.size(1), " in each");
    }
    in_.Require(weights_.size(0) % groups_ == 0, "group is ", groups_, ", but must divide the ",
                weights_.size(0), " output channels");
    return ReadSliding(in_, sizes(), kernel());
  }

  // The images as "ng…c". If they are blocked, they have one block.
  Value ChannelsLast(Value x) const {
    const Value last = Arrange(x, stored_, "n" + places_ + "c");
    const size_t axis = last.rank() - 1;
    return Arrange(InGroups(Slice(last, axis, 0, channels()), axis, groups_), "n" + places_ + "gc",
                   "ng" + places_ + "c");
  }

  // Refuses what has not one value for each of `count` output channels.
  Value ForEachOutput(Value list, absl::string_view name, int64_t count) const {
    in_.Require(list.shape() == Shape{count}, name, " is ", ToString(list.desc()),
                ", but there are ", count, " output channels");
    return in_.ok() ? list : in_.builder().Fill(int64_t{0}, list.dtype(), {count});
  }

  // The same list, to broadcast with "ng…m".
  Value ByGroup(Value list) const {
    return Arrange(InGroups(list, 0, groups_), "gm", "g" + places_ + "m");
  }

  // From "ng…m" to the input's plain format.
  Results Plain(Value y) const {
    const std::string letters = absl::StrReplaceAll(stored_, {{"c", "gm"}});
    const Value arranged = Arrange(y, "ng" + places_ + "m", letters);
    Shape shape = arranged.shape();
    const size_t axis = letters.find('g');
    shape[axis + 1] *= shape[axis];
    shape.erase(shape.begin() + axis);
    // Without groups it stays a view, which the next kernel reads through.
    return {groups_ == 1 ? Arrange(arranged, letters, absl::StrReplaceAll(stored_, {{"c", "m"}}))
                         : Reshape(arranged, shape)};
  }

  // The blocked form of a result with these channels and windows.
  TensorDesc Blocked(int64_t channels, const Sliding& sliding) const {
    TensorDesc desc{in_[0].dtype(), {shape_[0], channels}};
    for (const Slide& slide : sliding) desc.shape.push_back(slide.output);
    absl::StatusOr<TensorDesc> blocked =
        InFormat(*InFormat(desc, Original(in_.Desc(0)).format),
                 places_.size() == 2 ? Format::kNc1hwc0 : Format::kNdc1hwc0);
    in_.builder().status.Update(blocked.status());
    return std::move(blocked).value_or(desc);
  }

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

Lettered WindowsOf(const Convolution& conv, const Sliding& sliding, const Lettered& x, Value fill) {
  const Shape axes = AxesOf(conv.places(), x.letters);
  return {Windows(sliding, x.value, axes, fill), x.letters + conv.taps()};
}

Value SumOfProducts(const Lettered& x, const Lettered& w, const std::string& result,
                    const std::string& terms) {
  const std::string all = result + terms;
  return Contract(Arrange(x.value, x.letters, all), Arrange(w.value, w.letters, all),
                  AxisRange(result.size(), all.size()));
}

// From images as "ng…c" and weights with channels first, to "ng…m".
Value ConvolveGroups(const Convolution& conv, const Sliding& sliding, Value x, Value w,
                     Value fill) {
  return SumOfProducts(WindowsOf(conv, sliding, {x, "ng" + conv.places() + "c"}, fill),
                       {InGroups(w, 0, conv.groups()), "gmc" + conv.taps()},
                       "ng" + conv.places() + "m", conv.taps() + "c");
}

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
    const Lettered x{conv.ChannelsLast(in[0]), "ng" + conv.places() + "c"};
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
  const Shape kernel = conv.kernel();
  const auto at = [&](Value all, int64_t tap) {
    for (size_t i = kernel.size(); i-- > 0; tap /= kernel[i]) {
      all = Slice(all, conv.stored().size() + i, tap % kernel[i], 1);
    }
    return Arrange(all, conv.stored() + conv.taps(), conv.stored());
  };
  Value y = at(x, 0) * at(w, 0);
  for (int64_t tap = 1; tap < NumElements(kernel); ++tap) y = MulAdd(at(x, tap), at(w, tap), y);
  if (!in.Has(2)) return {y};
  return {y + Arrange(conv.is_blocked() ? InBlocks(in[2], 0) : in[2], channels, conv.stored())};
}

enum class Method : uint8_t { kIntoBlocks, kDepthwise, kByGroups };

// Of valid inputs, with channels first.
Method MethodFor(const Shape& x, const Shape& w) {
  if (x[1] == w[1]) return x.size() > 3 ? Method::kIntoBlocks : Method::kByGroups;
  const bool is_depthwise = w[0] == x[1] && w[1] == 1;
  return is_depthwise && NumElements({w.begin() + 2, w.end()}) <= kMostWrittenTaps
             ? Method::kDepthwise
             : Method::kByGroups;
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
  switch (MethodFor(InFormat(in.Desc(0), Format::kNd)->shape, w.shape())) {
    case Method::kIntoBlocks:
      return ConvolveIntoBlocks(in, conv, sliding);
    case Method::kDepthwise:
      return ConvolveDepthwise(in, conv, sliding);
    default:
      const Value y = ConvolveGroups(conv, sliding, conv.ChannelsLast(in[0]), w, ZeroLike(w));
      return conv.Plain(in.Has(2) ? y + conv.ByGroup(in[2]) : y);
  }
}

// Σ (x − p)(w − q) = Σ xw − q Σ x − p Σ (w − q), where the padding is p.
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
  const auto [x, p] = AsBytesOf(DType::kUint8, conv.ChannelsLast(in[0]), x_zero);
  const auto [w, q] = AsBytesOf(DType::kInt8, conv.weights(), w_zero);
  if (!in.ok()) return {};
  const Value images = Completed(x, x.rank() - 1, kByteTerms);
  const Value fill = p ? Cast(*p, DType::kUint8) : ZeroLike(x);
  const auto convolve = [&](Value weights) {
    return ConvolveGroups(conv, sliding, images, Completed(weights, 1, kByteTerms), fill);
  };
  Value y = convolve(w);
  Value wide = Cast(w, DType::kInt32);
  if (q) {
    Shape shape = w.shape();
    shape[0] = conv.groups();
    const Value each = Expand(*q, {outputs});
    y = y - conv.ByGroup(each) * convolve(in.builder().Fill(int64_t{1}, DType::kInt8, shape));
    wide = wide - AlongAxis(each, 0, w.rank());
  }
  if (p) y = y - *p * conv.ByGroup(Reshape(ReduceSum(wide, AxisRange(1, w.rank())), {outputs}));
  return conv.Plain(y);
}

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
// taken, so an infinity reaches only its own window.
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

  const std::string images = "ng" + conv.places();
  const Value taps =
      Arrange(InGroups(w, 0, conv.groups()), "gcm" + conv.taps(), "gc" + conv.taps() + "m");
  const Shape of_taps = SizesOf(taps, 2, taps.rank());
  const Value matrix = Reshape(taps, {taps.size(0), taps.size(1), NumElements(of_taps)});
  Value y =
      SumOfProducts({conv.ChannelsLast(in[0]), images + "c"}, {matrix, "gcm"}, images + "m", "c");
  if (!in.ok()) return {};
  Shape shape = SizesOf(y, 0, images.size());
  shape.insert(shape.end(), of_taps.begin(), of_taps.end());
  y = Reshape(y, shape);
  for (size_t i = sliding.size(); i-- > 0 && in.ok();)
    y = Overlap(y, 2 + i, images.size() + i, sliding[i]);
  if (!in.ok()) return {};
  y = Arrange(y, images + conv.taps() + "m", images + "m");
  return conv.Plain(in.Has(2) ? y + conv.ByGroup(in[2]) : y);
}

}  // namespace

std::vector<Operator> ConvolutionOperators() {
  const AttributeDef group{"group", AttributeType::kInt, 1};
  const AttributeDef kernel_shape = Optional("kernel_shape", AttributeType::kIntList);
  const std::vector<InputDef> inputs{
      {"X", kFloats}, {"W", kFloats}, {"B", kFloats, Presence::kOptional}};
  return {
      {.name = "Conv",
       .summary = "Convolves X with the filters W along 1 to 3 axes, and adds B.",
       .inputs = inputs,
       .outputs = {"Y"},
       .attributes = SlidingAttributes({group, kernel_shape}),
       .define = Conv,
       .layouts = Layouts::kChannelwise,
       .blocks = BlocksForConv},
      {.name = "ConvInteger",
       .summary = "The int32 convolution of x and w less their zero points.",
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

#include "kernels/ops/convolution/geometry.h"

#include "kernels/dsl/channels_last.h"
#include "kernels/dsl/clash.h"
#include "kernels/dsl/contraction.h"
#include "kernels/dsl/padding.h"

namespace opkiln {

Convolution::Convolution(const Arguments& in)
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

bool Convolution::IsDepthwise(const Shape& images, const Shape& weights) {
  constexpr int64_t kMostWrittenTaps = 64;
  return images[1] != 1 && weights[0] == images[1] && weights[1] == 1 &&
         NumElements({weights.begin() + 2, weights.end()}) <= kMostWrittenTaps;
}

Sliding Convolution::ReadWindows() const {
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

Value Convolution::ForEachOutput(Value list, absl::string_view name, int64_t count) const {
  in_.Require(list.shape() == Shape{count}, name, " is ", ToString(list.desc()), ", but there are ",
              count, " output channels");
  return in_.ok() ? list : in_.builder().Fill(int64_t{0}, list.dtype(), {count});
}

Value Convolution::ChannelsLast(Value x) const {
  const Value last = Arrange(x, stored_, "n" + places_ + "c");
  return Slice(last, last.rank() - 1, 0, channels());
}

Value Convolution::Plain(Value y) const {
  return WithChannelsAsIn(y, Original(in_.Desc(0)).format);
}

TensorDesc Convolution::Blocked(int64_t channels, const Sliding& sliding) const {
  TensorDesc desc{in_[0].dtype(), {shape_[0], channels}};
  for (const Slide& slide : sliding) desc.shape.push_back(slide.output);
  absl::StatusOr<TensorDesc> blocked =
      InFormat(*InFormat(desc, Original(in_.Desc(0)).format),
               places_.size() == 2 ? Format::kNc1hwc0 : Format::kNdc1hwc0);
  in_.builder().status.Update(blocked.status());
  return std::move(blocked).value_or(desc);
}

Value Convolution::Grouped(Value x) const {
  return Arrange(InGroups(x, x.rank() - 1, groups_), "n" + places_ + "gc", "ng" + places_ + "c");
}

Value Convolution::Ungrouped(Value y) const {
  const Value arranged = Arrange(y, "ng" + places_ + "m", "n" + places_ + "gm");
  Shape shape = arranged.shape();
  shape.pop_back();
  shape.back() *= y.shape().back();
  return Reshape(arranged, shape);
}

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

Value ConvolveChannelsLast(const Convolution& conv, const Sliding& sliding, Value x, Value w,
                           Value fill) {
  // Without groups the product has the result's own shape, so what follows can be its epilogue.
  const bool has_groups = conv.groups() > 1;
  const std::string g = has_groups ? "g" : "";
  if (has_groups) x = conv.Grouped(x);
  if (x.dtype() == DType::kUint8) {
    x = Completed(x, x.rank() - 1, kByteTerms);
    w = Completed(w, 1, kByteTerms);
  }
  const std::string images = "n" + g + conv.places();
  const Value y =
      SumOfProducts(WindowsOf(conv, sliding, {x, images + "c"}, fill),
                    {has_groups ? InGroups(w, 0, conv.groups()) : w, g + "mc" + conv.taps()},
                    images + "m", conv.taps() + "c");
  return has_groups ? conv.Ungrouped(y) : y;
}

Value AtTap(const Convolution& conv, Value windows, int64_t tap) {
  const Shape kernel = conv.kernel();
  const size_t rank = windows.rank() - kernel.size();
  for (size_t i = kernel.size(); i-- > 0; tap /= kernel[i]) {
    windows = Slice(windows, rank + i, tap % kernel[i], 1);
  }
  auto [source, window] = Unwrap(windows);
  window.strides.resize(rank);
  return View(source, SizesOf(windows, 0, rank), window);
}

}  // namespace opkiln

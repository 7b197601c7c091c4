#include "kernels/ops/sliding.h"

#include "absl/strings/ascii.h"
#include "kernels/dsl/movement.h"
#include "kernels/tensor/layout.h"

namespace opkiln {
namespace {

constexpr int64_t kMostPerAxis = INT32_MAX;

bool InRange(const Arguments& in, absl::string_view name, const Shape& list, int64_t least) {
  const auto fits = [&](int64_t value) { return value >= least && value <= kMostPerAxis; };
  return in.Require(std::ranges::all_of(list, fits), name, " is ", ToString(list),
                    ", but each must be from ", least, " to ", kMostPerAxis);
}

// As many results as strides begin in the input.
void PadToSame(Slide& slide, bool extra_goes_after) {
  slide.output = CeilDiv(slide.size, slide.stride);
  const int64_t total = slide.overhang();
  slide.before = extra_goes_after ? total / 2 : total - total / 2;
  slide.after = total - slide.before;
}

int64_t CountWindows(const Slide& slide, bool rounds_up) {
  const int64_t slack = slide.before + slide.size + slide.after - slide.span();
  const int64_t room = slack + (rounds_up ? slide.stride - 1 : 0);
  if (room < 0) return 0;
  const int64_t last = room / slide.stride;
  const bool starts_past_input = last * slide.stride >= slide.before + slide.size;
  return rounds_up && starts_past_input ? last : last + 1;
}

dsl::Value ViewWindows(const Sliding& sliding, dsl::Value x, const Shape& axes, bool is_padded) {
  Shape shape = x.shape();
  Window window = Window::Dense(shape);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t stride = window.strides[axes[i]];
    if (!is_padded) window.offset -= sliding[i].before * stride;
    shape[axes[i]] = sliding[i].output;
    window.strides[axes[i]] *= sliding[i].stride;
    shape.push_back(sliding[i].kernel);
    window.strides.push_back(stride * sliding[i].dilation);
  }
  return View(x, shape, window);
}

// It ends where one more tap enters the input, or leaves it.
Margins::Stretch StretchFrom(const Slide& slide, int64_t place) {
  const int64_t start = place * slide.stride - slide.before;
  const auto taps_below = [&](int64_t limit) {
    return std::min(CeilDiv(std::max<int64_t>(limit - start, 0), slide.dilation), slide.kernel);
  };
  Margins::Stretch stretch{slide.output - place, taps_below(0), taps_below(slide.size)};
  for (const auto& [taps, limit] :
       {std::pair(stretch.first_tap, int64_t{0}), {stretch.end_tap, slide.size}}) {
    const int64_t room = limit - start - (taps - 1) * slide.dilation;
    if (taps > 0) stretch.places = std::min(stretch.places, CeilDiv(room, slide.stride));
  }
  return stretch;
}

}  // namespace

std::vector<AttributeDef> SlidingAttributes(std::vector<AttributeDef> others) {
  others.insert(
      others.begin(),
      {Choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"}),
       Optional("dilations", AttributeType::kIntList), Optional("pads", AttributeType::kIntList),
       Optional("strides", AttributeType::kIntList)});
  return others;
}

Shape ReadPerAxis(const Arguments& in, absl::string_view name, size_t count, int64_t least) {
  const Shape list = in.Ints(name);
  const bool is_usable = !list.empty() &&
                         in.Require(list.size() == count, name, " is ", ToString(list), ", but ",
                                    ToString(Original(in.Desc(0))), " needs a list of ", count) &&
                         InRange(in, name, list, least);
  return is_usable ? list : Shape(count, least);
}

Sliding ReadSliding(const Arguments& in, const Shape& sizes, const Shape& kernel) {
  const size_t count = sizes.size();
  in.Require(kernel.size() == count, "the kernel's shape is ", ToString(kernel), ", but ",
             ToString(Original(in.Desc(0))), " has ", count,
             count == 1 ? " spatial axis" : " spatial axes");
  InRange(in, "the kernel's shape", kernel, 1);
  const Shape strides = ReadPerAxis(in, "strides", count, 1);
  const Shape dilations = ReadPerAxis(in, "dilations", count, 1);
  const Shape pads = ReadPerAxis(in, "pads", 2 * count, 0);
  const std::string auto_pad = in.Given("auto_pad") ? in.String("auto_pad") : "NOTSET";
  const bool is_explicit = auto_pad == "NOTSET";
  if (!in.Require(is_explicit || pads == Shape(2 * count, 0), "pads is ", ToString(pads),
                  ", but auto_pad is ", auto_pad, "; give only one of them")) {
    return {};
  }
  const bool rounds_up = is_explicit && in.Given("ceil_mode") && in.Bool("ceil_mode");

  Sliding sliding;
  for (size_t i = 0; i < count; ++i) {
    Slide slide{sizes[i], kernel[i], strides[i], dilations[i], pads[i], pads[count + i]};
    if (is_explicit || auto_pad == "VALID") {
      slide.output = CountWindows(slide, rounds_up);
    } else {
      PadToSame(slide, auto_pad == "SAME_UPPER");
    }
    if (!in.Require(slide.output > 0 || slide.size == 0, "the window spans ", slide.span(),
                    " along spatial axis ", i, ", but ", ToString(Original(in.Desc(0))),
                    " has only ", slide.before + slide.size + slide.after,
                    " there, padding included")) {
      return {};
    }
    if (slide.output <= 1) slide.stride = 1;
    if (slide.kernel == 1) slide.dilation = 1;
    sliding.push_back(slide);
  }
  return sliding;
}

dsl::Borders BordersOf(const Sliding& sliding, const Shape& axes, size_t rank) {
  dsl::Borders borders{Shape(rank), Shape(rank)};
  for (size_t i = 0; i < sliding.size(); ++i) {
    borders.before[axes[i]] = sliding[i].before;
    borders.after[axes[i]] = sliding[i].overhang();
  }
  return borders;
}

dsl::Value Windows(const Sliding& sliding, dsl::Value x, const Shape& axes, dsl::Value fill) {
  const dsl::Value padded = PadWith(x, BordersOf(sliding, axes, x.rank()), fill);
  return ViewWindows(sliding, padded, axes, /*is_padded=*/true);
}

dsl::Value BareWindows(const Sliding& sliding, dsl::Value x, const Shape& axes) {
  return ViewWindows(sliding, x, axes, /*is_padded=*/false);
}

std::optional<Margins> MarginsOf(const Sliding& sliding) {
  constexpr size_t kMostKinds = 32;
  Margins margins;
  size_t kinds = 1;
  for (const Slide& slide : sliding) {
    if (slide.output == 0 || slide.dilation > slide.size) return std::nullopt;
    Margins::Axis& axis = margins.axes.emplace_back(Margins::Axis{slide.kernel});
    for (int64_t place = 0; place < slide.output;) {
      const Margins::Stretch stretch = StretchFrom(slide, place);
      if (stretch.first_tap >= stretch.end_tap || axis.stretches.size() == kMostKinds)
        return std::nullopt;
      axis.stretches.push_back(stretch);
      place += stretch.places;
    }
    kinds *= axis.stretches.size();
  }
  return kinds <= kMostKinds ? std::optional(margins) : std::nullopt;
}

std::string LettersOf(const Arguments& in, size_t input) {
  const TensorDesc& desc = in.Desc(input);
  if (desc.format == Format::kNc1hwc0) return "nChwc";
  if (desc.format == Format::kNdc1hwc0) return "ndChwc";
  if (desc.format != Format::kNd) return absl::AsciiStrToLower(Name(desc.format));
  const size_t rank = desc.shape.size();
  if (!in.Require(rank >= 3 && rank <= 5, "input ", input, " is ", ToString(desc),
                  ", but needs two axes and then 1 to 3 spatial ones")) {
    return "";
  }
  return "nc" + std::string("dhw").substr(5 - rank);
}

Shape SpatialAxes(const TensorDesc& desc) {
  if (desc.format == Format::kNc1hwc0) return {2, 3};
  if (desc.format == Format::kNdc1hwc0) return {1, 3, 4};
  if (IsBlocked(desc.format)) return {};
  Shape axes;
  for (size_t axis = 0; axis < desc.shape.size(); ++axis) {
    if (axis != BatchAxis(desc.format) && axis != ChannelAxis(desc.format))
      axes.push_back(static_cast<int64_t>(axis));
  }
  return axes;
}

}  // namespace opkiln

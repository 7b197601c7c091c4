// The operators that read or write images at places that they compute, or that are data.
#include <algorithm>

#include "kernels/dsl/contraction.h"
#include "kernels/ops/families.h"
#include "kernels/ops/host/region_pools.h"
#include "kernels/ops/interpolation.h"
#include "kernels/ops/overlap_add.h"
#include "kernels/ops/requirements.h"
#include "kernels/ops/sliding.h"

namespace opkiln {
namespace {

Shape Followed(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

// The spatial sizes of the first input, or none after a refusal.
Shape SizesOfImage(const Arguments& in) {
  in.builder().status.Update(CheckChannelsFirst(in.Desc(0)));
  return in.ok() ? SizesOf(in[0], 2, in[0].rank()) : Shape();
}

Shape CountsOfWindows(const Sliding& sliding) {
  Shape counts;
  for (const Slide& slide : sliding) counts.push_back(slide.output);
  return counts;
}

Results GridSample(const Arguments& in) {
  const Value x = in[0];
  const Value grid = in[1];
  const Shape sizes = SizesOfImage(in);
  const int64_t axes = std::ssize(sizes);
  if (!in.ok() ||
      !in.Require(
          grid.rank() == x.rank() && grid.size(0) == x.size(0) && grid.shape().back() == axes,
          "grid is ", ToString(grid.desc()), ", but needs the rank and the batch of ",
          ToString(x.desc()), ", and ", axes, " coordinates along its last axis")) {
    return {};
  }
  const Shape plane = SizesOf(grid, 1, grid.rank() - 1);
  const bool aligns = in.Bool("align_corners");
  const std::string& padding = in.String("padding_mode");
  Outside outside = padding == "zeros" ? Outside::kZeros : Outside::kBorder;
  if (padding == "reflection") outside = aligns ? Outside::kMirrorAtCentre : Outside::kMirrorAtEdge;
  in.Require(outside == Outside::kZeros || NumElements(sizes) > 0 || grid.elements() == 0,
             "padding_mode ", padding, " cannot continue ", ToString(x.desc()), ", which is empty");
  Interpolator mode = in.String("mode") == "cubic" ? Interpolator::kCubic : Interpolator::kLinear;
  if (in.String("mode") == "nearest") mode = Interpolator::kNearest;

  const DType real = grid.dtype() == DType::kFloat64
                         ? DType::kFloat64
                         : PlaceDType(x.dtype(), std::ranges::max(sizes));
  std::vector<Value> places;
  for (int64_t i = 0; i < axes; ++i) {
    // The grid lists the innermost axis first.
    const Value from_edge = Cast(Slice(grid, grid.rank() - 1, axes - 1 - i, 1), real) + 1;
    places.push_back(aligns ? from_edge / 2 * std::max<int64_t>(sizes[i] - 1, 0)
                            : (from_edge * sizes[i] - 1) / 2);
  }
  const Value y = InterpolateAt(x, places, NumElements(plane), mode, outside);
  const Value shaped = Reshape(y, Followed(SizesOf(x, 0, 2), plane));
  return {IsFloat(x.dtype()) ? RoundLater(shaped, x.dtype()) : Cast(shaped, x.dtype())};
}

Results AffineGrid(const Arguments& in) {
  const Shape size = in.Ints("size");
  if (!in.Require(size.size() == 4 || size.size() == 5, "size is ", ToString(size),
                  ", but must be [N,C,H,W] or [N,C,D,H,W]"))
    return {};
  const int64_t axes = std::ssize(size) - 2;
  Shape shape = Followed(size, {axes});
  shape.erase(shape.begin() + 1);
  if (!RequireShape(in, 0, "theta", {size[0], axes, axes + 1}) || !in.builder().Allows(shape))
    return {};
  const Value theta = Cast(in[0], dsl::Working(in[0].dtype()));
  const auto column = [&](int64_t number) {
    return Arrange(Slice(theta, 2, number, 1), "nij", axes == 2 ? "nhwi" : "ndhwi");
  };
  Value grid = column(axes);
  for (int64_t axis = 1; axis <= axes; ++axis) {
    const int64_t pixels = shape[axis];
    const Value twice_from_centre =
        in.builder().Iota(shape, axis, dsl::IndexDType(pixels)) * 2 + (1 - pixels);
    const int64_t width = std::max<int64_t>(in.Bool("align_corners") ? pixels - 1 : pixels, 1);
    grid = MulAdd(Cast(twice_from_centre, theta.dtype()) / width, column(axes - axis), grid);
  }
  return {RoundLater(grid, in[0].dtype())};
}

// Where each tap of each window reads, as [images × offset groups, taps…, windows…].
std::vector<Value> DeformedPlaces(const Arguments& in, const Sliding& sliding, const Shape& shape) {
  int64_t reach = 0;
  for (const Slide& slide : sliding)
    reach = std::max(reach, slide.before + slide.size + slide.after);
  const size_t axes = sliding.size();
  Shape stored = shape;
  stored.insert(stored.begin() + 1 + axes, static_cast<int64_t>(axes));
  const Value offsets = Cast(Reshape(in[2], stored), PlaceDType(in[0].dtype(), reach));
  std::vector<Value> places;
  for (size_t i = 0; i < axes; ++i) {
    const Value tap = in.builder().Iota(shape, 1 + i) * sliding[i].dilation;
    const Value start = in.builder().Iota(shape, 1 + axes + i) * sliding[i].stride;
    const Value usual = Cast(tap + start - sliding[i].before, offsets.dtype());
    places.push_back(usual + Reshape(Slice(offsets, 1 + axes, static_cast<int64_t>(i), 1), shape));
  }
  return places;
}

// The interpolated windows are the columns of a matrix, which the weights multiply.
Results DeformConv(const Arguments& in) {
  const Value x = in[0];
  const Value w = in[1];
  const Shape sizes = SizesOfImage(in);
  if (!in.Require(w.rank() == x.rank(), "W is ", ToString(w.desc()), ", but needs the rank of ",
                  ToString(x.desc())))
    return {};
  const auto [images, channels, filters] = std::tuple(x.size(0), x.size(1), w.size(0));
  const auto [groups, offset_groups] = std::pair(in.Int("group"), in.Int("offset_group"));
  const Shape kernel = SizesOf(w, 2, w.rank());
  in.Require(groups > 0 && channels % groups == 0 && filters % groups == 0 &&
                 channels / groups == w.size(1),
             "group is ", groups, ", but X ", ToString(x.desc()), " and W ", ToString(w.desc()),
             " do not make that many");
  in.Require(offset_groups > 0 && channels % offset_groups == 0, "offset_group is ", offset_groups,
             ", but must divide the ", channels, " channels");
  in.Require(!in.Given("kernel_shape") || in.Ints("kernel_shape") == kernel, "kernel_shape is ",
             ToString(in.Ints("kernel_shape")), ", but W is ", ToString(w.desc()));
  const Sliding sliding = ReadSliding(in, sizes, kernel);
  const Shape plane = CountsOfWindows(sliding);
  const int64_t taps = NumElements(kernel);
  if (!in.builder().Allows({offset_groups, taps}) ||
      !RequireShape(in, 2, "offset",
                    Followed({images, offset_groups * taps * std::ssize(sizes)}, plane)) ||
      !RequireShape(in, 3, "B", {filters}) ||
      !RequireShape(in, 4, "mask", Followed({images, offset_groups * taps}, plane))) {
    return {};
  }
  const DType real = dsl::Working(x.dtype());
  const int64_t batch = images * offset_groups;
  const int64_t windows = NumElements(plane);
  const std::vector<Value> places =
      DeformedPlaces(in, sliding, Followed(Followed({batch}, kernel), plane));
  Value columns =
      Cast(InterpolateAt(Reshape(x, Followed({batch, channels / offset_groups}, sizes)), places,
                         taps * windows, Interpolator::kLinear, Outside::kZeros),
           real);
  if (in.Has(4)) columns = columns * Reshape(Cast(in[4], real), {batch, 1, taps * windows});
  const int64_t terms = w.size(1) * taps;
  const Value matrices = Reshape(Cast(w, real), {groups, filters / groups, terms});
  Value y = MatMul(matrices, Reshape(columns, {images, groups, terms, windows}));
  if (in.Has(3)) y = y + Reshape(Cast(in[3], real), {groups, filters / groups, 1});
  return {RoundLater(Reshape(y, Followed({images, filters}, plane)), x.dtype())};
}

Results Col2Im(const Arguments& in) {
  const Value x = in[0];
  const Shape image = in.Ints("image_shape");
  const Shape block = in.Ints("block_shape");
  const size_t axes = image.size();
  if (!in.Require(axes > 0 && axes <= kMaxRank - 2 && block.size() == axes, "image_shape is ",
                  ToString(image), " and block_shape is ", ToString(block),
                  ", but they need one length, from 1 to ", kMaxRank - 2) ||
      !in.builder().Allows(image)) {
    return {};
  }
  const Sliding sliding = ReadSliding(in, image, block);
  const Shape counts = CountsOfWindows(sliding);
  if (!in.builder().Allows(Followed(block, counts))) return {};
  const auto [taps, blocks, pixels] =
      std::tuple(NumElements(block), NumElements(counts), NumElements(image));
  if (!in.Require(x.rank() == 3 && x.size(1) % taps == 0 && x.size(2) == blocks, "the input is ",
                  ToString(x.desc()), ", but must be [N, C * ", taps, ", ", blocks, "]"))
    return {};
  const Shape shape = Followed({x.size(0), x.size(1) / taps}, image);
  const int64_t planes = shape[0] * shape[1];
  if (x.dtype() != DType::kBool) {
    const Value windows = Reshape(x, Followed(Followed({planes}, block), counts));
    if (const auto images = OverlapAdd(sliding, windows)) return {Reshape(*images, shape)};
  }
  // Each plane gets one more element, which takes whatever falls on the padding.
  const Value targets = Windows(sliding, Reshape(in.builder().Iota({pixels}, 0), image),
                                EveryAxis(axes), in.builder().Fill(pixels, DType::kInt64));
  Shape taps_first = EveryAxis(2 * axes);
  std::ranges::rotate(taps_first, taps_first.begin() + axes);
  const Value displacement = Reshape(Transpose(targets, taps_first), {taps * blocks});
  const Value zeros = in.builder().Fill(int64_t{0}, x.dtype(), {planes, pixels + 1});
  const Value sums =
      Scatter(zeros, {{pixels + 1, 0}}, displacement, Reshape(x, {planes, taps * blocks}), 1,
              x.dtype() == DType::kBool ? Primitive::kMax : Primitive::kAdd);
  return {Reshape(Slice(sums, 1, 0, pixels), shape)};
}

Results MaxUnpool(const Arguments& in) {
  const Value x = in[0];
  const Shape sizes = SizesOfImage(in);
  const size_t axes = sizes.size();
  in.Require(!in.Ints("kernel_shape").empty(), "kernel_shape is empty");
  const Shape kernel = ReadPerAxis(in, "kernel_shape", axes, 1);
  const Shape strides = ReadPerAxis(in, "strides", axes, 1);
  const Shape pads = ReadPerAxis(in, "pads", 2 * axes, 0);
  if (!RequireShape(in, 1, "I", x.shape())) return {};
  Shape shape = in.Given("output_shape") ? in.Ints("output_shape") : SizesOf(x, 0, 2);
  for (size_t i = 0; i < axes && !in.Given("output_shape"); ++i) {
    if (!in.builder().Allows({sizes[i], strides[i]})) return {};
    shape.push_back((sizes[i] - 1) * strides[i] + kernel[i] - pads[i] - pads[axes + i]);
  }
  in.Require(shape.size() == x.rank(), "output_shape is ", ToString(shape),
             ", but needs the rank of ", ToString(x.desc()));
  if (!in.builder().Allows(shape)) return {};
  const Value index = CheckIndexFromFront(Reshape(in[1], {x.elements()}), NumElements(shape));
  const Value zeros = in.builder().Fill(int64_t{0}, x.dtype(), shape);
  return {Scatter(zeros, {{0}}, index, Reshape(x, {x.elements()}), 0, Primitive::kStore)};
}

}  // namespace

std::vector<Operator> SamplingOperators() {
  const auto list = [](absl::string_view name) { return Optional(name, AttributeType::kIntList); };
  const AttributeDef align_corners{"align_corners", AttributeType::kBool, 0};
  return {
      {.name = "GridSample",
       .summary = "X at the places in the grid, where -1 and 1 are the ends of an axis. A NaN "
                  "place gives NaN, or 0 for nearest. An infinite place is outside the image, or "
                  "like NaN under reflection. Integer results truncate.",
       .inputs = {{"X", kAllDTypes}, Separate("grid", kFloats)},
       .outputs = {"Y"},
       .attributes = {align_corners, Choice("mode", {"linear", "nearest", "cubic"}),
                      Choice("padding_mode", {"zeros", "border", "reflection"})},
       .define = GridSample},
      {.name = "AffineGrid",
       .summary = "A grid for GridSample: the pixels of an image of this size, moved by theta. An "
                  "axis of size 1 has the coordinate 0.",
       .inputs = {{"theta", kFloats}, Deciding("size")},
       .outputs = {"grid"},
       .attributes = {align_corners},
       .define = AffineGrid,
       .layouts = Layouts::kRearranging},
      RoiAlignOperator(),
      MaxRoiPoolOperator(),
      {.name = "DeformConv",
       .summary = "A Conv whose taps are each moved by an offset, and weighted by a mask. Places "
                  "that are not finite are read as in GridSample.",
       .inputs = {{"X", kFloats},
                  {"W", kFloats},
                  {"offset", kFloats},
                  {"B", kFloats, Presence::kOptional},
                  {"mask", kFloats, Presence::kOptional}},
       .outputs = {"Y"},
       .attributes = {list("dilations"),
                      list("kernel_shape"),
                      list("pads"),
                      list("strides"),
                      {"group", AttributeType::kInt, 1},
                      {"offset_group", AttributeType::kInt, 1}},
       .define = DeformConv,
       .multiplies = true},
      {.name = "Col2Im",
       .summary = "Adds each column into its block of an image.",
       .inputs = {{"input", kAllDTypes}, Deciding("image_shape"), Deciding("block_shape")},
       .outputs = {"output"},
       .attributes = {list("dilations"), list("pads"), list("strides")},
       .define = Col2Im,
       .layouts = Layouts::kRearranging},
      {.name = "MaxUnpool",
       .summary = "Zeros, with each element of X at its flat index in I. Indices count in the "
                  "output's shape, and the last of equal ones wins.",
       .inputs = {{"X", kFloats},
                  Separate("I", kIntegers),
                  Deciding("output_shape", Presence::kOptional)},
       .outputs = {"output"},
       .attributes = {{"kernel_shape", AttributeType::kIntList}, list("pads"), list("strides")},
       .define = MaxUnpool},
  };
}

}  // namespace opkiln

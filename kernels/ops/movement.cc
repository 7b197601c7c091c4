#include <algorithm>
#include <numeric>

#include "kernels/dsl/clash.h"
#include "kernels/dsl/formats.h"
#include "kernels/dsl/padding.h"
#include "kernels/ops/families.h"
#include "kernels/tensor/layout.h"

namespace opkiln {
namespace {

// Sums of a few such numbers cannot overflow, and no tensor is that large.
constexpr int64_t kFar = int64_t{1} << 50;

Results Transpose(const Arguments& in) {
  Shape order = in.AxisList("perm", in[0]);
  if (!in.Given("perm")) {
    order = EveryAxis(in[0].rank());
    std::ranges::reverse(order);
  }
  if (in.ok() && order.size() == in[0].rank()) return {Transpose(in[0], order)};
  Refuse(in.builder(), {"rank", std::ssize(order), std::ssize(in[0].shape())}, "perm ",
         ToString(order), " must name each axis of ", ToString(in[0].desc()));
  return {};
}

Results Concat(const Arguments& in) {
  const size_t axis = in.Axis("axis", in[0]);
  std::vector<Value> parts;
  for (size_t i = 0; in.ok() && i < in.size(); ++i) {
    Shape expected = in[0].shape();
    if (in[i].rank() == expected.size()) expected[axis] = in[i].size(axis);
    if (in[i].shape() != expected) {
      Refuse(in.builder(), ClashOfShapes(in[i].shape(), expected), "input ", i, " is ",
             ToString(in[i].desc()), ", but may differ from ", ToString(in[0].desc()),
             " only along axis ", axis);
    }
    parts.push_back(in[i]);
  }
  return in.ok() ? Results{Concat(parts, axis)} : Results();
}

Shape SplitSizes(const Arguments& in, int64_t size) {
  in.Require(!in.Given("split") || !in.Given("num_outputs"), "give split or num_outputs, not both");
  if (in.Given("split")) return in.Ints("split");
  const int64_t count = in.Given("num_outputs") ? in.Int("num_outputs") : in.outputs();
  if (!in.Require(count > 0 && count <= kMostOutputs, "give split, or num_outputs from 1 to ",
                  kMostOutputs))
    return {};
  Shape sizes(count, CeilDiv(size, count));
  sizes.back() = size - (count - 1) * sizes.front();
  in.Require(sizes.back() >= 0, "an axis of ", size, " does not make ", count, " parts of ",
             sizes.front(), " with a smaller last one");
  return sizes;
}

Results Split(const Arguments& in) {
  const Value x = in[0];
  const size_t axis = in.Axis("axis", x);
  if (!in.ok()) return {};
  const Shape sizes = SplitSizes(in, x.size(axis));
  in.Require(!sizes.empty() && std::ssize(sizes) <= kMostOutputs, "it makes 1 to ", kMostOutputs,
             " parts, not ", sizes.size());
  const bool fits =
      std::ranges::all_of(sizes, [&](int64_t n) { return n >= 0 && n <= x.size(axis); }) &&
      std::reduce(sizes.begin(), sizes.end()) == x.size(axis);
  if (!in.Require(fits, "cannot split axis ", axis, " of ", ToString(x.desc()), " into ",
                  ToString(sizes)))
    return {};
  Results parts;
  int64_t start = 0;
  for (int64_t size : sizes)
    parts.emplace_back(Slice(x, axis, std::exchange(start, start + size), size));
  return parts;
}

Value SliceAxis(Value x, size_t axis, int64_t start, int64_t end, int64_t step) {
  const int64_t size = x.size(axis);
  if (size == 0) return x;
  const auto bound = [&](int64_t at, int64_t lowest) {
    return std::clamp(at < 0 ? at + size : at, lowest, step > 0 ? size : size - 1);
  };
  start = bound(start, 0);
  end = bound(end, step > 0 ? 0 : -1);
  step = std::clamp(step, -kFar, kFar);
  return Slice(x, axis, start,
               CeilDiv(std::max<int64_t>(step > 0 ? end - start : start - end, 0), std::abs(step)),
               step);
}

Results Slice(const Arguments& in) {
  Value x = in[0];
  const Shape starts = in.Ints("starts");
  const Shape ends = in.Ints("ends");
  const Shape axes = in.Given("axes") ? in.AxisList("axes", x) : EveryAxis(starts.size());
  const Shape steps = in.Given("steps") ? in.Ints("steps") : Shape(starts.size(), 1);
  in.Require(
      ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
      "starts, ends, axes and steps must have one length, not ", starts.size(), ", ", ends.size(),
      ", ", axes.size(), " and ", steps.size());
  in.Require(starts.size() <= x.rank(), "starts has ", starts.size(), " values, more than ",
             ToString(x.desc()), " has axes");
  if (!in.Require(std::ranges::count(steps, 0) == 0, "a step must not be 0")) return {};
  for (size_t i = 0; i < axes.size(); ++i) x = SliceAxis(x, axes[i], starts[i], ends[i], steps[i]);
  return {x};
}

Results StridedSlice(const Arguments& in) {
  const Shape shape = in.Ints("shape");
  const Window window{in.Ints("strides"), in.Int("offset")};
  if (!in.builder().Allows(shape) ||
      !in.Require(window.StaysInside(shape, in[0].elements()), "the view leaves its input")) {
    return {};
  }
  return {View(in[0], shape, window.Broadcast(shape, shape.size()))};
}

// A negative width crops `x`. What it crops beyond `x` comes off the other border.
dsl::Borders Crop(const Arguments& in, Value& x) {
  const Shape axes = in.Given("axes") ? in.AxisList("axes", x) : EveryAxis(x.rank());
  const Shape pads = in.Ints("pads");
  in.Require(pads.size() == 2 * axes.size(), "pads has ", pads.size(),
             " values, but needs two for each of ", axes.size(), " axes");
  in.Require(std::ranges::all_of(pads, [](int64_t pad) { return pad > -kFar && pad < kFar; }),
             "pads ", ToString(pads), " are too wide for any tensor");
  dsl::Borders borders{Shape(x.rank()), Shape(x.rank())};
  for (size_t i = 0; in.ok() && i < axes.size(); ++i) {
    const size_t axis = axes[i];
    const int64_t before = pads[i];
    const int64_t size = before + x.size(axis) + pads[axes.size() + i];
    if (!in.Require(size >= 0, "pads ", ToString(pads), " crop more than axis ", axis, " has"))
      break;
    borders.before[axis] = std::clamp<int64_t>(before, 0, size);
    const int64_t end = std::clamp<int64_t>(before + x.size(axis), 0, size);
    borders.after[axis] = size - end;
    x = Slice(x, axis, std::clamp<int64_t>(-before, 0, x.size(axis)), end - borders.before[axis]);
    in.Require(in.String("mode") == "constant" || size == 0 || x.size(axis) > 0, "mode ",
               in.String("mode"), " cannot continue axis ", axis, ", which is empty");
  }
  return borders;
}

Results Pad(const Arguments& in) {
  Value x = in[0];
  const dsl::Borders borders = Crop(in, x);
  const Value fill = in.Has(2) ? in[2] : in.builder().Fill(int64_t{0}, x.dtype());
  if (!in.Require(fill.elements() == 1, "constant_value is ", ToString(fill.desc()),
                  ", but must have one element"))
    return {};
  const std::string& mode = in.String("mode");
  if (mode == "constant") return {PadWith(x, borders, Reshape(fill, {}))};
  if (mode == "edge") return {PadFromInside(x, borders, dsl::Continuation::kEdge)};
  return {PadFromInside(x, borders,
                        mode == "wrap" ? dsl::Continuation::kWrap : dsl::Continuation::kReflect)};
}

Results CenterCropPad(const Arguments& in) {
  Value x = in[0];
  const Shape axes = in.Given("axes") ? in.AxisList("axes", x) : EveryAxis(x.rank());
  const Shape sizes = in.Ints("shape");
  in.Require(sizes.size() == axes.size(), "shape is ", ToString(sizes),
             ", but needs a size for each of ", axes.size(), " axes");
  if (!in.builder().Allows(sizes)) return {};
  dsl::Borders borders{Shape(x.rank()), Shape(x.rank())};
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t size = x.size(axes[i]);
    const int64_t kept = std::min(size, sizes[i]);
    x = Slice(x, axes[i], (size - kept) / 2, kept);
    borders.before[axes[i]] = (sizes[i] - kept) / 2;
    borders.after[axes[i]] = CeilDiv(sizes[i] - kept, 2);
  }
  return {PadWith(x, borders, in.builder().Fill(int64_t{0}, x.dtype()))};
}

// Each axis gets one before it, along which the input is broadcast.
Results Tile(const Arguments& in) {
  const Value x = in[0];
  const Shape repeats = in.Ints("repeats");
  if (!in.Require(repeats.size() == x.rank() &&
                      std::ranges::none_of(repeats, [](int64_t n) { return n < 0; }),
                  "repeats is ", ToString(repeats), ", but needs a count for each axis of ",
                  ToString(x.desc()))) {
    return {};
  }
  Shape once;
  Shape repeated;
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    once.insert(once.end(), {1, x.size(axis)});
    repeated.insert(repeated.end(), {repeats[axis], x.size(axis)});
  }
  if (!in.builder().Allows(repeated)) return {};
  Shape shape = x.shape();
  std::ranges::transform(shape, repeats, shape.begin(), std::multiplies());
  return {Reshape(Expand(Reshape(x, once), repeated), shape)};
}

Results Expand(const Arguments& in) {
  const Shape asked = in.Ints("shape");
  const absl::StatusOr<Shape> shape = BroadcastShapes(in[0].shape(), asked);
  if (in.ok() && shape.ok()) return {Expand(in[0], *shape)};
  Refuse(in.builder(), ClashOfBroadcast(in[0].shape(), asked), "cannot broadcast ",
         ToString(in[0].desc()), " with ", ToString(asked), ": ", shape.status().message());
  return {};
}

// Both directions regroup six axes: the batch, a block's rows and columns, the channels that stay,
// and the coarse height and width.
Results MoveBlocks(const Arguments& in, bool to_space) {
  const int64_t side = in.Int("blocksize");
  in.Require(in[0].rank() == 4, "the input is ", ToString(in.Desc(0)), ", but needs 4 axes");
  if (!in.Require(side > 0 && side <= 1 << 24, "blocksize is ", side,
                  ", but must be from 1 to 2^24"))
    return {};
  const TensorDesc from = *InFormat(in.Desc(0), Format::kNchw);
  const auto [n, c, h, w] = std::tuple(from.shape[0], from.shape[1], from.shape[2], from.shape[3]);
  if (!in.Require(to_space ? c % (side * side) == 0 : h % side == 0 && w % side == 0, "blocksize ",
                  side,
                  to_space ? " squared does not divide the channels of "
                           : " does not divide the height and width of ",
                  ToString(in.Desc(0)))) {
    return {};
  }
  const Shape space = to_space ? Shape{n, c / (side * side), h, side, w, side}
                               : Shape{n, c, h / side, side, w / side, side};
  if (!in.builder().Allows(space)) return {};
  const Shape to_depth =
      in.String("mode") == "DCR" ? Shape{0, 3, 5, 1, 2, 4} : Shape{0, 1, 3, 5, 2, 4};
  Shape back = EveryAxis(6);
  std::ranges::sort(back, {}, [&](int64_t axis) { return to_depth[axis]; });

  const Value x = Relayout(in[0], in.Desc(0), from);
  const Value moved = to_space ? Reshape(Transpose(Reshape(x, Permute(space, to_depth)), back),
                                         {n, space[1], h * side, w * side})
                               : Reshape(Transpose(Reshape(x, space), to_depth),
                                         {n, c * side * side, space[2], space[4]});
  return {Transpose(moved, Permutation(Format::kNchw, in.Desc(0).format, 4))};
}

Operator BlockMover(absl::string_view name, absl::string_view summary, bool to_space) {
  return {.name = name,
          .summary = summary,
          .inputs = {{"input", kAllDTypes}},
          .outputs = {"output"},
          .attributes = {{"blocksize", AttributeType::kInt}, Choice("mode", {"DCR", "CRD"})},
          .define = [to_space](const Arguments& in) { return MoveBlocks(in, to_space); }};
}

Results Trilu(const Arguments& in) {
  const Value x = in[0];
  if (!in.Require(x.rank() >= 2, "the input is ", ToString(x.desc()),
                  ", but needs at least 2 axes"))
    return {};
  const Shape matrix = SizesOf(x, x.rank() - 2, x.rank());
  const DType dtype = dsl::IndexDType(matrix[0] + matrix[1]);
  const int64_t k = std::clamp(in.Given("k") ? in.Int("k") : 0, -matrix[0], matrix[1]);
  const Value diagonal = in.builder().Iota(matrix, 0, dtype) + k;
  const Value column = in.builder().Iota(matrix, 1, dtype);
  return {Select(in.Bool("upper") ? diagonal <= column : column <= diagonal, x, 0)};
}

}  // namespace

std::vector<Operator> MovementOperators() {
  const InputDef data{"data", kAllDTypes};
  const InputDef input{"input", kAllDTypes};
  const InputDef axes = Deciding("axes", Presence::kOptional);
  return {
      {.name = "Transpose",
       .summary = "The axes in the order of perm, or reversed.",
       .inputs = {data},
       .outputs = {"transposed"},
       .attributes = {Optional("perm", AttributeType::kIntList)},
       .define = Transpose,
       .layouts = Layouts::kRearranging},
      {.name = "Concat",
       .summary = "The inputs, joined along the axis.",
       .inputs = {{"inputs", kAllDTypes, Presence::kVariadic}},
       .outputs = {"concat_result"},
       .attributes = {{"axis", AttributeType::kInt}},
       .define = Concat},
      {.name = "Split",
       .summary =
           "Parts along the axis: of the sizes in split, or num_outputs of them, the last smaller.",
       .inputs = {input, Deciding("split", Presence::kOptional)},
       .outputs = {"outputs"},
       .attributes = {{"axis", AttributeType::kInt, 0},
                      Optional("num_outputs", AttributeType::kInt)},
       .define = Split,
       .variadic_outputs = true},
      {.name = "Slice",
       .summary = "From starts up to ends by steps, along the axes.",
       .inputs = {data, Deciding("starts"), Deciding("ends"), axes,
                  Deciding("steps", Presence::kOptional)},
       .outputs = {"output"},
       .define = Slice,
       .parts = {{.name = "Slice.strided",
                  .inputs = {data},
                  .outputs = {"output"},
                  .attributes = {{"shape", AttributeType::kIntList},
                                 {"strides", AttributeType::kIntList},
                                 {"offset", AttributeType::kInt}},
                  .define = StridedSlice,
                  .layouts = Layouts::kRearranging}}},
      {.name = "Pad",
       .summary = "Adds borders: pads has the widths before each axis, then after. Negative ones "
                  "crop first. A border may be wider than the data, as in NumPy.",
       .inputs = {data,
                  Deciding("pads"),
                  {"constant_value", kAllDTypes, Presence::kOptional, InputRole::kScalar},
                  axes},
       .outputs = {"output"},
       .attributes = {Choice("mode", {"constant", "reflect", "edge", "wrap"})},
       .define = Pad},
      {.name = "CenterCropPad",
       .summary = "Crops the axes to the shape, or pads them with 0, about their centres.",
       .inputs = {{"input_data", kAllDTypes}, Deciding("shape")},
       .outputs = {"output_data"},
       .attributes = {Optional("axes", AttributeType::kIntList)},
       .define = CenterCropPad},
      {.name = "Tile",
       .summary = "The input, repeated along each axis.",
       .inputs = {input, Deciding("repeats")},
       .outputs = {"output"},
       .define = Tile},
      {.name = "Expand",
       .summary = "The input, broadcast with the shape.",
       .inputs = {input, Deciding("shape")},
       .outputs = {"output"},
       .define = Expand},
      BlockMover("DepthToSpace", "Moves channels into square blocks of pixels.", true),
      BlockMover("SpaceToDepth", "Moves square blocks of pixels into channels.", false),
      {.name = "Trilu",
       .summary = "The upper or lower triangle of each matrix from diagonal k, and 0 elsewhere.",
       .inputs = {input, Deciding("k", Presence::kOptional, AttributeType::kInt)},
       .outputs = {"output"},
       .attributes = {{"upper", AttributeType::kBool, 1}},
       .define = Trilu},
  };
}

}  // namespace opkiln

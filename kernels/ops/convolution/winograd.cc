// Winograd's method for 3×3 convolutions.
//
// It cuts the images into overlapping tiles, and evaluates each tile and each filter as a
// polynomial at as many points as a tile has elements. There a convolution is one product, so a
// matrix product over the channels for each point, and an interpolation, give a tile's results
// for well under half the multiplications.
//
// The filters' values take twice their memory or more, so each call works them out anew. An
// infinity or a NaN would spread over its whole tile, so the plan guesses that there is none.
#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/dsl/padding.h"
#include "kernels/dsl/panels.h"
#include "kernels/dsl/product.h"
#include "kernels/ops/convolution/methods.h"

namespace opkiln {
namespace {

using Values = std::vector<Value>;

// The method along one axis, F(results, 3).
struct AxisTiling {
  using Transform = Values (*)(const Values&);

  int64_t results;
  Transform of_tile;
  Transform of_filter;
  Transform interpolate;

  int64_t points() const { return results + 2; }
};

// For the rows and for the columns.
using PlaneTiling = std::array<AxisTiling, 2>;

// Its points are 0, ±1 and infinity.
constexpr AxisTiling kTwoResults{
    2, [](const Values& d) { return Values{d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]}; },
    [](const Values& g) {
      const Value even = (g[0] + g[2]) * 0.5;
      return Values{g[0], MulAdd(g[1], 0.5, even), MulAdd(g[1], -0.5, even), g[2]};
    },
    [](const Values& m) { return Values{m[0] + m[1] + m[2], m[1] - m[2] + m[3]}; }};

// Four results take the points 0, ±a, ±b and infinity. Near 1/√2 and √2 the rounding errors are
// least. These have few digits, so that the transforms of the tiles have exact coefficients.
constexpr double kPointA = 0.625;
constexpr double kPointB = 1.5;
constexpr double kSquareA = kPointA * kPointA;
constexpr double kSquareB = kPointB * kPointB;

Values TransformSix(const Values& d) {
  const auto at_end = [&](int first) {
    return MulAdd(d[first], kSquareA * kSquareB,
                  MulAdd(d[first + 2], -(kSquareA + kSquareB), d[first + 4]));
  };
  Values points{at_end(0)};
  for (const auto& [point, other] : {std::pair(kPointA, kSquareB), std::pair(kPointB, kSquareA)}) {
    const Value even = MulAdd(d[2], -other, d[4]);
    const Value odd = MulAdd(d[1], -other, d[3]);
    points.insert(points.end(), {MulAdd(odd, point, even), MulAdd(odd, -point, even)});
  }
  points.push_back(at_end(1));
  return points;
}

Values FilterAtSix(const Values& g) {
  Values points{g[0] * (1 / (kSquareA * kSquareB))};
  for (const auto& [point, other] : {std::pair(kPointA, kSquareB), std::pair(kPointB, kSquareA)}) {
    const double weight = 1 / (2 * point * point * (point * point - other));
    const Value even = MulAdd(g[2], point * point, g[0]) * weight;
    points.insert(points.end(),
                  {MulAdd(g[1], point * weight, even), MulAdd(g[1], -point * weight, even)});
  }
  points.push_back(g[2]);
  return points;
}

Values InterpolateFour(const Values& m) {
  const std::array sums{m[1] + m[2], m[3] + m[4]};
  const std::array differences{m[1] - m[2], m[3] - m[4]};
  return {
      m[0] + sums[0] + sums[1], MulAdd(differences[0], kPointA, differences[1] * kPointB),
      MulAdd(sums[0], kSquareA, sums[1] * kSquareB),
      MulAdd(differences[0], kSquareA * kPointA, MulAdd(differences[1], kSquareB * kPointB, m[5]))};
}

constexpr AxisTiling kFourResults{4, TransformSix, FilterAtSix, InterpolateFour};

// The interpolation magnifies the error of the sums over the channels. Up to these counts it stays
// under three times ONNX Runtime's, where docs/numerics.md allows four. Tiles of 4×4 never do.
std::optional<PlaneTiling> AccurateTiling(int64_t channels) {
  if (channels <= 64) return PlaneTiling{kTwoResults, kFourResults};
  if (channels <= 256) return PlaneTiling{kTwoResults, kTwoResults};
  return std::nullopt;
}

// Transforms a rectangle of `sides` along both of its axes. The results go row by row.
Values AlongBothAxes(const PlaneTiling& tiling, AxisTiling::Transform AxisTiling::* transform,
                     std::array<int64_t, 2> sides,
                     absl::FunctionRef<Value(int64_t, int64_t)> element) {
  std::vector<Values> columns;
  for (int64_t x = 0; x < sides[1]; ++x) {
    Values column;
    for (int64_t y = 0; y < sides[0]; ++y) column.push_back(element(y, x));
    columns.push_back((tiling[0].*transform)(column));
  }
  Values results;
  for (size_t y = 0; y < columns.front().size(); ++y) {
    Values row;
    for (const Values& column : columns) row.push_back(column[y]);
    std::ranges::copy((tiling[1].*transform)(row), std::back_inserter(results));
  }
  return results;
}

std::array<int64_t, 2> PointsOf(const PlaneTiling& tiling) {
  return {tiling[0].points(), tiling[1].points()};
}

// As [points, …], with the other axes as they are. A cache line between the points keeps them from
// sharing cache sets.
Value OneAfterAnother(const Values& points) {
  Shape shape = points.front().shape();
  Window window = Window::Dense(shape);
  const int64_t count = std::ssize(points);
  const int64_t stride = NumElements(shape) + kCubeLanes;
  std::vector<dsl::Piece> pieces;
  for (Value point : points)
    pieces.push_back({point, {window.strides, std::ssize(pieces) * stride}});
  pieces.push_back({points.front().builder().Fill(0.0, DType::kFloat32, {count, kCubeLanes}),
                    {{stride, 1}, stride - kCubeLanes}});
  shape.insert(shape.begin(), count);
  window.strides.insert(window.strides.begin(), stride);
  return View(Assemble({count, stride}, pieces), shape, window);
}

// From "nChwc" to "pnhwCc", where p counts the points, and h and w the tiles. The padded copy has
// its channels last, so that the transform's loops are long.
Value TransformedImages(Value x, const Sliding& sliding, const PlaneTiling& tiling) {
  dsl::Borders borders{Shape(x.rank()), Shape(x.rank())};
  for (size_t i = 0; i < 2; ++i) {
    const Slide& slide = sliding[i];
    borders.before[2 + i] = slide.before;
    borders.after[2 + i] = RoundUp(slide.output, tiling[i].results) + 2 - slide.before - slide.size;
  }
  const Value padded = PadAndTranspose(x, borders, ZeroLike(x), AxesOf("nhwCc", "nChwc"));
  const auto at = [&](Value image, int axis, int64_t first) {
    const int64_t step = tiling[axis].results;
    return Slice(image, 1 + axis, first, CeilDiv(sliding[axis].output, step), step);
  };
  const auto element = [&](int64_t row, int64_t column) {
    return at(at(padded, 0, row), 1, column);
  };
  return OneAfterAnother(AlongBothAxes(tiling, &AxisTiling::of_tile, PointsOf(tiling), element));
}

// From "mcyx" to "pMCcm". It reads the filters as a direct convolution packs them.
Value TransformedFilters(Value w, const PlaneTiling& tiling) {
  const Value plain = Arrange(SplitAxis(w, 1, kCubeLanes), "mCcyx", "Cyxcm");
  const Value panels = dsl::Stored(InPanels(plain, 0, w.dtype(), 1));
  const auto element = [&](int64_t row, int64_t column) {
    return Arrange(Slice(Slice(panels, 2, row, 1), 3, column, 1), "MCyxcm1", "MCcm");
  };
  return OneAfterAnother(AlongBothAxes(tiling, &AxisTiling::of_filter, {3, 3}, element));
}

// From "pnhwMm" to blocked images of whole tiles.
Value Interpolated(Value products, const PlaneTiling& tiling) {
  const auto element = [&](int64_t row, int64_t column) {
    return Arrange(Slice(products, 0, row * tiling[1].points() + column, 1), "pnhwMm", "nhwMm");
  };
  Values results = AlongBothAxes(tiling, &AxisTiling::interpolate, PointsOf(tiling), element);
  Value total = results.front();
  for (size_t i = 1; i < results.size(); ++i) total = total + results[i];
  results.back() = Guarded(Abs(total) < INFINITY, results.back());

  const int64_t height = tiling[0].results;
  const int64_t width = tiling[1].results;
  const Shape shape{products.size(1), products.size(2) * height, products.size(3) * width,
                    products.size(4), kCubeLanes};
  const Shape strides = Window::Dense(shape).strides;
  Shape of_tiles = strides;
  of_tiles[1] *= height;
  of_tiles[2] *= width;
  std::vector<dsl::Piece> pieces;
  pieces.reserve(results.size());
  for (int64_t i = 0; i < std::ssize(results); ++i) {
    pieces.push_back({results[i], {of_tiles, i / width * strides[1] + i % width * strides[2]}});
  }
  return Arrange(Assemble(shape, pieces), "nhwMm", "nMhwm");
}

// Only one image's sizes decide, so that a result does not depend on the batch.
bool IsLessWork(const Sliding& sliding, const PlaneTiling& tiling, double channels,
                double filters) {
  // In multiplications, with the trips through the caches: transforming one channel at one point,
  // of a tile and of a filter.
  constexpr double kOfTile = 14;
  constexpr double kOfFilter = 17;
  const auto places = static_cast<double>(sliding[0].output * sliding[1].output);
  const auto tiles = static_cast<double>(CeilDiv(sliding[0].output, tiling[0].results) *
                                         CeilDiv(sliding[1].output, tiling[1].results));
  const auto points = static_cast<double>(tiling[0].points() * tiling[1].points());
  const double work =
      points * ((tiles + kOfFilter) * channels * filters + kOfTile * tiles * (channels + filters));
  return work < 0.7 * 9 * places * channels * filters;
}

}  // namespace

std::optional<Value> ConvolveByWinograd(const Arguments& in, const Convolution& conv,
                                        const Sliding& sliding) {
  const Leeway& leeway = in.builder().target.leeway;
  const Value w = conv.weights();
  const std::optional<PlaneTiling> tiling = AccurateTiling(w.size(1));
  const auto is_dense = [](const Slide& slide) { return slide.stride == 1 && slide.dilation == 1; };
  if (!tiling || !leeway.reorders || !leeway.guesses || in[0].stage().dtype != DType::kFloat32 ||
      in[0].dtype() != DType::kFloat32 || in[0].elements() == 0 || conv.kernel() != Shape{3, 3} ||
      !std::ranges::all_of(sliding, is_dense) || w.size(0) % kCubeLanes != 0 ||
      w.size(1) % kCubeLanes != 0 ||
      !IsLessWork(sliding, *tiling, static_cast<double>(w.size(1)),
                  static_cast<double>(w.size(0)))) {
    return std::nullopt;
  }
  const std::string all = "pnhwMmCc";
  const Value images = Arrange(TransformedImages(in[0], sliding, *tiling), "pnhwCc", all);
  const Value filters = Arrange(TransformedFilters(w, *tiling), "pMCcm", all);
  if (!in.ok()) return std::nullopt;
  dsl::Product product(images, filters, *BroadcastShapes(images.shape(), filters.shape()),
                       AxisRange(all.size() - 2, all.size()));
  product.DoNotKeepRight();
  const Value y = Interpolated(std::move(product).Sum(), *tiling);
  return Slice(Slice(y, 2, 0, sliding[0].output), 3, 0, sliding[1].output);
}

}  // namespace opkiln

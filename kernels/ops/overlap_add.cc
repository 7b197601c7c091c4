#include "kernels/ops/overlap_add.h"

#include <utility>
#include <vector>

#include "kernels/ops/families.h"

namespace opkiln {
namespace {

// How many taps a pixel gets along the axis.
int64_t OverlapOf(const Slide& slide) { return CeilDiv(slide.kernel, slide.stride); }
// How many strides reach the image's end.
int64_t StridesOf(const Slide& slide) { return CeilDiv(slide.before + slide.size, slide.stride); }

// Whole strides of taps, and all the places that some view reads.
dsl::Borders BordersOfWindows(const Sliding& sliding) {
  const size_t axes = sliding.size();
  dsl::Borders borders{Shape(1 + 2 * axes), Shape(1 + 2 * axes)};
  for (size_t i = 0; i < axes; ++i) {
    const Slide& slide = sliding[i];
    borders.after[1 + i] = OverlapOf(slide) * slide.stride - slide.kernel;
    borders.before[1 + axes + i] = (OverlapOf(slide) - 1) * slide.dilation;
    borders.after[1 + axes + i] = std::max<int64_t>(StridesOf(slide) - slide.output, 0);
  }
  return borders;
}

bool SuitsOverlapAdd(const Sliding& sliding, Value windows, const dsl::Borders& borders) {
  constexpr double kMostViews = 64;
  constexpr double kMostGrowth = 4;
  double views = 1;
  auto pixels = static_cast<double>(windows.size(0));
  for (const Slide& slide : sliding) {
    if (slide.stride > 1 && slide.dilation > 1) return false;
    views *= static_cast<double>(OverlapOf(slide));
    pixels *= static_cast<double>(slide.size);
  }
  double padded = 1;
  for (size_t i = 0; i < windows.rank(); ++i)
    padded *= static_cast<double>(borders.before[i] + windows.size(i) + borders.after[i]);
  const auto given = static_cast<double>(windows.elements());
  return given > 0 && pixels > 0 && views <= kMostViews && padded <= kMostGrowth * (given + pixels);
}

}  // namespace

std::optional<Value> OverlapAdd(const Sliding& sliding, Value windows) {
  const size_t axes = sliding.size();
  const dsl::Borders borders = BordersOfWindows(sliding);
  if (!SuitsOverlapAdd(sliding, windows, borders)) return std::nullopt;
  const Value zero = windows.builder().Fill(int64_t{0}, windows.dtype());
  std::vector<Value> views{PadWith(windows, borders, zero)};
  Shape order{0};
  Shape whole{windows.size(0)};
  for (size_t i = 0; i < axes; ++i) {
    const Slide& slide = sliding[i];
    for (const Value view : std::exchange(views, {})) {
      for (int64_t j = 0; j < OverlapOf(slide); ++j) {
        const Value taps = Slice(view, 1 + i, j * slide.stride, slide.stride);
        const int64_t first = borders.before[1 + axes + i] - j * slide.dilation;
        views.push_back(Slice(taps, 1 + axes + i, first, StridesOf(slide)));
      }
    }
    order.insert(order.end(), {static_cast<int64_t>(1 + axes + i), static_cast<int64_t>(1 + i)});
    whole.push_back(StridesOf(slide) * slide.stride);
  }
  Value sum = zero;
  for (const Value view : views) sum = sum + view;
  Value images = Reshape(Transpose(sum, order), whole);
  for (size_t i = 0; i < axes; ++i)
    images = Slice(images, 1 + i, sliding[i].before, sliding[i].size);
  return images;
}

}  // namespace opkiln

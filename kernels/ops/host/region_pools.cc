#include "kernels/ops/host/region_pools.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

#include "kernels/ops/host/host_arrays.h"
#include "kernels/ops/requirements.h"

namespace opkiln {
namespace {

// With this, the samples along a side can be counted in an int.
constexpr int64_t kFarthestCorner = 1 << 29;

// The images with their channels last, so that the innermost loop runs over neighbours.
template <typename T>
class FeatureMaps {
 public:
  FeatureMaps(HostArguments& in, const RunTensor& maps)
      : pacer_(in),
        shape_(maps.desc.shape),
        data_(reinterpret_cast<const T*>(maps.contents.data())) {}

  int64_t height() const { return shape_[1]; }
  int64_t width() const { return shape_[2]; }
  const T* Pixel(int64_t image, int64_t y, int64_t x) const {
    return data_ + ((image * height() + y) * width() + x) * shape_[3];
  }

  // All work goes through here, which gives it checkpoints.
  template <typename Update>
  absl::Status ForChannels(Update update) {
    return pacer_.For(shape_[3], update);
  }

 private:
  Pacer pacer_;
  const Shape shape_;
  const T* data_;
};

// One of the `bins` equal parts of a region's side, which runs from `start` to `end` in pixels.
template <typename T>
struct BinSide {
  T start;
  T end;
  T bins;
  T number;
};

template <typename T>
T GreaterOrNaN(T a, T b) {
  return a > b || std::isnan(a) ? a : b;
}

// The greatest pixel of a bin, after the region's corners are rounded to pixels.
struct GreatestOfBin {
  template <typename T>
  static std::pair<int64_t, int64_t> PixelsOf(const BinSide<T>& side, int64_t size) {
    const T start = std::round(side.start);
    const T length = std::max<T>(std::round(side.end) - start + 1, 1) / side.bins;
    const auto inside = [&](T offset) {
      return std::clamp<int64_t>(static_cast<int64_t>(start) + static_cast<int64_t>(offset), 0,
                                 size);
    };
    return {inside(std::floor(side.number * length)),
            inside(std::ceil((side.number + 1) * length))};
  }

  template <typename T>
  absl::Status operator()(FeatureMaps<T>& maps, int64_t image, const BinSide<T>& rows,
                          const BinSide<T>& columns, T* bin) const {
    const auto [top, bottom] = PixelsOf(rows, maps.height());
    const auto [left, right] = PixelsOf(columns, maps.width());
    const bool is_empty = top >= bottom || left >= right;
    RETURN_IF_ERROR(maps.ForChannels([&](int64_t c) { bin[c] = is_empty ? 0 : -INFINITY; }));
    for (int64_t y = top; y < bottom && !is_empty; ++y) {
      for (int64_t x = left; x < right; ++x) {
        const T* pixel = maps.Pixel(image, y, x);
        RETURN_IF_ERROR(
            maps.ForChannels([&](int64_t c) { bin[c] = GreaterOrNaN(pixel[c], bin[c]); }));
      }
    }
    return absl::OkStatus();
  }
};

// Evenly spaced places along a bin's side. Those over a pixel from the image count as 0 and are not
// visited, so a vast region costs no more than one that covers the image.
class BinSamples {
 public:
  // The pixels on either side of a place, and the weight of the second.
  struct Between {
    int64_t low;
    int64_t high;
    double fraction;
  };

  template <typename T>
  BinSamples(const BinSide<T>& side, int64_t size, bool is_half_pixel, int ratio) : size_(size) {
    const T shift = is_half_pixel ? 0.5 : 0;
    const T extent = (side.end - shift) - (side.start - shift);
    const T length = (is_half_pixel ? extent : std::max<T>(extent, 1)) / side.bins;
    count_ = ratio > 0 ? ratio : static_cast<int>(std::max<T>(std::ceil(length), 0));
    step_ = std::abs(double{length}) / std::max(count_, 1);
    origin_ = side.start - shift + double{length} * (length < 0 ? side.number + 1 : side.number);
    const auto all = std::views::iota(0, size > 0 ? count_ : 0);
    const auto leading = [&](auto holds) {
      return static_cast<int>(std::ranges::partition_point(all, holds) - all.begin());
    };
    begin_ = leading([&](int i) { return Place(i) < -1; });
    end_ = leading([&](int i) { return Place(i) <= static_cast<double>(size); });
  }

  int count() const { return count_; }
  auto inside() const { return std::views::iota(begin_, end_); }
  bool is_all_inside() const { return count_ > 0 && end_ - begin_ == count_; }

  Between operator[](int i) const {
    const double place = std::clamp(Place(i), 0.0, static_cast<double>(size_ - 1));
    const auto low = static_cast<int64_t>(place);
    return {low, std::min(low + 1, size_ - 1), place - static_cast<double>(low)};
  }

 private:
  double Place(int i) const { return origin_ + (i + 0.5) * step_; }

  int64_t size_;
  int count_;
  double step_;
  double origin_;
  int begin_;
  int end_;
};

// The mean of a bin's bilinear samples. ONNX's maximum is that of their weighted corners.
struct SamplesOfBin {
  bool takes_max;
  bool is_half_pixel;
  int ratio;

  template <typename T>
  absl::Status operator()(FeatureMaps<T>& maps, int64_t image, const BinSide<T>& rows,
                          const BinSide<T>& columns, T* bin) const {
    const BinSamples ys(rows, maps.height(), is_half_pixel, ratio);
    const BinSamples xs(columns, maps.width(), is_half_pixel, ratio);
    const T start = takes_max && ys.is_all_inside() && xs.is_all_inside() ? -INFINITY : 0;
    RETURN_IF_ERROR(maps.ForChannels([&](int64_t c) { bin[c] = start; }));
    if (xs.inside().empty()) return absl::OkStatus();
    const double share = takes_max ? 1 : 1.0 / ys.count() / xs.count();
    for (int i : ys.inside()) {
      for (int j : xs.inside()) RETURN_IF_ERROR(AddSample(maps, image, ys[i], xs[j], share, bin));
    }
    return absl::OkStatus();
  }

  template <typename T>
  absl::Status AddSample(FeatureMaps<T>& maps, int64_t image, BinSamples::Between y,
                         BinSamples::Between x, double share, T* bin) const {
    const auto corner = [&](bool is_lower, bool is_right) {
      const T* pixel = maps.Pixel(image, is_lower ? y.high : y.low, is_right ? x.high : x.low);
      const auto weight = static_cast<T>(share * (is_lower ? y.fraction : 1 - y.fraction) *
                                         (is_right ? x.fraction : 1 - x.fraction));
      return [pixel, weight](int64_t c) { return weight * pixel[c]; };
    };
    const std::array at{corner(false, false), corner(false, true), corner(true, false),
                        corner(true, true)};
    if (!takes_max) {
      return maps.ForChannels(
          [&](int64_t c) { bin[c] += at[0](c) + at[1](c) + at[2](c) + at[3](c); });
    }
    return maps.ForChannels([&](int64_t c) {
      for (const auto& each : at) bin[c] = GreaterOrNaN(each(c), bin[c]);
    });
  }
};

// A region's last four numbers are its corners. Its image is in input 2, or else comes first.
template <typename T, typename PoolBin>
absl::Status PoolEachRegion(HostArguments& in, FeatureMaps<T> maps, const PoolBin& pool,
                            const RunTensor& result) {
  const RunTensor& rois = in[1];
  const Shape& shape = result.desc.shape;
  const int64_t numbers = rois.desc.shape[1];
  const int64_t bins = shape[3] > 0 ? shape[1] * shape[2] : 0;
  T* bin = reinterpret_cast<T*>(result.contents.data());
  for (int64_t region = 0; region < shape[0]; ++region) {
    RETURN_IF_ERROR(in.Checkpoint());
    const Number given = in.Has(2) ? in[2].NumberAt(region) : rois.NumberAt(region * numbers);
    const double image = ToDouble(given);
    const bool exists = image >= 0 && image < static_cast<double>(in[0].desc.shape[0]);
    if (!exists) {
      return InvalidArgument("region ", region, " is of image ", ToString(given), ", but X is ",
                             ToString(in[0].desc));
    }
    std::array<T, 4> corners{};
    for (int i = 0; i < 4; ++i) {
      corners[i] = static_cast<T>(ToDouble(rois.NumberAt((region + 1) * numbers - 4 + i))) *
                   static_cast<T>(in.Float("spatial_scale"));
      if (std::abs(corners[i]) <= kFarthestCorner) continue;
      return InvalidArgument("region ", region, " has a corner at ", corners[i],
                             ", but must lie within ", kFarthestCorner, " pixels of the origin");
    }
    const auto side = [&](int corner, int64_t count, int64_t number) {
      return BinSide<T>{corners[corner], corners[corner + 2], static_cast<T>(count),
                        static_cast<T>(number)};
    };
    for (int64_t i = 0; i < bins; ++i, bin += shape[3]) {
      RETURN_IF_ERROR(pool(maps, static_cast<int64_t>(image), side(1, shape[1], i / shape[2]),
                           side(0, shape[2], i % shape[2]), bin));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<RunTensor> TransposedAs(HostArguments& in, const RunTensor& x,
                                       const std::vector<int64_t>& order, DType dtype) {
  ASSIGN_OR_RETURN(RunTensor turned, CallForOne(in, "Transpose", {x}, {{"perm", order}}));
  return CastTensor(in, std::move(turned), dtype);
}

Shape BinsOf(const NodeAttributes& node) {
  if (!node.Given("output_height")) return node.Ints("pooled_shape");
  return {node.Int("output_height"), node.Int("output_width")};
}

// Without `images`, each region names its own.
absl::StatusOr<int64_t> CountRegions(const TensorDesc& x, const TensorDesc& rois,
                                     const TensorDesc* images, const Shape& bins) {
  if (x.shape.size() != 4) return InvalidArgument("X is ", ToString(x), ", but needs 4 axes");
  RETURN_IF_ERROR(CheckChannelsFirst(x));
  if (bins.size() != 2 || std::ranges::min(bins) < 1) {
    return InvalidArgument("the pooled shape is ", ToString(bins),
                           ", but must be a height and a width of at least 1");
  }
  const int64_t regions = rois.shape.empty() ? 1 : rois.shape[0];
  RETURN_IF_ERROR(CheckShape("rois", rois, {regions, images != nullptr ? 4 : 5}));
  if (images != nullptr) RETURN_IF_ERROR(CheckShape("batch_indices", *images, {regions}));
  return regions;
}

Descriptions DescribePooledRegions(const DescribedArguments& in) {
  const Shape bins = BinsOf(in);
  ASSIGN_OR_RETURN(const int64_t regions,
                   CountRegions(in[0], in[1], in.Has(2) ? &in[2] : nullptr, bins));
  return std::vector{TensorDesc{in[0].dtype, {regions, in[0].shape[1], bins[0], bins[1]}}};
}

template <typename PoolBin>
absl::StatusOr<RunValues> PoolRegions(HostArguments& in, const PoolBin& pool) {
  const TensorDesc& x = in[0].desc;
  const Shape bins = BinsOf(in);
  ASSIGN_OR_RETURN(const int64_t regions,
                   CountRegions(x, in[1].desc, in.Has(2) ? &in[2].desc : nullptr, bins));
  const DType real = dsl::Working(x.dtype);
  ASSIGN_OR_RETURN(const RunTensor pooled,
                   in.Allocate({real, {regions, bins[0], bins[1], x.shape[1]}}));
  ASSIGN_OR_RETURN(const RunTensor maps, TransposedAs(in, in[0], {0, 2, 3, 1}, real));
  RETURN_IF_ERROR(real == DType::kFloat32
                      ? PoolEachRegion(in, FeatureMaps<float>(in, maps), pool, pooled)
                      : PoolEachRegion(in, FeatureMaps<double>(in, maps), pool, pooled));
  ASSIGN_OR_RETURN(RunTensor y, TransposedAs(in, pooled, {0, 3, 1, 2}, x.dtype));
  y.desc.format = x.format;
  return RunValues{std::move(y)};
}

absl::StatusOr<RunValues> RoiAlign(HostArguments& in) {
  const int64_t ratio = in.Int("sampling_ratio");
  if (ratio < 0 || ratio > INT32_MAX) {
    return InvalidArgument("sampling_ratio is ", ratio, ", but must be from 0 to ", INT32_MAX);
  }
  return PoolRegions(in, SamplesOfBin{in.String("mode") == "max",
                                      in.String("coordinate_transformation_mode") == "half_pixel",
                                      static_cast<int>(ratio)});
}

absl::StatusOr<RunValues> MaxRoiPool(HostArguments& in) { return PoolRegions(in, GreatestOfBin()); }

}  // namespace

Operator RoiAlignOperator() {
  return HostOperator(
      "RoiAlign",
      "Cuts each region [x1, y1, x2, y2] into bins, and pools bilinear samples of each. Corners "
      "must be finite and within 2^29 pixels. As in ONNX, max is over a sample's weighted corners.",
      {{"X", kFloats}, {"rois", kFloats}, {"batch_indices", kIntegers}}, {"Y"},
      {Choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}),
       Choice("mode", {"avg", "max"}),
       {"output_height", AttributeType::kInt, 1},
       {"output_width", AttributeType::kInt, 1},
       {"sampling_ratio", AttributeType::kInt, 0},
       {"spatial_scale", AttributeType::kFloat, 1.0}},
      RoiAlign, DescribePooledRegions);
}

Operator MaxRoiPoolOperator() {
  return HostOperator(
      "MaxRoiPool",
      "Cuts each region [image, x1, y1, x2, y2] into bins, and takes their greatest. Corners must "
      "be finite and within 2^29 pixels.",
      {{"X", kFloats}, {"rois", kFloats}}, {"Y"},
      {{"pooled_shape", AttributeType::kIntList}, {"spatial_scale", AttributeType::kFloat, 1.0}},
      MaxRoiPool, DescribePooledRegions);
}

}  // namespace opkiln

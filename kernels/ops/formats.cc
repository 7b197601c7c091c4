#include "kernels/dsl/formats.h"

#include "kernels/ops/families.h"
#include "kernels/tensor/layout.h"

namespace opkiln {
namespace {

// The value, or after refusing the node, a placeholder.
template <typename T>
T Checked(const Arguments& in, absl::string_view context, absl::StatusOr<T> result) {
  if (!result.ok()) in.builder().status.Update(WithContext(context, result.status()));
  return std::move(result).value_or(T());
}

// The first input's description. An ND one is taken to be in `format`.
TensorDesc Labelled(const Arguments& in, Format format) {
  TensorDesc desc = in.Desc(0);
  if (desc.format == Format::kNd) desc.format = format;
  in.builder().status.Update(Validate(desc));
  return desc;
}

Results Converted(const Arguments& in, Value x, const TensorDesc& from, Format format) {
  if (!in.ok()) return {};
  const TensorDesc to = Checked(in, ToString(from), InFormat(from, format));
  return in.ok() ? Results{{Relayout(x, from, to), to}} : Results();
}

Results TransData(const Arguments& in) {
  const auto format = [&](absl::string_view name) {
    return Checked(in, name, ParseFormat(in.String(name)));
  };
  const Format source = in.Given("src_format") ? format("src_format") : in.Desc(0).format;
  const TensorDesc from = Labelled(in, source);
  in.Require(from.format == source, "src_format is ", Name(source), ", but the input is ",
             ToString(from));
  return Converted(in, in[0], from, format("dst_format"));
}

Value CropImage(const Arguments& in, Value image) {
  if (!in.Given("crop")) return image;
  const Shape crop = in.Ints("crop");
  const auto fits = [&](size_t i) {
    return crop[i] >= 0 && crop[i + 2] >= 0 && crop[i + 2] <= image.size(i + 1) - crop[i];
  };
  if (!in.Require(crop.size() == 4 && fits(0) && fits(1), "crop is ", ToString(crop),
                  ", but must be [top, left, height, width] inside ", image.size(1), " x ",
                  image.size(2))) {
    return image;
  }
  return Slice(Slice(image, 1, crop[0], crop[2]), 2, crop[1], crop[3]);
}

Results Aipp(const Arguments& in) {
  const TensorDesc from = Labelled(in, Format::kNhwc);
  if (!in.ok()) return {};
  const TensorDesc nhwc = Checked(in, ToString(from), InFormat(from, Format::kNhwc));
  if (!in.ok() || !in.Require(nhwc.shape.back() == 3, "the images are ", ToString(from),
                              ", but need 3 channels"))
    return {};
  const auto for_channels = [&](absl::string_view name) {
    const std::vector<double>& values = in.Floats(name);
    in.Require(values.size() == 1 || values.size() == 3, name, " needs 1 or 3 values, not ",
               values.size());
    return in.builder().Constant(Float32List(values));
  };
  const Value cropped = CropImage(in, Relayout(in[0], from, nhwc));
  const Value pixels = Cast(in.Bool("swap_rb") ? Flip(cropped, 3) : cropped, DType::kFloat32);
  const Value y =
      Cast((pixels - for_channels("mean") - for_channels("min")) * for_channels("var_reci"),
           DType::kFloat16);
  return Converted(in, y, {DType::kFloat16, y.shape(), Format::kNhwc}, Format::kNc1hwc0);
}

}  // namespace

std::vector<Operator> FormatOperators() {
  return {
      {.name = "TransData",
       .summary = "The same tensor in another format. src_format names the axes of an ND input.",
       .inputs = {{"src", kAllDTypes}},
       .outputs = {"dst"},
       .attributes = {{"dst_format", AttributeType::kString},
                      Optional("src_format", AttributeType::kString)},
       .define = TransData,
       .layouts = Layouts::kOwn},
      {.name = "Aipp",
       .summary = "NHWC RGB images, cropped, as (x - mean - min) * var_reci in float16 NC1HWC0.",
       .inputs = {{"images", {DType::kUint8}}},
       .outputs = {"features"},
       .attributes = {{"swap_rb", AttributeType::kBool, 0},
                      Optional("crop", AttributeType::kIntList),
                      {"mean", AttributeType::kFloatList, std::vector{0.0}},
                      {"min", AttributeType::kFloatList, std::vector{0.0}},
                      {"var_reci", AttributeType::kFloatList, std::vector{1.0}}},
       .define = Aipp,
       .layouts = Layouts::kOwn},
  };
}

}  // namespace opkiln

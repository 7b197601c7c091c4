// How opkiln calls an operator's host code. `opkiln plugin build --host` includes this after it.
#pragma once

#include <exception>

#include "op_def.h"
#include "platform.h"
#include "tiling_data.h"

namespace opkiln_ascendc {

// Host code that registers nothing has its functions found by their usual names.
namespace by_name {

using namespace ::ge;
using namespace ::optiling;

template <typename Context = gert::TilingContext>
TilingFunction Tiling() {
  if constexpr (requires(Context* context) { TilingFunc(context); }) {
    return [](Context* context) -> ge::graphStatus { return TilingFunc(context); };
  }
  return nullptr;
}

template <typename Context = gert::InferShapeContext>
ShapeFunction Shapes() {
  if constexpr (requires(Context* context) { InferShape(context); }) {
    return [](Context* context) -> ge::graphStatus { return InferShape(context); };
  }
  return nullptr;
}

}  // namespace by_name

inline TilingFunction FindTiling() {
  return tiling_function != nullptr ? tiling_function : by_name::Tiling();
}

inline gert::Tensor TensorOf(const TilingCall::Tensor& given) {
  const auto shape = [](const TilingCall::Shape& some) {
    return gert::Shape(
        std::vector<int64_t>(some.sizes, some.sizes + std::max<int64_t>(some.rank, 0)));
  };
  const auto format = [](const std::string& name) {
    constexpr std::pair<const char*, ge::Format> kFormats[] = {
        {"NCHW", ge::FORMAT_NCHW},
        {"NHWC", ge::FORMAT_NHWC},
        {"NC1HWC0", ge::FORMAT_NC1HWC0},
        {"FRACTAL_Z", ge::FORMAT_FRACTAL_Z},
        {"FRACTAL_NZ", ge::FORMAT_FRACTAL_NZ}};
    for (const auto& [known, number] : kFormats) {
      if (name == known) return number;
    }
    return ge::FORMAT_ND;
  };
  return {shape(given.shape), shape(given.original_shape),
          FindDType(&DTypeRow::name, std::string_view(given.dtype)).dtype, format(given.format),
          format(given.original_format)};
}

// Gives each output that has no shape yet the one from InferShape.
inline void InferShapes(TilingCall& call, std::vector<gert::Tensor>& tensors) {
  const auto is_open = [&](size_t tensor) { return call.tensors[tensor].shape.rank < 0; };
  std::vector<size_t> open;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (is_open(i)) open.push_back(i);
  }
  if (open.empty()) return;
  const ShapeFunction infer = shape_function != nullptr ? shape_function : by_name::Shapes();
  if (infer == nullptr)
    throw HostFailure{"it has no InferShape, so OP.json must give each output's shape"};
  std::vector<gert::Tensor> inferred = tensors;
  gert::InferShapeContext context(call, inferred);
  call.is_refused = infer(&context) != ge::GRAPH_SUCCESS;
  if (call.is_refused) throw HostFailure{"its InferShape does not return GRAPH_SUCCESS"};
  for (const size_t i : open) {
    const gert::Shape& shape = tensors[i].stored = tensors[i].original = inferred[i].stored;
    if (shape.GetDimNum() > TilingCall::kMostAxes) throw HostFailure{"a shape has too many axes"};
    call.tensors[i].shape.rank = shape.GetDimNum();
    std::ranges::copy(shape.GetDims(), call.tensors[i].shape.sizes);
  }
}

inline const char* Tile(TilingCall* call) try {
  platform = &call->platform;
  std::vector<gert::Tensor> tensors;
  for (int i = 0; i < call->input_count + call->output_count; ++i)
    tensors.push_back(TensorOf(call->tensors[i]));
  InferShapes(*call, tensors);
  gert::TilingContext context(*call, tensors);
  call->is_refused = FindTiling()(&context) != ge::GRAPH_SUCCESS;
  if (call->is_refused) return "its TilingFunc does not return GRAPH_SUCCESS";
  call->workspace_bytes = *context.GetWorkspaceSizes(1);
  return nullptr;
} catch (const HostFailure& failure) {
  return failure.message;
} catch (const std::exception& error) {
  static const std::string message = std::string("it throws: ") + error.what();
  return message.c_str();
}

// GET_TILING_DATA reads the first registered struct that is no part of another, or else the last.
inline const char* DeclareTiling() {
  const auto outer = std::ranges::find_if(registered_tilings, [](const std::string& some) {
    return std::ranges::count(nested_tilings, some) == 0;
  });
  const std::string& name = outer != registered_tilings.end() ? *outer : last_tiling;
  static const std::string text =
      tiling_declarations + (name.empty() ? "" : "using OpkilnTilingData = " + name + ";");
  return text.c_str();
}

}  // namespace opkiln_ascendc

extern "C" __attribute__((visibility("default")))
const opkiln_ascendc::HostCode opkiln_host_code = {
    [] { return opkiln_ascendc::operator_description.c_str(); }, opkiln_ascendc::DeclareTiling,
    [] { return opkiln_ascendc::FindTiling() != nullptr; }, opkiln_ascendc::Tile};

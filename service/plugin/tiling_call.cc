#include "service/plugin/tiling_call.h"

#include <algorithm>
#include <memory>

#include "kernels/sim/ascendc/include/opkiln_ascendc/tiling_abi.h"
#include "kernels/tensor/kernel_report.h"
#include "kernels/tensor/layout.h"
#include "kernels/tensor/status.h"
#include "service/plugin/supervisor.h"

namespace opkiln::plugin {
namespace {

using opkiln_ascendc::TilingCall;

static_assert(kMostArguments <= TilingCall::kMostTensors &&
              kMostArguments <= TilingCall::kMostAttributes);

// The call starts as zeros, so the text ends.
void CopyText(absl::string_view text, absl::Span<char> to) { text.copy(to.data(), to.size() - 1); }

absl::Status Describe(const Shape& shape, TilingCall::Shape& to) {
  if (shape.size() > TilingCall::kMostAxes)
    return InvalidArgument("a shape has over ", TilingCall::kMostAxes, " axes");
  to.rank = std::ssize(shape);
  std::ranges::copy(shape, to.sizes);
  return absl::OkStatus();
}

absl::Status Describe(const TensorDesc& desc, TilingCall::Tensor& to) {
  const TensorDesc original = Original(desc);
  CopyText(Name(desc.dtype), absl::MakeSpan(to.dtype));
  CopyText(Name(desc.format), absl::MakeSpan(to.format));
  CopyText(Name(original.format), absl::MakeSpan(to.original_format));
  RETURN_IF_ERROR(Describe(desc.shape, to.shape));
  return Describe(original.shape, to.original_shape);
}

absl::Status Describe(const Attribute& attribute, TilingCall::Attribute& to) {
  const auto copy = [&](const auto& items, auto& room) {
    if (items.size() >= std::size(room))
      return InvalidArgument("it is longer than ", std::size(room) - 1);
    to.count = std::ssize(items);
    std::ranges::copy(items, room);
    return absl::OkStatus();
  };
  if (const auto* text = std::get_if<std::string>(&attribute)) return copy(*text, to.text);
  if (const auto* real = std::get_if<double>(&attribute)) return copy(std::array{*real}, to.floats);
  if (const auto* whole = std::get_if<int64_t>(&attribute))
    return copy(std::array{*whole}, to.integers);
  to.is_list = true;
  if (const auto* reals = std::get_if<std::vector<double>>(&attribute))
    return copy(*reals, to.floats);
  return copy(std::get<std::vector<int64_t>>(attribute), to.integers);
}

absl::Status Describe(const Spec& spec, const Binding& binding, const std::vector<bool>& is_open,
                      TilingCall& call) {
  const Soc& soc = *binding.soc;
  call.blocks = -1;
  CopyText(spec.name, absl::MakeSpan(call.name));
  call.platform = {
      {},           soc.core.is_split, soc.cube_cores, soc.vector_cores, soc.unified_buffer_bytes,
      soc.l1_bytes, kL0Bytes,          soc.l0c_bytes,  soc.memory_bytes};
  CopyText(soc.name, absl::MakeSpan(call.platform.soc));
  for (const std::optional<TensorDesc>& input : binding.inputs) {
    if (input) RETURN_IF_ERROR(Describe(*input, call.tensors[call.input_count]));
    ++call.input_count;
  }
  for (const TensorDesc& output : binding.outputs) {
    TilingCall::Tensor& tensor = call.tensors[call.input_count + call.output_count];
    RETURN_IF_ERROR(Describe(output, tensor));
    if (is_open[call.output_count++]) tensor.shape.rank = -1;
  }
  for (const Attribute& attribute : binding.attributes) {
    const int index = call.attribute_count++;
    RETURN_IF_ERROR(WithContext("attribute " + spec.attributes[index].name,
                                Describe(attribute, call.attributes[index])));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RunHostCode(const Spec& spec, Binding& binding, const std::vector<bool>& is_open,
                         const WorkerPool& workers, Duration timeout,
                         absl::FunctionRef<bool()> is_cancelled) {
  const auto call = std::make_unique<TilingCall>();
  RETURN_IF_ERROR(Describe(spec, binding, is_open, *call));
  Supervisor supervisor("it");
  const uint32_t region = supervisor.AddRegion("", DType::kUint8, sizeof(TilingCall),
                                               sim::DeviceTensor::Role::kScratch, true);
  RETURN_IF_ERROR(supervisor.Open());
  RETURN_IF_ERROR(supervisor.Write(region, call.get()));
  const absl::StatusOr<sim::Profile> profile = supervisor.Run(workers, timeout, is_cancelled);
  RETURN_IF_ERROR(supervisor.Read(region, call.get()));
  if (!profile.ok() && call->is_refused != 0) {
    return WithKernelReport(InvalidArgument(profile.status().message()),
                            KernelReportOf(profile.status()));
  }
  RETURN_IF_ERROR(profile.status());
  if (call->tiling_bytes > TilingCall::kMostTilingBytes) {
    return InvalidArgument("its tiling data has ", call->tiling_bytes, " bytes, and the most is ",
                           TilingCall::kMostTilingBytes);
  }
  for (size_t i = 0; i < binding.outputs.size(); ++i) {
    const TilingCall::Shape& shape = call->tensors[binding.inputs.size() + i].shape;
    if (is_open[i])
      binding.outputs[i].shape.assign(
          shape.sizes, shape.sizes + std::clamp<int64_t>(shape.rank, 0, TilingCall::kMostAxes));
  }
  binding.blocks = call->blocks;
  binding.tiling_key = call->tiling_key;
  binding.workspace_bytes = static_cast<int64_t>(call->workspace_bytes);
  binding.tiling.assign(call->tiling, call->tiling + call->tiling_bytes);
  binding.printed = profile->printed;
  return absl::OkStatus();
}

}  // namespace opkiln::plugin

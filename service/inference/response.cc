#include "service/inference/response.h"

#include "absl/strings/str_join.h"
#include "kernels/tensor/layout.h"
#include "service/inference/model.h"

namespace opkiln {
namespace {

using inference::ModelInferResponse;

void Describe(const TensorDesc& desc, ModelInferResponse::InferOutputTensor& output) {
  output.set_datatype(DatatypeName(desc.dtype));
  output.mutable_shape()->Assign(desc.shape.begin(), desc.shape.end());
  if (desc.format == Format::kNd) return;
  const TensorDesc original = Original(desc);
  auto& parameters = *output.mutable_parameters();
  parameters["format"].set_string_param(std::string(Name(desc.format)));
  parameters["ori_format"].set_string_param(std::string(Name(original.format)));
  parameters["ori_shape"].set_string_param(ToString(original.shape));
}

// Parameters hold no lists, so each pipe has one of its own.
void Describe(const sim::Profile& profile, ModelInferResponse& response) {
  auto& parameters = *response.mutable_parameters();
  parameters["cycles"].set_int64_param(profile.cycles);
  parameters["cores"].set_int64_param(profile.cores);
  parameters["buffer_peak_bytes"].set_int64_param(profile.buffer_peak_bytes);
  parameters["buffer_capacity_bytes"].set_int64_param(profile.buffer_capacity_bytes);
  parameters["limiting_pipe"].set_string_param(std::string(Name(profile.limiting_pipe)));
  for (sim::Pipe pipe : sim::kPipes) {
    parameters["busy_cycles." + std::string(Name(pipe))].set_int64_param(profile.busy(pipe));
  }
  parameters["scalar_fallbacks"].set_string_param(absl::StrJoin(profile.scalar_fallbacks, "; "));
  parameters["bytes_read"].set_int64_param(profile.bytes_read);
  parameters["bytes_written"].set_int64_param(profile.bytes_written);
  if (!profile.warnings.empty())
    parameters["warnings"].set_string_param(absl::StrJoin(profile.warnings, "\n"));
  if (!profile.printed.empty()) parameters["printed"].set_string_param(profile.printed);
  if (!profile.trace.empty()) parameters["trace"].set_string_param(profile.trace);
}

}  // namespace

InferResult EncodeInference(Call& call, const InferEcho& echo) {
  InferResult result;
  ModelInferResponse& response = result.response;
  response.set_model_name(echo.model);
  response.set_model_version(absl::StrCat(echo.version));
  response.set_id(echo.id);
  if (!call.status().ok()) return result;
  auto& parameters = *response.mutable_parameters();
  parameters["cache"].set_string_param(std::string(Name(call.stats().cache)));
  parameters["device"].set_string_param(call.stats().device->name());
  if (echo.graph) parameters["graph"].set_string_param(echo.graph->hash);
  if (const auto& profile = call.stats().profile) Describe(*profile, response);
  const std::vector<Buffer> contents = call.TakeWholeOutputs();
  for (size_t i = 0; i < (echo.outputs.empty() ? contents.size() : echo.outputs.size()); ++i) {
    const size_t position = echo.outputs.empty() ? call.PositionOfOutput(i) : echo.outputs[i];
    auto& output = *response.add_outputs();
    output.set_name(echo.graph ? echo.graph->outputs[position].name
                               : OutputName(*echo.op, position));
    // A graph gives only the outputs that were asked for.
    const size_t given = echo.graph ? i : position;
    Describe(call.outputs()[given].desc, output);
    result.contents.push_back(contents[given]);
  }
  return result;
}

}  // namespace opkiln

#include "service/plugin/kernel_call.h"

#include <algorithm>

#include "kernels/tensor/kernel_report.h"
#include "kernels/tensor/status.h"
#include "service/plugin/supervisor.h"

namespace opkiln::plugin {
namespace {

using Role = sim::DeviceTensor::Role;

size_t IndexOfInput(const Spec& spec, const std::string& name) {
  return std::ranges::find(spec.inputs, name, &Spec::Tensor::name) - spec.inputs.begin();
}

// An input's region has the input's own index.
void AddRegions(const KernelCall& call, Supervisor& supervisor) {
  const auto& [spec, binding, inputs, outputs, trace] = call;
  Job& job = supervisor.job();
  const auto add = [&](uint32_t region) { job.region_of[job.address_count++] = region; };
  for (size_t i = 0; i < spec.inputs.size(); ++i) {
    const TensorDesc desc = binding.inputs[i].value_or(TensorDesc{DType::kUint8, {0}});
    const uint32_t region = supervisor.AddRegion("input " + spec.inputs[i].name, desc.dtype,
                                                 desc.bytes(), Role::kInput, true);
    add(binding.inputs[i] ? region : Job::kNoRegion);
  }
  for (size_t i = 0; i < spec.outputs.size(); ++i) {
    const TensorDesc& desc = binding.outputs[i];
    const Spec::Tensor& output = spec.outputs[i];
    if (output.in_place.empty()) {
      add(supervisor.AddRegion("output " + output.name, desc.dtype, desc.bytes(), Role::kOutput,
                               !output.initial.empty()));
    } else {
      add(IndexOfInput(spec, output.in_place));
      job.regions[IndexOfInput(spec, output.in_place)].role = Role::kOutput;
    }
  }
  add(supervisor.AddRegion("the workspace", DType::kUint8, binding.workspace_bytes, Role::kScratch,
                           false));
  const bool is_forgotten = spec.has_host_code && binding.tiling.empty();
  add(supervisor.AddRegion(
      is_forgotten ? "the tiling data (the host code calls no SetDataSize)" : "the tiling data",
      DType::kUint8, std::ssize(binding.tiling), Role::kInput, true));
}

absl::Status FillRegions(const KernelCall& call, Supervisor& supervisor) {
  const Job& job = supervisor.job();
  const size_t inputs = call.spec.inputs.size();
  for (size_t i = 0; i < call.inputs.size(); ++i)
    RETURN_IF_ERROR(supervisor.Write(i, call.inputs[i].data()));
  for (size_t i = 0; i < call.spec.outputs.size(); ++i) {
    const Spec::Tensor& output = call.spec.outputs[i];
    if (output.initial.empty() || output.initial == kZeros || !output.in_place.empty()) continue;
    RETURN_IF_ERROR(supervisor.Write(job.region_of[inputs + i],
                                     call.inputs[IndexOfInput(call.spec, output.initial)].data()));
  }
  return supervisor.Write(job.region_count - 1, call.binding.tiling.data());
}

}  // namespace

absl::StatusOr<sim::Profile> RunKernel(const KernelCall& call, const WorkerPool& workers,
                                       Duration timeout, absl::FunctionRef<bool()> is_cancelled) {
  const auto& [spec, binding, inputs, outputs, trace] = call;
  Supervisor supervisor(spec.name);
  Job& job = supervisor.job();
  job.soc.Set(binding.soc->name);
  job.blocks = static_cast<int32_t>(binding.blocks);
  job.tiling_key = binding.tiling_key;
  job.trace = trace;
  job.has_auto_sync = spec.has_auto_sync;
  job.allowed = spec.allowed;
  std::ranges::copy(binding.scalars, job.scalars.begin());
  AddRegions(call, supervisor);
  RETURN_IF_ERROR(supervisor.Open());
  RETURN_IF_ERROR(FillRegions(call, supervisor));
  absl::StatusOr<sim::Profile> profile = supervisor.Run(workers, timeout, is_cancelled);
  if (!profile.ok()) {
    KernelReport report = KernelReportOf(profile.status());
    report.printed.insert(0, binding.printed);
    return WithKernelReport(profile.status(), report);
  }
  for (size_t i = 0; i < spec.outputs.size(); ++i) {
    RETURN_IF_ERROR(supervisor.Read(job.region_of[spec.inputs.size() + i], outputs[i].data()));
  }
  profile->printed.insert(0, binding.printed);
  profile->buffer_capacity_bytes = binding.soc->unified_buffer_bytes;
  return profile;
}

}  // namespace opkiln::plugin

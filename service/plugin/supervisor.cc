#include "service/plugin/supervisor.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <memory>

#include "kernels/sim/instruction.h"
#include "kernels/tensor/status.h"
#include "service/host/json_reader.h"
#include "service/plugin/child.h"
#include "service/plugin/job.h"

namespace opkiln::plugin {
namespace {

// A file's name may be in any encoding, and the wire takes only UTF-8.
std::string ValidUtf8(const std::string& text) {
  using json_reader::Json;
  return Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace));
}

class Supervisor {
 public:
  explicit Supervisor(const PluginCall& call) : call_(call) {}

  absl::StatusOr<sim::Profile> Run();

 private:
  void DescribeJob();
  void AddRegion(const std::string& name, DType dtype, int64_t bytes, bool starts_written,
                 bool is_output);
  absl::Status Send(const MemoryFile& shared) const;
  absl::Status Explain(const Ending& ending, const Report& report) const;
  absl::StatusOr<sim::Profile> Receive(const MemoryFile& shared, const Report& report) const;

  const PluginCall& call_;
  const Spec& spec_ = call_.spec;
  const Binding& binding_ = call_.binding;
  // The worker cannot touch this copy.
  const std::unique_ptr<Job> job_ = std::make_unique<Job>();
  int64_t bytes_ = RoundUp(kRegionsOffset, getpagesize());
};

absl::StatusOr<sim::Profile> Supervisor::Run() {
  DescribeJob();
  ASSIGN_OR_RETURN(const MemoryFile shared, MemoryFile::Create(bytes_));
  RETURN_IF_ERROR(Send(shared));
  const Time start = Clock::now();
  const absl::StatusOr<Ending> ending =
      RunChild({.program = "/proc/self/exe",
                .arguments = {"opkiln", kWorkerFlag},
                .input = shared.descriptor(),
                .extra = call_.library.descriptor(),
                .is_detached = true},
               [&] { return call_.cancelled || Clock::now() - start >= call_.timeout; });
  if (!ending.ok()) {
    return absl::ResourceExhaustedError(
        absl::StrCat(spec_.name, " has no worker process: ", ending.status().message()));
  }
  if (call_.cancelled) return absl::CancelledError("the call was cancelled");
  Report report{};
  RETURN_IF_ERROR(shared.Read(offsetof(Job, report), &report, sizeof(report)));
  if (report.state == Report::State::kDone) return Receive(shared, report);
  const absl::Status failure = Explain(*ending, report);
  return absl::Status(failure.code(), ValidUtf8(std::string(failure.message())));
}

void Supervisor::DescribeJob() {
  job_->name.Set(spec_.name);
  job_->soc.Set(binding_.soc->name);
  job_->server = getpid();
  job_->blocks = binding_.blocks;
  job_->tiling_key = binding_.tiling_key;
  job_->trace = call_.trace;
  std::ranges::copy(binding_.scalars, job_->scalars.begin());
  for (size_t i = 0; i < spec_.inputs.size(); ++i) {
    const TensorDesc& desc = binding_.inputs[i];
    AddRegion("input " + spec_.inputs[i].name, desc.dtype, desc.bytes(), true, false);
  }
  for (size_t i = 0; i < spec_.outputs.size(); ++i) {
    const TensorDesc& desc = binding_.outputs[i];
    const Spec::Tensor& output = spec_.outputs[i];
    AddRegion("output " + output.name, desc.dtype, desc.bytes(), !output.initial.empty(), true);
  }
  AddRegion("the workspace", DType::kUint8, binding_.workspace_bytes, false, false);
  AddRegion("the tiling data", DType::kUint8, std::ssize(binding_.tiling), true, false);
}

void Supervisor::AddRegion(const std::string& name, DType dtype, int64_t bytes, bool starts_written,
                           bool is_output) {
  bytes_ += RoundUp(bytes, getpagesize());
  Region& region = job_->regions[job_->region_count++];
  region = {{}, dtype, starts_written, is_output, bytes_ - RoundUp(bytes, sim::kBlockBytes), bytes};
  region.name.Set(name);
}

absl::Status Supervisor::Send(const MemoryFile& shared) const {
  RETURN_IF_ERROR(shared.Write(0, job_.get(), sizeof(Job)));
  const auto fill = [&](size_t region, const void* data) {
    return shared.Write(job_->regions[region].offset, data, job_->regions[region].bytes);
  };
  const size_t inputs = spec_.inputs.size();
  for (size_t input = 0; input < inputs; ++input) {
    RETURN_IF_ERROR(fill(input, call_.buffers[input].data()));
    for (size_t output = 0; output < spec_.outputs.size(); ++output) {
      const std::string& initial = spec_.outputs[output].initial;
      if (initial == kZeros || initial != spec_.inputs[input].name) continue;
      RETURN_IF_ERROR(fill(inputs + output, call_.buffers[input].data()));
    }
  }
  return fill(job_->region_count - 1, binding_.tiling.data());
}

absl::Status Supervisor::Explain(const Ending& ending, const Report& report) const {
  if (report.state == Report::State::kFailed)
    return absl::FailedPreconditionError(report.failure.Get());
  const bool has_run = report.state == Report::State::kRunning;
  const std::string who = absl::StrCat(
      has_run ? absl::StrCat(report.file.Get(), ":", report.line, ": after this line, ") : "",
      spec_.name);
  const std::string core = has_run && binding_.blocks > 1
                               ? absl::StrCat(" (core ", report.block, " of ", binding_.blocks, ")")
                               : "";
  if (ending.was_stopped) {
    return absl::DeadlineExceededError(absl::StrCat(who, " was stopped at the --plugin-timeout of ",
                                                    ToSetting(call_.timeout),
                                                    "; is it in an endless loop?", core));
  }
  if (ending.signal == 0) {
    return absl::FailedPreconditionError(
        absl::StrCat(who, " ended its process with status ", ending.exit_status, core));
  }
  const char* const signal = sigabbrev_np(ending.signal);
  std::string cause =
      absl::StrCat(" crashed with SIG", signal != nullptr ? signal : absl::StrCat(ending.signal));
  if (report.fault_region > 0 && report.fault_region <= job_->region_count) {
    const Region& region = job_->regions[report.fault_region - 1];
    absl::StrAppend(&cause, ": a pointer reached device memory out of range, at byte ",
                    report.fault_offset, " of ", region.name.Get(), ", which has ", region.bytes,
                    " bytes");
  }
  return absl::FailedPreconditionError(absl::StrCat(who, cause, core));
}

absl::StatusOr<sim::Profile> Supervisor::Receive(const MemoryFile& shared,
                                                 const Report& report) const {
  for (size_t i = 0; i < spec_.outputs.size(); ++i) {
    const size_t index = spec_.inputs.size() + i;
    const Region& region = job_->regions[index];
    RETURN_IF_ERROR(shared.Read(region.offset, call_.buffers[index].data(), region.bytes));
  }
  std::string trace(std::clamp<int64_t>(report.trace_bytes, 0, sim::Trace::kMostBytes), '\0');
  RETURN_IF_ERROR(shared.Read(kTraceOffset, trace.data(), std::ssize(trace)));
  return sim::Profile{.cycles = report.cycles,
                      .cores = report.cores,
                      .buffer_peak_bytes = report.buffer_peak_bytes,
                      .buffer_capacity_bytes = binding_.soc->unified_buffer_bytes,
                      .busy_cycles = report.busy_cycles,
                      .limiting_pipe = std::min(report.limiting_pipe, sim::kPipes.back()),
                      .trace = std::move(trace)};
}

}  // namespace

absl::StatusOr<sim::Profile> RunInWorker(const PluginCall& call) { return Supervisor(call).Run(); }

}  // namespace opkiln::plugin

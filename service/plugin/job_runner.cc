#include "service/plugin/job_runner.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <new>

#include "kernels/sim/ascendc/crashes.h"
#include "kernels/sim/ascendc/launch.h"
#include "kernels/sim/ascendc/source_lines.h"
#include "kernels/tensor/byte_size.h"
#include "kernels/tensor/status.h"
#include "service/plugin/job.h"

namespace opkiln::plugin {
namespace {

// Nothing is mapped this close to a region.
constexpr int64_t kGuardBytes = 256 * kMiB;

// A process runs one job.
SharedHead* head = nullptr;
void (*end_job)() = nullptr;

void Fail(absl::string_view message) {
  head->job.report.failure.Set(message);
  head->job.report.state = Report::State::kFailed;
  end_job();
}

absl::Status MapRegions(const Descriptor& memory, sim::KernelLaunch& launch) {
  const absl::Span<const Region> regions(head->job.regions.data(), head->job.region_count);
  const auto room_of = [](const Region& region) {
    return RoundUp(region.bytes, kGuardBytes) + 2 * kGuardBytes;
  };
  int64_t bytes = 0;
  for (const Region& region : regions) bytes += room_of(region);
  void* const space =
      mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (space == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map device memory");
  launch.addresses = {reinterpret_cast<intptr_t>(space), reinterpret_cast<intptr_t>(space) + bytes};
  std::byte* start = static_cast<std::byte*>(space) + kGuardBytes;
  for (const Region& region : regions) {
    if (region.bytes > 0 &&
        mmap(start, region.bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memory.get(),
             region.offset) == MAP_FAILED) {
      return absl::ErrnoToStatus(errno, "cannot map device memory");
    }
    launch.memory.push_back({region.name.Get(), region.dtype, Buffer(nullptr, start, region.bytes),
                             region.role, region.starts_written});
    start += room_of(region);
  }
  return absl::OkStatus();
}

void NoteCall(sim::Site site) {
  static const char* noted_file = nullptr;
  if (std::exchange(noted_file, site.file) != site.file) head->job.report.file.Set(site.file);
  head->job.report.line = site.line;
}

void NoteFinding(const sim::Finding& finding) {
  static size_t warnings = 0;
  int64_t& count = head->job.report.finding_count;
  if (count == std::ssize(head->texts.findings) ||
      (finding.is_warning() && ++warnings > sim::Profile::kMostWarnings))
    return;
  head->texts.findings[count].is_warning = finding.is_warning();
  head->texts.findings[count++].text.Set(finding.ToString());
}

void NoteProfile(const sim::Profile& profile) {
  Report& report = head->job.report;
  report.cycles = profile.cycles;
  report.cores = profile.cores;
  report.buffer_peak_bytes = profile.buffer_peak_bytes;
  report.busy_cycles = profile.busy_cycles;
  report.bytes_read = profile.bytes_read;
  report.bytes_written = profile.bytes_written;
  for (const sim::Profile::Line& line : profile.lines) {
    Texts::Line& noted = head->texts.lines[report.line_count++];
    noted = {{}, line.line, line.instructions, line.busy_cycles, line.waiting_cycles};
    noted.file.Set(line.file);
  }
  report.trace_bytes =
      static_cast<int64_t>(profile.trace.copy(head->texts.trace.data(), head->texts.trace.size()));
}

absl::Status RunKernel(const sim::abi::Kernel& kernel, const Descriptor& memory) {
  const Job& job = head->job;
  sim::KernelLaunch launch{
      .kernel = kernel,
      .name = job.name.Get(),
      .blocks = job.blocks,
      .tiling_key = job.tiling_key,
      .trace = job.trace,
      .has_auto_sync = job.has_auto_sync,
      .allowed = job.allowed,
      .on_finding = NoteFinding,
      .on_call = NoteCall,
      .on_core = [](const std::string& core) { head->job.report.core.Set(core); },
      .on_crash = Fail};
  ASSIGN_OR_RETURN(launch.soc, FindSoc(job.soc.Get()));
  RETURN_IF_ERROR(MapRegions(memory, launch));
  std::vector<void*> addresses(job.address_count);
  for (size_t i = 0; i < addresses.size(); ++i) {
    if (job.region_of[i] != Job::kNoRegion)
      addresses[i] = launch.memory[job.region_of[i]].bytes.data();
  }
  launch.workspace = static_cast<std::byte*>(addresses[addresses.size() - 2]);
  const sim::abi::PluginArguments arguments{addresses.data(), job.scalars.data(), addresses.back()};
  launch.arguments = &arguments;
  ASSIGN_OR_RETURN(const sim::Profile profile, sim::RunKernel(launch));
  NoteProfile(profile);
  return absl::OkStatus();
}

absl::Status RunHostCode(const sim::abi::HostCode& code, const Descriptor& memory) {
  sim::KernelLaunch mapped;
  RETURN_IF_ERROR(MapRegions(memory, mapped));
  const sim::CrashReporter crashes(
      reinterpret_cast<const void*>(code.tile),
      [](sim::Site site, const std::string& how) { Fail(absl::StrCat(site.Prefix(), "it", how)); });
  const char* const failure =
      code.tile(reinterpret_cast<sim::abi::TilingCall*>(mapped.memory.front().bytes.data()));
  return failure != nullptr ? InvalidArgument(failure) : absl::OkStatus();
}

}  // namespace

JobRunner::JobRunner(const char* path) {
  void* const library = dlopen(path, RTLD_NOW);
  if (library != nullptr) {
    host_code_ = static_cast<const sim::abi::HostCode*>(dlsym(library, sim::abi::kHostSymbol));
    kernel_ = static_cast<const sim::abi::Kernel*>(dlsym(library, sim::abi::kKernelSymbol));
  }
  if (kernel_ != nullptr) {
    sim::ShareLinesWithChildren();
  } else if (host_code_ == nullptr) {
    load_failure_ = dlerror();
  }
}

void JobRunner::Run(const Descriptor& memory, void (*end)()) const {
  void* const shared =
      mmap(nullptr, sizeof(SharedHead), PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
  if (shared == MAP_FAILED) _exit(1);
  head = static_cast<SharedHead*>(shared);
  end_job = end;
  head->job.report.state = Report::State::kRunning;
  dup2(memory.get(), STDOUT_FILENO);
  dup2(memory.get(), STDERR_FILENO);
  std::set_new_handler([] { Fail("the simulation needs more than its 2 GiB of memory"); });
  if (!load_failure_.empty())
    Fail(absl::StrCat(head->job.name.Get(),
                      " cannot be loaded here; build it again: ", load_failure_));
  const absl::Status status =
      kernel_ != nullptr ? RunKernel(*kernel_, memory) : RunHostCode(*host_code_, memory);
  if (!status.ok()) Fail(status.message());
  head->job.report.state = Report::State::kDone;
}

}  // namespace opkiln::plugin

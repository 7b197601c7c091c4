#include "service/plugin/supervisor.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "kernels/tensor/kernel_report.h"
#include "kernels/tensor/status.h"
#include "service/host/json_reader.h"

namespace opkiln::plugin {
namespace {

constexpr auto kMostPrinted = static_cast<int64_t>(sim::Profile::kMostPrintedBytes);

// A kernel's text may be in any encoding, and the wire takes only UTF-8.
std::string ValidUtf8(const std::string& text) {
  using json_reader::Json;
  if (std::ranges::all_of(text, absl::ascii_isascii)) return text;
  return Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace));
}

std::string OneLine(const std::string& text) {
  return absl::StrReplaceAll(ValidUtf8(text), {{"\n", " "}});
}

// As many whole errors as any transport carries, and always what ended the run.
std::string MessageOf(const std::vector<std::string>& errors, absl::string_view ending) {
  constexpr size_t kRoom = 2200;
  std::string message;
  size_t shown = 0;
  while (shown < errors.size() && message.size() + errors[shown].size() + ending.size() < kRoom) {
    absl::StrAppend(&message, errors[shown++], "\n");
  }
  if (shown < errors.size())
    absl::StrAppend(&message, "and ", errors.size() - shown, " more findings\n");
  absl::StrAppend(&message, ending);
  return std::string(absl::StripTrailingAsciiWhitespace(message));
}

}  // namespace

Supervisor::Supervisor(const std::string& name) : end_(RoundUp(sizeof(SharedHead), getpagesize())) {
  job_->name.Set(name);
}

uint32_t Supervisor::AddRegion(const std::string& name, DType dtype, int64_t bytes,
                               sim::DeviceTensor::Role role, bool starts_written) {
  Region& region = job_->regions[job_->region_count];
  region = {{}, dtype, role, starts_written, end_, bytes};
  region.name.Set(name);
  end_ += RoundUp(bytes, getpagesize());
  return job_->region_count++;
}

absl::Status Supervisor::Open() {
  ASSIGN_OR_RETURN(shared_, MemoryFile::Create(end_ + kMostPrinted));
  RETURN_IF_ERROR(shared_->OpenForOutput(end_));
  return shared_->Write(0, job_.get(), sizeof(Job));
}

absl::Status Supervisor::Write(uint32_t region, const void* data) const {
  return shared_->Write(job_->regions[region].offset, data, job_->regions[region].bytes);
}

absl::Status Supervisor::Read(uint32_t region, void* data) const {
  return shared_->Read(job_->regions[region].offset, data, job_->regions[region].bytes);
}

template <typename Item>
absl::StatusOr<std::vector<Item>> Supervisor::ReadItems(size_t offset, int64_t count,
                                                        size_t most) const {
  std::vector<Item> items(std::min<uint64_t>(count, most));
  RETURN_IF_ERROR(shared_->Read(offset, items.data(), items.size() * sizeof(Item)));
  return items;
}

absl::StatusOr<std::string> Supervisor::ReadPrinted() const {
  const int64_t bytes = shared_->output_offset() - end_;
  ASSIGN_OR_RETURN(const std::vector<char> text, ReadItems<char>(end_, bytes, kMostPrinted));
  // A write that does not fit fails whole, or stops at a page.
  const bool is_cut = bytes > kMostPrinted - getpagesize();
  return ValidUtf8({text.begin(), text.end()}) +
         (is_cut ? "\n[opkiln: the output is cut here]\n" : "");
}

absl::StatusOr<sim::Profile> Supervisor::Run(const WorkerPool& workers, Duration timeout,
                                             absl::FunctionRef<bool()> is_cancelled) const {
  const Time start = Clock::now();
  const absl::StatusOr<std::optional<Ending>> ending =
      workers.Run(*shared_, [&] { return is_cancelled() || Clock::now() - start >= timeout; });
  if (!ending.ok()) {
    return absl::ResourceExhaustedError(
        absl::StrCat(job_->name.Get(), " has no worker process: ", ending.status().message()));
  }
  if (is_cancelled()) return absl::CancelledError("the call was cancelled");
  Report report{};
  RETURN_IF_ERROR(shared_->Read(offsetof(Job, report), &report, sizeof(report)));
  ASSIGN_OR_RETURN(
      const auto findings,
      ReadItems<Texts::Finding>(offsetof(SharedHead, texts.findings), report.finding_count,
                                std::tuple_size_v<decltype(Texts::findings)>));
  KernelReport said;
  ASSIGN_OR_RETURN(said.printed, ReadPrinted());
  std::vector<std::string> errors;
  for (const Texts::Finding& finding : findings) {
    said.findings.push_back(OneLine(finding.text.Get()));
    if (!finding.is_warning) errors.push_back(said.findings.back());
  }
  const absl::Status end = Explain(*ending, report, timeout);
  if (!end.ok() || !errors.empty()) {
    const absl::StatusCode code = end.ok() ? absl::StatusCode::kFailedPrecondition : end.code();
    return WithKernelReport({code, MessageOf(errors, OneLine(std::string(end.message())))}, said);
  }
  ASSIGN_OR_RETURN(sim::Profile profile, ReadProfile(report));
  profile.warnings = std::move(said.findings);
  profile.printed = std::move(said.printed);
  return profile;
}

absl::Status Supervisor::Explain(const std::optional<Ending>& ending, const Report& report,
                                 Duration timeout) const {
  if (report.state == Report::State::kDone) return absl::OkStatus();
  if (report.state == Report::State::kFailed)
    return absl::FailedPreconditionError(report.failure.Get());
  const std::string who = absl::StrCat(
      report.line > 0 ? absl::StrCat(report.file.Get(), ":", report.line, ": after this line, ")
                      : "",
      job_->name.Get());
  const auto [was_stopped, signal, exit_status] = ending.value_or(Ending());
  if (was_stopped) {
    return absl::DeadlineExceededError(
        absl::StrCat(who, " was stopped at the --plugin-timeout of ", ToSetting(timeout),
                     "; is it in an endless loop?", report.core.Get()));
  }
  const char* const name = sigabbrev_np(signal);
  const std::string how = signal == 0 ? absl::StrCat(" ended its process with status ", exit_status)
                                      : absl::StrCat(" was killed by SIG",
                                                     name != nullptr ? name : absl::StrCat(signal));
  return absl::FailedPreconditionError(absl::StrCat(who, how, report.core.Get()));
}

absl::StatusOr<sim::Profile> Supervisor::ReadProfile(const Report& report) const {
  ASSIGN_OR_RETURN(const auto lines,
                   ReadItems<Texts::Line>(offsetof(SharedHead, texts.lines), report.line_count,
                                          sim::Profile::kMostLines));
  ASSIGN_OR_RETURN(const auto trace, ReadItems<char>(offsetof(SharedHead, texts.trace),
                                                     report.trace_bytes, sim::Trace::kMostBytes));
  sim::Profile given{.cycles = report.cycles,
                     .cores = report.cores,
                     .buffer_peak_bytes = report.buffer_peak_bytes,
                     .busy_cycles = report.busy_cycles,
                     .bytes_read = report.bytes_read,
                     .bytes_written = report.bytes_written};
  for (const Texts::Line& line : lines) {
    given.lines.push_back({ValidUtf8(line.file.Get()), line.line, line.instructions,
                           line.busy_cycles, line.waiting_cycles});
  }
  // Adding it works out its limiting pipe.
  sim::Profile profile{.trace = {trace.begin(), trace.end()}};
  profile.Add(given);
  return profile;
}

}  // namespace opkiln::plugin

#include "kernels/sections/section_step.h"

#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "kernels/ir/leeway.h"
#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

class SectionStep final : public Step {
 public:
  SectionStep(const Traits& traits, const SectionCall& call, int step, bool touches_results)
      : Step(traits), call_(call), step_(step), touches_results_(touches_results) {}

  absl::Status Run(const Context& context, int64_t begin, int64_t end) const override {
    absl::Status status = shared_step().Run(Renumbered(context), begin, end);
    if (status.ok() || IsWrongGuess(status)) return status;
    return {status.code(), Renamed(status.message())};
  }

  ProductRows RowsIn(const Context& context) const override {
    return shared_step().RowsIn(Renumbered(context));
  }

  // A buffer that an earlier section has written is never counted as received, so a step that reads
  // one waits for all input.
  int64_t TilesReady(absl::Span<const int64_t> received) const override {
    return shared_step().TilesReady(Renumbered(received));
  }

  void NoteFinalBytes(int64_t tiles, absl::Span<int64_t> by_buffer) const override {
    if (!touches_results_) return;
    const absl::Span<int64_t> bytes = Renumbered(by_buffer);
    shared_step().NoteFinalBytes(tiles, bytes);
    for (int own : call_.shared->BuffersOf(step_)) by_buffer[call_.buffers[own]] = bytes[own];
  }

  std::vector<KernelSummary> Kernels() const override {
    std::vector<KernelSummary> kernels = shared_step().Kernels();
    for (KernelSummary& kernel : kernels) {
      for (std::string& title : kernel.nodes) title = Renamed(title);
      for (int& buffer : kernel.reads) buffer = call_.buffers[buffer];
      for (int& buffer : kernel.writes) buffer = call_.buffers[buffer];
    }
    return kernels;
  }

 private:
  const Step& shared_step() const { return *call_.shared->executable().steps[step_]; }

  // The counts of this step's buffers, by the shared executable's numbers. They last until this
  // thread's next call.
  absl::Span<int64_t> Renumbered(absl::Span<const int64_t> by_buffer) const {
    thread_local std::vector<int64_t> counts;
    if (counts.size() < call_.buffers.size()) counts.resize(call_.buffers.size());
    for (int own : call_.shared->BuffersOf(step_)) counts[own] = by_buffer[call_.buffers[own]];
    return absl::MakeSpan(counts);
  }

  // The same for its buffers.
  Context Renumbered(const Context& context) const {
    call_.shared->BindCode(*call_.sources);
    thread_local std::vector<Buffer> buffers;
    if (buffers.size() < call_.buffers.size()) buffers.resize(call_.buffers.size());
    for (int own : call_.shared->BuffersOf(step_)) {
      const Buffer& buffer = context.buffers[call_.buffers[own]];
      buffers[own] = {nullptr, buffer.data(), buffer.size()};
    }
    Context renumbered = context;
    renumbered.buffers = buffers;
    return renumbered;
  }

  // For a text that starts with a node's title: `Gather "3": ...` becomes `Gather "lookup": ...`.
  std::string Renamed(absl::string_view text) const {
    const std::vector<absl::string_view> parts = absl::StrSplit(text, absl::MaxSplits('"', 2));
    size_t node = 0;
    if (parts.size() < 3 || !absl::SimpleAtoi(parts[1], &node) || node >= call_.names->size())
      return std::string(text);
    const std::string& name = (*call_.names)[node];
    return name.empty() ? absl::StrCat(absl::StripSuffix(parts[0], " "), parts[2])
                        : absl::StrCat(parts[0], Quote(name), parts[2]);
  }

  const SectionCall& call_;
  const int step_;
  const bool touches_results_;
};

}  // namespace

SharedSection::SharedSection(Executable executable)
    : executable_(std::move(executable)),
      buffers_(executable_.steps.size()),
      tiles_(executable_.steps.size()) {
  for (size_t step = 0; step < buffers_.size(); ++step) {
    for (const KernelSummary& kernel : executable_.steps[step]->Kernels()) {
      buffers_[step].insert(buffers_[step].end(), kernel.reads.begin(), kernel.reads.end());
      buffers_[step].insert(buffers_[step].end(), kernel.writes.begin(), kernel.writes.end());
      tiles_[step] += kernel.tiles;
    }
  }
}

void SharedSection::BindCode(const Sources& sources) {
  std::call_once(has_code_, [&] {
    for (size_t i = 0; i < sources.size(); ++i) executable_.symbols[i].code = sources[i]->code;
  });
}

std::unique_ptr<const Step> MakeSectionStep(const SectionCall& call, int step,
                                            std::optional<int> prepares, bool touches_results) {
  Step::Traits traits = call.shared->executable().steps[step]->traits();
  traits.prepares = prepares;
  traits.streams_output = traits.streams_output && touches_results;
  return std::make_unique<SectionStep>(traits, call, step, touches_results);
}

}  // namespace opkiln

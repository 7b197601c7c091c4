#include "cli/load/verify/checker.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <random>

#include "absl/hash/hash.h"
#include "cli/load/verify/compare.h"
#include "kernels/tensor/byte_size.h"
#include "kernels/tensor/status.h"
#include "service/host/limits.h"

namespace opkiln::cli::load {
namespace {

// In EvaluationCost's units: about a quarter of a second, and about a minute.
constexpr double kMostWorkAtStart = 0x1p26;
constexpr double kMostWork = 0x1p34;

ReferenceCall ForReference(const Call& call) {
  return {call.inputs, call.attrs, call.out_dtype, call.outputs, call.engine, call.output_names};
}

absl::StatusOr<double> AffordableWork(const absl::StatusOr<Reference>& reference,
                                      const Call& call) {
  RETURN_IF_ERROR(reference.status());
  ASSIGN_OR_RETURN(const EvaluationCost cost, reference->CostOf(ForReference(call)));
  if (cost.work > kMostWork) {
    return absl::ResourceExhaustedError("evaluating it would take over a minute");
  }
  static const int64_t memory_limit = UsableMemoryBytes() / 4;
  if (cost.peak_bytes > static_cast<double>(memory_limit)) {
    return absl::ResourceExhaustedError("evaluating it would take over a quarter of memory");
  }
  return cost.work;
}

int64_t SampleCapacity(const std::vector<Tensor>& largest_outputs) {
  constexpr int64_t kMostSamples = 512;
  constexpr int64_t kMostSampleBytes = 32 * kMiB;
  int64_t bytes = 1;
  for (const Tensor& output : largest_outputs) bytes += output.data.size();
  return std::clamp<int64_t>(kMostSampleBytes / bytes, 1, kMostSamples);
}

}  // namespace

absl::string_view NameOf(CheckMethod method) {
  constexpr std::array kNames{"none", "reference", "sampled", "repeatable"};
  return kNames[static_cast<size_t>(method)];
}

absl::StatusOr<Checker> Checker::Create(const Entry& entry, absl::StatusOr<Reference> reference,
                                        std::vector<Tensor> first, const std::string& graph) {
  Checker checker;
  checker.entry_ = &entry;
  checker.graph_ = graph;
  checker.most_samples_ = SampleCapacity(first);
  checker.first_ = std::move(first);
  const absl::StatusOr<double> work = AffordableWork(reference, entry.largest);
  if (!work.ok()) {
    checker.DropReference(std::string(work.status().message()));
    return checker;
  }
  checker.reference_ = *std::move(reference);
  checker.coverage_.method =
      entry.has_changing_shapes() ? CheckMethod::kSampled : CheckMethod::kReference;
  checker.first_is_postponed_ = *work > kMostWorkAtStart;
  if (!checker.first_is_postponed_) {
    RETURN_IF_ERROR(
        checker.CheckWithReference(entry.largest, checker.first_, [] { return false; }));
  }
  return checker;
}

CheckCoverage Checker::coverage() const {
  CheckCoverage coverage = coverage_;
  coverage.graph_was_replaced = shared_->saw_another_graph;
  return coverage;
}

absl::Status Checker::Check(const Sizes& sizes, const std::vector<Tensor>& outputs,
                            const std::string& graph) const {
  if (method() == CheckMethod::kNone) return absl::OkStatus();
  if (entry_->has_changing_shapes() || graph != graph_) return CheckDigest(sizes, outputs, graph);
  return CompareWithFirst(outputs, first_);
}

void Checker::OfferSample(const Outcome& outcome, const Sizes& sizes,
                          const std::vector<Tensor>& outputs, Random& random,
                          const std::string& graph) const {
  if (method() != CheckMethod::kSampled || graph != graph_) return;
  // This is reservoir sampling. The reservoir is shuffled too, as time may run out part-way through
  // it.
  const std::scoped_lock lock(shared_->mutex);
  std::vector<Sample>& samples = shared_->samples;
  const int64_t place =
      std::uniform_int_distribution<int64_t>(0, shared_->samples_offered++)(random);
  if (std::ssize(samples) < most_samples_) {
    samples.emplace_back();
    std::swap(samples.back(), samples[place]);
  }
  if (place < most_samples_) samples[place] = {outcome, sizes, outputs};
}

void Checker::CheckSamples(Measurement& measurement) {
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(1);
  const auto is_late = [deadline] { return Clock::now() >= deadline; };
  shared_->samples_offered = 0;
  for (const auto& [outcome, sizes, outputs] : std::exchange(shared_->samples, {})) {
    const absl::Status status = CheckWithReference(entry_->CallWith(sizes), outputs, is_late);
    if (absl::IsCancelled(status)) return;
    ++measurement.entries[outcome.entry].sampled;
    if (!status.ok()) measurement.MarkWrong(outcome, status);
  }
}

absl::Status Checker::CheckPostponed(absl::FunctionRef<bool()> should_stop) {
  if (!std::exchange(first_is_postponed_, false)) return absl::OkStatus();
  absl::Status status = CheckWithReference(entry_->largest, first_, should_stop);
  if (!absl::IsCancelled(status)) return status;
  DropReference("the run was interrupted before it was evaluated");
  return absl::OkStatus();
}

void Checker::DropReference(std::string why) {
  reference_.reset();
  coverage_ = {CheckMethod::kRepeatable, std::move(why)};
}

absl::Status Checker::CheckDigest(const Sizes& sizes, const std::vector<Tensor>& outputs,
                                  const std::string& graph) const {
  constexpr size_t kMostDigests = size_t{1} << 18;
  size_t digest = 0;
  for (const Tensor& output : outputs) {
    const absl::string_view bytes(reinterpret_cast<const char*>(output.data.data()),
                                  output.data.size());
    digest = absl::HashOf(digest, ToString(output.desc), bytes);
  }
  const std::scoped_lock lock(shared_->mutex);
  shared_->saw_another_graph |= graph != graph_;
  if (shared_->digests.size() == kMostDigests) shared_->digests.clear();
  if (shared_->digests.try_emplace({graph, sizes}, digest).first->second == digest) {
    return absl::OkStatus();
  }
  return WrongResult("it differs from an earlier result of the same call");
}

absl::Status Checker::CheckWithReference(const Call& call, const std::vector<Tensor>& outputs,
                                         absl::FunctionRef<bool()> should_stop) const {
  const absl::StatusOr<ReferenceResult> expected =
      reference_->Evaluate(ForReference(call), should_stop);
  if (expected.ok()) return CompareWithReference(outputs, *expected);
  if (absl::IsCancelled(expected.status())) return expected.status();
  return WrongResult(absl::StrCat("the call should have failed: ", expected.status().message()));
}

}  // namespace opkiln::cli::load

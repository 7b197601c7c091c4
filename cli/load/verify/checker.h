// Checks the results of one entry of a mix.
//
// Evaluating the reference is far slower than the server's kernels, so it never happens while load
// is measured. A worker only compares each result with the first one of its sizes, and keeps a
// random sample of the results whose shapes change. The reference checks the first result before
// the load or, if that would be slow, after it. It checks the sample after each period.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "cli/load/stats/tally.h"
#include "cli/load/verify/reference.h"
#include "cli/load/workload/mix.h"

namespace opkiln::cli::load {

enum class CheckMethod : uint8_t {
  kNone,
  // The first result is compared with the reference, and every later one with the first.
  kReference,
  // Shapes change, so the largest call and a sample of the others are compared with the reference.
  kSampled,
  // There is no reference, so each result is only compared with the first one of its sizes.
  kRepeatable,
};

absl::string_view NameOf(CheckMethod method);

// What was checked, for reports.
struct CheckCoverage {
  CheckMethod method = CheckMethod::kNone;
  std::string why_no_reference;  // Set for kRepeatable.
  // Whether the entry's name came to mean another graph, which has no reference.
  bool graph_was_replaced = false;
};

// A wrong result is DATA_LOSS. Check and OfferSample are thread-safe. The other methods are for the
// time between periods.
class Checker {
 public:
  // Checks nothing.
  Checker() = default;

  // `first` holds the outputs of the entry's largest call. Here and below, `graph` is the hash of
  // the graph that ran, if one did. The entry must outlive the checker.
  static absl::StatusOr<Checker> Create(const Entry& entry, absl::StatusOr<Reference> reference,
                                        std::vector<Tensor> first, const std::string& graph = "");

  CheckMethod method() const { return coverage_.method; }
  CheckCoverage coverage() const;

  // Compares a result with the first one of the same sizes and graph.
  absl::Status Check(const Sizes& sizes, const std::vector<Tensor>& outputs,
                     const std::string& graph = "") const;

  // Gives a result that has passed Check the same chance as any other to be kept for CheckSamples.
  void OfferSample(const Outcome& outcome, const Sizes& sizes, const std::vector<Tensor>& outputs,
                   Random& random, const std::string& graph = "") const;

  // Compares the kept results with the reference for up to a second, and then drops them. Each
  // verdict goes into the measurement, which must hold their outcomes.
  void CheckSamples(Measurement& measurement);

  // Compares the first result with the reference, if Create found that too slow. If it is stopped,
  // the method becomes kRepeatable.
  absl::Status CheckPostponed(absl::FunctionRef<bool()> should_stop);

 private:
  struct Sample {
    Outcome outcome;
    Sizes sizes;
    std::vector<Tensor> outputs;
  };

  // What workers write to.
  struct Shared {
    std::mutex mutex;
    // The digest of the first result of each graph at each set of sizes.
    absl::flat_hash_map<std::pair<std::string, Sizes>, size_t> digests;
    bool saw_another_graph = false;
    std::vector<Sample> samples;
    int64_t samples_offered = 0;
  };

  void DropReference(std::string why);
  absl::Status CheckDigest(const Sizes& sizes, const std::vector<Tensor>& outputs,
                           const std::string& graph) const;
  absl::Status CheckWithReference(const Call& call, const std::vector<Tensor>& outputs,
                                  absl::FunctionRef<bool()> should_stop) const;

  const Entry* entry_ = nullptr;
  CheckCoverage coverage_;
  std::optional<Reference> reference_;
  std::string graph_;
  std::vector<Tensor> first_;
  bool first_is_postponed_ = false;
  int64_t most_samples_ = 0;
  std::unique_ptr<Shared> shared_ = std::make_unique<Shared>();
};

}  // namespace opkiln::cli::load

// Tells right results from wrong ones, cheaply enough to look at each.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "cli/load/workload/mix.h"

namespace opkiln::cli::load {

enum class CheckMethod : uint8_t {
  kNone,
  // The first result is held to the reference in full, and every later one to the first's bits.
  kReference,
  // Shapes change, so two parts of each result are held to the reference: any one, and the last.
  kSampled,
  // There is no reference, so every result is only held to the first one of its sizes.
  kRepeatable,
};

absl::string_view NameOf(CheckMethod method);

// For the results of one entry, which must outlive it. A wrong one is DATA_LOSS. Thread-safe.
class Checker {
 public:
  // One that checks nothing.
  Checker() = default;

  // `first` are the outputs of the entry's largest call. Here and in Check, `graph` is the hash of
  // the graph that ran, if one did: a name may move to another, which has first results of its own.
  static absl::StatusOr<Checker> Create(const Entry& entry, std::vector<Tensor> first,
                                        const std::string& graph = "");

  CheckMethod method() const { return method_; }

  absl::Status Check(const Sizes& sizes, const std::vector<Tensor>& outputs, Random& random,
                     const std::string& graph = "") const;

 private:
  // Of the first result of each graph at each set of sizes.
  struct Digests {
    std::mutex mutex;
    absl::flat_hash_map<std::pair<std::string, Sizes>, size_t> firsts;
  };

  absl::Status CheckDigest(const Sizes& sizes, const std::vector<Tensor>& outputs,
                           const std::string& graph) const;

  const Entry* entry_ = nullptr;
  CheckMethod method_ = CheckMethod::kNone;
  std::string graph_;
  std::vector<Tensor> first_;
  std::shared_ptr<Digests> digests_ = std::make_shared<Digests>();
};

}  // namespace opkiln::cli::load

// Puts load on a server, one period at a time.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/load/generator/worker.h"
#include "cli/load/target.h"

namespace opkiln::cli::load {

class Generator {
 public:
  // Makes one unmeasured call on each stream, to connect and to compile. It fails if one of them
  // does, unless a retry could help, or if a result is to be checked and is wrong. The settings and
  // the mix must outlive it.
  static absl::StatusOr<std::unique_ptr<Generator>> Start(const Settings& settings, const Mix& mix,
                                                          const Target& target);

  // A closed loop ignores the rate. `title` starts the progress line. An interrupt ends it early.
  Measurement Run(double rate, Duration duration, const std::string& title);

  // Runs the checks that were too slow for the start, and returns the first wrong result.
  absl::Status CheckPostponed();

  CheckCoverage check_coverage(size_t entry) const { return checkers_[entry].coverage(); }

 private:
  Generator(const Settings& settings, const Mix& mix)
      : settings_(settings), mix_(mix), checkers_(mix.size()) {}

  // Makes one unmeasured call of an entry. `first` says that no worker has had an answer yet.
  // `client` is null if the server is known only by its HTTP port.
  absl::Status Probe(Worker& worker, size_t entry, bool first, const Client* client);
  // Entries that run the same graph share one download of it.
  absl::StatusOr<Reference> ReferenceOf(const Client* client, const std::string& op,
                                        const std::string& graph);

  const Settings& settings_;
  const Mix& mix_;
  std::map<std::string, absl::StatusOr<Reference>> references_;  // By hash, or by operator.
  std::vector<Checker> checkers_;
  std::vector<Worker> workers_;
};

}  // namespace opkiln::cli::load

// The graphs that callers have registered.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "kernels/tensor/byte_size.h"
#include "service/host/clock.h"
#include "service/models/callee.h"

namespace opkiln {

// Each holds for one caller, so that none can crowd out another.
struct GraphLimits {
  int64_t graphs = 4096;
  int64_t names = 1024;
  int64_t bytes = 512 * kMiB;
  // How long a graph without a name outlives its last use.
  Duration unused_life = std::chrono::minutes(10);
};

// Maps each caller's hashes and names to graphs. Graphs without a name make room for new ones, the
// least recently used first. A graph stays alive while a call holds it. Thread-safe.
class GraphTable {
 public:
  struct Listed {
    std::shared_ptr<const LoadedGraph> graph;
    // Each with the time at which it was put.
    std::map<std::string, std::chrono::system_clock::time_point> names;
    // For a model of the folder, which no caller can replace or delete.
    std::optional<int64_t> version;
    std::shared_ptr<Meter> meter;
  };

  // What a graph is to be called.
  struct Naming {
    // It may be empty.
    std::string name;
    // The time of the put that this one repeats, if it does. It then yields to any later put, and
    // to the deletion of that one.
    std::optional<std::chrono::system_clock::time_point> restores;
    // The hash that such a put gave.
    std::string restored_hash;
  };

  explicit GraphTable(const GraphLimits& limits = {}) : limits_(limits) {}

  // A graph for which no trial call passed may be broken, or may only need sizes that no trial
  // guessed. So it takes a name only from a graph with the same doubt, as one with other weights
  // has. Put checks this too, and that a restore is not out of date.
  absl::Status CheckMayReplace(const std::string& caller, const Naming& naming,
                               const std::string& doubt) const;

  // A graph that loses its last name to this one goes if it has weights, and otherwise stays
  // without a name. An equal graph that is there already stays in place of this one, unless this
  // one is for another SoC. A failure changes nothing.
  absl::StatusOr<Listed> Put(const std::string& caller, std::shared_ptr<const LoadedGraph> graph,
                             const Naming& naming, Time now);

  // Takes a hash or a name. Its graph is null if the caller has no such graph.
  Callee Use(const std::string& caller, const std::string& key, Time now);

  // The most recently used first.
  std::vector<Listed> List(const std::string& caller) const;
  // Those of all callers that have a name.
  std::vector<Listed> ListNamed() const;

  // A name takes its graph along, unless that has another. A hash takes the names along.
  absl::Status Delete(const std::string& caller, const std::string& key);

  // Drops a graph that came with a call, unless it has been put since.
  void EvictCarried(const std::string& caller, const std::string& hash);

  void EvictUnused(Time now);

 private:
  struct Entry : Listed {
    Time used;
    // Null until it has had a name.
    std::shared_ptr<RecentCalls> recent;
  };

  // The graphs of one caller.
  struct Directory {
    using Place = std::list<Entry>::iterator;

    std::optional<Place> Find(const std::string& key) const;
    // Gives the entry of an equal graph, if there is one.
    Place Insert(const std::shared_ptr<const LoadedGraph>& graph);
    // Puts the entry first.
    void Touch(Place entry, Time now);
    void Name(Place entry, const Naming& naming);
    void Unname(const std::string& name);
    // Gives the next. The entry moves to `gone`, so that its weights are freed outside the lock.
    Place Erase(Place entry, std::list<Entry>& gone);

    std::list<Entry> entries;                       // The most recently used first.
    absl::flat_hash_map<std::string, Place> index;  // By hash and by name.
    int64_t bytes = 0;
    // When each of some deleted names had been put.
    std::map<std::string, std::chrono::system_clock::time_point> deleted;
  };

  static absl::Status CheckHolder(const Directory& directory, const Naming& naming,
                                  const std::string& doubt);
  absl::Status CheckRoom(const Directory& directory, const Composite& graph,
                         const std::string& name) const;

  const GraphLimits limits_;
  mutable std::mutex mutex_;
  std::map<std::string, Directory> directories_;
};

// The status for a hash or a name that Use does not find.
absl::Status UnknownGraph(const std::string& key);

}  // namespace opkiln

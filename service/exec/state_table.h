// The states that callers have on this server.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "service/exec/state.h"
#include "service/host/clock.h"
#include "service/request/call_spec.h"

namespace opkiln {

// Maps leased keys to states. A state stays alive, and charged to its device, while a step holds
// it. Thread-safe.
class StateTable {
 public:
  static constexpr size_t kMostStates = 100'000;

  // The key of the state that a step names.
  static std::string KeyOf(const CallSpec& spec);

  // Replaces any state with this key.
  absl::Status Add(const std::string& key, std::shared_ptr<State> state, Duration lease, Time now);

  // Renews the lease. Null if the caller has no such state.
  std::shared_ptr<State> Use(const std::string& key, const std::string& caller, Time now);

  // Whether it was there. If `only` is set, another state with this key stays.
  bool Release(const std::string& key, const std::string& caller, const State* only = nullptr);

  // Releases the states whose leases have run out.
  void Expire(Time now);

  // The planner that all states with requests like this one share, for as long as any holds it.
  std::shared_ptr<StepPlanner> PlannerFor(const PlanRequest& request);

  size_t size() const;

 private:
  using Expiries = std::multimap<Time, std::string>;
  struct Entry {
    // Only a step holds a state besides, and no lease runs out under one.
    bool is_stepping() const { return state.use_count() > 1; }

    std::shared_ptr<State> state;
    Duration lease;
    Expiries::iterator expiry;
  };

  // With the lock held. Gives the state, or null, for the caller to destroy outside it.
  std::shared_ptr<State> Remove(const std::string& key);
  void Renew(Entry& entry, Time now);

  mutable std::mutex mutex_;
  absl::flat_hash_map<std::string, Entry> entries_;
  Expiries expiries_;
  absl::flat_hash_map<std::string, std::weak_ptr<StepPlanner>> planners_;
};

}  // namespace opkiln

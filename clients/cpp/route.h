// Where a proxy should send a call.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "clients/cpp/deadline.h"
#include "opkiln/call.h"

namespace opkiln::inline client {

// The headers of one RPC. An empty one is not sent.
struct Route {
  std::string key;      // opkiln-route: calls with one key share their kernels.
  std::string replica;  // opkiln-replica, which overrides the key.
  // Fails if that replica has gone, where a proxy would choose another.
  bool only_there = false;

  bool operator==(const Route&) const = default;
};

// The cache key without shapes, such as "Add:float32,float32".
std::string RouteKey(const Call& call);

// The replica that holds a handle, or empty if no replica made it.
absl::string_view ReplicaOf(absl::string_view handle);

// The call's first handle, or null if it uses none.
const std::string* FirstHandle(const Call& call);
const std::string* FirstHandle(absl::Span<const Tensor> values);

// Where a put or a lookup has found a graph's name or hash. See graph_names.h.
struct Place {
  std::string replica;  // Empty for a read-only graph, which every replica has.
  std::string hash;
  std::string epoch;  // The proxy's epoch before the lookup, or empty if it was not read.
  Clock::time_point expires = kNever;
};

// The replica where a client keeps its handles and graphs, so that one call can use any of them.
// Thread-safe.
class Home {
 public:
  // The replica that the call must reach, or empty if any will do.
  std::string ReplicaFor(const Call& call) const;

  // Learns from a call that was sent to the replica `asked` and left a handle or a graph on the
  // replica `answered`. The first such call settles the home, which moves only when another replica
  // answers in its place.
  void Learn(absl::string_view asked, absl::string_view answered);

  // `key` is a graph's name or hash. Calls of a key that has a place go to that replica.
  std::optional<Place> PlaceOf(const std::string& key) const;
  void SetPlace(const std::string& key, Place place);
  void ForgetGraph(const std::string& key);

  // Serializes the calls that could settle the home, until one has. Hold the lock while the call
  // runs. It waits no longer than `deadline`, and locks nothing for any other call.
  std::unique_lock<std::timed_mutex> LockUntilSettled(const Call& call, Clock::time_point deadline);

 private:
  mutable std::mutex mutex_;
  std::string replica_;
  std::map<std::string, Place> places_;
  std::timed_mutex settling_mutex_;
};

}  // namespace opkiln::inline client

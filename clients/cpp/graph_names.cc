#include "clients/cpp/graph_names.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "clients/cpp/messages.h"
#include "google/protobuf/wrappers.pb.h"
#include "kernels/tensor/status.h"

namespace opkiln::inline client {
namespace {

// The proxy takes at least twice as long to give up on a silent replica.
constexpr std::chrono::seconds kLease(1);

struct Holder {
  std::string replica;
  v1::GraphInfo graph;
  uint64_t named_at_us = 0;
};

bool IsHash(const std::string& key) { return key.starts_with("sha256:"); }

bool IsLoneServer(Channel& channel) { return channel.proxy_buffer().is_absent(); }

std::string ReplicaOfHandles(const Call& call) {
  const std::string* handle = FirstHandle(call);
  return handle != nullptr ? std::string(ReplicaOf(*handle)) : "";
}

// 0 if the graph lacks this name.
uint64_t NamedAt(const v1::GraphInfo& graph, const std::string& name) {
  const auto index =
      static_cast<int>(std::ranges::find(graph.names(), name) - graph.names().begin());
  return index < graph.named_at_us_size() ? graph.named_at_us(index) : 0;
}

// The value that the proxy gives this header, or empty on a lone server. The proxy adds it to any
// response, and a health check is the cheapest request.
absl::StatusOr<std::string> AskProxy(Channel& channel, const char* header, const Route& route,
                                     Clock::time_point deadline) {
  if (IsLoneServer(channel)) return "";
  google::protobuf::Int32Value health;
  ProxyQuery query{header};
  const absl::Status status = channel.CallUnary("/grpc.health.v1.Health/Check", route,
                                                Serialize(health), health, deadline, &query);
  if (!absl::IsUnimplemented(status)) RETURN_IF_ERROR(status);
  return query.answer;
}

absl::StatusOr<std::vector<std::string>> ListReplicas(Channel& channel,
                                                      Clock::time_point deadline) {
  ASSIGN_OR_RETURN(const std::string listed, AskProxy(channel, "opkiln-replicas", {}, deadline));
  return std::vector<std::string>(absl::StrSplit(listed, ',', absl::SkipEmpty()));
}

// An empty `key` lists all of the replica's graphs.
absl::StatusOr<v1::ListGraphsResponse> ListGraphsOf(Channel& channel, const std::string& replica,
                                                    const std::string& key,
                                                    Clock::time_point deadline) {
  v1::ListGraphsRequest request;
  request.set_name(key);
  v1::ListGraphsResponse response;
  RETURN_IF_ERROR(channel.CallUnary("/opkiln.v1.Kiln/ListGraphs", {.replica = replica},
                                    Serialize(request), response, deadline));
  return response;
}

absl::StatusOr<std::vector<Holder>> HoldersOf(Channel& channel, const std::string& key,
                                              const std::vector<std::string>& replicas,
                                              Clock::time_point deadline) {
  std::vector<Holder> holders;
  for (const std::string& replica : replicas) {
    const auto found = ListGraphsOf(channel, replica, key, deadline);
    if (absl::IsNotFound(found.status())) continue;
    RETURN_IF_ERROR(found.status());
    for (const v1::GraphInfo& graph : found->graphs()) {
      holders.push_back({replica, graph, NamedAt(graph, key)});
    }
  }
  return holders;
}

absl::Status RemoveName(Channel& channel, const std::string& name, const Holder& holder,
                        Clock::time_point deadline) {
  // Deleting by hash spares another graph that has been put there meanwhile. It would also delete
  // the old graph's other names.
  v1::DeleteGraphRequest request;
  request.set_name(holder.graph.names_size() == 1 ? holder.graph.hash() : name);
  v1::DeleteGraphResponse response;
  const absl::Status status = channel.CallUnary("/opkiln.v1.Kiln/DeleteGraph",
                                                {.replica = holder.replica, .only_there = true},
                                                Serialize(request), response, deadline);
  return absl::IsNotFound(status) ? absl::OkStatus() : status;
}

// Returns the place of the latest put, if any replica has the graph. `preferred` wins a tie.
// `epoch` must have been read before the lookup began.
absl::StatusOr<std::optional<Place>> LookUp(Channel& channel, const std::string& key,
                                            const std::string& preferred, const std::string& epoch,
                                            Clock::time_point deadline) {
  const Clock::time_point lease_end = Clock::now() + kLease;
  ASSIGN_OR_RETURN(const std::vector<std::string> replicas, ListReplicas(channel, deadline));
  ASSIGN_OR_RETURN(std::vector<Holder> holders, HoldersOf(channel, key, replicas, deadline));
  if (IsLoneServer(channel)) return std::nullopt;
  Home& home = channel.home();
  if (holders.empty()) {
    home.ForgetGraph(key);
    return std::nullopt;
  }
  const auto is_read_only = [](const Holder& holder) { return holder.graph.read_only(); };
  if (std::ranges::all_of(holders, is_read_only)) {
    // Replicas load a new file of their folder at slightly different times.
    const Holder& first = *std::ranges::max_element(
        holders, {}, [&](const Holder& holder) { return holder.replica == preferred; });
    Place place = holders.size() < replicas.size()
                      ? Place{first.replica, first.graph.hash(), "", lease_end}
                      : Place{};
    home.SetPlace(key, place);
    return place;
  }
  std::erase_if(holders, is_read_only);
  const Holder& latest = *std::ranges::max_element(holders, {}, [&](const Holder& holder) {
    return std::pair(holder.named_at_us, holder.replica == preferred);
  });
  for (const Holder& holder : holders) {
    if (holder.named_at_us == latest.named_at_us) continue;
    RETURN_IF_ERROR(RemoveName(channel, key, holder, deadline));
  }
  Place place{latest.replica, latest.graph.hash(), epoch, IsHash(key) ? kNever : lease_end};
  home.SetPlace(key, place);
  // A client that has no home yet settles beside the graph, so that its handles can meet it.
  home.Learn(/*asked=*/"", latest.replica);
  return place;
}

}  // namespace

absl::StatusOr<bool> LookUpGraph(Channel& channel, const Call& call, Clock::time_point deadline) {
  if (call.op.empty()) return false;
  ASSIGN_OR_RETURN(const std::optional<Place> place,
                   LookUp(channel, call.op, ReplicaOfHandles(call), /*epoch=*/"", deadline));
  return place.has_value();
}

absl::Status ClaimName(Channel& channel, const std::string& name, const std::string& keeper,
                       Clock::time_point deadline) {
  ASSIGN_OR_RETURN(const std::optional<Place> latest,
                   LookUp(channel, name, keeper, /*epoch=*/"", deadline));
  if (!latest || latest->replica.empty() || latest->replica == keeper) return absl::OkStatus();
  return absl::AbortedError(
      absl::StrCat("replica ", latest->replica,
                   " has a later put of it, or a clock that is ahead; put it again"));
}

bool LeaseHasExpired(Channel& channel, const std::string& name, Clock::time_point start) {
  if (IsLoneServer(channel)) return false;
  const std::optional<Place> place = channel.home().PlaceOf(name);
  return place && place->expires <= start;
}

absl::Status RenewLease(Channel& channel, const std::string& name, Clock::time_point deadline) {
  const Clock::time_point start = Clock::now();
  std::optional<Place> place = channel.home().PlaceOf(name);
  if (!place || start < place->expires) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string epoch,
                   AskProxy(channel, "opkiln-epoch", {.replica = place->replica}, deadline));
  if (epoch.empty() || epoch != place->epoch) {
    return LookUp(channel, name, place->replica, epoch, deadline).status();
  }
  place->expires = start + kLease;
  channel.home().SetPlace(name, *std::move(place));
  return absl::OkStatus();
}

bool IsPlaced(Channel& channel, const Call& call) {
  if (IsLoneServer(channel) || call.op.empty() || IsHash(call.op)) return true;
  return channel.home().PlaceOf(call.op) && CheckHandleIsWithGraph(channel, call).ok();
}

bool MayHaveMissedGraph(const absl::Status& failure, bool was_placed) {
  return absl::IsNotFound(failure) ||
         (!was_placed && (absl::IsInvalidArgument(failure) || absl::IsUnimplemented(failure)));
}

absl::Status CheckAnswer(Channel& channel, const Call& call, const std::string& hash,
                         Clock::time_point deadline) {
  if (hash.empty()) return absl::OkStatus();
  const auto is_current = [&] {
    const std::optional<Place> place = channel.home().PlaceOf(call.op);
    return !place || place->replica.empty() || place->hash == hash;
  };
  // Another call may have looked the name up meanwhile.
  if (IsPlaced(channel, call) && is_current()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const bool has_holder, LookUpGraph(channel, call, deadline));
  if (!has_holder || is_current()) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat("the call reached a replica whose graph ", Quote(call.op),
                                          " has been replaced; send it again"));
}

absl::Status CheckHandleIsWithGraph(Channel& channel, const Call& call) {
  const std::string replica = ReplicaOfHandles(call);
  if (replica.empty() || IsLoneServer(channel)) return absl::OkStatus();
  const std::optional<Place> place = channel.home().PlaceOf(call.op);
  if (!place || place->replica.empty() || place->replica == replica) return absl::OkStatus();
  return absl::NotFoundError(
      absl::StrCat("the graph ", Quote(call.op), " is on replica ", place->replica,
                   ", but the call's handle is on replica ", replica,
                   "; pass the tensor's contents, or upload it with a new client after GetGraph"));
}

absl::StatusOr<std::vector<v1::GraphInfo>> ListAllGraphs(Channel& channel,
                                                         Clock::time_point deadline) {
  ASSIGN_OR_RETURN(std::vector<std::string> replicas, ListReplicas(channel, deadline));
  if (replicas.empty()) replicas.emplace_back();
  std::vector<v1::GraphInfo> graphs;
  std::map<std::string, size_t> index_of_hash;
  std::map<std::string, std::pair<uint64_t, size_t>> latest_puts;  // The time and graph, by name.
  for (const std::string& replica : replicas) {
    ASSIGN_OR_RETURN(const auto response, ListGraphsOf(channel, replica, "", deadline));
    for (const v1::GraphInfo& graph : response.graphs()) {
      const auto [entry, is_new] = index_of_hash.try_emplace(graph.hash(), graphs.size());
      if (is_new) {
        graphs.emplace_back(graph).clear_names();
        graphs.back().clear_named_at_us();
      }
      for (const std::string& name : graph.names()) {
        auto& latest = latest_puts[name];
        latest = std::max(latest, std::pair(NamedAt(graph, name), entry->second));
      }
    }
  }
  for (const auto& [name, put] : latest_puts) {
    graphs[put.second].add_names(name);
    graphs[put.second].add_named_at_us(put.first);
  }
  return graphs;
}

}  // namespace opkiln::inline client

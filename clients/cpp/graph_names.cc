#include "clients/cpp/graph_names.h"

#include "absl/strings/str_split.h"
#include "clients/cpp/messages.h"
#include "google/protobuf/wrappers.pb.h"
#include "kernels/tensor/status.h"

namespace opkiln::inline client {
namespace {

absl::StatusOr<std::vector<std::string>> HoldersOf(Channel& channel, const std::string& name,
                                                   Clock::time_point deadline) {
  ASSIGN_OR_RETURN(const std::vector<std::string> replicas, ListReplicas(channel, deadline));
  v1::ListGraphsRequest request;
  request.set_name(name);
  std::vector<std::string> holders;
  for (const std::string& replica : replicas) {
    v1::ListGraphsResponse found;
    const absl::Status status = channel.CallUnary(
        "/opkiln.v1.Kiln/ListGraphs", {.replica = replica}, Serialize(request), found, deadline);
    if (absl::IsNotFound(status)) continue;
    RETURN_IF_ERROR(status);
    if (found.graphs_size() == 1 && !found.graphs(0).read_only()) holders.push_back(replica);
  }
  return holders;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ListReplicas(Channel& channel,
                                                      Clock::time_point deadline) {
  // The proxy adds the list to any answer, and this is the cheapest.
  google::protobuf::Int32Value health;
  std::string listed;
  const absl::Status status =
      channel.CallUnary("/grpc.health.v1.Health/Check", {}, Serialize(health), health, deadline,
                        /*replicas=*/&listed);
  if (!absl::IsUnimplemented(status)) RETURN_IF_ERROR(status);
  return std::vector<std::string>(absl::StrSplit(listed, ',', absl::SkipEmpty()));
}

bool LocateGraph(Channel& channel, const std::string& name, Clock::time_point deadline) {
  if (name.empty()) return false;
  const absl::StatusOr<std::vector<std::string>> holders = HoldersOf(channel, name, deadline);
  if (!holders.ok()) return false;
  if (holders->empty()) {
    channel.home().ForgetGraph(name);
    return false;
  }
  channel.home().LearnGraph(/*asked=*/"", holders->front(), {name});
  return true;
}

absl::Status ClaimName(Channel& channel, const std::string& name, const std::string& keeper,
                       Clock::time_point deadline) {
  ASSIGN_OR_RETURN(std::vector<std::string> others, HoldersOf(channel, name, deadline));
  std::erase(others, keeper);
  if (others.empty()) return absl::OkStatus();
  v1::DeleteGraphRequest request;
  request.set_name(name);
  for (const std::string& replica : others) {
    v1::DeleteGraphResponse deleted;
    const absl::Status status =
        channel.CallUnary("/opkiln.v1.Kiln/DeleteGraph", {.replica = replica, .only_there = true},
                          Serialize(request), deleted, deadline);
    if (!absl::IsNotFound(status)) RETURN_IF_ERROR(status);
  }
  // Two clients that put one name at once may each have removed the other's.
  ASSIGN_OR_RETURN(const std::vector<std::string> left, HoldersOf(channel, name, deadline));
  if (!left.empty()) return absl::OkStatus();
  return absl::AbortedError("another client put or removed it meanwhile; put it again");
}

}  // namespace opkiln::inline client

#include "cli/common/calls/json.h"

#include <iostream>
#include <vector>

#include "clients/cpp/channel.h"
#include "clients/cpp/graph_names.h"
#include "clients/cpp/messages.h"
#include "kernels/tensor/status.h"
#include "proto/message_json.h"

namespace opkiln::cli {
namespace {

namespace protobuf = google::protobuf;
using Json = nlohmann::ordered_json;

absl::Status Print(const Json& json) {
  std::cout << json.dump(2) << '\n';
  return absl::OkStatus();
}

// Makes RPCs on a channel of its own, because Client returns structs and not messages.
class JsonClient {
 public:
  explicit JsonClient(const Connection& connection)
      : channel_(connection.address, connection.options) {}

  template <typename Response>
  absl::StatusOr<Json> Ask(absl::string_view method, const protobuf::Message& request,
                           const std::string& replica = "") {
    Response response;
    RETURN_IF_ERROR(channel_.CallUnary(absl::StrCat("/opkiln.v1.Kiln/", method).c_str(),
                                       {.replica = replica}, Serialize(request), response,
                                       deadline()));
    return wire::ToJson(response);
  }

  // Prints the one item that the response lists under `field`. Behind a proxy, a graph's name is
  // known to one replica only.
  template <typename Request, typename Response>
  absl::Status PrintNamed(absl::string_view method, const char* field, const std::string& name) {
    if (name.empty()) return absl::NotFoundError("the name is empty");
    RETURN_IF_ERROR(CheckText(name));
    Request request;
    request.set_name(name);
    RETURN_IF_ERROR(LookUpGraph(channel_, {.op = name}, deadline()).status());
    const std::string replica = channel_.home().PlaceOf(name).value_or(Place()).replica;
    ASSIGN_OR_RETURN(Json response, Ask<Response>(method, request, replica));
    const Json& items = response[field];
    if (items.size() == 1) return Print(items.front());
    return BadAnswer(absl::StrCat(items.size(), " ", field, " have one name"));
  }

  absl::StatusOr<std::vector<v1::GraphInfo>> Graphs() {
    return ListAllGraphs(channel_, deadline());
  }

 private:
  Clock::time_point deadline() const { return DeadlineAfter(channel_.options().timeout); }

  Channel channel_;
};

}  // namespace

absl::Status PrintOperatorsAsJson(const Connection& connection) {
  ASSIGN_OR_RETURN(Json response, JsonClient(connection)
                                      .Ask<v1::ListOperatorsResponse>("ListOperators",
                                                                      v1::ListOperatorsRequest()));
  return Print(response["operators"]);
}

absl::Status PrintOperatorAsJson(const Connection& connection, const std::string& name) {
  return JsonClient(connection)
      .PrintNamed<v1::ListOperatorsRequest, v1::ListOperatorsResponse>("ListOperators", "operators",
                                                                       name);
}

absl::Status PrintGraphsAsJson(const Connection& connection) {
  ASSIGN_OR_RETURN(const std::vector<v1::GraphInfo> listed, JsonClient(connection).Graphs());
  Json graphs = Json::array();
  for (const v1::GraphInfo& graph : listed) {
    ASSIGN_OR_RETURN(graphs.emplace_back(), wire::ToJson(graph));
  }
  return Print(graphs);
}

absl::Status PrintGraphAsJson(const Connection& connection, const std::string& name) {
  return JsonClient(connection)
      .PrintNamed<v1::ListGraphsRequest, v1::ListGraphsResponse>("ListGraphs", "graphs", name);
}

absl::Status PrintStatusAsJson(const Connection& connection, bool with_plans) {
  v1::GetStatusRequest request;
  request.set_plans(with_plans);
  ASSIGN_OR_RETURN(Json status,
                   JsonClient(connection).Ask<v1::GetStatusResponse>("GetStatus", request));
  // An empty list would claim that no plan is cached.
  if (!with_plans) status.erase("plans");
  return Print(status);
}

}  // namespace opkiln::cli

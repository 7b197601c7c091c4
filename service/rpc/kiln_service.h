// The Kiln service.
#pragma once

#include "opkiln/v1/kiln.pb.h"
#include "service/rpc/blocking_handler.h"

namespace opkiln::local {
class LocalServer;
}  // namespace opkiln::local

namespace opkiln::rpc {

// Pollers serve the two RPCs that run calls. The rest are rare and may block.
class KilnService {
 public:
  KilnService(ServerCore& core, local::LocalServer& local) : core_(core), local_(local) {}

  // It must outlive the methods' handlers.
  void AddMethods(Methods& methods);

 private:
  static void AddCallMethods(Methods& methods);

  absl::Status Compile(const RequestInfo& info, v1::CompileRequest& request,
                       v1::CompileResponse& response);
  absl::Status Release(const RequestInfo& info, const v1::ReleaseRequest& request,
                       v1::ReleaseResponse& response);
  absl::Status PutGraph(const RequestInfo& info, v1::PutGraphRequest& request,
                        v1::PutGraphResponse& response);
  absl::Status ListGraphs(const RequestInfo& info, const v1::ListGraphsRequest& request,
                          v1::ListGraphsResponse& response);
  absl::Status DeleteGraph(const RequestInfo& info, const v1::DeleteGraphRequest& request,
                           v1::DeleteGraphResponse& response);
  absl::Status ListOperators(const RequestInfo& info, const v1::ListOperatorsRequest& request,
                             v1::ListOperatorsResponse& response);
  absl::Status GetStatus(const RequestInfo& info, const v1::GetStatusRequest& request,
                         v1::GetStatusResponse& response);
  absl::Status OpenSharedMemory(const RequestInfo& info, const v1::OpenSharedMemoryRequest& request,
                                v1::OpenSharedMemoryResponse& response);
  absl::Status SaveGraph(BlockingHandler& rpc);
  absl::Status LoadGraph(BlockingHandler& rpc);
  absl::Status LoadOnnx(BlockingHandler& rpc);

  // From the first message of any RPC that registers a graph.
  template <typename Request>
  absl::StatusOr<GraphTable::Naming> NamingOf(const Request& request) const {
    RETURN_IF_ERROR(core_.catalogue().CheckGraphName(request.name()));
    GraphTable::Naming naming{request.name()};
    if (!request.has_restores()) return naming;
    naming.restored_hash = request.restores().hash();
    // The clock's range ends in 2262.
    const std::chrono::microseconds time(
        std::min<uint64_t>(request.restores().named_at_us(), INT64_MAX / 1000));
    naming.restores.emplace(time);
    return naming;
  }

  // A graph that takes a name from another is first warmed with the calls that the name has had.
  absl::Status Register(const RequestInfo& info, std::shared_ptr<const LoadedGraph> graph,
                        const GraphTable::Naming& naming, v1::PutGraphResponse& response);

  ServerCore& core_;
  local::LocalServer& local_;
};

}  // namespace opkiln::rpc

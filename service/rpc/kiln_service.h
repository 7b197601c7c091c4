// The Kiln service.
#pragma once

#include "opkiln/v1/kiln.pb.h"
#include "service/rpc/blocking_handler.h"

namespace opkiln::rpc {

// Pollers serve the two RPCs that run calls. The rest are rare and may block.
class KilnService {
 public:
  explicit KilnService(Executor& executor) : executor_(executor) {}

  // It must outlive the methods' handlers.
  void AddMethods(Methods& methods);

 private:
  static void AddCallMethods(Methods& methods);

  absl::Status Compile(const Visit& visit, v1::CompileRequest& request,
                       v1::CompileResponse& response);
  absl::Status Release(const Visit& visit, const v1::ReleaseRequest& request,
                       v1::ReleaseResponse& response);
  absl::Status PutGraph(const Visit& visit, v1::PutGraphRequest& request,
                        v1::PutGraphResponse& response);
  absl::Status ListGraphs(const Visit& visit, const v1::ListGraphsRequest& request,
                          v1::ListGraphsResponse& response);
  absl::Status DeleteGraph(const Visit& visit, const v1::DeleteGraphRequest& request,
                           v1::DeleteGraphResponse& response);
  absl::Status ListOperators(const Visit& visit, const v1::ListOperatorsRequest& request,
                             v1::ListOperatorsResponse& response);
  absl::Status GetStatus(const Visit& visit, const v1::GetStatusRequest& request,
                         v1::GetStatusResponse& response);
  absl::Status SaveGraph(BlockingHandler& rpc);
  absl::Status LoadGraph(BlockingHandler& rpc);

  absl::Status Register(const Visit& visit, std::shared_ptr<const HeldGraph> graph,
                        const std::string& name, v1::PutGraphResponse& response);

  Executor& executor_;
};

}  // namespace opkiln::rpc

// The Kiln service.
#pragma once

#include "opkiln/v1/kiln.grpc.pb.h"
#include "service/rpc/handler.h"

namespace opkiln::rpc {

// The two RPCs that carry tensors are raw and asynchronous, and pollers serve them. The rest are
// rare and may block, so they run here, on gRPC's own threads.
class KilnService final : public v1::Kiln::WithRawMethod_Execute<
                              v1::Kiln::WithRawMethod_ExecuteStream<v1::Kiln::Service>> {
 public:
  KilnService(Executor& executor, Gate& gate) : executor_(executor), gate_(gate) {}

  // Has the endpoint's poller serve calls for as long as the server runs. For that poller's thread.
  void ServeCalls(const Endpoint& endpoint);

  grpc::Status Compile(grpc::ServerContext* context, const v1::CompileRequest* request,
                       v1::CompileResponse* response) override;
  grpc::Status Release(grpc::ServerContext* context, const v1::ReleaseRequest* request,
                       v1::ReleaseResponse* response) override;
  grpc::Status PutGraph(grpc::ServerContext* context, const v1::PutGraphRequest* request,
                        v1::PutGraphResponse* response) override;
  grpc::Status ListGraphs(grpc::ServerContext* context, const v1::ListGraphsRequest* request,
                          v1::ListGraphsResponse* response) override;
  grpc::Status DeleteGraph(grpc::ServerContext* context, const v1::DeleteGraphRequest* request,
                           v1::DeleteGraphResponse* response) override;
  grpc::Status SaveGraph(grpc::ServerContext* context, const v1::SaveGraphRequest* request,
                         grpc::ServerWriter<v1::SaveGraphResponse>* writer) override;
  grpc::Status LoadGraph(grpc::ServerContext* context,
                         grpc::ServerReader<v1::LoadGraphRequest>* reader,
                         v1::PutGraphResponse* response) override;
  grpc::Status ListOperators(grpc::ServerContext* context, const v1::ListOperatorsRequest* request,
                             v1::ListOperatorsResponse* response) override;
  grpc::Status GetStatus(grpc::ServerContext* context, const v1::GetStatusRequest* request,
                         v1::GetStatusResponse* response) override;

 private:
  absl::Status Register(const Visit& visit, std::shared_ptr<const HeldGraph> graph,
                        const std::string& name, v1::PutGraphResponse& response);

  Executor& executor_;
  Gate& gate_;
};

}  // namespace opkiln::rpc

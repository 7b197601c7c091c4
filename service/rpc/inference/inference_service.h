// The Open Inference Protocol.
#pragma once

#include "inference/inference.pb.h"
#include "service/rpc/handler.h"
#include "service/rpc/inference/statistics.h"

namespace opkiln::rpc {

// As with KilnService, pollers serve the two RPCs that run calls. ServerLive and ServerReady are
// among the health checks.
class InferenceService {
 public:
  explicit InferenceService(Executor& executor) : executor_(executor) {}

  // It must outlive the methods' handlers.
  void AddMethods(Methods& methods);

 private:
  void AddCallMethods(Methods& methods);

  absl::Status ModelReady(const Visit& visit, const inference::ModelReadyRequest& request,
                          inference::ModelReadyResponse& response);
  absl::Status ServerMetadata(const Visit& visit, const inference::ServerMetadataRequest& request,
                              inference::ServerMetadataResponse& response);
  absl::Status ModelMetadata(const Visit& visit, const inference::ModelMetadataRequest& request,
                             inference::ModelMetadataResponse& response);
  absl::Status ModelConfig(const Visit& visit, const inference::ModelConfigRequest& request,
                           inference::ModelConfigResponse& response);
  absl::Status ModelStatistics(const Visit& visit, const inference::ModelStatisticsRequest& request,
                               inference::ModelStatisticsResponse& response);
  absl::Status RepositoryIndex(const Visit& visit, const inference::RepositoryIndexRequest& request,
                               inference::RepositoryIndexResponse& response);

  Executor& executor_;
  InferenceStatistics statistics_;
};

}  // namespace opkiln::rpc

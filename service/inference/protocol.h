// The Open Inference Protocol's questions about the server and its models.
#pragma once

#include "inference/inference.pb.h"
#include "service/access/gate.h"
#include "service/exec/server_core.h"
#include "service/inference/statistics.h"

namespace opkiln {

// Answers them for any transport. request.h and response.h have the inferences themselves.
// Thread-safe, and its methods may block.
class InferenceProtocol {
 public:
  explicit InferenceProtocol(ServerCore& core) : core_(core) {}

  // A transport adds each inference that has ended.
  InferenceStatistics& statistics() { return statistics_; }

  absl::Status ModelReady(const RequestInfo& info, const inference::ModelReadyRequest& request,
                          inference::ModelReadyResponse& response);
  absl::Status ServerMetadata(const RequestInfo& info,
                              const inference::ServerMetadataRequest& request,
                              inference::ServerMetadataResponse& response);
  absl::Status ModelMetadata(const RequestInfo& info,
                             const inference::ModelMetadataRequest& request,
                             inference::ModelMetadataResponse& response);
  absl::Status ModelConfig(const RequestInfo& info, const inference::ModelConfigRequest& request,
                           inference::ModelConfigResponse& response);
  absl::Status ModelStatistics(const RequestInfo& info,
                               const inference::ModelStatisticsRequest& request,
                               inference::ModelStatisticsResponse& response);
  absl::Status RepositoryIndex(const RequestInfo& info,
                               const inference::RepositoryIndexRequest& request,
                               inference::RepositoryIndexResponse& response);

 private:
  ServerCore& core_;
  InferenceStatistics statistics_;
};

}  // namespace opkiln

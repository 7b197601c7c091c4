// The Open Inference Protocol's questions about the server and its models.
#pragma once

#include "inference/inference.pb.h"
#include "service/access/gate.h"
#include "service/exec/server_core.h"
#include "service/inference/model.h"
#include "service/repository/repository.h"

namespace opkiln {

// Answers them for any transport. request.h and response.h have the inferences themselves.
// Thread-safe, and its methods may block.
class InferenceProtocol {
 public:
  InferenceProtocol(ServerCore& core, Repository& repository, const Gate& gate)
      : core_(core), repository_(repository), gate_(gate) {}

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
  absl::Status RepositoryModelLoad(const RequestInfo& info,
                                   const inference::RepositoryModelLoadRequest& request,
                                   inference::RepositoryModelLoadResponse& response);
  absl::Status RepositoryModelUnload(const RequestInfo& info,
                                     const inference::RepositoryModelUnloadRequest& request,
                                     inference::RepositoryModelUnloadResponse& response);

 private:
  // It waits for a version that is still to be loaded.
  absl::StatusOr<InferenceModel> Find(const RequestInfo& info, const std::string& name,
                                      const std::string& version);

  ServerCore& core_;
  Repository& repository_;
  const Gate& gate_;
};

}  // namespace opkiln

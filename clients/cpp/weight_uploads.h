// Uploads the weights that are too large, or too many, for their graph's message.
#pragma once

#include <string>
#include <vector>

#include "clients/cpp/encoded_graph.h"
#include "opkiln/client.h"

namespace opkiln::inline client {

// Gives those weights of `request` their handles. Small ones share their round trips. The caller
// frees `handles`, even after a failure.
absl::Status UploadWeights(const Client& client, const Graph::Encoded::Uploads& uploads,
                           v1::PutGraphRequest& request, std::vector<std::string>& handles);

}  // namespace opkiln::inline client

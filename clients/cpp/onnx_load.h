// The LoadOnnx RPC.
#pragma once

#include <string>

#include "clients/cpp/channel.h"
#include "clients/cpp/onnx_files.h"
#include "opkiln/v1/kiln.pb.h"

namespace opkiln::inline client {

// Answers what the server asks about the files, with one message's bytes in memory at a time.
absl::StatusOr<v1::PutGraphResponse> SendOnnx(Channel& channel, const Route& route,
                                              OnnxFiles& files, const std::string& name,
                                              const OnnxOptions& options);

}  // namespace opkiln::inline client

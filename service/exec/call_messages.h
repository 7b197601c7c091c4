// Between Kiln's messages about a call and the server's own types.
#pragma once

#include <functional>

#include "absl/status/status.h"
#include "opkiln/v1/kiln.pb.h"
#include "service/exec/call.h"

namespace opkiln {

// Completes an input that is in shared memory.
using PlaceFinder = std::function<absl::Status(const v1::SharedPlace&, CallSpec::Input&)>;

// Checks all that needs no operator, and takes the payloads out of `request`. Even on failure,
// `spec` has the operator and the SoC.
absl::Status DecodeCall(const Catalogue& catalogue, v1::ExecuteRequest& request, CallSpec& spec,
                        const PlaceFinder& find_place = nullptr);

// Whether the request has typed values and no raw data, so that its response should too.
bool UsesTypedValues(const v1::ExecuteRequest& request);
void EncodeTypedValues(DType dtype, const Buffer& contents, v1::Tensor& tensor);

// Refuses a call whose result would not fit one message. A typed value counts as its longest.
absl::Status CheckFitsOneMessage(const Call& call, bool typed = false);

// Adds each output's description, and its handle if there are any.
void DescribeOutputs(const Call& call, const std::vector<std::string>& handles,
                     google::protobuf::RepeatedPtrField<v1::Tensor>& tensors);

void EncodeStats(const CallStats& stats, v1::Stats& message);

}  // namespace opkiln

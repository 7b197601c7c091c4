// Between the client's public types and the wire's messages.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "grpcpp/support/byte_buffer.h"
#include "opkiln/call.h"
#include "opkiln/server_info.h"
#include "opkiln/v1/kiln.pb.h"

namespace opkiln::inline client {

// Protobuf would send text that is not UTF-8, and the server would end the whole stream over it.
absl::Status CheckText(const std::string& text);
absl::Status CheckTexts(const Attributes& attributes);
absl::Status CheckTexts(const Call& call);

// The contents that a call sends.
int64_t InputBytes(const Call& call);

grpc::ByteBuffer Serialize(const google::protobuf::MessageLite& message);

// Everything but the timeout and the contents of larger inputs.
void EncodeHeader(const Call& call, v1::ExecuteRequest& header);

// The status of an answer that the protocol does not allow.
absl::Status BadAnswer(absl::string_view what);

using Allocator = absl::FunctionRef<absl::StatusOr<Tensor>(TensorDesc)>;
// A value for each of the messages, of which there is at least one. A tensor has its handle or room
// for its contents. A sequence has blank items, and its tensors come after it.
absl::StatusOr<std::vector<Tensor>> MakeOutputs(
    const Call& call, const google::protobuf::RepeatedPtrField<v1::Tensor>& messages,
    Allocator allocate = Tensor::Allocate);
// Moves those tensors into their sequences.
std::vector<Tensor> NestOutputs(std::vector<Tensor> entries);

absl::StatusOr<Compilation> Decode(const v1::CompileResponse& response);
absl::StatusOr<GraphInfo> Decode(const v1::GraphInfo& info);
Stats Decode(const v1::Stats& stats);
OperatorInfo Decode(const v1::OperatorInfo& info);
ServerStatus Decode(const v1::GetStatusResponse& response);

}  // namespace opkiln::inline client

#include "clients/cpp/unary.h"

#include <algorithm>
#include <utility>

#include "clients/cpp/input_entries.h"
#include "clients/cpp/messages.h"
#include "kernels/tensor/status.h"
#include "proto/frame.h"

namespace opkiln::inline client {

grpc::ByteBuffer EncodeUnary(const Call& call) {
  v1::ExecuteRequest header;
  EncodeHeader(call, header);
  wire::MessageWriter message;
  const auto entries = InputEntriesOf(call);
  for (int index = 0; index < header.inputs_size(); ++index) {
    wire::MessageWriter tensor;
    tensor.AddFields(header.inputs(index));
    if (entries[index].is_large) {
      tensor.AddBytes(v1::Tensor::kDataFieldNumber, entries[index].tensor->data);
    }
    message.AddMessage(v1::ExecuteRequest::kInputsFieldNumber, std::move(tensor));
  }
  header.clear_inputs();
  message.AddFields(header);
  return std::move(message).Finish();
}

absl::StatusOr<Result> DecodeUnary(const Call& call, const v1::ExecuteResponse& response) {
  ASSIGN_OR_RETURN(std::vector<Tensor> outputs, MakeOutputs(call, response.outputs()));
  int64_t received = 0;
  for (int index = 0; index < response.outputs_size(); ++index) {
    const std::string& bytes = response.outputs(index).data();
    const Buffer& data = outputs[index].data;
    if (std::ssize(bytes) != data.size()) {
      return BadAnswer(
          absl::StrCat("output ", index, " has ", bytes.size(), " of ", data.size(), " bytes"));
    }
    std::ranges::copy(bytes, reinterpret_cast<char*>(data.data()));
    received += data.size();
  }
  if (call.on_progress) call.on_progress({InputBytes(call), InputBytes(call), received, received});
  return Result{.outputs = NestOutputs(std::move(outputs)), .stats = Decode(response.stats())};
}

}  // namespace opkiln::inline client

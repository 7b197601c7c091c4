#include "clients/cpp/onnx_load.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "clients/cpp/messages.h"
#include "grpcpp/channel.h"
#include "kernels/tensor/byte_size.h"
#include "kernels/tensor/status.h"
#include "opkiln/v1/kiln.grpc.pb.h"

namespace opkiln::inline client {
namespace {

// The client's turns in one RPC. Its statuses are failures of this side alone: a write fails once
// the server has ended the RPC, whose status then says why.
class OnnxDialogue {
 public:
  using Rpc = grpc::ClientReaderWriter<v1::LoadOnnxRequest, v1::LoadOnnxResponse>;

  OnnxDialogue(Rpc& rpc, OnnxFiles& files, const OnnxOptions& options)
      : rpc_(rpc), files_(files), options_(options) {}

  absl::Status Run(const v1::LoadOnnxRequest& first) {
    is_open_ = rpc_.Write(first);
    for (v1::LoadOnnxResponse response; rpc_.Read(&response);) {
      if (response.has_loaded() && !loaded_) {
        loaded_ = std::move(*response.mutable_loaded());
        rpc_.WritesDone();
      }
      if (loaded_ || !is_open_) continue;
      if (response.files_size() > 0) SendSizes(response);
      if (response.weight_bytes() > 0) {
        progress_ = {.to_send = static_cast<int64_t>(response.weight_bytes())};
      }
      for (const v1::FileRange& range : response.ranges()) RETURN_IF_ERROR(AddRange(range));
      RETURN_IF_ERROR(SendPiece());
    }
    return absl::OkStatus();
  }

  std::optional<v1::PutGraphResponse>& loaded() { return loaded_; }

 private:
  void SendSizes(const v1::LoadOnnxResponse& response) {
    v1::LoadOnnxRequest message;
    for (const std::string& location : response.files()) {
      if (const absl::StatusOr<int64_t> size = files_.Find(location); size.ok()) {
        message.add_files()->set_size(*size);
      } else {
        message.add_files()->set_problem(std::string(size.status().message()));
      }
    }
    is_open_ = rpc_.Write(message);
  }

  absl::Status AddRange(const v1::FileRange& range) {
    RETURN_IF_ERROR(files_.CheckRange(range.file(), range.offset(), range.size()));
    std::string& data = *piece_.mutable_data();
    const auto end = static_cast<int64_t>(range.offset() + range.size());
    for (auto offset = static_cast<int64_t>(range.offset()); is_open_ && offset < end;) {
      const int64_t size = std::min(kMiB - std::ssize(data), end - offset);
      data.resize(data.size() + size);
      RETURN_IF_ERROR(files_.Read(range.file(), offset, absl::MakeSpan(data).last(size)));
      offset += size;
      if (std::ssize(data) == kMiB) RETURN_IF_ERROR(SendPiece());
    }
    return absl::OkStatus();
  }

  absl::Status SendPiece() {
    if (piece_.data().empty() || !is_open_) return absl::OkStatus();
    progress_.sent += std::ssize(piece_.data());
    // With the last bytes, the server would register a mixture of two models.
    if (progress_.sent == progress_.to_send) RETURN_IF_ERROR(files_.CheckUnchanged());
    is_open_ = rpc_.Write(piece_);
    piece_.mutable_data()->clear();
    if (options_.on_progress && progress_.to_send > 0) options_.on_progress(progress_);
    return absl::OkStatus();
  }

  Rpc& rpc_;
  OnnxFiles& files_;
  const OnnxOptions& options_;
  bool is_open_ = true;
  v1::LoadOnnxRequest piece_;
  // It counts from the response that tells the weights' size.
  Progress progress_;
  std::optional<v1::PutGraphResponse> loaded_;
};

}  // namespace

absl::StatusOr<v1::PutGraphResponse> SendOnnx(Channel& channel, const Route& route,
                                              OnnxFiles& files, const std::string& name,
                                              const OnnxOptions& options) {
  v1::LoadOnnxRequest first;
  first.set_name(name);
  first.set_soc(options.soc);
  first.mutable_override()->Add(options.override.begin(), options.override.end());
  first.mutable_plugins()->insert(options.plugins.begin(), options.plugins.end());
  first.set_check_only(options.check_only);
  ASSIGN_OR_RETURN(const int64_t size, files.Find(""));
  first.set_size(size);

  grpc::ClientContext context;
  channel.Prepare(route, DeadlineAfter(channel.options().timeout), context);
  const auto stub = v1::Kiln::NewStub(channel.grpc_channel());
  const auto rpc = stub->LoadOnnx(&context);
  OnnxDialogue dialogue(*rpc, files, options);
  absl::Status status = dialogue.Run(first);
  if (!status.ok()) context.TryCancel();
  status.Update(channel.Convert(rpc->Finish()));
  // Once the model is loaded, the RPC's status does not count: a proxy may lose it.
  if (std::optional<v1::PutGraphResponse>& loaded = dialogue.loaded()) return *std::move(loaded);
  return status.ok() ? BadAnswer("it ended the load without a model") : status;
}

}  // namespace opkiln::inline client

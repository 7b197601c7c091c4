#include "clients/cpp/saved_graphs.h"

#include <algorithm>

#include "grpcpp/channel.h"
#include "kernels/tensor/byte_size.h"
#include "opkiln/v1/kiln.grpc.pb.h"

namespace opkiln::inline client {
namespace {

// Ends an RPC. If the client's side has failed, it cancels the RPC and returns that failure, `own`.
template <typename Rpc>
absl::Status Finish(Channel& channel, grpc::ClientContext& context, Rpc& rpc, absl::Status own) {
  if (!own.ok()) context.TryCancel();
  own.Update(channel.Convert(rpc.Finish()));
  return own;
}

absl::Status WritePieces(grpc::ClientWriter<v1::LoadGraphRequest>& rpc,
                         v1::LoadGraphRequest message, Client::ReadPiece read) {
  // A write fails once the server has ended the RPC, whose status then says why.
  if (!rpc.Write(message)) return absl::OkStatus();
  message.Clear();
  while (true) {
    ASSIGN_OR_RETURN(const Buffer piece, read());
    if (piece.size() == 0) break;
    for (int64_t at = 0; at < piece.size(); at += kMiB) {
      message.mutable_data()->assign(reinterpret_cast<const char*>(piece.data() + at),
                                     std::min(kMiB, piece.size() - at));
      if (!rpc.Write(message)) return absl::OkStatus();
    }
  }
  rpc.WritesDone();
  return absl::OkStatus();
}

}  // namespace

absl::Status ReceiveSavedGraph(Channel& channel, const Route& route, const std::string& name,
                               Client::WritePiece write) {
  grpc::ClientContext context;
  channel.Prepare(route, DeadlineAfter(channel.options().timeout), context);
  v1::SaveGraphRequest request;
  request.set_name(name);
  const auto stub = v1::Kiln::NewStub(channel.grpc_channel());
  const auto rpc = stub->SaveGraph(&context, request);
  absl::Status written;
  for (v1::SaveGraphResponse piece; written.ok() && rpc->Read(&piece);) {
    written = write(Buffer::FromString(std::move(*piece.mutable_data())));
  }
  return Finish(channel, context, *rpc, written);
}

absl::StatusOr<v1::PutGraphResponse> SendSavedGraph(Channel& channel, const Route& route,
                                                    v1::LoadGraphRequest first,
                                                    Client::ReadPiece read) {
  grpc::ClientContext context;
  channel.Prepare(route, DeadlineAfter(channel.options().timeout), context);
  v1::PutGraphResponse response;
  const auto stub = v1::Kiln::NewStub(channel.grpc_channel());
  const auto rpc = stub->LoadGraph(&context, &response);
  RETURN_IF_ERROR(Finish(channel, context, *rpc, WritePieces(*rpc, std::move(first), read)));
  return response;
}

}  // namespace opkiln::inline client

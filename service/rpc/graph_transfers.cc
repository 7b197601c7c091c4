// SaveGraph and LoadGraph.
#include <algorithm>

#include "service/exec/transfer_guard.h"
#include "service/models/saved.h"
#include "service/rpc/kiln_service.h"

namespace opkiln::rpc {
namespace {

constexpr int64_t kPieceBytes = kMiB;

absl::Status Interrupted() {
  return absl::CancelledError("the client went away, stalled or was too slow");
}

}  // namespace

absl::Status KilnService::SaveGraph(BlockingHandler& rpc) {
  v1::SaveGraphRequest request;
  RETURN_IF_ERROR(rpc.ReadMessage(request).status());
  const RequestInfo& info = rpc.info();
  ASSIGN_OR_RETURN(GraphTable::Listed listed,
                   core_.catalogue().DescribeGraph(info.caller, request.name(), info.is_cancelled));
  std::shared_ptr<const LoadedGraph> graph = std::move(listed.graph);
  // The weights stay charged until the end, even if the graph goes meanwhile.
  const LoadedGraph::Weights weights =
      graph->copies.empty() ? LoadedGraph::Weights() : graph->copies.front();
  const Buffer header = Buffer::FromString(EncodeSavedHeader(graph->source));
  const size_t saved = graph->source.digests.size();
  TransferGuard guard(core_.stall_timeout(), [&rpc] { rpc.Cancel(); });
  if (!weights.empty()) guard.Pin(graph);
  graph.reset();
  v1::SaveGraphResponse piece;
  for (size_t i = 0; i <= saved; ++i) {
    const Buffer part = i == 0 ? header : weights[i - 1]->PlainContents();
    for (int64_t at = 0; at < part.size(); at += kPieceBytes) {
      piece.mutable_data()->assign(reinterpret_cast<const char*>(part.data() + at),
                                   std::min(kPieceBytes, part.size() - at));
      if (!guard.Await([&] { return rpc.Write(piece); })) return Interrupted();
      guard.Count(std::ssize(piece.data()));
    }
  }
  return absl::OkStatus();
}

absl::Status KilnService::LoadGraph(BlockingHandler& rpc) {
  v1::LoadGraphRequest piece;
  RETURN_IF_ERROR(rpc.ReadMessage(piece).status());
  const std::string soc = piece.soc();
  ASSIGN_OR_RETURN(const GraphTable::Naming naming, NamingOf(piece));
  RETURN_IF_ERROR(core_.graphs().CheckMayReplace(rpc.info().caller, naming, /*doubt=*/""));
  RETURN_IF_ERROR(core_.CheckServing());
  TransferGuard guard(core_.stall_timeout(), [&rpc] { rpc.Cancel(); });
  absl::string_view unread = piece.data();
  const auto source = [&](std::byte* to, int64_t size) -> absl::StatusOr<int64_t> {
    while (unread.empty()) {
      absl::StatusOr<bool> came;
      guard.Await([&] { return (came = rpc.ReadMessage(piece)).ok(); });
      RETURN_IF_ERROR(came.status());
      if (!*came && rpc.is_cancelled()) return Interrupted();
      if (!*came) return 0;
      unread = piece.data();
      guard.Count(std::ssize(unread));
    }
    const size_t count = unread.copy(reinterpret_cast<char*>(to), size);
    unread.remove_prefix(count);
    return count;
  };
  const GraphLoader::Request load{
      .soc = soc,
      .is_cancelled = [&] { return rpc.is_cancelled(); },
      .on_reserved = [&](const Device& device, int64_t bytes) { guard.Reserve(device, bytes); }};
  ASSIGN_OR_RETURN(auto graph, core_.loader().LoadSaved(source, load));
  v1::PutGraphResponse response;
  RETURN_IF_ERROR(Register(rpc.info(), std::move(graph), naming, response));
  rpc.WriteLast(response);
  return absl::OkStatus();
}

}  // namespace opkiln::rpc

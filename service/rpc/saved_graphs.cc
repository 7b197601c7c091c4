#include "service/rpc/saved_graphs.h"

#include <fcntl.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <set>

#include "absl/strings/match.h"
#include "service/exec/transfer_guard.h"
#include "service/graphs/saved.h"
#include "service/host/descriptor.h"
#include "service/rpc/graph_messages.h"
#include "service/rpc/kiln_service.h"

namespace opkiln::rpc {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kPieceBytes = kMiB;

absl::Status Interrupted() {
  return absl::CancelledError("the client went away, stalled or was too slow");
}

// The weights' memory is reserved before they are read, and they are read straight into it.
absl::StatusOr<HeldGraph> Read(
    SavedGraphReader::Source source,
    absl::FunctionRef<absl::StatusOr<HeldGraph>(const LinkedGraph&, const Executor::Fill&)> hold) {
  SavedGraphReader reader(std::move(source));
  ASSIGN_OR_RETURN(const GraphSource saved, reader.ReadHeader());
  ASSIGN_OR_RETURN(const LinkedGraph graph, DecodeSavedGraph(saved));
  return hold(graph, [&](absl::Span<const Buffer> weights, const Device& /*device*/) {
    for (size_t i = 0; i < weights.size(); ++i) {
      RETURN_IF_ERROR(reader.ReadWeight(graph.weights[i].name, saved.digests[i], weights[i]));
    }
    return reader.ReadEnd();
  });
}

absl::Status ShareFile(const fs::path& path, Executor& executor, bool (*is_cancelled)()) {
  const std::string name = path.stem();
  RETURN_IF_ERROR(executor.CheckGraphName(name));
  // A pipe must not hold up the start.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (file.get() < 0) return absl::ErrnoToStatus(errno, "cannot open it");
  const auto source = [&](std::byte* to, int64_t size) -> absl::StatusOr<int64_t> {
    if (is_cancelled && is_cancelled()) return absl::CancelledError("the start was cancelled");
    const ssize_t count = TEMP_FAILURE_RETRY(read(file.get(), to, std::min(size, 16 * kMiB)));
    if (count < 0) return absl::ErrnoToStatus(errno, "cannot read it");
    return count;
  };
  ASSIGN_OR_RETURN(HeldGraph graph, Read(source, [&](const LinkedGraph& linked, const auto& fill) {
                     return executor.HoldOnEachDevice(linked, fill);
                   }));
  executor.graphs().Share(std::make_shared<const HeldGraph>(std::move(graph)), name);
  return absl::OkStatus();
}

}  // namespace

absl::Status ShareSavedGraphs(const std::string& folder, Executor& executor,
                              bool (*is_cancelled)()) {
  std::set<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    const std::string file = entry->path().filename();
    if (file[0] != '.' && absl::EndsWithIgnoreCase(file, kSavedGraphExtension))
      paths.insert(*entry);
  }
  if (error) return absl::ErrnoToStatus(error.value(), "cannot list " + Quote(folder));
  for (const fs::path& path : paths) {
    RETURN_IF_ERROR(WithContext(Quote(path.string()), ShareFile(path, executor, is_cancelled)));
  }
  return absl::OkStatus();
}

absl::Status KilnService::SaveGraph(BlockingHandler& rpc) {
  v1::SaveGraphRequest request;
  RETURN_IF_ERROR(rpc.ReadMessage(request).status());
  auto graph = executor_.graphs().Use(rpc.visit().caller, request.name(), Clock::now());
  if (!graph) return UnknownGraph(request.name());
  // The weights stay charged until the end, even if the graph goes meanwhile.
  const HeldGraph::Weights weights =
      graph->copies.empty() ? HeldGraph::Weights() : graph->copies.front();
  std::vector<Buffer> parts{Buffer::FromString(EncodeSavedHeader(graph->source))};
  for (size_t i = 0; i < graph->source.digests.size(); ++i) parts.push_back(weights[i]->contents);
  TransferGuard guard(executor_.stall_timeout(), [&rpc] { rpc.Cancel(); });
  if (!weights.empty()) guard.Pin(graph);
  graph.reset();
  v1::SaveGraphResponse piece;
  for (const Buffer& part : parts) {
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
  const std::string name = piece.name();
  const std::string soc = piece.soc();
  RETURN_IF_ERROR(executor_.CheckGraphName(name));
  TransferGuard guard(executor_.stall_timeout(), [&rpc] { rpc.Cancel(); });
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
  const auto hold = [&](const LinkedGraph& linked, const Executor::Fill& fill) {
    return executor_.HoldGraph(linked, soc, [&](auto weights, const Device& device) {
      guard.Reserve(device, WeightBytes(linked));
      return fill(weights, device);
    });
  };
  ASSIGN_OR_RETURN(HeldGraph graph, Read(source, hold));
  v1::PutGraphResponse response;
  RETURN_IF_ERROR(
      Register(rpc.visit(), std::make_shared<const HeldGraph>(std::move(graph)), name, response));
  rpc.WriteLast(response);
  return absl::OkStatus();
}

}  // namespace opkiln::rpc

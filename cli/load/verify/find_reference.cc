#include "cli/load/verify/find_reference.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "kernels/tensor/byte_size.h"
#include "kernels/tensor/status.h"
#include "service/host/limits.h"

namespace opkiln::cli::load {
namespace {

absl::StatusOr<Reference> DownloadGraph(const Client& client, const std::string& op,
                                        const std::string& graph) {
  // The download delays the start by a few seconds for each GiB.
  const int64_t limit = std::min(2 * kGiB, UsableMemoryBytes() / 4);
  ASSIGN_OR_RETURN(const GraphInfo info, client.GetGraph(op));
  if (info.weight_bytes > limit) {
    return absl::ResourceExhaustedError(absl::StrCat("its weights are over ", FormatBytes(limit)));
  }
  std::deque<Buffer> pieces;
  RETURN_IF_ERROR(client.SaveGraph(op, [&pieces](const Buffer& piece) {
    pieces.push_back(piece);
    return absl::OkStatus();
  }));
  return Reference::OfSavedGraph(std::move(pieces), graph);
}

}  // namespace

absl::StatusOr<Reference> FindReference(const Client* client, const std::string& op,
                                        const std::string& graph) {
  if (graph.empty()) return Reference::OfOperator(op);
  if (client == nullptr) return absl::UnimplementedError("HTTP cannot download the graph");
  absl::StatusOr<Reference> reference = DownloadGraph(*client, op, graph);
  return reference.ok() ? reference : WithContext("cannot download the graph", reference.status());
}

}  // namespace opkiln::cli::load

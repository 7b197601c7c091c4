#include "clients/cpp/weight_uploads.h"

#include <map>
#include <utility>

#include "clients/cpp/messages.h"
#include "kernels/tensor/byte_size.h"
#include "kernels/tensor/status.h"

namespace opkiln::inline client {
namespace {

// The indices of the weights of each call. Small ones of one dtype go together, as a sequence.
std::vector<std::vector<int>> GroupUploads(const Graph::Encoded::Uploads& uploads) {
  constexpr int64_t kSmallBytes = 64 * kKiB;
  constexpr size_t kMostInGroup = 256;
  std::vector<std::vector<int>> groups;
  std::map<DType, size_t> open_groups;
  for (const auto& [index, tensor] : uploads) {
    if (tensor.data.size() > kSmallBytes) {
      groups.push_back({index});
      continue;
    }
    const auto [group, is_new] = open_groups.try_emplace(tensor.desc.dtype, groups.size());
    if (is_new) groups.emplace_back();
    groups[group->second].push_back(index);
    if (groups[group->second].size() == kMostInGroup) open_groups.erase(group);
  }
  return groups;
}

}  // namespace

absl::Status UploadWeights(const Client& client, const Graph::Encoded::Uploads& uploads,
                           v1::PutGraphRequest& request, std::vector<std::string>& handles) {
  auto& weights = *request.mutable_graph()->mutable_weights();
  for (const std::vector<int>& group : GroupUploads(uploads)) {
    const bool is_alone = group.size() == 1;
    Call call{
        .op = is_alone ? "Identity" : "SequenceConstruct", .soc = request.soc(), .keep = true};
    for (const int index : group) call.inputs.emplace_back(uploads.at(index));
    const absl::StatusOr<Result> result = client.Execute(std::move(call));
    if (!result.ok()) {
      return WithContext(absl::StrCat("weight ", Quote(weights[group.front()].name()),
                                      is_alone ? "" : " and those after it"),
                         result.status());
    }
    const std::vector<std::string> kept = HandlesIn(result->outputs);
    handles.insert(handles.end(), kept.begin(), kept.end());
    if (kept.size() != group.size()) return BadAnswer("it kept another number of weights");
    for (size_t i = 0; i < kept.size(); ++i)
      weights[group[i]].mutable_tensor()->set_handle(kept[i]);
  }
  return absl::OkStatus();
}

}  // namespace opkiln::inline client

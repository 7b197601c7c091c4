#include "service/onnx/stand_ins.h"

#include <optional>

#include "kernels/tensor/status.h"

namespace opkiln::onnx {

bool StandIns::Take(Node& node, const std::string& type, bool is_missing) {
  std::optional<std::string> plugin;
  // The most specific choice comes last, and wins.
  for (const std::string& key : {type, node.op, node.name}) {
    const auto choice = chosen_.find(key);
    if (choice == chosen_.end()) continue;
    used_.insert(key);
    plugin = choice->second;
  }
  if (!plugin && !(is_missing && plugins_.Contains(type))) return false;
  const std::string name = plugin.value_or(type);
  if (plugins_.Contains(name)) {
    node.op = name;
    node.problem = absl::OkStatus();
  } else {
    node.problem = absl::NotFoundError(
        absl::StrCat("the server has no plugin ", Quote(name), plugins_.Hint()));
  }
  return true;
}

void StandIns::CheckAllUsed(Problems& problems) const {
  for (const auto& [key, plugin] : chosen_) {
    if (used_.contains(key)) continue;
    problems.Add(InvalidArgument("the plugin ", Quote(plugin), " is to stand in for ", Quote(key),
                                 ", which is no node and no operator of the model"));
  }
}

}  // namespace opkiln::onnx

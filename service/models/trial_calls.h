// Finds, at load, what would make every call of a graph fail.
//
// A trial infers the graph's shapes for guessed sizes of its free axes. Where two sizes clash, they
// suggest other guesses: a free size that was one of them may need to be the other, or to grow by
// their ratio or their difference. So trials learn that an image has 3 channels, and that a mask is
// as long as the past and the new tokens together. The search ends with the first trial that
// passes.
//
// If none does, a fault is certain only if no free size leads to it, or if it stays the same from
// several starts far apart and under every suggested guess. Any other leaves a doubt.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "service/models/link.h"

namespace opkiln {

struct Verdict {
  // Each of these fails every call.
  std::vector<absl::Status> faults;
  // Empty if a trial passed. Otherwise it says where the best one failed.
  std::string doubt;
};

// It reads the contents of the small weights that have them. The time is linear in the nodes. It
// fails only as CANCELLED, once `is_cancelled` is set and gives true. Plugins are planned for `soc`
// first.
absl::StatusOr<Verdict> TryCalls(const LinkedGraph& graph, const PluginSet& plugins, const Soc& soc,
                                 const std::function<bool()>& is_cancelled);

}  // namespace opkiln

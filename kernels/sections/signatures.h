// Numbers that are equal exactly when planning cannot tell two things apart.
#pragma once

#include <string>

#include "absl/container/flat_hash_map.h"
#include "kernels/ir/graph.h"

namespace opkiln {

class Signatures {
 public:
  // All of a node but its name and its edges.
  int Of(const Graph::Node& node);
  // All of an input, with any contents that it has.
  int Of(const Graph::Input& input);

 private:
  int Number();

  std::string bytes_;
  absl::flat_hash_map<std::string, int> numbers_;
};

}  // namespace opkiln

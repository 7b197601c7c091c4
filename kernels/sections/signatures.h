// Numbers that are equal exactly when planning cannot tell two things apart.
#pragma once

#include <string>

#include "absl/container/flat_hash_map.h"
#include "kernels/ir/graph.h"

namespace opkiln {

// Appends all that planning can tell of an input. Its contents count unless it is opaque.
void AppendSignature(const Graph::Input& input, bool is_opaque, std::string& bytes);

class Signatures {
 public:
  // All of a node but its name and its edges.
  int Of(const Graph::Node& node);
  int Of(const Graph::Input& input, bool is_opaque);
  int Of(const std::vector<int>& numbers);

 private:
  int Number();

  std::string bytes_;
  absl::flat_hash_map<std::string, int> numbers_;
};

}  // namespace opkiln

// A graph that is cut into sections, each a graph of its own. It holds no shape.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/ir/graph.h"
#include "kernels/sections/outline.h"
#include "kernels/sections/signatures.h"

namespace opkiln {

// Values are numbered: first the whole graph's inputs, and then what the sections hand on, in
// order.
struct Section {
  // Its nodes are named by their numbers. It has no inputs, since each plan describes those anew.
  // Its outputs are what later sections read, and then results. Equal sections share it.
  std::shared_ptr<const Graph> graph;
  // Equal for two sections exactly when their graphs are.
  int structure = 0;
  bool repeats = false;
  // The values that it reads.
  std::vector<int> inputs;
  // For each value that it hands on, whether that follows from resident inputs alone.
  std::vector<bool> hands_on_fixed;
  // The positions of its results among the whole graph's outputs.
  std::vector<int> results;
  // The real names of its nodes, and the title of the first.
  std::shared_ptr<const std::vector<std::string>> names;
  std::string title;
};

// `nodes` has the signature of each node.
std::vector<Section> CutIntoSections(const Graph& graph, const Outline& outline,
                                     const std::vector<int>& nodes, Signatures& signatures);

}  // namespace opkiln

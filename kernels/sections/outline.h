// Cuts a long graph into sections, so that its equal layers become equal sections.
//
// It looks for stretches in which each node repeats the one a period earlier, and cuts them once
// in a period or in several, where the fewest values cross. It also cuts a very long stretch that
// does not repeat, so that what the passes work on stays in the caches. Any cut is correct, so
// these choices decide only speed.
#pragma once

#include <vector>

#include "absl/types/span.h"
#include "kernels/ir/graph.h"

namespace opkiln {

// No shorter graph is cut.
inline constexpr size_t kFewestOutlinedNodes = 128;

struct Outline {
  // The nodes from one position of `order` up to another.
  struct Section {
    int begin = 0;
    int end = 0;
    bool repeats = false;
  };

  // The graph's nodes in their own order, but that a fixed node waits for its first reader.
  // Exporters often put what they do to all layers' weights at the very start.
  std::vector<int> order;
  // By node: its place in that order, and whether it follows from resident inputs alone.
  std::vector<int> positions;
  std::vector<bool> is_fixed;
  // They cover the order.
  std::vector<Section> sections;
};

// Takes the signatures of the graph's nodes and of its inputs.
Outline OutlineOf(const Graph& graph, absl::Span<const int> nodes, absl::Span<const int> inputs);

// For the steps of a decoder, whose carried inputs grow. It sets what reads those, which is
// attention and its mask, apart from the products with weights between them. Those are the same at
// every length, and so are planned once. Every section counts as one that repeats.
Outline OutlineOfSteps(const Graph& graph);

}  // namespace opkiln

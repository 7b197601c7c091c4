// The sizes that a graph leaves free, and guesses of them.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "kernels/dsl/clash.h"
#include "kernels/shape_inference.h"

namespace opkiln {

// Numbers the free axes of a graph's inputs, and the nodes whose sizes follow from data. Axes with
// one name and one position are one size. Exporters write names carelessly, so nothing else is read
// from those.
class FreeSizes {
 public:
  struct Start {
    // A first axis is most often the batch.
    int64_t first = 1;
    int64_t other = 1;
    // Whether the sizes are different multiples of those.
    bool differ = false;
  };

  // One new value for some of the sizes.
  struct Change {
    std::vector<size_t> sizes;
    int64_t value = 0;
  };

  struct Guess {
    Guess With(const Change& change) const;

    Start start;
    absl::flat_hash_map<size_t, int64_t> learnt;
  };

  // The graph must outlive it.
  explicit FreeSizes(const Composite& graph);

  // None if one would be too large.
  std::optional<InferredTensors> Inputs(const Guess& guess) const;
  GuessedSize OfData(const Guess& guess, const Graph::Node& node);

  // For a clash that follows from the sizes with these bits, the changes that might end it. The
  // likeliest come first.
  std::vector<Change> Suggest(const Guess& guess, uint64_t bits, const Clash& clash) const;
  // If `tried` has only moved a clash from `before` to `after`: where the line through those two
  // has no gap.
  std::optional<Change> Interpolate(const Guess& guess, const Change& tried, const Clash& before,
                                    const Clash& after) const;
  // Whether one of those sizes is one of the clash's two.
  bool HasSizeOf(const Guess& guess, uint64_t bits, const Clash& clash) const;

 private:
  int64_t ValueOf(const Guess& guess, size_t size) const;
  std::vector<size_t> WithBits(uint64_t bits) const;

  const Composite& graph_;
  // For each size, whether it is that of a first axis.
  std::vector<bool> is_first_;
  // For each input, the sizes of its free axes in order.
  std::vector<std::vector<size_t>> of_inputs_;
  absl::flat_hash_map<const Graph::Node*, size_t> of_nodes_;
};

}  // namespace opkiln

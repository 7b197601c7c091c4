// Prefetches the right factor that the cube's next call will read.
//
// Each patch asks for one address at each of its terms. If the first patches took a whole cache
// line at each term, they would outrun the last cache or the memory, and stall the multipliers. So
// each block of the next panel is cut in 2^shift parts, one for each of as many groups of rows, and
// a patch moves through its part 2^shift times as slowly as through its own panel.
#pragma once

#include "kernels/jit/panel.h"

namespace opkiln::jit {

class NextPanel {
 public:
  // What the patches of one group of rows fetch.
  struct Part {
    Vec shift;
    Vec base;

    // The same for the patch that starts so many bytes into the panel.
    Part From(Vec bytes) const { return {shift, base + bytes - (bytes >> shift)}; }
    // For a patch that is about to load this address of the right factor.
    void FetchAt(Vec address) const;
  };

  // The call has so many groups of rows, and its widest patch a power of two of blocks.
  NextPanel(const Panel& panel, Vec groups, int blocks);

  // A group that is left without a part fetches what it will soon load itself.
  Part PartOf(Vec group) const;

 private:
  const Vec block_stride_;
  Vec shift_;
  // The groups that have a part.
  Vec groups_;
  // Of this call's first term, and of the same term in the next panel.
  Vec address_;
  Vec next_address_;
  Vec part_bytes_;
};

}  // namespace opkiln::jit

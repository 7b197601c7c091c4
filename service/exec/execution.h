// How far one run of a plan has come.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/executable.h"
#include "kernels/ir/graph.h"
#include "service/host/buffer_pool.h"

namespace opkiln {

// Holds the buffers of one run, and knows how much of each is filled. So it can say which tiles
// may run while inputs still arrive, and which bytes may leave while tiles still run.
class Execution {
 public:
  // Tiles of one launch, with its followers.
  struct Span {
    size_t launch = 0;
    int64_t begin = 0;
    int64_t end = 0;
  };

  // An input without contents gets an empty buffer, to be filled through Extend.
  static absl::StatusOr<Execution> Create(std::shared_ptr<const Plan> plan,
                                          const std::vector<std::optional<Graph::Input>>& inputs,
                                          BufferPool& pool);

  // Before any tile runs. The launches that would make what is `prepared` are then skipped.
  absl::Status AllocateResults(BufferPool& pool, absl::Span<const Buffer> prepared = {});

  // Counts the next `size` bytes of an input as filled, and gives their place.
  absl::StatusOr<std::byte*> Extend(uint32_t input, uint64_t offset, int64_t size);
  // Says what is missing, if anything is.
  absl::Status CheckInputsComplete() const;
  int64_t missing_bytes() const { return missing_bytes_; }

  // The next tiles whose inputs are there, in order. They end where waiting for more would hold up
  // input or output by over `most_cost`.
  using Spans = absl::InlinedVector<Span, 1>;
  Spans NextTiles(int64_t most_cost) const;
  void MarkRun(const Span& span);
  // After a simulation, which runs every launch at once.
  void MarkAllRun();
  bool complete() const { return launch_ == plan_->launches.size() && missing_bytes_ == 0; }

  // The start of an output, as far as it is final.
  Buffer FinalPart(size_t output) const;

  const std::vector<Buffer>& buffers() const { return buffers_; }

 private:
  explicit Execution(std::shared_ptr<const Plan> plan)
      : plan_(std::move(plan)), filled_(plan_->buffers.size()) {}

  absl::Span<const Launch> WithFollowers(size_t launch) const;
  // The first launch from this one on that must run.
  size_t SkipPrepared(size_t launch) const;
  size_t After(size_t launch) const { return SkipPrepared(launch + WithFollowers(launch).size()); }
  bool Streams(const Launch& launch) const;

  std::shared_ptr<const Plan> plan_;
  std::vector<bool> is_prepared_;
  std::vector<Buffer> buffers_;
  std::vector<int64_t> filled_;
  int64_t missing_bytes_ = 0;
  // The next tile to run.
  size_t launch_ = 0;
  int64_t tile_ = 0;
};

}  // namespace opkiln

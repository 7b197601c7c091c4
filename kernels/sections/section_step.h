// The steps of a graph that was planned in sections. Equal sections share one executable, and each
// runs that one's steps on its own buffers.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "kernels/runtime/executable.h"

namespace opkiln {

// What equal sections share. Its nodes' names are their numbers.
class SharedSection {
 public:
  explicit SharedSection(Executable executable);

  const Executable& executable() const { return executable_; }
  // The buffers that a step reads or writes.
  absl::Span<const int> BuffersOf(int step) const { return buffers_[step]; }
  // How often a step fills a unified buffer.
  int64_t TilesOf(int step) const { return tiles_[step]; }

  // A whole graph's symbol for each of the executable's.
  using Sources = std::vector<const Executable::Symbol*>;
  // Takes their code, the first time. Thread-safe.
  void BindCode(const Sources& sources);

 private:
  Executable executable_;
  std::vector<absl::InlinedVector<int, 6>> buffers_;
  std::vector<int64_t> tiles_;
  std::once_flag has_code_;
};

// One section of the graph.
struct SectionCall {
  SharedSection* shared = nullptr;
  const SharedSection::Sources* sources = nullptr;
  // The whole graph's number for each of the shared executable's buffers.
  std::vector<int> buffers;
  // The names of its nodes.
  std::shared_ptr<const std::vector<std::string>> names;
};

// Runs one of the shared steps. `call` must outlive it. Unless it `touches_results` of the whole
// graph, it tells nobody of its progress.
std::unique_ptr<const Step> MakeSectionStep(const SectionCall& call, int step,
                                            std::optional<int> prepares, bool touches_results);

}  // namespace opkiln

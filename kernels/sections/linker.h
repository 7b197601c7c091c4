// Joins the executables of a graph's sections into one.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "kernels/ir/graph.h"
#include "kernels/sections/section_step.h"

namespace opkiln {

// Sections run one after another, so their own intermediates all lie at the start of the arena.
// What passes between sections lies after those.
class Linker {
 public:
  // The first buffers are the graph's inputs.
  explicit Linker(const std::vector<Graph::Input>& inputs);

  // Gives the number of the new buffer.
  int AddConstant(const Buffer& contents);
  // Gives the number by which sections can run it.
  int AddShared(std::shared_ptr<SharedSection> section);
  // Appends a section that reads these buffers. Gives the buffers of its outputs.
  std::vector<int> AddSection(int shared, absl::Span<const int> inputs,
                              std::shared_ptr<const std::vector<std::string>> names);

  // False if a section writes what nothing reads, or hands on a tensor that is far larger than any
  // other. Planned whole, the graph would have stored neither.
  bool CrossingsAreCheap(const std::vector<BufferAssignment::Output>& results) const;

  // None if a result only renames a constant, since results are the caller's to keep.
  std::optional<Executable> Finish(std::vector<BufferAssignment::Output> results) &&;

 private:
  // The steps point into it.
  struct Memory : BufferAssignment {
    std::vector<std::shared_ptr<SharedSection>> shared;
    std::deque<SharedSection::Sources> sources;
    std::deque<SectionCall> calls;
  };

  // What the sections of one shared executable have in common.
  struct Layout {
    // The numbers of the buffers that they all use.
    std::vector<int> buffers;
    // Those that each has for itself are outputs and preparations.
    std::vector<int> outputs;
    std::vector<int> read_inputs;
  };

  // A buffer that one section writes for later ones, or for the caller.
  struct Crossing {
    int buffer = 0;
    int writer = 0;
  };

  int AddBuffer(BufferAssignment::Storage storage);
  void AddPreparations(SectionCall& call);
  void PlaceCrossings(const std::vector<bool>& is_result);
  void AddSymbols(Executable& executable);
  void AddSteps(const std::vector<bool>& is_result, Executable& executable) const;

  std::shared_ptr<Memory> memory_ = std::make_shared<Memory>();
  std::vector<Layout> layouts_;
  std::vector<Crossing> crossings_;
  // By buffer: the last section that reads it, if any.
  std::vector<std::optional<int>> last_readers_;
  // By section and by its preparations: the whole graph's number for each, or none if an earlier
  // section prepares the same.
  std::vector<std::vector<std::optional<int>>> preparations_;
  // The first prepared buffer with these inputs and this recipe.
  absl::flat_hash_map<std::pair<std::vector<int>, absl::string_view>, int> prepared_;
};

}  // namespace opkiln

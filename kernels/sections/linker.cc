#include "kernels/sections/linker.h"

#include <algorithm>
#include <map>
#include <utility>

#include "kernels/ir/arena.h"
#include "kernels/tensor/byte_size.h"

namespace opkiln {
namespace {

constexpr int kNoBuffer = -1;
// A tensor that crosses a cut may be so large, or so many times as large as any other.
constexpr int64_t kSmallCrossing = 256 * kKiB;
constexpr int64_t kLargestCrossingShare = 4;
// About what a step and its allocation take.
constexpr int64_t kSectionStepBytes = sizeof(Step) + 40;

}  // namespace

Linker::Linker(const std::vector<Graph::Input>& inputs) {
  memory_->inputs = static_cast<int>(inputs.size());
  for (const Graph::Input& input : inputs) AddBuffer({input.bytes()});
}

int Linker::AddBuffer(BufferAssignment::Storage storage) {
  memory_->buffers.push_back(std::move(storage));
  last_readers_.emplace_back();
  return static_cast<int>(memory_->buffers.size()) - 1;
}

int Linker::AddConstant(const Buffer& contents) {
  return AddBuffer({.bytes = contents.size(), .contents = contents});
}

int Linker::AddShared(std::shared_ptr<SharedSection> section) {
  const SharedSection& shared = *memory_->shared.emplace_back(std::move(section));
  memory_->sources.emplace_back();
  const BufferAssignment& own = *shared.executable().memory;
  memory_->arena_bytes = std::max(memory_->arena_bytes, own.arena_bytes);

  Layout& layout = layouts_.emplace_back();
  std::vector<bool> is_private(own.buffers.size());
  std::fill_n(is_private.begin(), own.inputs, true);
  for (const auto& output : own.outputs) {
    if (!is_private[output.buffer]) layout.outputs.push_back(output.buffer);
    is_private[output.buffer] = true;
  }
  for (const auto& preparation : own.preparations) is_private[preparation.buffer] = true;
  for (size_t i = 0; i < own.buffers.size(); ++i) {
    layout.buffers.push_back(is_private[i] ? kNoBuffer : AddBuffer(own.buffers[i]));
  }
  for (int step = 0; step < std::ssize(shared.executable().steps); ++step) {
    std::ranges::copy_if(shared.BuffersOf(step), std::back_inserter(layout.read_inputs),
                         [&](int buffer) { return buffer < own.inputs; });
  }
  return static_cast<int>(layouts_.size()) - 1;
}

std::vector<int> Linker::AddSection(int shared, absl::Span<const int> inputs,
                                    std::shared_ptr<const std::vector<std::string>> names) {
  const auto section = static_cast<int>(memory_->calls.size());
  const Layout& layout = layouts_[shared];
  SectionCall& call = memory_->calls.emplace_back(SectionCall{
      memory_->shared[shared].get(), &memory_->sources[shared], layout.buffers, std::move(names)});
  const BufferAssignment& own = *call.shared->executable().memory;
  std::ranges::copy(inputs, call.buffers.begin());
  for (int input : layout.read_inputs) last_readers_[inputs[input]] = section;
  for (int output : layout.outputs) {
    call.buffers[output] = AddBuffer(own.buffers[output]);
    crossings_.push_back({call.buffers[output], section});
  }
  AddPreparations(call);
  std::vector<int> outputs;
  outputs.reserve(own.outputs.size());
  for (const auto& output : own.outputs) outputs.push_back(call.buffers[output.buffer]);
  return outputs;
}

// Layers that share a weight share its packed copy, as they do within one plan.
void Linker::AddPreparations(SectionCall& call) {
  const BufferAssignment& own = *call.shared->executable().memory;
  const auto first_new = static_cast<int>(memory_->buffers.size());
  std::vector<std::optional<int>>& numbers = preparations_.emplace_back();
  for (const BufferAssignment::Preparation& preparation : own.preparations) {
    std::vector<int> inputs = preparation.inputs;
    for (int& input : inputs) input = call.buffers[input];
    const int twin =
        prepared_.try_emplace({inputs, preparation.recipe}, memory_->buffers.size()).first->second;
    int& buffer = call.buffers[preparation.buffer];
    if (twin < first_new) {
      buffer = twin;
      numbers.emplace_back();
      continue;
    }
    buffer = AddBuffer(own.buffers[preparation.buffer]);
    numbers.emplace_back(memory_->preparations.size());
    memory_->preparations.push_back({buffer, std::move(inputs), preparation.recipe});
  }
}

std::optional<Executable> Linker::Finish(std::vector<BufferAssignment::Output> results) && {
  std::vector<bool> is_result(memory_->buffers.size());
  for (const auto& result : results) is_result[result.buffer] = true;
  memory_->outputs = std::move(results);
  const auto is_constant = [&](const BufferAssignment::Output& result) {
    return memory_->buffers[result.buffer].contents.has_value();
  };
  if (std::ranges::any_of(memory_->outputs, is_constant)) return std::nullopt;
  PlaceCrossings(is_result);
  Executable executable{.memory = memory_, .host_bytes = memory_->HostBytes()};
  AddSymbols(executable);
  AddSteps(is_result, executable);
  executable.host_bytes += kSectionStepBytes * std::ssize(executable.steps);
  for (const auto& shared : memory_->shared)
    executable.host_bytes += shared->executable().host_bytes;
  for (const SectionCall& call : memory_->calls) {
    executable.host_bytes += HeapBytes(call.buffers) + HeapBytes(*call.names);
    for (const std::string& name : *call.names) executable.host_bytes += std::ssize(name);
  }
  return executable;
}

bool Linker::CrossingsAreCheap(const std::vector<BufferAssignment::Output>& results) const {
  std::vector<bool> is_added(memory_->buffers.size());
  for (const auto [buffer, writer] : crossings_) is_added[buffer] = true;
  for (const auto& result : results) is_added[result.buffer] = false;
  int64_t largest_added = 0;
  int64_t largest_other = 0;
  for (size_t i = 0; i < is_added.size(); ++i) {
    const BufferAssignment::Storage& buffer = memory_->buffers[i];
    if (is_added[i] && buffer.bytes > 0 && !last_readers_[i]) return false;
    int64_t& largest = is_added[i] ? largest_added : largest_other;
    if (!buffer.rows) largest = std::max(largest, buffer.bytes);
  }
  return largest_added <= std::max(kSmallCrossing, kLargestCrossingShare * largest_other);
}

void Linker::PlaceCrossings(const std::vector<bool>& is_result) {
  const int64_t start = RoundUp(memory_->arena_bytes, Arena::kAlignment);
  Arena arena;
  // By their last readers.
  std::multimap<int, const BufferAssignment::Storage*> live;
  for (const auto [index, writer] : crossings_) {
    BufferAssignment::Storage& buffer = memory_->buffers[index];
    if (is_result[index] || buffer.bytes == 0) continue;
    for (auto dead = live.begin(); dead != live.end() && dead->first < writer;
         dead = live.erase(dead)) {
      arena.Free(*dead->second->arena_offset - start, dead->second->bytes);
    }
    buffer.arena_offset = start + arena.Take(buffer.bytes);
    memory_->arena_bytes = std::max(memory_->arena_bytes, *buffer.arena_offset + buffer.bytes);
    live.emplace(*last_readers_[index], &buffer);
  }
}

// A shared section may get its code on another thread meanwhile, so that is not read here.
void Linker::AddSymbols(Executable& executable) {
  absl::flat_hash_map<absl::string_view, size_t> positions;
  for (const auto& shared : memory_->shared) {
    for (const Executable::Symbol& symbol : shared->executable().symbols) {
      if (positions.emplace(symbol.key, positions.size()).second) {
        executable.symbols.push_back({symbol.key, symbol.routine});
      }
    }
  }
  for (size_t i = 0; i < memory_->shared.size(); ++i) {
    for (const Executable::Symbol& symbol : memory_->shared[i]->executable().symbols) {
      memory_->sources[i].push_back(&executable.symbols[positions[symbol.key]]);
    }
  }
}

void Linker::AddSteps(const std::vector<bool>& is_result, Executable& executable) const {
  for (size_t section = 0; section < memory_->calls.size(); ++section) {
    const SectionCall& call = memory_->calls[section];
    const auto& steps = call.shared->executable().steps;
    for (int step = 0; step < std::ssize(steps); ++step) {
      const std::optional<int>& own = steps[step]->traits().prepares;
      const std::optional<int> prepares = own ? preparations_[section][*own] : std::nullopt;
      if (own && !prepares) continue;
      const bool touches_results =
          std::ranges::any_of(call.shared->BuffersOf(step),
                              [&](int buffer) { return is_result[call.buffers[buffer]]; });
      executable.steps.push_back(MakeSectionStep(call, step, prepares, touches_results));
      executable.tiles += call.shared->TilesOf(step);
    }
  }
}

}  // namespace opkiln

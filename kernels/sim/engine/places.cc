#include "kernels/sim/engine/places.h"

#include <algorithm>

namespace opkiln::sim {
namespace {

using enum Script::Opcode;
using Instructions = std::vector<Script::Instruction>;

bool IsScratch(const Script& script, const Script::Tensor& x) {
  return x.place && script.places[*x.place].kind == Script::Place::Kind::kScratch;
}

// The position of the last instruction that reads each place.
std::vector<size_t> LastReads(const Script& script, const Instructions& compute) {
  std::vector<size_t> last(script.places.size());
  for (size_t at = 0; at < compute.size(); ++at) {
    for (const Script::Tensor& x : compute[at].operands) {
      if (x.place) last[*x.place] = at;
    }
  }
  return last;
}

// Finds the pattern: make x, AllocTensor out, copy x to out.
void SkipCopies(const Script& script, Instructions& compute) {
  const std::vector<size_t> last_reads = LastReads(script, compute);
  Instructions kept;
  kept.reserve(compute.size());
  for (size_t at = 0; at < compute.size(); ++at) {
    const Script::Instruction& copy = compute[at];
    const bool is_copy = copy.opcode == kCompute && copy.primitive == Primitive::kBitcast;
    const bool is_needless = is_copy && IsScratch(script, copy.operands[0]) &&
                             last_reads[*copy.operands[0].place] == at &&
                             kept[kept.size() - 2].result.place == copy.operands[0].place;
    if (is_needless) {
      std::swap(kept[kept.size() - 2], kept.back());
      kept.back().result.place = copy.result.place;
    } else {
      kept.push_back(copy);
    }
  }
  compute = std::move(kept);
}

class Packer {
 public:
  explicit Packer(const Script& script) : script_(script), renamed_(script.places.size()) {}

  void Pack(Instructions& instructions) {
    const std::vector<size_t> last_reads = LastReads(script_, instructions);
    for (size_t at = 0; at < instructions.size(); ++at) {
      Script::Instruction& instruction = instructions[at];
      // Only an elementwise result may overwrite its own operands.
      if (instruction.opcode != kCompute) Rename(instruction.result);
      for (Script::Tensor& x : instruction.operands) {
        const bool dies = IsScratch(script_, x) && last_reads[*x.place] == at;
        Rename(x);
        if (dies && std::ranges::count(free_, *x.place) == 0) free_.push_back(*x.place);
      }
      if (instruction.opcode == kCompute) Rename(instruction.result);
    }
  }

  std::vector<Script::Place> places() && { return std::move(places_); }

 private:
  void Rename(Script::Tensor& x) {
    if (!x.place) return;
    std::optional<int>& renamed = renamed_[*x.place];
    if (!renamed) renamed = Take(script_.places[*x.place]);
    x.place = renamed;
  }

  int Take(const Script::Place& wanted) {
    const auto found = std::ranges::find(free_, wanted, [&](int id) { return places_[id]; });
    if (found == free_.end()) {
      places_.push_back(wanted);
      return static_cast<int>(places_.size()) - 1;
    }
    const int id = *found;
    free_.erase(found);
    return id;
  }

  const Script& script_;
  std::vector<std::optional<int>> renamed_;
  std::vector<Script::Place> places_;
  std::vector<int> free_;
};

}  // namespace

Script SharePlaces(Script script) {
  Packer packer(script);
  for (Script::Pass& pass : script.passes) {
    SkipCopies(script, pass.compute);
    for (Instructions* stage : {&pass.copy_in, &pass.compute, &pass.copy_out}) packer.Pack(*stage);
  }
  script.places = std::move(packer).places();
  return script;
}

}  // namespace opkiln::sim

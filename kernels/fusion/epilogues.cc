#include "kernels/fusion/epilogues.h"

#include <set>

namespace opkiln {
namespace {

// Its code is emitted twice, for whole blocks and for the last.
constexpr size_t kLongestEpilogue = 64;

// The stages from `sum` to its epilogue's end.
std::vector<int> EpilogueOf(const Program& program, const Uses& uses, int sum,
                            const std::vector<bool>& is_taken) {
  std::vector<int> stages;
  size_t length = 0;
  for (std::set<int> open{sum}; !open.empty() && stages.size() < kLongestEpilogue;) {
    const int id = open.extract(open.begin()).value();
    const Stage& stage = program.stages[id];
    const bool joins = stage.primitive >= Primitive::kCast && !is_taken[id] &&
                       stage.shape == program.stages[sum].shape;
    if (id != sum && !joins) break;
    stages.push_back(id);
    if (open.empty()) length = stages.size();
    if (!uses[id].is_only_an_operand()) break;
    open.insert(uses[id].readers.begin(), uses[id].readers.end());
  }
  stages.resize(length);
  return stages;
}

bool IsNeeded(const Use& use) { return !use.readers.empty() || !use.is_only_an_operand(); }

}  // namespace

Uses UsesOf(const Program& program) {
  Uses uses(program.stages.size());
  for (int output : program.outputs) uses[output].is_whole = true;
  for (int check : program.checks) uses[check].is_whole = true;
  for (int id = static_cast<int>(uses.size()) - 1; id >= 0; --id) {
    if (!IsNeeded(uses[id])) continue;
    const Stage& stage = program.stages[id];
    for (int operand : stage.operands) uses[operand].readers.push_back(id);
    for (const Stage::Piece& piece : stage.pieces) ++uses[piece.stage].pieces;
    if (!stage.source) continue;
    Use& source = uses[*stage.source];
    (stage.primitive == Primitive::kScatter ? source.is_whole : source.in_memory) = true;
  }
  return uses;
}

// Where two sums meet, the later one goes on, since the earlier is in memory by then.
Epilogues FindEpilogues(const Program& program, const Uses& uses) {
  Epilogues epilogues;
  std::vector<bool> is_taken(uses.size());
  for (int sum = static_cast<int>(uses.size()) - 1; sum >= 0; --sum) {
    if (!program.stages[sum].contraction || !IsNeeded(uses[sum])) continue;
    const std::vector<int> stages = EpilogueOf(program, uses, sum, is_taken);
    for (int id : stages) is_taken[id] = true;
    epilogues[stages.back()] = sum;
  }
  return epilogues;
}

}  // namespace opkiln

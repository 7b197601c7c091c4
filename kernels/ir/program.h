// What operators lower to: primitives over whole tensors.
#pragma once

#include <bitset>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "kernels/ir/contraction.h"
#include "kernels/ir/primitive.h"
#include "kernels/ir/window.h"
#include "kernels/tensor/buffer.h"
#include "kernels/tensor/shape.h"

namespace opkiln {

// Inside a definition, each axis of a tensor may be split in two.
using AxisSet = std::bitset<2 * kMaxRank>;

// out[i…] = combine over r… of primitive(operands). Operands broadcast by NumPy's rule.
//
//   load      the graph's input `slot`
//   constant  `contents`
//   scalar    `value`, filling its shape
//   position  out[i…] = window(i…)
//   reshape   the elements of `source`, in the same memory
//   view      out[i…] = source[window(i…)]
//   gather    out[i…] = source[window(i…) + operand]
//   assemble  out[piece.window(i…)] = piece[i…], for pieces that cover it exactly. With
//             a `source`, which is an input, they go into that one's memory and cover any part
//   scatter   `source`, then out[window(i…) + displacement] = update, in order along `axes`
//   contract  the sums of products of `contraction`, whose operands are views of its first terms
struct Stage : Expr {
  struct Piece {
    int stage = 0;
    Window window;
  };

  Shape shape;
  Number value;
  // The axes that it sweeps. A reduction shrinks them to size 1.
  AxisSet axes;
  // If not 0, a reduction gives one result for each run of this many terms, along its first axis.
  int64_t segment = 0;
  std::optional<int> source;
  Window window;
  std::vector<Piece> pieces;
  // The elements of a constant, and those of a load if they are known while planning.
  Buffer contents;
  std::shared_ptr<const Contraction> contraction;

  TensorDesc desc() const { return {dtype, shape}; }

  // Calls `visit` with each stage that this one uses. Deduces const from `stage`.
  template <typename Self, typename Visit>
  static void ForEachInput(Self& stage, Visit visit) {
    for (auto& operand : stage.operands) visit(operand);
    for (auto& piece : stage.pieces) visit(piece.stage);
    if (stage.source) visit(*stage.source);
  }
};

struct Program {
  std::vector<Stage> stages;
  std::vector<int> outputs;
  // Stages that must run though nothing reads them, since they check indices.
  std::vector<int> checks;

  int Add(Stage stage) {
    stages.push_back(std::move(stage));
    return static_cast<int>(stages.size()) - 1;
  }

  // The stage whose memory holds stage `id`.
  int Owner(int id) const {
    return stages[id].primitive == Primitive::kReshape ? Owner(*stages[id].source) : id;
  }

  // Whether its elements exist before any kernel runs.
  bool IsGiven(int id) const {
    const Primitive primitive = stages[Owner(id)].primitive;
    return primitive == Primitive::kLoad || primitive == Primitive::kConstant;
  }
};

}  // namespace opkiln

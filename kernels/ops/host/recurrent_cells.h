// The cells of RNN, GRU and LSTM, and the compiled parts that a recurrent layer runs.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/ops/operator.h"

namespace opkiln {

struct RecurrentCell {
  // The name of the part that takes a few steps.
  absl::string_view step;
  int64_t gates;
  // The hidden state, and an LSTM's cell state.
  size_t states;
  absl::string_view default_activations;
};

inline constexpr RecurrentCell kRnnCell{"RNN.step", 1, 1, "Tanh"};
inline constexpr RecurrentCell kGruCell{"GRU.step", 3, 1, "Sigmoid,Tanh"};
inline constexpr RecurrentCell kLstmCell{"LSTM.step", 4, 2, "Sigmoid,Tanh,Tanh"};

inline constexpr int64_t kMostStepsAtOnce = 16;

struct GateActivation {
  absl::string_view name;
  double alpha = 0;
  double beta = 0;
};

// The activations of direction 0 or 1, from the attributes that name them and their parameters.
absl::StatusOr<std::vector<GateActivation>> ActivationsOf(const RecurrentCell& cell,
                                                          const NodeAttributes& node,
                                                          int64_t direction);

// The attributes that a layer passes on to its steps.
std::vector<AttributeDef> CellAttributes(const RecurrentCell& cell);

// Each part takes the attribute `direction_index`. Weights are three inputs: a tensor for all
// directions, and if that is quantised, its scale and zero point. States and gates are float32 or
// float64.
//
//   RNN.matrix(weights…)      one direction's weights as [inputs, gates], which may stand for them
//   RNN.project(X, W…, B, sequence_lens)
//                             what the inputs of all steps add to the gates
//   step(gates, R…, B, P, sequence_lens, time, H, C)
//                             these steps' part of Y, and then the new states. The gates have a
//                             `time_axis`, which starts at `time`, and is walked in `reverse` or
//                             not
std::vector<Operator> SharedRecurrentParts();
Operator StepOperator(const RecurrentCell& cell);

}  // namespace opkiln

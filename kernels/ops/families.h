// The built-in operators, one file a family.
#pragma once

#include <vector>

#include "kernels/dsl/arithmetic.h"
#include "kernels/dsl/movement.h"
#include "kernels/dsl/quantised.h"
#include "kernels/dsl/statistics.h"
#include "kernels/dsl/sweeps.h"
#include "kernels/ops/operator.h"

namespace opkiln {

using dsl::kBytes;
using dsl::Value;

std::vector<Operator> ArithmeticOperators();
std::vector<Operator> LogicOperators();
std::vector<Operator> MathOperators();
std::vector<Operator> ActivationOperators();
std::vector<Operator> ConversionOperators();
std::vector<Operator> ReductionOperators();
std::vector<Operator> NormalisationOperators();
std::vector<Operator> ShapeOperators();
std::vector<Operator> MovementOperators();
std::vector<Operator> IndexingOperators();
std::vector<Operator> QuantisationOperators();
std::vector<Operator> MatrixOperators();
std::vector<Operator> EinsumOperators();
std::vector<Operator> AttentionOperators();
std::vector<Operator> ConvolutionOperators();
std::vector<Operator> PoolingOperators();
std::vector<Operator> ResizeOperators();
std::vector<Operator> FormatOperators();
std::vector<Operator> SignalOperators();
std::vector<Operator> RandomOperators();
std::vector<Operator> RecurrentOperators();
std::vector<Operator> SelectionOperators();
std::vector<Operator> SamplingOperators();
std::vector<Operator> LossOperators();
std::vector<Operator> LayerOperators();
std::vector<Operator> FusedOperators();
std::vector<Operator> FusedAttentionOperators();
std::vector<Operator> QuantisedOperators();
std::vector<Operator> ControlOperators();
std::vector<Operator> SequenceOperators();

}  // namespace opkiln

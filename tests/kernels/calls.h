// Calls of any operator, drawn from its signature alone. Many are invalid.
#pragma once

#include <random>

#include "absl/functional/function_ref.h"
#include "kernels/compiler.h"

namespace opkiln::test {

// How far a call strays from the usual.
enum class Numbers : uint8_t {
  kUsual,
  // Tensors are small, but have any format, and some attributes are at the ends of their types.
  kWild,
  // Sizes are huge too, and attributes are huge in ways that agree with them and with each other.
  kHuge,
};

// The families, without the host operators, which have no definition.
const std::vector<Family>& CompiledFamilies();

// Gives a number from 0 to below its argument, which is at most 256.
using Chooser = absl::FunctionRef<size_t(size_t)>;

// Its operands have `dtype` where they can.
Graph AnyCall(const Operator& op, DType dtype, Numbers numbers, Chooser below);
Graph AnyCall(const Operator& op, DType dtype, Numbers numbers, std::mt19937& random);

}  // namespace opkiln::test

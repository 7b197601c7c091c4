// Compiles and runs graphs in the test's own thread.
#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "kernels/compiler.h"

namespace opkiln::test {

struct Array {
  TensorDesc desc;
  Buffer data;

  double operator[](int64_t index) const;
  std::vector<double> Values() const;
  std::string Bytes() const;
};

Array MakeArray(const TensorDesc& desc, const std::vector<double>& values);
// Whole numbers from `low` to `high`.
Array WholeArray(const TensorDesc& desc, int low, int high, std::mt19937& random);
// Normally distributed, for a float dtype.
Array RealArray(const TensorDesc& desc, std::mt19937& random);

// The graph of one node over these inputs, with its first output.
Graph OneNode(const std::string& op, const std::vector<TensorDesc>& inputs,
              const Attributes& attributes = {});

struct Compiled : Executable {
  std::shared_ptr<const jit::Plan> plan;
};

// Each routine is compiled once for all tests.
Compiled Build(const Graph& graph, const Soc& soc = DefaultSoc(), Isa isa = HostIsas().front(),
               Multiplier multiplier = Multiplier::kVectors);

// Gives each of its routines code for the widest instruction set.
Executable WithCode(Executable executable);

// Runs each step's tiles one at a time from the last, to show that they are independent.
std::vector<Array> Run(const Executable& executable, const std::vector<Array>& inputs);

Array RunOp(const std::string& op, const std::vector<Array>& inputs,
            const Attributes& attributes = {}, const Soc& soc = DefaultSoc(),
            Isa isa = HostIsas().front());

}  // namespace opkiln::test

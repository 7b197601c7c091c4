// Runs one case on one SoC, and judges its outputs.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/check/case.h"
#include "cli/check/comparison.h"
#include "cli/check/operators.h"
#include "opkiln/client.h"

namespace opkiln::cli::check {

struct Outcome {
  enum class Verdict : uint8_t {
    kPass,
    kFail,       // It gave a wrong result.
    kError,      // It gave none, or the exact answer did not run.
    kUnchecked,  // Nothing but the operator itself says what its result should be.
  };

  std::string name;
  std::string op;
  std::string soc;
  Verdict verdict = Verdict::kPass;
  // Why it did not pass.
  std::string cause;
  // Over all outputs.
  std::optional<Comparison> comparison;
  // Of the sim engine's run.
  Stats stats;
  std::chrono::duration<double> time{};
};

struct CaseRun {
  Outcome outcome;
  // The exact answers. Empty if the run failed before they were computed.
  std::vector<Tensor> golden;
};

// Given values, and random ones for the rest. A blocked input's padding is 0.
absl::StatusOr<Inputs> MakeInputs(const Client& client, const Case& each, int seed);

// Returns the case with the answers of its calc_expect_func_file as the values of the outputs that
// have none. They hold for every SoC, so the function runs once.
absl::StatusOr<Case> WithExpectedValues(PythonHost& python, Case each, const Inputs& inputs);

// `call` has the inputs, the SoC, and whether to trace.
CaseRun RunCase(const Client& client, const Operators& operators, const Case& each,
                const Call& call);

}  // namespace opkiln::cli::check

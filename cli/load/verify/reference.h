// What results should be, by textbook formulas in extended precision. It shares nothing with the
// compiler or its operators' definitions.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "opkiln/call.h"

namespace opkiln::cli::load {

// One element of a call's first output.
struct Expectation {
  int64_t index;
  long double value;
  // The magnitude that the rounding errors of intermediate steps grow with. 0 if there are none.
  long double error_scale = 0;
};

// The first output falls into parts, such as rows, that can each be computed alone.
struct Reference {
  TensorDesc desc;
  int64_t parts = 0;
  std::function<void(int64_t part, const std::function<void(const Expectation&)>& expect)> compute;
};

// Nothing if there is no formula for the operator, for one of its attributes, for a format other
// than ND, or for its `out_dtype`. The call must outlive the reference.
std::optional<Reference> ReferenceFor(const Call& call);

// Exact for every dtype.
long double ElementOf(const Tensor& tensor, int64_t index);

}  // namespace opkiln::cli::load

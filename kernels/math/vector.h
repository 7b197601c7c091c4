// What math formulas are written over. Vector IR is one such type, and a traced formula another.
#pragma once

#include <concepts>
#include <functional>

#include "absl/types/span.h"
#include "kernels/tensor/dtype.h"

namespace opkiln::math {

// It also has C++'s operators, and what jit/vec.h and jit/loops.h give by the names used here.
template <typename Vec>
concept Vector = requires(Vec x) {
  { x.dtype() } -> std::same_as<DType>;
  { Fma(x, x, x.Real(1)) } -> std::same_as<Vec>;
  // Whether one instruction gives x × 2^n, or 0 where a condition holds.
  { HasScale(x) } -> std::same_as<bool>;
  { Scale(x, x, x < x) } -> std::same_as<Vec>;
  // The second function of x. The first gives the same while no |x| reaches the limit, but sooner.
  { QuickBelow(1, x, std::identity(), std::identity()) } -> std::same_as<Vec>;
};

// The terms go from the constant one up.
template <Vector Vec>
Vec Polynomial(Vec x, absl::Span<const double> terms) {
  Vec sum = x.Real(terms.back());
  for (size_t k = terms.size() - 1; k-- > 0;) sum = Fma(sum, x, x.Real(terms[k]));
  return sum;
}

}  // namespace opkiln::math

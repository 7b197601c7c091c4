// Branches, and loops over vectors.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "kernels/jit/vec.h"

namespace opkiln::jit {

// Values that pass from one turn of a loop to the next.
using Carried = llvm::SmallVector<Vec, 8>;

Carried IfElse(Vec condition, absl::FunctionRef<Carried()> then,
               absl::FunctionRef<Carried()> otherwise);

void If(Vec condition, absl::FunctionRef<void()> then, absl::FunctionRef<void()> otherwise = [] {});

// An IfElse of one value, whose rare side stays out of the usual one's way.
Vec Unless(Vec is_rare, absl::FunctionRef<Vec()> usual, absl::FunctionRef<Vec()> rare);

// Where `is_rare`, takes what `rare` gives. That code runs only if some lane needs it.
template <size_t kCount, typename Rare>
std::array<Vec, kCount> ReplaceRare(Vec is_rare, std::array<Vec, kCount> usual, Rare rare) {
  const auto replace = [&] {
    Carried values;
    for (Vec value : rare()) values.push_back(Select(is_rare, value, usual[values.size()]));
    return values;
  };
  const auto keep = [&] { return Carried(usual.begin(), usual.end()); };
  std::ranges::copy(IfElse(Any(is_rare), replace, keep), usual.begin());
  return usual;
}

// See math::Vector.
template <typename Quick, typename General>
Vec QuickBelow(double limit, Vec x, Quick quick, General general) {
  if (x.builder().is_seldom_run) return general(x);
  return Unless(Any(~(Magnitude(x) < limit)), [&] { return quick(x); }, [&] { return general(x); });
}

// Where the condition holds, runs `report` and returns false from the routine.
void FailIf(Vec condition, absl::FunctionRef<void()> report);

// while (goes_on(carried)) carried = body(carried)
Carried While(const Carried& carried, absl::FunctionRef<Vec(const Carried&)> goes_on,
              absl::FunctionRef<Carried(Carried)> body);

// for (i = begin; i < end; i += step) carried = body(i, carried). Indices are int64.
Carried For(Vec begin, Vec end, int64_t step, const Carried& carried,
            absl::FunctionRef<Carried(Vec, Carried)> body);
void For(Vec begin, Vec end, int64_t step, absl::FunctionRef<void(Vec)> body);

// The same for a loop that takes at least one turn, which needs no test before it.
Carried Repeat(Vec begin, Vec end, int64_t step, const Carried& carried,
               absl::FunctionRef<Carried(Vec, Carried)> body);

// The elements that one turn of a vector loop works on.
struct Lanes {
  // Of the first.
  Vec index;
  // 1 means a scalar.
  int count = 1;
  // Set in a tail only: how many elements are left, and which lanes hold one.
  Vec left;
  Vec mask;

  bool is_tail() const { return mask.value() != nullptr; }
  // The same elements, in memory that has room for whole vectors.
  Lanes Unmasked() const { return {index, count}; }
};

// The lanes from `index`, masked from `end` on.
Lanes Tail(Vec index, Vec end, int count);

// Covers the indices from `begin` to `end` in order: `unroll` whole vectors a turn, and then the
// rest through the same code under a mask.
Carried ForVectors(Vec begin, Vec end, int lanes, int unroll, const Carried& carried,
                   absl::FunctionRef<Carried(const Lanes&, Carried)> body);
// The same, with fewer lanes for the rest.
Carried ForVectors(Vec begin, Vec end, int lanes, int unroll, int tail_lanes,
                   const Carried& carried, absl::FunctionRef<Carried(const Lanes&, Carried)> body);

}  // namespace opkiln::jit

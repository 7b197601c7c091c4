// The steps that every form of attention shares.
//
// Their axes go by letters: b for the batch, h for key heads, g for the query heads of one key
// head, q for queries, k for keys, and d for the elements of a head. From the first product to the
// second, every step is "bhgqk". So the compiler can take a few queries through all of them, and
// the scores never exist whole.
#pragma once

#include <cmath>
#include <optional>

#include "kernels/ops/arguments.h"

namespace opkiln {

inline constexpr size_t kScoreRank = 5;
inline constexpr size_t kQueryAxis = 3;
inline constexpr size_t kKeyAxis = 4;

inline constexpr double kMaskedOut = -HUGE_VAL;

// A view "bhkd" of "bk" and a last axis, along which `heads` heads lie side by side.
dsl::Value SplitHeads(dsl::Value x, int64_t heads);

// The input `past` if there is one, and then `now`. Both are "bhkd".
dsl::Value AfterPast(const Arguments& in, size_t past, absl::string_view name, dsl::Value now);

// The products of queries "bhgqd" and keys "bhkd" as `dtype`, times `scale`. Without one, they are
// divided by the root of the head size.
dsl::Value ScaledScores(dsl::Value queries, dsl::Value keys, std::optional<double> scale,
                        DType dtype);

// The attribute `scale` as ONNX Runtime reads it.
inline std::optional<double> ScaleUnlessZero(const Arguments& in) {
  return in.Float("scale") != 0 ? std::optional(in.Float("scale")) : std::nullopt;
}

// Keeps the scores within the attribute `softcap`, if that is positive.
dsl::Value SoftCapped(const Arguments& in, dsl::Value scores);

// `x`, which must broadcast to [batch, query heads, queries, keys], over the axes of the scores.
dsl::Value BesideScores(dsl::Value x, absl::string_view name, dsl::Value scores);

// Scores, and which of them are not masked out. The second may say so of some that are.
struct MaskedScores {
  // Masks out the scores where this is false.
  void Keep(dsl::Value condition);

  // Softmax along the keys, but zeros for a query whose keys are all masked out. A sink is one more
  // score, whose weight goes to no key. A product with these can skip what is masked out.
  dsl::Value Weights(std::optional<dsl::Value> sink = {}) const;

  dsl::Value scores;
  std::optional<dsl::Value> is_visible;
};

// From weights "bhgqk" and values "bhkd" to "bhgqd".
dsl::Value WeightedValues(dsl::Value weights, dsl::Value values);

// From "bhgqd" to [batch, queries, all heads side by side].
dsl::Value JoinHeads(dsl::Value y);

// From "bhgq…" to [batch, query heads, queries, …].
dsl::Value Ungrouped(dsl::Value x);

// Like CheckIndex, but a negative one fails the run too.
dsl::Value CheckPosition(dsl::Value position, int64_t size);

}  // namespace opkiln

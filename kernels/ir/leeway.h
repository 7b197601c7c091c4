// What a plan may do for speed beyond following each operator's definition to the bit.
#pragma once

#include "absl/status/status.h"

namespace opkiln {

struct Leeway {
  // Whether sums may be taken in another order or by another method, as docs/numerics.md allows.
  bool reorders = false;
  // Whether it may use a method that is right only for the usual values, such as finite ones. A
  // guard then fails the run on any others, and the caller plans again without this.
  bool guesses = false;
};

// How a run ends when a guard fails. No client sees it.
inline absl::Status WrongGuess() {
  absl::Status status = absl::InternalError("a plan's guess about its inputs was wrong");
  status.SetPayload("opkiln/wrong-guess", {});
  return status;
}

inline bool IsWrongGuess(const absl::Status& status) {
  return !status.ok() && status == WrongGuess();
}

}  // namespace opkiln

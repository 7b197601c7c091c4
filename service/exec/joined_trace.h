// One trace for all the simulations of a flow.
#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "absl/strings/string_view.h"
#include "kernels/soc/soc.h"

namespace opkiln {

// Lays traces in Chrome's format end to end, on the same cores and pipes. It stays small enough for
// one message, and marks the place where it was cut.
class JoinedTrace {
 public:
  explicit JoinedTrace(const Soc& soc) : soc_(soc) {}

  // Whether a further trace would be left out, so that none need be made.
  bool is_full() const { return is_full_; }

  // `trace` starts at `cycle` of the whole. Unless `title` is empty, a mark there has it.
  void Append(absl::string_view trace, int64_t cycle, absl::string_view title);

  std::string Finish() const;

 private:
  double Microseconds(int64_t cycle) const;
  void AddMark(absl::string_view name, int64_t cycle);

  const Soc& soc_;
  // Each is followed by a comma.
  std::string events_;
  // The events that name cores and pipes, which each trace repeats.
  std::set<std::string> names_;
  int64_t name_bytes_ = 0;
  int64_t instructions_left_out_ = 0;
  int64_t runs_left_out_ = 0;
  bool is_full_ = false;
};

}  // namespace opkiln

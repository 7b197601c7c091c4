// Shows on standard error how far a transfer has come.
#pragma once

#include <chrono>

#include "opkiln/call.h"

namespace opkiln::cli {

// On a terminal it redraws one line, for large transfers only. Elsewhere it is silent unless
// forced, and then prints a line each second. Its destructor shows the last state.
class ProgressLine {
 public:
  explicit ProgressLine(bool forced);
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  void Update(const Progress& progress);

 private:
  bool Visible() const;
  void Draw(bool last) const;

  bool forced_;
  bool on_terminal_;
  Progress progress_;
  std::chrono::steady_clock::time_point next_draw_;
};

}  // namespace opkiln::cli

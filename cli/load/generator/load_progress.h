// Shows how a period is going, on standard error.
#pragma once

#include <cstdint>
#include <string>

#include "cli/load/generator/period.h"

namespace opkiln::cli::load {

// One line that is redrawn, and erased at the end. It is silent unless on a terminal.
class LoadProgress {
 public:
  LoadProgress(std::string title, Duration duration, bool open_loop);
  LoadProgress(const LoadProgress&) = delete;
  LoadProgress& operator=(const LoadProgress&) = delete;
  ~LoadProgress();

  void Update(const Period& period);

 private:
  std::string title_;
  Duration duration_;
  bool open_loop_;
  bool on_terminal_;
  // When it was last drawn, and how many calls had succeeded by then.
  Clock::time_point drawn_ = Clock::now();
  int64_t successes_ = 0;
};

}  // namespace opkiln::cli::load

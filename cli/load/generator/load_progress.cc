#include "cli/load/generator/load_progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <iostream>

#include "absl/strings/str_cat.h"
#include "cli/common/io/text.h"
#include "cli/load/stats/format.h"

namespace opkiln::cli::load {
namespace {

constexpr const char* kEraseRest = "\x1b[K";

// The terminal's width. The line is cut to fit, because a wrapped line cannot be redrawn.
size_t Columns() {
  winsize size = {};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

LoadProgress::LoadProgress(std::string title, Duration duration, bool open_loop)
    : title_(std::move(title)),
      duration_(duration),
      open_loop_(open_loop),
      on_terminal_(isatty(STDERR_FILENO)) {
  if (on_terminal_) std::cerr << title_;
}

LoadProgress::~LoadProgress() {
  if (on_terminal_) std::cerr << '\r' << kEraseRest;
}

void LoadProgress::Update(const Period& period) {
  const Clock::time_point now = Clock::now();
  if (!on_terminal_ || now - drawn_ < std::chrono::seconds(1)) return;
  const Tally total = period.TotalSoFar();
  const double rate = (total.successes() - successes_) / Seconds(now - drawn_).count();
  const std::string time =
      now < period.end()
          ? absl::StrCat(
                FormatDuration(std::chrono::floor<std::chrono::seconds>(now - period.start())),
                " of ", FormatDuration(duration_))
          : "draining";
  const std::string line = absl::StrCat(
      title_, ", ", time, ": ", FormatRate(rate), ", p99 ", FormatQuantile(total.latency, 0.99),
      ", ", total.errors(), " errors", open_loop_ && FellBehind(total) ? ", sending late" : "");
  std::cerr << absl::StrCat("\r", line.substr(0, Columns() - 1), kEraseRest);
  drawn_ = now;
  successes_ = total.successes();
}

}  // namespace opkiln::cli::load

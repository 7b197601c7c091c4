#include "cli/common/io/progress_line.h"

#include <unistd.h>

#include <iostream>

#include "absl/strings/str_cat.h"
#include "kernels/tensor/byte_size.h"

namespace opkiln::cli {

ProgressLine::ProgressLine(bool forced) : forced_(forced), on_terminal_(isatty(STDERR_FILENO)) {}

ProgressLine::~ProgressLine() {
  if (Visible()) Draw(/*last=*/true);
}

void ProgressLine::Update(const Progress& progress) {
  progress_ = progress;
  const auto now = std::chrono::steady_clock::now();
  if (!Visible() || now < next_draw_) return;
  next_draw_ = now + std::chrono::milliseconds(on_terminal_ ? 100 : 1000);
  Draw(/*last=*/false);
}

bool ProgressLine::Visible() const {
  constexpr int64_t kLargeTransfer = 32 * kMiB;
  return forced_ || (on_terminal_ && progress_.to_send + progress_.to_receive >= kLargeTransfer);
}

void ProgressLine::Draw(bool last) const {
  std::string line =
      absl::StrCat("sent ", FormatBytes(progress_.sent), " of ", FormatBytes(progress_.to_send));
  if (progress_.to_receive > 0) {
    absl::StrAppend(&line, ", received ", FormatBytes(progress_.received), " of ",
                    FormatBytes(progress_.to_receive));
  }
  constexpr absl::string_view kEraseRest = "\x1b[K";
  std::cerr << (on_terminal_ ? absl::StrCat("\r", line, kEraseRest, last ? "\n" : "")
                             : line + "\n");
}

}  // namespace opkiln::cli

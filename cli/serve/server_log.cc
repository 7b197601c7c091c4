#include "cli/serve/server_log.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <condition_variable>
#include <cstdio>
#include <deque>
#include <iterator>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "service/host/scheduling.h"
#include "transport/library_logs.h"

namespace opkiln::cli {
namespace {

constexpr size_t kMostWaitingLines = 8192;
constexpr ptrdiff_t kLinesOfABatch = 256;

// The writer sleeps this long after emptying the queue, so that a flood of lines is batched.
constexpr std::chrono::milliseconds kBatchDelay(20);
constexpr int kWaitMilliseconds = 100;

class Writer {
 public:
  void Write(Log::Level level, std::string text) {
    const std::lock_guard lock(mutex_);
    if (waiting_.size() == kMostWaitingLines) {
      waiting_.pop_front();
      ++dropped_;
    }
    waiting_.push_back({absl::Now(), level, std::move(text)});
    if (waiting_.size() == 1) has_lines_.notify_one();
  }

 private:
  struct Line {
    absl::Time time;
    Log::Level level;
    std::string text;
  };

  void Run(const std::stop_token& stop) {
    MarkThreadBulk("log");
    std::unique_lock lock(mutex_);
    while (has_lines_.wait(lock, stop, [this] { return !waiting_.empty(); })) {
      const auto end = waiting_.begin() + std::min(std::ssize(waiting_), kLinesOfABatch);
      std::deque<Line> lines(std::move_iterator(waiting_.begin()), std::move_iterator(end));
      const bool caught_up = end == waiting_.end();
      waiting_.erase(waiting_.begin(), end);
      if (dropped_ > 0) {
        lines.push_front({lines.front().time, Log::Level::kWarning,
                          absl::StrCat("event=lines_dropped count=", std::exchange(dropped_, 0))});
      }
      lock.unlock();
      const size_t lost = Print(lines, stop);
      if (caught_up && !stop.stop_requested()) std::this_thread::sleep_for(kBatchDelay);
      lock.lock();
      dropped_ += lost;
    }
  }

  // Writes whole lines, at most PIPE_BUF bytes at a time so that each write is atomic. Counts the
  // lines that could not be written.
  size_t Print(const std::deque<Line>& lines, const std::stop_token& stop) {
    std::string piece;
    size_t lost = 0;
    const auto flush = [&] {
      lost += std::ranges::count(Send(piece, stop), '\n');
      piece.clear();
    };
    for (const auto& [time, level, text] : lines) {
      const std::string line =
          absl::StrCat("time=", absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", time, absl::UTCTimeZone()),
                       " level=", level == Log::Level::kInfo ? "info " : "warning ", text, "\n");
      if (piece.size() + line.size() > PIPE_BUF) flush();
      piece += line;
    }
    flush();
    return lost;
  }

  // Waits for room first, so that no write blocks. Gives what is left unwritten.
  std::string_view Send(std::string_view text, const std::stop_token& stop) {
    while (!text.empty() && waits_at_exit_ > 0) {
      pollfd out{.fd = STDERR_FILENO, .events = POLLOUT};
      if (poll(&out, 1, kWaitMilliseconds) <= 0) {
        if (stop.stop_requested()) --waits_at_exit_;
        continue;
      }
      const ssize_t written = write(out.fd, text.data(), std::min<size_t>(text.size(), PIPE_BUF));
      if (written < 0 && errno != EAGAIN && errno != EINTR) break;
      text.remove_prefix(std::max<ssize_t>(written, 0));
    }
    return text;
  }

  std::mutex mutex_;
  std::condition_variable_any has_lines_;
  std::deque<Line> waiting_;
  size_t dropped_ = 0;
  // A reader that has stalled may delay the exit by this many waits.
  int waits_at_exit_ = 20;
  std::jthread thread_{[this](const std::stop_token& stop) { Run(stop); }};
};

Log LogTo(std::shared_ptr<Writer> writer) {
  return Log([writer = std::move(writer)](Log::Level level, const std::string& line) {
    writer->Write(level, line);
  });
}

// This is global and never freed: the libraries' log handlers take no context, and may run at exit.
std::weak_ptr<Writer>& LibrariesWriter() {
  static auto& writer = *new std::weak_ptr<Writer>;
  return writer;
}

void WriteForLibrary(absl::string_view library, absl::string_view message, bool is_fatal) {
  if (is_fatal) {
    absl::FPrintF(stderr, "%s: %s\n", library, message);
  } else if (std::shared_ptr<Writer> writer = LibrariesWriter().lock()) {
    LogTo(std::move(writer)).Warn("library", {{"name", library}, {"message", message}});
  }
}

}  // namespace

void CatchLibraryLogs() { transport::RedirectLibraryLogs(WriteForLibrary); }

Log OpenServerLog() {
  const auto writer = std::make_shared<Writer>();
  LibrariesWriter() = writer;
  return LogTo(writer);
}

}  // namespace opkiln::cli

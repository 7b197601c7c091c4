// What asks a server to stop: SIGTERM, SIGINT, or the end of the process that started it.
#pragma once

#include "absl/strings/string_view.h"

namespace opkiln::cli {

struct StopRequests {
  // Holds the signals back for Await. Threads inherit that, so call it before any starts.
  static void Begin();

  bool IsOrphaned() const;
  bool IsPending() const;
  // Names the request that came: a signal, or "parent". After that, SIGINT ends the process at
  // once.
  absl::string_view Await() const;

  // The parent's id, or 0 for a server that outlives its parent.
  int parent = 0;
};

}  // namespace opkiln::cli

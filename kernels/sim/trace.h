#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "kernels/sim/grid.h"
#include "kernels/sim/profile.h"
#include "kernels/sim/range_set.h"
#include "kernels/sim/site.h"
#include "kernels/soc/soc.h"

namespace opkiln::sim {

// Writes Chrome's trace format, with a process for each core and a thread for each of its pipes.
// Cores have equal shares of kMostBytes, and each marks the place where its own was cut.
class Trace {
 public:
  static constexpr int64_t kMostBytes = int64_t{3} << 20;

  explicit Trace(const Soc& soc) : soc_(soc) {}

  void BeginLaunch(absl::string_view name, const Grid& grid, int cores, int64_t cycle);
  void Add(int core, Pipe pipe, absl::string_view name, Range cycles, Site site);
  // The pipe idles until a signal comes. The event is named "wait: <call>".
  void AddWait(int core, Pipe pipe, absl::string_view call, Range cycles, Site site);
  std::string Finish() const;

 private:
  struct Share {
    std::string name;
    int64_t bytes = 0;
    bool cut = false;
  };

  bool HasRoom(int core) const;
  void AddSpan(int core, Pipe pipe, absl::string_view style, absl::string_view name, Range cycles,
               Site site);
  std::string Microseconds(int64_t cycles) const;
  void AddMark(int core, absl::string_view name, int64_t cycle);

  const Soc& soc_;
  std::string events_;
  std::vector<Share> shares_;
  int64_t left_out_ = 0;
};

}  // namespace opkiln::sim

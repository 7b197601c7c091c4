#pragma once

#include <cstdint>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/sim/cost.h"
#include "kernels/sim/findings.h"
#include "kernels/sim/grid.h"
#include "kernels/sim/local_memory.h"
#include "kernels/sim/pipes.h"
#include "kernels/sim/trace.h"

namespace opkiln::sim {

// Only the effects of an instruction: whoever issues it moves the bytes.
struct Instruction {
  Pipe pipe = Pipe::kVector;
  // It must outlive the launch.
  const char* name = "";
  int64_t cycles = 0;
  // Addresses of the core's own memory.
  absl::Span<const Range> reads;
  absl::Span<const Range> writes;
  // What it moves from and to device memory.
  int64_t bytes_read = 0;
  int64_t bytes_written = 0;
};

// One core, while it runs one block of a launch. Instructions take effect in the order of issue. On
// the device they overlap unless a signal orders them, so two that share bytes with no signal
// between them are a race.
//
// Every finding, and every failure, is at the current site.
class Core {
 public:
  // What the cores of a launch share.
  struct Launch {
    const Soc& soc;
    Grid grid;
    CostModel cost;
    // Whether the device's compiler orders one vector instruction after another, and the scalar
    // pipe's loads and stores against the other pipes.
    bool has_auto_sync;
    Findings& findings;
    Trace* trace;  // May be null.
  };

  // What the blocks that ran on one physical core have come to.
  struct Tally {
    int64_t end_cycle = 0;
    PipeCycles busy_cycles{};
    int64_t bytes_read = 0;
    int64_t bytes_written = 0;
    absl::flat_hash_map<Site, Profile::Line> lines;
  };

  // Chip::Start makes cores. `id` is its number in the grid, and `lane` that of the physical core.
  Core(const Launch& launch, int id, int lane, LocalMemory& memory, Tally& tally);

  // Checks that the tensor is live and fits its buffer, and gives its addresses. `verb` is "reads"
  // or "writes".
  absl::StatusOr<Range> Locate(absl::string_view call, absl::string_view verb,
                               const LocalTensor& tensor);
  // Says whether the tensor is one that AllocTensor, DeQue or Get has given, and is not freed.
  bool CheckLive(absl::string_view call, const LocalTensor& tensor);
  // `role` is "source" or "destination".
  void CheckAligned(absl::string_view call, absl::string_view role,
                    const LocalTensor& tensor) const;
  // What it is for `call` to read these addresses, some of which nothing has written.
  Finding UnwrittenRead(absl::string_view call, Range range) const;

  // Checks that it comes after all that shares bytes with it, and gives it its cycles.
  void Issue(const Instruction& instruction);
  // For memory that is not the core's own. `describe` names the bytes that the two share.
  Access NextAccess(Pipe pipe, const char* call, Access::Mode mode) const;
  void CheckOrder(const Access& earlier, const Access& next,
                  absl::FunctionRef<std::string()> describe);
  bool HasEnded(const Access& earlier, Pipe pipe) const { return pipes_.HasEnded(earlier, pipe); }

  // The two halves of a flag, and both at once. `call` names the wait in the trace.
  Signal Send(Pipe from) { return pipes_.Send(from); }
  void Receive(absl::string_view call, Pipe to, const Signal& signal);
  void Order(absl::string_view call, Pipe from, Pipe to) { Receive(call, to, Send(from)); }
  // No later instruction starts before every earlier one has ended.
  void Drain(absl::string_view call);

  template <typename... Parts>
  Finding Found(Finding::Kind kind, absl::string_view subject, const Parts&... text) const {
    return {kind, site_, std::string(subject), absl::StrCat(text...), grid().SuffixOf(id_)};
  }
  // The text starts with the call's name.
  template <typename... Parts>
  void Report(Finding::Kind kind, absl::string_view call, const Parts&... text) const {
    findings().Report(Found(kind, call, call, text...));
  }

  // The line that the next calls come from, for findings, the profile and the trace.
  void set_site(Site site) { site_ = site; }
  Site site() const { return site_; }

  const Soc& soc() const { return launch_.soc; }
  const Grid& grid() const { return launch_.grid; }
  const CostModel& cost() const { return launch_.cost; }
  Findings& findings() const { return launch_.findings; }
  LocalMemory& memory() const { return memory_; }
  int id() const { return id_; }
  int lane() const { return lane_; }
  const Pipes& pipes() const { return pipes_; }

 private:
  void ReportRace(const Access& earlier, const Access& next, const std::string& bytes) const;
  // "bytes 0 to 255 of the unified buffer"
  std::string Describe(Range range) const;

  const Launch& launch_;
  const int id_;
  const int lane_;
  LocalMemory& memory_;
  Tally& tally_;
  Pipes pipes_;
  Site site_;
};

}  // namespace opkiln::sim

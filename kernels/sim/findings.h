// The mistakes that a simulation notes and then runs past, so that one run shows them all.
//
// Other mistakes end the run: InitBuffer past the buffer's size, AllocTensor with no free buffer,
// DeQue on an empty queue, a tensor of another queue, arguments that no instruction takes, cores
// that all wait, a failed ASSERT, Trap, a plain pointer or an index out of range, and a crash.
#pragma once

#include <bitset>
#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/sim/site.h"

namespace opkiln::sim {

struct Finding {
  // docs/ascend-reference.md says what each means.
  enum class Kind : uint8_t {
    kPipeRace,
    // Copying bytes out unchanged, to where the core read them, races with no read.
    kCoreRace,
    kCacheLine,
    kStaleCache,
    kHang,
    // A cross-core flag may be set up to 15 times before its wait.
    kFlagSetTwice,
    kFlagLeftSet,
    // Ids across cores go up to 15.
    kEventId,
    kUninitialised,
    kOutOfRange,
    kTensorOverflow,
    kUnsetTensor,
    // A TPipe's reset frees its tensors too.
    kUseAfterFree,
    kFullQueue,
    // A reduction's result need not start on a block.
    kMisaligned,
    kPartialBlock,
    kOverlap,
    // A Compare's count is not whole repeats of 256 bytes, or a copy has over 4,095 bursts or pads
    // a side by over 32 bytes.
    kFieldLimit,
    // Ascend910 and 310P lack DataCopyPad. Those and Ascend310 lack Fixpipe.
    kUnsupported,
    kAtomicLeftOn,
    kAtomicDType,
    kWritesInput,
    kUnwrittenOutput,
    // These are warnings.
    kLeak,
    kEmptyCopy,
    kDeadRead,
  };
  static constexpr size_t kKinds = static_cast<size_t>(Kind::kDeadRead) + 1;
  using Kinds = std::bitset<kKinds>;

  bool is_warning() const { return kind >= Kind::kLeak; }
  // "add.cpp:41: <text> (core 1 of 8) [pipe-race]"
  std::string ToString() const;

  Kind kind;
  Site site;
  // Tells it from the others of its kind and line, but not from its own repetitions: the call's
  // name, and for a race the other call and its line.
  std::string subject;
  std::string text;
  // " (core 1 of 8)", or nothing.
  std::string core;
};

// "pipe-race"
absl::string_view Name(Finding::Kind kind);
absl::StatusOr<Finding::Kind> ParseFindingKind(absl::string_view name);

// What is known of a byte's value: nothing has written it, something has, or it is in doubt.
using Mark = uint8_t;
inline constexpr Mark kUnwritten = 0;
inline constexpr Mark kWritten = 1;

// Passes on each finding of a run once.
//
// Kernels often compute on garbage past a ragged tail, and never use the result. So reading garbage
// only raises a *doubt*. Its mark travels with the bytes, and it becomes a finding when they reach
// an output or the scalar pipe.
class Findings {
 public:
  using Sink = std::function<void(const Finding&)>;

  Findings(Finding::Kinds allowed, Sink sink) : allowed_(allowed), sink_(std::move(sink)) {}

  bool allows(Finding::Kind kind) const { return allowed_[static_cast<size_t>(kind)]; }
  void Report(const Finding& finding);

  // Gives the mark for the bytes that `finding` is about. With `warns`, it is a dead read if
  // nothing uses them.
  Mark Doubt(const Finding& finding, bool warns);
  // `call` at `site` uses bytes with a doubt's mark.
  void Confirm(Mark mark, absl::string_view call, Site site);
  void ReportDeadReads();

 private:
  struct OpenDoubt {
    Finding finding;
    bool warns = false;
    bool is_confirmed = false;
  };

  const Finding::Kinds allowed_;
  const Sink sink_;
  std::set<std::string> reported_;
  std::vector<OpenDoubt> doubts_;
};

}  // namespace opkiln::sim

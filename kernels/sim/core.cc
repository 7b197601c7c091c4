#include "kernels/sim/core.h"

#include <algorithm>

namespace opkiln::sim {
namespace {

absl::string_view VerbOf(const Access& access) {
  return access.mode == Access::Mode::kRead ? "reads" : "writes";
}

// How the earlier access stands when the next one starts.
absl::string_view StateOf(const Access& earlier, const Access& next) {
  if (earlier.mode == Access::Mode::kRead) return "may still be reading";
  return next.mode == Access::Mode::kRead ? "may not have written yet" : "may still be writing";
}

std::string MissingOrder(Pipe from, Pipe to) {
  if (from == to) return absl::StrCat("PipeBarrier<PIPE_", ShortName(to), ">");
  return absl::StrCat("SetFlag and WaitFlag of HardEvent::", EventName(from, to));
}

}  // namespace

Core::Core(const Launch& launch, int id, int lane, LocalMemory& memory, Tally& tally)
    : launch_(launch),
      id_(id),
      lane_(lane),
      memory_(memory),
      tally_(tally),
      pipes_(id, tally.end_cycle) {}

bool Core::CheckLive(absl::string_view call, const LocalTensor& tensor) {
  const LocalMemory::Allocation* const buffer = memory_.Find(tensor.buffer);
  if (buffer != nullptr && buffer->in_use && buffer->lease == tensor.lease) return true;
  if (tensor.buffer < 0) {
    Report(Finding::Kind::kUnsetTensor, call,
           " uses a LocalTensor that no AllocTensor, DeQue or Get has set");
  } else if (buffer == nullptr) {
    Report(Finding::Kind::kUseAfterFree, call, " uses a tensor from before its TPipe was reset");
  } else {
    Report(Finding::Kind::kUseAfterFree, call, " uses a tensor after FreeTensor",
           buffer->in_use ? "; its buffer was allocated again" : "", buffer->changed.At());
  }
  return false;
}

absl::StatusOr<Range> Core::Locate(absl::string_view call, absl::string_view verb,
                                   const LocalTensor& tensor) {
  CheckLive(call, tensor);
  const LocalMemory::Allocation* buffer = memory_.Find(tensor.buffer);
  // A tensor that was never set has the address 0.
  if (buffer == nullptr) buffer = &memory_.Whole(Space::kUnified);
  const auto fits = [&](Range room) {
    return tensor.offset >= room.begin - buffer->range.begin && tensor.bytes >= 0 &&
           tensor.offset <= room.end - buffer->range.begin - tensor.bytes;
  };
  if (!fits(buffer->range)) {
    const Range space = memory_.Whole(buffer->space).range;
    const std::string overflow = absl::StrCat(
        " overflows a tensor in the ", Name(buffer->space), ": it ", verb, " ", tensor.bytes,
        " bytes at offset ", tensor.offset, ", but ",
        tensor.buffer < kSpaces ? "there are " : "InitBuffer gave it ", buffer->range.size());
    if (!fits(space)) return Mistake(site_, call, overflow);
    Report(Finding::Kind::kTensorOverflow, call, overflow);
  }
  const int64_t address = buffer->range.begin + tensor.offset;
  return Range{address, address + tensor.bytes};
}

void Core::CheckAligned(absl::string_view call, absl::string_view role,
                        const LocalTensor& tensor) const {
  if (tensor.offset % kBlockBytes == 0) return;
  Report(Finding::Kind::kMisaligned, call, " has a misaligned address: its ", role, " starts ",
         tensor.offset, " bytes into its buffer, and a core's memory is addressed in blocks of ",
         kBlockBytes, " bytes");
}

Finding Core::UnwrittenRead(absl::string_view call, Range range) const {
  const absl::Span<const Mark> marks = memory_.marks(range);
  const auto* const first = std::ranges::find(marks, kUnwritten);
  const auto* const last = std::find_if(first, marks.end(), [](Mark m) { return m != kUnwritten; });
  const int64_t address = range.begin + (first - marks.begin());
  const LocalMemory::Allocation& buffer = memory_.Around(address);
  const int64_t offset = address - buffer.range.begin;
  return Found(Finding::Kind::kUninitialised, call, call, " reads uninitialised ",
               Name(buffer.space), ": nothing has written bytes ", offset, " to ",
               offset + (last - first) - 1, " of its source");
}

void Core::Issue(const Instruction& instruction) {
  const Access read = NextAccess(instruction.pipe, instruction.name, Access::Mode::kRead);
  const Access write = NextAccess(instruction.pipe, instruction.name, Access::Mode::kWrite);
  const std::array uses{std::pair(instruction.reads, &read), std::pair(instruction.writes, &write)};
  History& history = memory_.history();
  // All are checked before any is noted, so that an instruction does not race with itself.
  for (const auto& [ranges, access] : uses) {
    for (const Range& range : ranges) {
      history.ForConflicts(range, access->mode,
                           [&, next = access](const Access& earlier, Range shared) {
                             CheckOrder(earlier, *next, [&] { return Describe(shared); });
                           });
    }
  }
  for (const auto& [ranges, access] : uses) {
    for (const Range& range : ranges) history.Add(range, *access);
  }

  // The scalar pipe goes through a cache, and takes none of the bandwidth.
  const int64_t moved = instruction.bytes_read + instruction.bytes_written;
  const bool transfers = moved > 0 && instruction.pipe != Pipe::kScalar;
  const Range cycles =
      pipes_.Run(instruction.pipe, instruction.cycles, transfers ? cost().Transfer(moved) : 0);
  tally_.bytes_read += instruction.bytes_read;
  tally_.bytes_written += instruction.bytes_written;
  if (site_.known()) {
    Profile::Line& line = tally_.lines[site_];
    ++line.instructions;
    line.busy_cycles += cycles.size();
  }
  if (launch_.trace != nullptr) {
    launch_.trace->Add(lane_, instruction.pipe, instruction.name, cycles, site_);
  }
}

Access Core::NextAccess(Pipe pipe, const char* call, Access::Mode mode) const {
  return {site_, call, id_, pipes_.epoch(pipe), pipe, mode};
}

void Core::CheckOrder(const Access& earlier, const Access& next,
                      absl::FunctionRef<std::string()> describe) {
  if (pipes_.HasEnded(earlier, next.pipe)) return;
  const auto reads = [](const Access& access) { return access.mode == Access::Mode::kRead; };
  if (earlier.core != id_) {
    if ((earlier.writes_back && reads(next)) || (next.writes_back && reads(earlier))) return;
  } else {
    const bool is_in_order = next.pipe == Pipe::kScalar || next.pipe == Pipe::kCube ||
                             (next.pipe == Pipe::kVector && launch_.has_auto_sync);
    if (earlier.pipe == next.pipe && is_in_order) return;
    if (launch_.has_auto_sync && (earlier.pipe == Pipe::kScalar || next.pipe == Pipe::kScalar)) {
      Order("auto-sync", earlier.pipe, next.pipe);
      return;
    }
  }
  ReportRace(earlier, next, describe());
}

void Core::ReportRace(const Access& earlier, const Access& next, const std::string& bytes) const {
  const std::string subject =
      absl::StrCat(next.call, VerbOf(next), earlier.call, earlier.site.At());
  if (earlier.core == id_) {
    findings().Report(Found(Finding::Kind::kPipeRace, subject, next.call, " on ",
                            ShortName(next.pipe), " ", VerbOf(next), " ", bytes, ", which ",
                            earlier.call, " on ", ShortName(earlier.pipe), earlier.site.At(), " ",
                            StateOf(earlier, next), ". ", MissingOrder(earlier.pipe, next.pipe),
                            " would order them"));
    return;
  }
  Finding race = Found(Finding::Kind::kCoreRace, subject);
  race.core.clear();
  const std::string use =
      absl::StrCat(next.call, " on ", grid().NameOf(id_), " ", VerbOf(next), " ", bytes);
  const std::string other = grid().NameOf(earlier.core);
  race.text = VerbOf(earlier) == VerbOf(next)
                  ? absl::StrCat("two cores write the same bytes: ", use, ", as ", other, " does",
                                 earlier.site.At())
                  : absl::StrCat(use, ", which ", other, " ", VerbOf(earlier), earlier.site.At(),
                                 ". Nothing orders the two cores, as SyncAll would");
  findings().Report(race);
}

void Core::Receive(absl::string_view call, Pipe to, const Signal& signal) {
  const Range idle = pipes_.Receive(to, signal);
  if (idle.size() == 0) return;
  if (site_.known()) tally_.lines[site_].waiting_cycles += idle.size();
  if (launch_.trace != nullptr) launch_.trace->AddWait(lane_, to, call, idle, site_);
}

void Core::Drain(absl::string_view call) {
  Signal all;
  for (const Pipe pipe : kPipes) all.Join(Send(pipe));
  Receive(call, Pipe::kScalar, all);
}

std::string Core::Describe(Range range) const {
  const Space space = memory_.Around(range.begin).space;
  const int64_t start = memory_.Whole(space).range.begin;
  return absl::StrCat("bytes ", range.begin - start, " to ", range.end - start - 1, " of the ",
                      Name(space));
}

}  // namespace opkiln::sim

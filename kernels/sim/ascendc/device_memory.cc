#include "kernels/sim/ascendc/device_memory.h"

#include <algorithm>
#include <cstring>
#include <optional>

namespace opkiln::sim {
namespace {

using Role = DeviceTensor::Role;

// The device's allocations are padded, so a read this far past the end does no harm by itself.
constexpr int64_t kPaddingBytes = 512;

// "bytes 64 to 127 of output z (elements 32 to 63)"
std::string Describe(const DeviceTensor& tensor, Range range) {
  const int size = SizeOf(tensor.dtype);
  return absl::StrCat(
      "bytes ", range.begin, " to ", range.end - 1, " of ", tensor.name,
      size == 1 || range.begin < 0
          ? ""
          : absl::StrCat(" (elements ", range.begin / size, " to ", (range.end - 1) / size, ")"));
}

// Nothing can race for a tensor that nothing writes.
bool IsWritable(const Core& core, const DeviceTensor& tensor) {
  return tensor.role != Role::kInput || core.findings().allows(Finding::Kind::kWritesInput);
}

// Visits the parts of the range in order, each with what wrote it or with null.
void ForParts(const History& history, Range range,
              absl::FunctionRef<void(const Access*, Range)> visit) {
  int64_t at = range.begin;
  history.ForWrites(range, [&](const Access& write, Range part) {
    if (at < part.begin) visit(nullptr, {at, part.begin});
    visit(&write, part);
    at = part.end;
  });
  if (at < range.end) visit(nullptr, {at, range.end});
}

// Whether the core has read the whole range since that was last written.
bool HasRead(const History& history, int core, Range range) {
  RangeSet read;
  history.ForConflicts(range, Access::Mode::kWrite, [&](const Access& earlier, Range part) {
    if (earlier.core == core && earlier.mode == Access::Mode::kRead) read.Add(part);
  });
  return read.Contains(range);
}

// From the first byte of the range that `fresh` changes, up to the last.
Range Changed(const std::byte* tensor, const std::byte* fresh, Range range) {
  Range changed = range;
  const auto is_same = [&](int64_t at) { return tensor[at] == fresh[at - range.begin]; };
  while (changed.size() > 0 && is_same(changed.begin)) ++changed.begin;
  while (changed.size() > 0 && is_same(changed.end - 1)) --changed.end;
  return changed;
}

}  // namespace

DeviceMemory::DeviceMemory(const std::vector<DeviceTensor>& tensors, Range addresses)
    : states_(tensors.size()), addresses_(addresses) {
  for (size_t i = 0; i < tensors.size(); ++i) states_[i].tensor = tensors[i];
}

size_t DeviceMemory::Nearest(const void* address) const {
  const auto distance = [&](const State& state) {
    const int64_t offset =
        reinterpret_cast<intptr_t>(address) - reinterpret_cast<intptr_t>(state.tensor.bytes.data());
    return std::max({-offset, offset - state.tensor.bytes.size(), int64_t{0}});
  };
  return std::ranges::min_element(states_, {}, distance) - states_.begin();
}

absl::StatusOr<DeviceMemory::Place> DeviceMemory::Find(Site site, absl::string_view call,
                                                       const abi::Global& start,
                                                       int64_t bytes) const {
  const auto base = reinterpret_cast<intptr_t>(start.base);
  if (base == 0) {
    return Mistake(site, call,
                   " uses a GlobalTensor before its SetGlobalBuffer, or a null address");
  }
  if (states_.empty() || base < addresses_.begin || base >= addresses_.end) {
    return Mistake(site, call, " is given an address that is nowhere near device memory");
  }
  // Far beyond any tensor, and far from overflow.
  constexpr int64_t kFarthest = int64_t{1} << 60;
  const size_t index = Nearest(start.base);
  const int64_t begin = base - reinterpret_cast<intptr_t>(states_[index].tensor.bytes.data()) +
                        std::clamp(start.offset, -kFarthest, kFarthest);
  return Place{index, {begin, begin + bytes}};
}

Range DeviceMemory::Inside(const Place& place) const {
  const int64_t size = states_[place.tensor].tensor.bytes.size();
  return {std::clamp<int64_t>(place.range.begin, 0, size),
          std::clamp<int64_t>(place.range.end, 0, size)};
}

bool DeviceMemory::Contains(const Place& place) const { return Inside(place) == place.range; }

std::string DeviceMemory::OutOfRange(absl::string_view verb, const Place& place) const {
  const DeviceTensor& tensor = states_[place.tensor].tensor;
  return absl::StrCat(" ", verb, " device memory out of range: ", Describe(tensor, place.range),
                      ", which has ", tensor.bytes.size(), " bytes");
}

void DeviceMemory::Track(Core& core, const Access& access, State& state, Range range) {
  if (range.size() == 0 || !IsWritable(core, state.tensor)) return;
  const auto describe = [&](Range part) { return Describe(state.tensor, part); };
  state.history.ForConflicts(range, access.mode, [&](const Access& earlier, Range shared) {
    core.CheckOrder(earlier, access, [&] { return describe(shared); });
  });
  state.caches.Note(core, access, range, state.history, describe);
  state.history.Add(range, access);
}

void DeviceMemory::Read(Core& core, const Access& access, const Place& place, Data& into) {
  State& state = states_[place.tensor];
  const DeviceTensor& tensor = state.tensor;
  const Range inside = Inside(place);
  // Where byte 0 of the tensor would lie in `into`.
  const int64_t origin = into.size() - place.range.begin;
  if (Contains(place)) {
    into.Append(tensor.bytes.data() + inside.begin, inside.size());
  } else {
    into.Append(Peek(place).data(), place.range.size());
    const Finding stray = core.Found(Finding::Kind::kOutOfRange, access.call, access.call,
                                     OutOfRange("reads", place));
    if (place.range.begin < 0 || place.range.end > tensor.bytes.size() + kPaddingBytes) {
      core.findings().Report(stray);
    } else {
      const int64_t end = std::max(place.range.begin, tensor.bytes.size());
      into.SetMark(origin + end, place.range.end - end, core.findings().Doubt(stray, true));
    }
  }
  ForParts(state.history, inside, [&](const Access* write, Range part) {
    Mark mark = write != nullptr ? write->mark : kWritten;
    if (write == nullptr && !tensor.starts_written) {
      mark = core.findings().Doubt(
          core.Found(
              Finding::Kind::kUninitialised, access.call, access.call,
              " reads uninitialised device memory: nothing has written ", Describe(tensor, part),
              tensor.role == Role::kOutput ? R"(, and OP.json gives it no "initial" value)" : ""),
          true);
    }
    into.SetMark(origin + part.begin, part.size(), mark);
  });
  Track(core, access, state, inside);
}

void DeviceMemory::Write(Core& core, Access access, const Place& place, const Data& from,
                         int64_t offset) {
  State& state = states_[place.tensor];
  const Range inside = Inside(place);
  if (!Contains(place))
    core.Report(Finding::Kind::kOutOfRange, access.call, OutOfRange("writes", place));
  if (inside.size() == 0) return;
  if (state.tensor.role == Role::kInput) {
    core.Report(Finding::Kind::kWritesInput, access.call, " writes ",
                Describe(state.tensor, inside),
                R"(. If that is meant, give OP.json an output with "in_place")");
  }
  const int64_t origin = offset - place.range.begin;
  std::byte* const bytes = state.tensor.bytes.data();
  // A pointer's store comes after this, so its value is not known.
  const Range changed = access.pipe == Pipe::kScalar || !HasRead(state.history, access.core, inside)
                            ? inside
                            : Changed(bytes, from.data() + origin + inside.begin, inside);
  std::memcpy(bytes + inside.begin, from.data() + origin + inside.begin, inside.size());
  for (int64_t begin = inside.begin, end = 0; begin < inside.end; begin = end) {
    end = begin < changed.begin ? changed.begin : inside.end;
    access.writes_back = begin < changed.begin || begin >= changed.end;
    if (!access.writes_back) end = changed.end;
    if (!from.is_sure()) {
      const Mark* const first = &from.marks()[origin + begin];
      access.mark = *first;
      end = begin +
            (std::find_if(first, first + (end - begin), [&](Mark mark) { return mark != *first; }) -
             first);
    }
    Track(core, access, state, {begin, end});
  }
}

Data DeviceMemory::Peek(const Place& place) const {
  const State& state = states_[place.tensor];
  const Range inside = Inside(place);
  Data data(place.range.size());
  ForParts(state.history, inside, [&](const Access* write, Range part) {
    const int64_t offset = part.begin - place.range.begin;
    std::memcpy(data.data() + offset, state.tensor.bytes.data() + part.begin, part.size());
    const Mark at_first = state.tensor.starts_written ? kWritten : kUnwritten;
    data.SetMark(offset, part.size(), write != nullptr ? write->mark : at_first);
  });
  return data;
}

void DeviceMemory::CleanCacheLine(int core, const Place& place) {
  if (Contains(place)) states_[place.tensor].caches.Clean(core, place.range.begin);
}

void DeviceMemory::CleanCache(int core, bool keeps_stores) {
  for (State& state : states_) state.caches.CleanAll(core, keeps_stores);
}

void DeviceMemory::NoteUse(Site site, const void* base) {
  if (base != nullptr && !states_.empty()) states_[Nearest(base)].used = site;
}

void DeviceMemory::CheckOutputs(Findings& findings, const Grid& grid, Site entry) const {
  for (const State& state : states_) {
    const Role role = state.tensor.role;
    if (role == Role::kOutput || role == Role::kUnknown) CheckOutput(findings, grid, entry, state);
  }
}

void DeviceMemory::CheckOutput(Findings& findings, const Grid& grid, Site entry,
                               const State& state) {
  const DeviceTensor& tensor = state.tensor;
  std::optional<Range> first_gap;
  std::optional<Access> nearest;
  int64_t missing = 0;
  ForParts(state.history, {0, tensor.bytes.size()}, [&](const Access* write, Range part) {
    if (write == nullptr) {
      first_gap = first_gap.value_or(part);
      missing += part.size();
      return;
    }
    if (!first_gap || !nearest) nearest = *write;
    if (write->mark != kWritten) findings.Confirm(write->mark, write->call, write->site);
  });
  if (!first_gap || tensor.starts_written || (!nearest && tensor.role == Role::kUnknown)) return;
  Finding unwritten{
      Finding::Kind::kUnwrittenOutput, state.used.known() ? state.used : entry, tensor.name,
      absl::StrCat("output left unwritten: no core writes ", Describe(tensor, *first_gap),
                   ". In all, ", missing, " of its ", tensor.bytes.size(), " bytes are missing")};
  if (nearest) {
    unwritten.site = nearest->site;
    absl::StrAppend(&unwritten.text, ". The nearest write is this ", nearest->call, ", on ",
                    grid.NameOf(nearest->core));
  }
  findings.Report(unwritten);
}

}  // namespace opkiln::sim

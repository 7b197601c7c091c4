#include "kernels/sim/ascendc/transfers.h"

#include <cstring>

#include "kernels/tensor/shape.h"
#include "kernels/tensor/status.h"

namespace opkiln::sim {
namespace {

constexpr int64_t kMostBursts = 4095;
// More than any core's memory. A larger copy is surely a count that has wrapped.
constexpr int64_t kLargestCopy = 64 << 20;

const char* NameOf(const abi::Copy& copy) { return copy.is_exact ? "DataCopyPad" : "DataCopy"; }

Data Repeated(const void* element, int64_t element_bytes, int64_t bytes) {
  Data data(bytes);
  for (int64_t at = 0; at < bytes; at += element_bytes) {
    std::memcpy(data.data() + at, element, std::min(element_bytes, bytes - at));
  }
  return data;
}

// Where each burst starts, in bytes.
absl::StatusOr<std::vector<int64_t>> BurstsOf(Site site, absl::Span<const abi::Slice> slices,
                                              int64_t element_bytes) {
  std::vector<int64_t> starts{0};
  int64_t stride = element_bytes;
  for (const abi::Slice& slice : slices) {
    const bool is_innermost = &slice == slices.data();
    const int64_t length = is_innermost ? slice.burst * kBlockBytes / element_bytes : slice.burst;
    if (length < 1 || slice.last >= slice.size ||
        (slice.last - slice.first + 1 + slice.gap) % (length + slice.gap) != 0) {
      return Mistake(site, "DataCopy's SliceInfo ", &slice - slices.data(),
                     " does not fit: bursts of ", length, " with gaps of ", slice.gap,
                     " must go from ", slice.first, " exactly to ", slice.last,
                     ", in an axis of size ", slice.size);
    }
    std::vector<int64_t> further;
    for (int64_t first = slice.first; first <= slice.last; first += length + slice.gap) {
      for (int64_t index = first; index < first + (is_innermost ? 1 : length); ++index) {
        for (const int64_t start : starts) further.push_back(start + index * stride);
        if (std::ssize(further) > kLargestCopy / kBlockBytes)
          return Mistake(site, "DataCopy's slices are too large for any buffer");
      }
    }
    starts = std::move(further);
    stride *= slice.size;
  }
  return starts;
}

class Copier {
 public:
  Copier(CoreState& state, const abi::Copy& copy, Pipe pipe)
      : core_(state.core), copy_(copy), call_(NameOf(copy)), effects_(state.Begin(call_, pipe)) {
    if (copy.destination.is_global) effects_.set_atomic(AtomicModeFor(state, call_, copy.dtype));
  }

  absl::Status Run() {
    effects_.CheckAligned("destination", copy_.destination);
    effects_.CheckAligned("source", copy_.source);
    RETURN_IF_ERROR(copy_.axes > 0 ? MoveSlices() : MoveBursts());
    if (moved_ > 0) effects_.Issue(effects_.CopyCycles(moved_));
    return absl::OkStatus();
  }

 private:
  void CheckPadded() const {
    if (!core_.soc().core.has_padded_copies) {
      core_.Report(Finding::Kind::kUnsupported, call_, " is missing on ", core_.soc().name,
                   ". Copy whole blocks with DataCopy, and the rest with GetValue and SetValue");
    }
    if (const int64_t most = std::max(copy_.left_padding, copy_.right_padding);
        most > kBlockBytes) {
      core_.Report(Finding::Kind::kFieldLimit, call_, " pads a side with ", most,
                   " bytes, and the most is ", kBlockBytes);
    }
    if (copy_.burst_bytes % copy_.element_bytes != 0) {
      core_.Report(Finding::Kind::kPartialBlock, call_, "'s blockLen is ", copy_.burst_bytes,
                   ", which is not whole elements: it counts bytes, and each element has ",
                   copy_.element_bytes);
    }
  }

  // The device rounds down. A run that fails anyway copies all, and so finds nothing on top.
  int64_t CheckedBurstBytes() const {
    // A length counts two blocks in the bias table.
    const bool is_doubled = !copy_.is_by_count && !copy_.destination.is_global &&
                            SpaceOf(core_, copy_.destination.local) == Space::kBias;
    const int64_t bytes = copy_.burst_bytes * (is_doubled ? 2 : 1);
    if (copy_.is_exact || bytes % kBlockBytes == 0) return bytes;
    core_.Report(Finding::Kind::kPartialBlock, call_, " of ", bytes / copy_.element_bytes,
                 " elements is ", bytes, " bytes, which is not whole blocks of ", kBlockBytes,
                 " bytes. Use DataCopyPad, or a multiple of ", kBlockBytes / copy_.element_bytes,
                 " elements");
    return core_.findings().allows(Finding::Kind::kPartialBlock) ? bytes - bytes % kBlockBytes
                                                                 : bytes;
  }

  absl::Status MoveBursts() {
    if (copy_.is_exact) CheckPadded();
    if (copy_.bursts > kMostBursts) {
      core_.findings().Report(core_.Found(Finding::Kind::kFieldLimit, "bursts", call_, " has ",
                                          copy_.bursts, " bursts, and the most is ", kMostBursts));
    }
    const int64_t bytes = CheckedBurstBytes();
    // A count of 0 is usual for an empty tail, but a length of 0 is a division that lost its rest.
    if (bytes == 0 && copy_.bursts > 0 && !copy_.is_exact && !copy_.is_by_count) {
      core_.Report(Finding::Kind::kEmptyCopy, call_, " has a blockLen of 0, and so copies nothing");
    }
    if (bytes > kLargestCopy) {
      return Mistake(core_.site(), call_, " moves ", bytes,
                     " bytes at once. Has a negative count wrapped?");
    }
    // Each burst starts a new block of the core's own memory.
    const int64_t local_bytes =
        RoundUp(copy_.left_padding + bytes + copy_.right_padding, kBlockBytes);
    const auto pitch = [&](const abi::Place& place) {
      return place.is_global ? bytes : local_bytes;
    };
    for (int64_t burst = 0; bytes > 0 && burst < copy_.bursts; ++burst) {
      RETURN_IF_ERROR(Move(burst * (pitch(copy_.source) + copy_.source_gap),
                           burst * (pitch(copy_.destination) + copy_.destination_gap), bytes,
                           copy_.is_exact ? pitch(copy_.destination) : bytes));
    }
    return absl::OkStatus();
  }

  absl::Status MoveSlices() {
    const auto bursts_of = [&](const abi::Slice* slices) {
      return BurstsOf(core_.site(), absl::MakeSpan(slices, copy_.axes), copy_.element_bytes);
    };
    ASSIGN_OR_RETURN(const std::vector<int64_t> from, bursts_of(copy_.source_slices));
    ASSIGN_OR_RETURN(const std::vector<int64_t> to, bursts_of(copy_.destination_slices));
    if (from.size() != to.size() || copy_.source_slices->burst != copy_.destination_slices->burst) {
      return Mistake(core_.site(), "DataCopy's slices differ: the source has ", from.size(),
                     " bursts of ", copy_.source_slices->burst, " blocks, and the destination ",
                     to.size(), " of ", copy_.destination_slices->burst);
    }
    const int64_t bytes = copy_.source_slices->burst * kBlockBytes;
    for (size_t i = 0; i < from.size(); ++i) RETURN_IF_ERROR(Move(from[i], to[i], bytes, bytes));
    return absl::OkStatus();
  }

  // `padded` is what the burst takes in its destination.
  absl::Status Move(int64_t from, int64_t to, int64_t bytes, int64_t padded) {
    Data data = Padding(copy_.left_padding);
    ASSIGN_OR_RETURN(const Range source, effects_.Read(copy_.source, from, bytes, data));
    if (const int64_t rest = padded - data.size(); rest > 0) data.Append(Padding(rest), 0, rest);
    ASSIGN_OR_RETURN(const Range destination,
                     effects_.Write(copy_.destination, to, padded, data, 0));
    if (source != destination && source.Overlaps(destination)) {
      core_.Report(Finding::Kind::kOverlap, call_, "'s source and destination overlap in part");
    }
    moved_ += bytes;
    return absl::OkStatus();
  }

  Data Padding(int64_t bytes) const {
    // With no padding asked for, the rest of the last block is not the value.
    if (copy_.padding_value != nullptr && copy_.left_padding + copy_.right_padding > 0) {
      return Repeated(copy_.padding_value, copy_.element_bytes, bytes);
    }
    Data garbage(bytes);
    garbage.SetMark(0, bytes, kUnwritten);
    return garbage;
  }

  Core& core_;
  const abi::Copy& copy_;
  const char* const call_;
  Effects effects_;
  int64_t moved_ = 0;
};

// Only a core's unified buffer is within the scalar pipe's reach.
absl::StatusOr<bool> ScalarReaches(const Core& core, const char* call, const abi::Place& place) {
  if (place.is_global) return true;
  const Space space = SpaceOf(core, place.local);
  if (space == Space::kUnified) return HasSpace(core, call, space);
  return Mistake(core.site(), call, " cannot reach the ", Name(space), ", where only copies go");
}

}  // namespace

absl::Status RunCopy(CoreState& state, const abi::Copy& copy) {
  ASSIGN_OR_RETURN(const Pipe pipe,
                   PipeOfCopy(state.core, NameOf(copy), copy.source, copy.destination));
  ASSIGN_OR_RETURN(const bool is_here,
                   HasPlaces(state.core, NameOf(copy), copy.source, copy.destination));
  return is_here ? Copier(state, copy, pipe).Run() : absl::OkStatus();
}

absl::Status RunFill(CoreState& state, const char* call, const abi::Place& place, const void* value,
                     int64_t element_bytes, int64_t count) {
  Core& core = state.core;
  // Device memory is filled from the unified buffer.
  const Space space = place.is_global ? Space::kUnified : SpaceOf(core, place.local);
  ASSIGN_OR_RETURN(const bool is_here, HasSpace(core, call, space));
  if (!is_here || count <= 0) return absl::OkStatus();
  if (count > core.soc().memory_bytes / element_bytes)
    return Mistake(core.site(), call, " has a count of ", count);
  const Pipe local_pipe = space == Space::kL1 ? Pipe::kMte2 : Pipe::kMte1;
  if (place.is_global) core.Drain(call);
  Effects effects = state.Begin(call, place.is_global ? Pipe::kMte3 : local_pipe);
  const int64_t bytes = count * element_bytes;
  const Data data = Repeated(value, element_bytes, std::min(bytes, kL0Bytes));
  for (int64_t at = 0; at < bytes; at += data.size()) {
    RETURN_IF_ERROR(effects.Write(place, at, std::min(data.size(), bytes - at), data, 0).status());
  }
  effects.Issue(effects.CopyCycles(bytes));
  if (place.is_global) core.Drain(call);
  return absl::OkStatus();
}

absl::Status SetAtomic(CoreState& state, const char* combiner, int32_t dtype) {
  state.atomic.reset();
  if (combiner == nullptr) return absl::OkStatus();
  const absl::StatusOr<DType> known = DTypeFromOnnx(dtype);
  if (!known.ok() || !kNumbers.Contains(*known)) {
    return Mistake(state.core.site(), "SetAtomic", combiner, " takes a type of numbers");
  }
  const absl::string_view name = combiner;
  const Primitive extreme = name == "Max" ? Primitive::kMax : Primitive::kMin;
  state.atomic = {name == "Add" ? Primitive::kAdd : extreme, *known, state.core.site()};
  return absl::OkStatus();
}

std::optional<AtomicMode> AtomicModeFor(const CoreState& state, absl::string_view call,
                                        int32_t dtype) {
  if (!state.atomic) return std::nullopt;
  if (const absl::StatusOr<DType> own = DTypeFromOnnx(dtype);
      own.ok() && *own != state.atomic->dtype) {
    state.core.Report(Finding::Kind::kAtomicDType, call, " copies ", Name(*own),
                      ", but the atomic mode", state.atomic->site.At(), " combines its bytes as ",
                      Name(state.atomic->dtype));
  }
  return state.atomic;
}

absl::StatusOr<Data> LoadScalar(CoreState& state, const char* call, const abi::Place& place,
                                int64_t bytes) {
  ASSIGN_OR_RETURN(const bool is_here, ScalarReaches(state.core, call, place));
  if (!is_here) return Data(bytes);
  Effects effects = state.Begin(call, Pipe::kScalar);
  Data value;
  RETURN_IF_ERROR(effects.Read(place, 0, bytes, value).status());
  effects.Issue(CostModel::Scalar(CeilDiv(bytes, 8)));
  return value;
}

absl::Status StoreScalar(CoreState& state, const char* call, const abi::Place& place,
                         const void* value, int64_t bytes) {
  ASSIGN_OR_RETURN(const bool is_here, ScalarReaches(state.core, call, place));
  if (!is_here) return absl::OkStatus();
  Effects effects = state.Begin(call, Pipe::kScalar);
  Data data;
  data.Append(value, bytes);
  RETURN_IF_ERROR(effects.Write(place, 0, bytes, data, 0).status());
  effects.Issue(CostModel::Scalar(CeilDiv(bytes, 8)));
  return absl::OkStatus();
}

}  // namespace opkiln::sim

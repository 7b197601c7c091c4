#include "kernels/sim/ascendc/vector_calls.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "kernels/sim/ascendc/gathers.h"
#include "kernels/sim/ascendc/lanes.h"
#include "kernels/sim/ascendc/row_calls.h"
#include "kernels/sim/ascendc/vector_table.h"
#include "kernels/tensor/status.h"

namespace opkiln::sim {
namespace {

using enum VectorOp::Form;

// SELMODE::VSEL_CMPMASK_SPR
constexpr int kReusesBits = 0;

// An operand and its elements. Those of under a byte are widened to one while they are worked on.
struct Lanes {
  abi::Operand operand;
  DType dtype = DType::kBool;
  int64_t bits = 1;
};

absl::StatusOr<Lanes> LanesOf(Site site, const char* call, const abi::Operand& operand,
                              bool is_mask) {
  if (is_mask) return Lanes{operand};
  if (operand.dtype == abi::kInt4) return Lanes{operand, DType::kInt8, 4};
  const absl::StatusOr<DType> dtype = DTypeFromOnnx(operand.dtype);
  if (!dtype.ok()) return Mistake(site, call, " takes only numbers");
  return Lanes{operand, *dtype, 8 * int64_t{SizeOf(*dtype)}};
}

class VectorRun {
 public:
  VectorRun(CoreState& state, const abi::VectorCall& call, const VectorOp& op)
      : core_(state.core),
        call_(call),
        op_(op),
        extent_(TakeMask(call.extent, state.mask)),
        effects_(state.Begin(call.name, Pipe::kVector)) {}

  absl::Status Run();

 private:
  absl::Status TakeOperands();
  int64_t Cut() const;
  int64_t Repeats() const;
  int64_t FirstBit(const Lanes& lanes, const Piece& piece) const;

  // Both give the addresses.
  absl::StatusOr<Range> Read(const Lanes& lanes, const Piece& piece, Data& into);
  absl::StatusOr<Range> Write(const Piece& piece, const Data& from);

  absl::Status Map(const Piece& piece);
  void CheckOverlap(const Piece& piece, Range source, Range result);
  absl::Status Reduce(absl::Span<const Piece> pieces);
  absl::Status ReduceGroup(absl::Span<const Piece> pieces, int64_t position);

  Core& core_;
  const abi::VectorCall& call_;
  const VectorOp& op_;
  const abi::Extent extent_;
  Effects effects_;
  absl::InlinedVector<Lanes, 3> sources_;
  Lanes result_;
  int64_t widest_bits_ = 8;
  // Of a repeat.
  int64_t lanes_ = 0;
  // What the earlier pieces have written.
  RangeSet written_;
};

absl::Status VectorRun::TakeOperands() {
  ASSIGN_OR_RETURN(result_, LanesOf(core_.site(), call_.name, call_.result, op_.form == kCompare));
  for (const abi::Operand& source : absl::MakeSpan(call_.sources, call_.source_count)) {
    const bool is_mask = op_.form == kChoose && sources_.empty();
    ASSIGN_OR_RETURN(sources_.emplace_back(), LanesOf(core_.site(), call_.name, source, is_mask));
    widest_bits_ = std::max({widest_bits_, result_.bits, sources_.back().bits});
  }
  lanes_ = 8 * kRepeatBytes / widest_bits_;
  const Lanes& first = sources_[op_.form == kChoose ? 1 : 0];
  if (op_.form != kConvert && first.bits == 4)
    return Mistake(core_.site(), "only Cast takes int4b_t");
  // A call by count has no strides of its own.
  if (!call_.extent.by_repeats) {
    for (Lanes& source : sources_) source.operand.repeat_stride = 8 * source.bits / widest_bits_;
    if (!op_.reduces()) result_.operand.repeat_stride = 8 * result_.bits / widest_bits_;
  }
  return CheckDTypes(core_, op_, first.dtype, result_.dtype);
}

absl::Status VectorRun::Run() {
  RETURN_IF_ERROR(TakeOperands());
  ASSIGN_OR_RETURN(const std::vector<Piece> pieces,
                   CutIntoPieces(core_.site(), call_.name, extent_, lanes_, Cut()));
  if (pieces.empty()) return absl::OkStatus();
  // A reduction may put its few results anywhere.
  if (!op_.reduces()) effects_.CheckAligned("destination", call_.result.tensor);
  for (const Lanes& source : sources_) {
    if (source.operand.scalar == nullptr) effects_.CheckAligned("source", source.operand.tensor);
  }
  if (op_.form == kCompare && !extent_.by_repeats && extent_.count % lanes_ != 0) {
    core_.Report(Finding::Kind::kFieldLimit, call_.name, " has a count of ", extent_.count,
                 ", and must cover whole repeats of ", kRepeatBytes,
                 " bytes: round it up to a multiple of ", lanes_);
  }
  if (op_.reduces()) {
    RETURN_IF_ERROR(Reduce(pieces));
  } else {
    for (const Piece& piece : pieces) RETURN_IF_ERROR(Map(piece));
  }
  effects_.Issue(CostModel::Vector(Repeats() * kRepeatBytes, op_.cycles_per_repeat));
  return absl::OkStatus();
}

int64_t VectorRun::Cut() const {
  if (op_.form == kReducePair) return 2;
  const auto is_dense = [](const Lanes& lanes) { return lanes.operand.block_stride == 1; };
  if (op_.form == kReduceBlock || !is_dense(result_) || !std::ranges::all_of(sources_, is_dense))
    return lanes_ / 8;
  const bool reuses_bits = op_.form == kChoose && call_.mode == kReusesBits;
  return call_.extent.by_repeats || reuses_bits ? lanes_ : 0;
}

int64_t VectorRun::Repeats() const {
  return extent_.by_repeats ? extent_.repeats : CeilDiv(extent_.count, lanes_);
}

// A mask has no strides.
int64_t VectorRun::FirstBit(const Lanes& lanes, const Piece& piece) const {
  if (lanes.bits > 1) return BitOffsetOf(lanes.operand, lanes.bits, piece);
  const bool reuses = op_.form == kChoose && call_.mode == kReusesBits;
  return (reuses ? 0 : piece.repeat * lanes_) + piece.lane;
}

absl::StatusOr<Range> VectorRun::Read(const Lanes& lanes, const Piece& piece, Data& into) {
  const int64_t first = FirstBit(lanes, piece);
  const int64_t bytes = CeilDiv(first % 8 + piece.count * lanes.bits, 8);
  if (lanes.bits >= 8) return effects_.Read(lanes.operand.tensor, first / 8, bytes, into);
  Data packed;
  ASSIGN_OR_RETURN(const Range range,
                   effects_.Read(lanes.operand.tensor, first / 8, bytes, packed));
  into = Data(piece.count);
  for (int64_t i = 0, bit = first % 8; i < piece.count; ++i, bit += lanes.bits) {
    const int field =
        static_cast<int>(packed.data()[bit / 8] >> (bit % 8)) & ((1 << lanes.bits) - 1);
    into.data()[i] = static_cast<std::byte>(field < 8 ? field : field - 16);
    into.SetMark(i, 1, packed.WorstOf(bit / 8, 1));
  }
  return range;
}

absl::StatusOr<Range> VectorRun::Write(const Piece& piece, const Data& from) {
  const abi::Local& tensor = result_.operand.tensor;
  const int64_t first = FirstBit(result_, piece);
  if (result_.bits >= 8) return effects_.Write(tensor, first / 8, from.size(), from, 0);
  Data packed(CeilDiv(first % 8 + piece.count * result_.bits, 8));
  // The first byte keeps its earlier bits, and the last one's further bits are cleared.
  ASSIGN_OR_RETURN(
      const Range start,
      core_.Locate(call_.name, "writes", TensorAt(tensor, 0).Slice(first / 8, packed.size())));
  packed.data()[0] = *core_.memory().data(start.begin) & std::byte((1 << (first % 8)) - 1);
  for (int64_t i = 0, bit = first % 8; i < piece.count; ++i, bit += result_.bits) {
    const int field = std::clamp<int>(static_cast<int8_t>(from.data()[i]), -8, 7) & 15;
    packed.data()[bit / 8] |= static_cast<std::byte>(field << (bit % 8));
    // A byte that is half past a ragged tail is in no doubt, since its first bits are of use.
    if (bit % 8 == 0) packed.SetMark(bit / 8, 1, from.WorstOf(i, 1));
  }
  return effects_.Write(tensor, first / 8, packed.size(), packed, 0);
}

absl::Status VectorRun::Map(const Piece& piece) {
  absl::InlinedVector<Data, 3> values(sources_.size());
  absl::InlinedVector<Range, 3> ranges(sources_.size());
  absl::InlinedVector<eval::Elements, 3> operands;
  for (size_t i = 0; i < sources_.size(); ++i) {
    const auto* const scalar = static_cast<const std::byte*>(sources_[i].operand.scalar);
    if (scalar == nullptr) {
      ASSIGN_OR_RETURN(ranges[i], Read(sources_[i], piece, values[i]));
    }
    operands.push_back(
        {sources_[i].dtype, scalar != nullptr ? scalar : values[i].data(), scalar != nullptr});
  }
  const int64_t size = SizeOf(result_.dtype);
  Data out(piece.count * size);
  op_.compute({op_.primitive, static_cast<int>(call_.mode), result_.dtype, operands, out.data(),
               piece.count, piece.repeat * lanes_ + piece.lane});
  if (op_.form != kChoose) {
    for (const Data& value : values) out.Inherit(value, piece.count);
  } else if (!std::ranges::all_of(values, &Data::is_sure)) {
    // A lane is as well defined as its bit and the source that the bit picks.
    for (int64_t lane = 0; lane < piece.count; ++lane) {
      out.SetMark(
          lane * size, size,
          values[values[0].data()[lane] == std::byte{1} ? 1 : 2].WorstOf(lane * size, size));
    }
    out.Inherit(values[0], piece.count);
  }
  ASSIGN_OR_RETURN(const Range result, Write(piece, out));
  for (const Range& source : ranges) CheckOverlap(piece, source, result);
  written_.Add(result);
  return absl::OkStatus();
}

// The unit reads ahead of its writes by an unknown amount. So an element's result may replace that
// element, or earlier ones if it is narrower, and no other element of a source.
void VectorRun::CheckOverlap(const Piece& piece, Range source, Range result) {
  const bool is_in_place =
      source.begin == result.begin && (result.size() <= source.size() || piece.count <= lanes_);
  if (source.size() == 0 || is_in_place) return;
  const bool is_narrowed = result.size() < source.size() && result.begin < source.begin;
  if ((source.Overlaps(result) && !is_narrowed) || written_.Overlaps(source)) {
    core_.Report(
        Finding::Kind::kOverlap, call_.name,
        "'s destination overlaps a source in part, so it may overwrite elements before it reads"
        " them. Operands must overlap wholly or not at all");
  }
}

absl::Status VectorRun::Reduce(absl::Span<const Piece> pieces) {
  if (op_.form == kReduceAll) return ReduceGroup(pieces, 0);
  const int64_t group_lanes = op_.form == kReduceRepeat ? lanes_ : Cut();
  const auto group_of = [&](const Piece& piece) {
    return std::pair(piece.repeat, piece.lane / group_lanes);
  };
  while (!pieces.empty()) {
    const auto [repeat, group] = group_of(pieces.front());
    size_t count = 1;
    while (count < pieces.size() && group_of(pieces[count]) == group_of(pieces.front())) ++count;
    RETURN_IF_ERROR(ReduceGroup(
        pieces.first(count), repeat * call_.result.repeat_stride * (lanes_ / group_lanes) + group));
    pieces.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::Status VectorRun::ReduceGroup(absl::Span<const Piece> pieces, int64_t position) {
  enum Order : uint8_t { kValue, kValueIndex, kIndexValue, kIndex };
  const DType dtype = sources_[0].dtype;
  const int64_t size = SizeOf(dtype);
  Data terms;
  for (const Piece& piece : pieces) RETURN_IF_ERROR(Read(sources_[0], piece, terms).status());
  if (op_.form == kReduceAll) {
    Data garbage(Repeats() * size);
    garbage.SetMark(0, garbage.size(), kUnwritten);
    const LocalTensor work = TensorAt(sources_[1].operand.tensor, garbage.size());
    RETURN_IF_ERROR(effects_.Write(PlaceOf(work), 0, garbage.size(), garbage, 0).status());
  }
  Data value(size);
  op_.compute(
      {op_.primitive, 0, dtype, {{dtype, terms.data()}}, value.data(), terms.size() / size});
  const int64_t order = op_.primitive == Primitive::kAdd ? int64_t{kValue} : call_.mode;
  int64_t index = order == kValue
                      ? 0
                      : IndexOf({dtype, value.data()}, {dtype, terms.data()}, terms.size() / size);
  const Piece* piece = pieces.data();
  while (index >= piece->count) index -= (piece++)->count;
  index += piece->lane + (op_.form == kReduceAll ? piece->repeat * lanes_ : 0);
  Data out;
  if (order == kIndexValue || order == kIndex) out.Append(&index, order == kIndex ? 4 : size);
  if (order != kIndex) out.Append(value.data(), size);
  if (order == kValueIndex) out.Append(&index, size);
  out.SetMark(0, out.size(), terms.WorstOf(0, terms.size()));
  return effects_.Write(call_.result.tensor, position * out.size(), out.size(), out, 0).status();
}

}  // namespace

absl::StatusOr<int64_t> RunVectorCall(CoreState& state, const abi::VectorCall& call) {
  Core& core = state.core;
  ASSIGN_OR_RETURN(const bool is_here, HasSpace(core, call.name, Space::kUnified));
  if (!is_here) return 0;
  for (int i = -1; i < call.source_count; ++i) {
    const Space space = SpaceOf(core, (i < 0 ? call.result : call.sources[i]).tensor);
    if (space == Space::kUnified) continue;
    return Mistake(core.site(), call.name,
                   " works in the unified buffer, but one of its tensors is in the ", Name(space));
  }
  if (IsGather(call.name)) return RunGather(state, call);
  if (IsRowCall(call.name)) {
    RETURN_IF_ERROR(RunRowCall(state, call));
    return 0;
  }
  const VectorOp* const op = FindVectorOp(call.name);
  if (op == nullptr) {
    return Mistake(core.site(), "this opkiln has no ", call.name,
                   "; build the plugin again with it");
  }
  RETURN_IF_ERROR(VectorRun(state, call, *op).Run());
  return 0;
}

}  // namespace opkiln::sim

#include "kernels/sim/engine/simulate.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "kernels/eval/evaluate.h"
#include "kernels/sim/chip.h"
#include "kernels/sim/engine/chunk.h"
#include "kernels/sim/engine/cube.h"
#include "kernels/sim/queues.h"
#include "kernels/tensor/status.h"

namespace opkiln::sim {
namespace {

using enum Script::Opcode;

absl::Status Cancelled() { return absl::CancelledError("the call was cancelled"); }

// A comparison and a move, for each key at each level of a merge.
int64_t SortOperations(int64_t keys, int64_t kept) {
  return 2 * keys * std::bit_width(static_cast<uint64_t>(kept));
}

int64_t CyclesPerRepeat(const Script::Instruction& instruction) {
  // Four shifted sums, each a move and an addition.
  constexpr int64_t kScanRepeat = 8;
  constexpr std::array kSlow{Primitive::kDiv, Primitive::kSqrt, Primitive::kExp, Primitive::kLog};
  if (instruction.opcode == kScan) return kScanRepeat;
  if (instruction.opcode == kReduce || instruction.opcode == kTranspose) {
    return CostModel::kReduceRepeat;
  }
  return std::ranges::count(kSlow, instruction.primitive) > 0 ? CostModel::kSlowRepeat : 1;
}

// One core's share of a launch.
class Runner {
 public:
  Runner(const Plan& plan, const Launch& launch, absl::Span<const Buffer> buffers, Core& core,
         absl::FunctionRef<bool()> yield)
      : plan_(plan),
        launch_(launch),
        script_(launch.script),
        buffers_(buffers),
        core_(core),
        yield_(yield) {}

  absl::Status Run(int64_t begin, int64_t end) {
    RETURN_IF_ERROR(Init());
    for (int64_t tile = begin; tile < end; ++tile) {
      for (const Script::Pass& pass : script_.passes) {
        RETURN_IF_ERROR(RunPass(pass, launch_.BoxOf(launch_.grid(), tile)));
      }
    }
    for (const Held& place : places_) {
      if (place.queue) place.queue->ReportLeaks();
    }
    return absl::OkStatus();
  }

 private:
  // A place, and the tensor that the kernel last took from it.
  struct Held {
    std::optional<TQue> queue;
    LocalTensor tensor;
  };

  absl::Status Init() {
    const int buffers = script_.buffers_per_queue;
    for (const Script::Place& place : script_.places) {
      const int64_t bytes = BufferBytes(launch_, script_, place);
      Held& held = places_.emplace_back();
      if (place.is_queue()) {
        const Route route = place.kind == Script::Place::Kind::kIn
                                ? Route{Pipe::kMte2, Pipe::kVector}
                                : Route{Pipe::kVector, Pipe::kMte3};
        ASSIGN_OR_RETURN(held.queue,
                         TQue::Create(core_, Space::kUnified, route, buffers, bytes, buffers));
      } else {
        ASSIGN_OR_RETURN(held.tensor, InitBuffer(core_, Space::kUnified, bytes));
      }
    }
    return absl::OkStatus();
  }

  absl::Status RunPass(const Script::Pass& pass, const Launch::Box& tile) {
    const int64_t steps = tile.size.steps;
    const int64_t stride = pass.repeats ? script_.chunk : steps;
    for (int64_t first = 0; first < steps; first += stride) {
      Launch::Box box = tile;
      box.start.steps += first;
      box.size.steps = std::min(script_.chunk, steps - first);
      const Chunk chunk(launch_, box, first, first + stride >= steps, buffers_);
      for (const auto* stage : {&pass.copy_in, &pass.compute, &pass.copy_out}) {
        for (const Script::Instruction& next : *stage) RETURN_IF_ERROR(Execute(next, chunk));
      }
    }
    return absl::OkStatus();
  }

  absl::Status Execute(const Script::Instruction& instruction, const Chunk& chunk) {
    if (instruction.opcode <= kFreeTensor) return UseQueue(instruction);
    if (instruction.opcode <= kMte2ToVector) return UseFlag(instruction);
    if (!yield_()) return Cancelled();
    if (instruction.opcode == kJoin) return Join(instruction, chunk);
    Instruction issued{.name = instruction.name.c_str()};
    absl::InlinedVector<Range, 3> reads;
    absl::InlinedVector<Range, 2> writes;
    absl::InlinedVector<View, 3> in;
    for (const Script::Tensor& x : instruction.operands) {
      View& view = in.emplace_back(ShapeOf(x, chunk));
      if (!x.place) continue;
      const LocalTensor tensor = LocalOf(x, chunk);
      const bool is_carry = script_.places[*x.place].kind == Script::Place::Kind::kCarry;
      ASSIGN_OR_RETURN(const Range range,
                       is_carry ? Write(issued.name, tensor) : Read(issued.name, tensor));
      (is_carry ? writes.emplace_back() : reads.emplace_back()) = range;
      view.data = core_.memory().data(range.begin);
    }
    View out = ShapeOf(instruction.result, chunk);
    if (instruction.result.place) {
      ASSIGN_OR_RETURN(writes.emplace_back(),
                       Write(issued.name, LocalOf(instruction.result, chunk)));
      out.data = core_.memory().data(writes.back().begin);
    }
    ASSIGN_OR_RETURN(const int64_t bursts, MoveBytes(instruction, chunk, in, out));
    issued.reads = reads;
    issued.writes = writes;
    Price(instruction, chunk, in, out, bursts, issued);
    core_.Issue(issued);
    return absl::OkStatus();
  }

  // A script writes its padding too, so it never reads an unwritten byte.
  absl::StatusOr<Range> Read(const char* call, const LocalTensor& tensor) {
    ASSIGN_OR_RETURN(const Range range, core_.Locate(call, "reads", tensor));
    if (!written_.Contains(range)) {
      core_.findings().Report(core_.UnwrittenRead(call, written_.Gaps(range).front()));
    }
    return range;
  }

  absl::StatusOr<Range> Write(const char* call, const LocalTensor& tensor) {
    ASSIGN_OR_RETURN(const Range range, core_.Locate(call, "writes", tensor));
    written_.Add(range);
    return range;
  }

  absl::Status UseFlag(const Script::Instruction& instruction) {
    const bool is_to_vector = instruction.opcode == kMte2ToVector;
    core_.Order("WaitFlag", is_to_vector ? Pipe::kMte2 : Pipe::kVector,
                is_to_vector ? Pipe::kVector : Pipe::kMte2);
    return absl::OkStatus();
  }

  absl::Status UseQueue(const Script::Instruction& instruction) {
    auto& [queue, tensor] = places_[*instruction.result.place];
    if (instruction.opcode == kEnQue) return queue->EnQue(tensor);
    if (instruction.opcode == kFreeTensor) return queue->FreeTensor(tensor);
    ASSIGN_OR_RETURN(tensor, instruction.opcode == kDeQue ? queue->DeQue() : queue->AllocTensor());
    if (instruction.opcode != kDeQue) written_.Remove(core_.memory().Find(tensor.buffer)->range);
    return absl::OkStatus();
  }

  // Gives the count of a copy's contiguous pieces, and 0 for anything else.
  absl::StatusOr<int64_t> MoveBytes(const Script::Instruction& instruction, const Chunk& chunk,
                                    absl::Span<const View> in, const View& out) {
    const int access = instruction.access;
    // clang-format off
    switch (instruction.opcode) {
      case kCopyIn:    return chunk.CopyIn(access, out);
      case kCopyOut:   return chunk.CopyOut(access, in[0]);
      case kGather:    return chunk.Gather(access, in[0], out);
      case kCompute:   Compute(instruction.primitive, in, out); break;
      case kBroadcast: Broadcast(in[0], out); break;
      case kTranspose: chunk.Transpose(in[0], out); break;
      case kPosition:  chunk.Position(access, out); break;
      case kScatter:   chunk.Scatter(access, instruction.primitive, in[0], in[1]); break;
      case kReduce:    chunk.Reduce(instruction.primitive, in[0], out); break;
      case kScan:      chunk.Scan(in[0], in[1], out); break;
      case kSort:      if (!chunk.Sort(access, in[0], KeptBy(instruction), runs_, yield_)) return Cancelled(); break;
      default:         if (const auto fault = chunk.CheckIndex(in, out)) return Describe(*fault, plan_.nodes);
    }
    // clang-format on
    return 0;
  }

  static void Compute(Primitive primitive, absl::Span<const View> in, const View& out) {
    absl::InlinedVector<eval::Elements, 3> operands;
    for (const View& x : in) operands.push_back({x.dtype, x.data, x.is_number});
    eval::Evaluate(primitive, out.dtype, operands, out.data, out.elements());
  }

  static int64_t KeptBy(const Script::Instruction& sort) {
    return static_cast<int64_t>(sort.operands[1].bits);
  }

  void Price(const Script::Instruction& instruction, const Chunk& chunk, absl::Span<const View> in,
             const View& out, int64_t bursts, Instruction& issued) const {
    const View* widest = instruction.result.place ? &out : in.data();
    for (const View& x : in) widest = bursts == 0 && x.bytes() > widest->bytes() ? &x : widest;
    const auto [rows, lines, run] = chunk.Valid(*widest);
    const int64_t elements = rows * lines * run;
    if (!instruction.fallback.empty()) {
      // It loads each operand, computes, and stores the result.
      const int64_t each = std::ssize(in) + TraitsOf(instruction.primitive).cost + 1;
      issued.pipe = Pipe::kScalar;
      issued.cycles = CostModel::Scalar(instruction.opcode == kSort
                                            ? SortOperations(elements, KeptBy(instruction))
                                            : elements * each);
    } else if (bursts > 0) {
      const bool is_out = instruction.opcode == kCopyOut;
      const int64_t bytes = elements * SizeOf(widest->dtype);
      issued.pipe = is_out ? Pipe::kMte3 : Pipe::kMte2;
      (is_out ? issued.bytes_written : issued.bytes_read) = bytes;
      issued.cycles = core_.cost().Copy(bytes, bursts);
    } else {
      issued.cycles = CostModel::Vector(widest->bytes(), CyclesPerRepeat(instruction));
    }
  }

  // The tree is a stack with a level for each set bit of the count of earlier chunks, so joining
  // follows binary carries.
  absl::Status Join(const Script::Instruction& instruction, const Chunk& chunk) {
    const auto earlier = static_cast<uint64_t>(chunk.first_step() / script_.chunk);
    const int depth = std::popcount(earlier);
    const int lowest = chunk.is_last() ? 0 : depth - std::countr_one(earlier);
    const LocalTensor tree = places_[*instruction.result.place].tensor;
    const LocalTensor part = LocalOf(instruction.operands[0], chunk);
    const DType dtype = instruction.result.dtype;
    const auto level = [&](int number) {
      return tree.Slice(number * RoundUp(part.bytes, kBlockBytes), part.bytes);
    };
    const bool is_scalar = !instruction.fallback.empty();
    const int64_t count = part.bytes / SizeOf(dtype);
    LocalTensor top = part;
    for (int number = std::max(depth - 1, lowest); number >= lowest; --number) {
      const bool joins = number < depth;
      const char* const name = instruction.name.c_str();
      std::array<Range, 2> reads;
      ASSIGN_OR_RETURN(reads[0], Read(name, joins ? level(number) : top));
      ASSIGN_OR_RETURN(reads[1], Read(name, top));
      ASSIGN_OR_RETURN(const Range result, Write(name, level(number)));
      core_.Issue({is_scalar ? Pipe::kScalar : Pipe::kVector,
                   name,
                   is_scalar ? CostModel::Scalar(4 * count) : CostModel::Vector(part.bytes),
                   reads,
                   {result}});
      const LocalMemory& memory = core_.memory();
      eval::Evaluate(joins ? instruction.primitive : Primitive::kBitcast, dtype,
                     {{dtype, memory.data(reads[0].begin)}, {dtype, memory.data(reads[1].begin)}},
                     memory.data(result.begin), count);
      top = level(number);
    }
    return absl::OkStatus();
  }

  // Only a number's view has its data yet.
  View ShapeOf(const Script::Tensor& x, const Chunk& chunk) const {
    auto* const number = reinterpret_cast<std::byte*>(const_cast<uint64_t*>(&x.bits));
    const Axes axes = x.place ? script_.places[*x.place].axes : Axes();
    return {x.dtype, x.place ? nullptr : number, axes, !x.place,
            RoomOf(script_, chunk.extents(), axes)};
  }

  LocalTensor LocalOf(const Script::Tensor& x, const Chunk& chunk) const {
    return places_[*x.place].tensor.First(ShapeOf(x, chunk).bytes());
  }

  const Plan& plan_;
  const Launch& launch_;
  const Script& script_;
  absl::Span<const Buffer> buffers_;
  Core& core_;
  absl::FunctionRef<bool()> yield_;
  std::vector<Held> places_;
  // A mark for each byte, as a plugin's run keeps, would double the time.
  RangeSet written_;
  Chunk::SortedRuns runs_;
};

void NoteFallbacks(const Script& script, Chip& chip) {
  if (script.cube && !script.cube->fallback.empty()) chip.NoteScalarFallback(script.cube->fallback);
  for (const Script::Pass& pass : script.passes) {
    for (const Script::Instruction& instruction : pass.compute) {
      if (!instruction.fallback.empty()) chip.NoteScalarFallback(instruction.fallback);
    }
  }
}

}  // namespace

absl::StatusOr<Profile> Simulate(const Plan& plan, absl::Span<const Buffer> buffers, bool trace,
                                 absl::FunctionRef<bool()> yield) {
  // A script has no harmless mistakes.
  absl::Status mistake;
  Findings findings({},
                    [&](const Finding& found) { mistake.Update(Mistake({}, found.ToString())); });
  Chip chip(*plan.soc, findings, {.trace = trace});
  for (size_t i = 0; i < plan.launches.size(); ++i) {
    const Launch& launch = plan.launches[i];
    const int cores = launch.script.cores;
    NoteFallbacks(launch.script, chip);
    chip.BeginLaunch(absl::StrCat("launch ", i), {.blocks = cores});
    for (int id = 0; id < cores; ++id) {
      Core& core = chip.Start(id);
      const int64_t begin = launch.tiles() * id / cores;
      const int64_t end = launch.tiles() * (id + 1) / cores;
      const absl::Status status = launch.cube
                                      ? RunOnCube(launch, buffers, core, begin, end, yield)
                                      : Runner(plan, launch, buffers, core, yield).Run(begin, end);
      RETURN_IF_ERROR(mistake);
      RETURN_IF_ERROR(status);
      chip.End(core);
    }
    chip.EndLaunch();
  }
  return chip.Finish();
}

}  // namespace opkiln::sim

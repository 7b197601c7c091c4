// A client that shares memory with the server may rewrite inputs and outputs during a call. Every
// buffer here ends at a page that faults.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <set>
#include <thread>

#include "kernels/passes/passes.h"
#include "tests/kernels/calls.h"
#include "tests/kernels/harness.h"
#include "tests/support/fenced.h"
#include "tests/support/matchers.h"

namespace opkiln::test {
namespace {

using enum DType;

bool HasIndices(const jit::Launch& launch) {
  return std::ranges::any_of(launch.routine.exprs, [](const Expr& expr) {
    return expr.primitive == Primitive::kGather || expr.primitive == Primitive::kScatter;
  });
}

std::vector<Buffer> ZeroBuffers(const BufferAssignment& memory) {
  const auto zeros = [](int64_t bytes) {
    Buffer buffer = Fenced(bytes);
    std::fill_n(buffer.data(), bytes, std::byte{});
    return buffer;
  };
  std::vector<Buffer> buffers;
  buffers.reserve(memory.buffers.size());
  for (int i = 0; i < memory.inputs; ++i) buffers.push_back(zeros(memory.buffers[i].bytes));
  AddBuffers(memory, buffers, zeros);
  return buffers;
}

void ExpectResultOrFault(const absl::Status& status) {
  EXPECT_TRUE(status.ok() || absl::IsInvalidArgument(status)) << status;
}

// Rewrites the inputs and the outputs before this step.
absl::Status RunRewritten(const Executable& executable, size_t step, std::mt19937& random) {
  const BufferAssignment& memory = *executable.memory;
  const std::vector<Buffer> buffers = ZeroBuffers(memory);
  std::vector<Buffer> shared(buffers.begin(), buffers.begin() + memory.inputs);
  for (const auto& output : memory.outputs) shared.push_back(buffers[output.buffer]);
  absl::Status status;
  for (size_t i = 0; i < executable.steps.size() && status.ok(); ++i) {
    for (const Buffer& buffer : i == step ? shared : std::vector<Buffer>()) {
      std::generate_n(buffer.data(), buffer.size(), [&] { return std::byte(random()); });
    }
    status = executable.steps[i]->Run({buffers}, 0, executable.steps[i]->traits().tiles);
  }
  return status;
}

// Gives whether any of the operator's random calls had indices.
bool RewriteCallsOf(const Operator& op, DType dtype, std::mt19937& random) {
  SCOPED_TRACE(op.name);
  int runs = 0;
  for (int tries = 0, plans = 0; tries < 200 && plans < 12 && runs < 3; ++tries) {
    const Graph graph = AnyCall(op, dtype, Numbers::kUsual, random);
    const absl::StatusOr<jit::Plan> plan = PlanForJit(graph, DefaultSoc());
    plans += plan.ok() ? 1 : 0;
    if (!plan.ok() || std::ranges::none_of(plan->launches, HasIndices)) continue;
    const Compiled compiled = Build(graph);
    for (size_t step = 0; step < compiled.steps.size(); ++step) {
      ExpectResultOrFault(RunRewritten(compiled, step, random));
    }
    ++runs;
  }
  return runs > 0;
}

TEST(Rewriting, BetweenKernelsTakesNoOperatorOutOfBounds) {
  std::mt19937 random(1);
  std::vector<absl::string_view> checked;
  for (const Family& family : CompiledFamilies()) {
    for (const Operator& op : family.operators) {
      if (op.inputs.empty()) continue;
      const DType dtype = op.inputs[0].dtypes.Contains(kFloat32) ? kFloat32 : kUint8;
      if (op.inputs[0].dtypes.Contains(dtype) && RewriteCallsOf(op, dtype, random))
        checked.push_back(op.name);
    }
  }
  EXPECT_THAT(checked, testing::IsSupersetOf({"Gather", "GridSample", "ScatterND", "TopK"}));
}

// What a stage can hold if each use of an input, or of an output, may see any value.
struct Interval {
  double low = -INFINITY;
  double high = INFINITY;
  bool follows_data = true;
};

Interval Spanning(std::initializer_list<double> ends) {
  if (std::ranges::any_of(ends, [](double end) { return std::isnan(end); })) return {};
  return {std::min(ends), std::max(ends)};
}

Interval IntervalOf(const Window& window, const Shape& shape) {
  Interval places = Spanning({static_cast<double>(window.offset)});
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const auto reach = static_cast<double>((shape[axis] - 1) * window.strides[axis]);
    (reach < 0 ? places.low : places.high) += reach;
  }
  return places;
}

Interval IntervalOf(const Stage& stage, const std::vector<Interval>& known) {
  using enum Primitive;
  const auto operand = [&](size_t i) {
    return i < stage.operands.size() ? known[stage.operands[i]] : Interval();
  };
  const auto [a, b, c] = std::tuple(operand(0), operand(1), operand(2));
  // clang-format off
  switch (stage.primitive) {
    case kScalar:     return Spanning({ToDouble(stage.value)});
    case kPosition:   return IntervalOf(stage.window, stage.shape);
    case kReshape:
    case kView:       return known[*stage.source];
    case kCheckIndex: return {0, b.high - 1};
    case kCast:       return Spanning({a.low, a.high, 0});  // A NaN becomes 0.
    case kAdd:        return Spanning({a.low + b.low, a.high + b.high});
    case kSub:        return Spanning({a.low - b.high, a.high - b.low});
    case kMul:        return Spanning({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
    case kMax:        return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case kMin:        return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case kSelect:     return Spanning({b.low, b.high, c.low, c.high});
    case kAnd:        return b.low >= 0 ? Interval{0, b.high} : Interval();
    case kDiv:        return a.low >= 0 && b.low > 0 ? Interval{0, std::floor(a.high / b.low)} : Interval();
    case kShiftRight: return a.low >= 0 ? Interval{0, std::floor(a.high / std::exp2(b.low))} : Interval();
    default:          return {};
  }
  // clang-format on
}

// Says whether the program has a displacement that follows from data.
bool ExpectDisplacementsInRange(const Program& program) {
  std::vector<Interval> known;
  bool has_any = false;
  for (const Stage& stage : program.stages) {
    Interval interval = IntervalOf(stage, known);
    interval.follows_data = stage.primitive == Primitive::kLoad;
    Stage::ForEachInput(stage, [&](int id) { interval.follows_data |= known[id].follows_data; });
    const auto holds_output = [&](int id) { return program.Owner(id) == std::ssize(known); };
    known.push_back(std::ranges::any_of(program.outputs, holds_output) ? Interval() : interval);

    const bool gathers = stage.primitive == Primitive::kGather;
    if (!gathers && stage.primitive != Primitive::kScatter) continue;
    const Interval displacement = known[stage.operands[0]];
    if (!displacement.follows_data) continue;
    has_any = true;
    const Interval window =
        IntervalOf(stage.window, gathers ? stage.shape : program.stages[stage.operands[1]].shape);
    EXPECT_GE(window.low + displacement.low, 0);
    EXPECT_LT(window.high + displacement.high, NumElements(program.stages[*stage.source].shape));
  }
  return has_any;
}

// Fusion may compute a stage in several kernels, and each reads the inputs anew.
TEST(Rewriting, NoDisplacementReliesOnTwoReadsAgreeing) {
  std::mt19937 random(1);
  std::set<absl::string_view> checked;
  for (const Family& family : CompiledFamilies()) {
    for (const Operator& op : family.operators) {
      if (op.inputs.empty()) continue;
      SCOPED_TRACE(op.name);
      const std::vector<DType> dtypes = op.inputs[0].dtypes.List();
      for (int tries = 0; tries < 400; ++tries) {
        const DType dtype = dtypes[random() % dtypes.size()];
        Compilation compilation{AnyCall(op, dtype, Numbers::kUsual, random), DefaultSoc()};
        compilation.graph.nodes[0].outputs = std::ssize(op.outputs) * (tries % 2);
        if (!Convert(compilation).ok() || !Check(compilation).ok()) continue;
        if (ExpectDisplacementsInRange(compilation.program)) checked.insert(op.name);
        ASSERT_FALSE(HasFailure());
      }
    }
  }
  EXPECT_THAT(
      checked,
      testing::IsSupersetOf(
          {"DeformConv", "com.microsoft.EmbedLayerNormalization", "Gather", "GatherElements",
           "GatherND", "GridSample", "com.microsoft.GroupQueryAttention",
           "com.microsoft.MatMulNBits", "MaxUnpool", "NegativeLogLikelihoodLoss", "ReverseSequence",
           "RotaryEmbedding", "ScatterElements", "ScatterND", "TensorScatter", "TopK"}));
}

// Later calls would use what the client had put there.
TEST(Rewriting, NothingIsPreparedFromAnOutput) {
  const TensorDesc matrix{kFloat32, {64, 64}};
  Graph graph = OneNode("Exp", {matrix});
  graph.inputs = {{.desc = matrix, .is_resident = true}, {matrix}};
  graph.nodes.push_back(
      {.op = "MatMul", .inputs = {Graph::Edge{.index = 1}, Graph::Edge{.node = 0}}});
  graph.outputs = {{.node = 1}};
  EXPECT_EQ(Must(PlanForJit(graph, DefaultSoc())).preparations.size(), 1);
  graph.outputs.push_back({.node = 0});
  EXPECT_EQ(Must(PlanForJit(graph, DefaultSoc())).preparations.size(), 0);
}

TEST(Rewriting, WhileAKernelRunsGivesAResultOrAFault) {
  const TensorDesc data{kFloat32, {4, 67}};
  const TensorDesc indices{kInt64, {4, 67}};
  for (const Isa isa : HostIsas()) {
    for (const Graph& graph :
         {OneNode("Gather", {data, {kInt64, {67}}}),
          OneNode("GatherElements", {data, {kUint64, indices.shape}}),
          OneNode("ScatterElements", {data, indices, data}), OneNode("Div", {indices, indices}),
          OneNode("Pow", {indices, indices}), OneNode("Mod", {data, data}, {{"fmod", 1}}),
          OneNode("ReverseSequence", {data, {kInt64, {67}}}),
          OneNode("TopK", {{kInt64, {4, 67}}}, {{"k", 9}}),
          OneNode("GridSample", {{kFloat32, {1, 2, 5, 5}}, {kFloat32, {1, 4, 19, 2}}})}) {
      const Compiled compiled = Build(graph, DefaultSoc(), isa);
      const std::vector<Buffer> buffers = ZeroBuffers(*compiled.memory);
      const Buffer& input = buffers[std::min(compiled.memory->inputs - 1, 1)];
      const std::jthread client([&](const std::stop_token& stop) {
        auto* words = reinterpret_cast<int64_t*>(input.data());
        for (int64_t i = 0; !stop.stop_requested(); ++i) {
          const std::atomic_ref word(words[i % (input.size() / 8)]);
          for (const int64_t value : {INT64_MAX - 1, INT64_MIN, -1L, 0L, 1L}) word = value;
        }
      });
      for (int i = 0; i < 2000; ++i) ExpectResultOrFault(compiled.Run(buffers));
    }
  }
}

}  // namespace
}  // namespace opkiln::test

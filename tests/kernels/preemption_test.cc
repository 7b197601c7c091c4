// A long tile of any schedule gives way at checkpoints, which change no bit of its results.
#include <cstring>
#include <numeric>

#include "kernels/ir/printer.h"
#include "kernels/runtime/kernel_step.h"
#include "kernels/sim/engine/simulate.h"
#include "tests/kernels/harness.h"
#include "tests/support/matchers.h"

namespace opkiln::test {
namespace {

using enum DType;
using Edge = Graph::Edge;

// Applies `op` to the graph's result so many times.
Graph Then(Graph graph, const std::string& op, int count) {
  for (int i = 0; i < count; ++i) {
    graph.nodes.push_back({.op = op, .inputs = {graph.outputs.front()}});
    graph.outputs = {{.node = static_cast<int>(graph.nodes.size()) - 1}};
  }
  return graph;
}

// Applies it to the input of `last`, a graph of one node, first.
Graph After(const std::string& op, int count, const Graph& last) {
  Graph graph = Then({.inputs = last.inputs, .outputs = {Edge{}}}, op, count);
  Graph::Node& node = graph.nodes.emplace_back(last.nodes.front());
  node.inputs.front() = graph.outputs.front();
  graph.outputs = {{.node = count}};
  return graph;
}

Graph Along(const std::string& op, const TensorDesc& x, int64_t axis) {
  return OneNode(op, {x}, {{"axis", axis}});
}

Graph SumAlong(const TensorDesc& x, int64_t axis) {
  return OneNode("ReduceSum", {x}, {{"axes", std::vector<int64_t>{axis}}});
}

Graph FullSort(int64_t keys) { return OneNode("TopK", {{kFloat32, {keys}}}, {{"k", keys}}); }

Graph Scatter(int64_t updates) {
  return OneNode("ScatterElements", {{kFloat32, {16}}, {kInt64, {updates}}, {kFloat32, {updates}}},
                 {{"reduction", std::string("add")}});
}

Graph Attention(int64_t queries, int64_t keys) {
  const TensorDesc keys_and_values{kFloat32, {1, 2, keys, 64}};
  return OneNode("Attention", {{kFloat32, {1, 2, queries, 64}}, keys_and_values, keys_and_values});
}

Graph MatMulOf(DType dtype, int64_t rows, int64_t terms, int64_t columns) {
  return OneNode("MatMul", {{dtype, {rows, terms}}, {dtype, {terms, columns}}});
}

struct Case {
  std::string name;
  Schedule schedule;
  Graph graph;
};

std::vector<Case> LongTiles() {
  const Graph turned = OneNode("Transpose", {{kFloat64, {128, 512}}});
  return {
      {"Map", Schedule::kMap, Then(OneNode("Sin", {{kFloat64, {8192}}}), "Sin", 30)},
      {"Transpose", Schedule::kTranspose, Then(turned, "Sin", 3)},
      {"RowReduce", Schedule::kRowReduce, After("Sin", 1, SumAlong({kFloat64, {1 << 18}}, 0))},
      {"ColumnReduce", Schedule::kColumnReduce,
       After("Sin", 1, SumAlong({kFloat64, {1024, 256}}, 0))},
      {"RowScan", Schedule::kRowScan, Along("CumSum", {kFloat32, {1 << 21}}, 0)},
      {"ColumnScan", Schedule::kColumnScan, Along("CumSum", {kFloat32, {1 << 20, 2}}, 0)},
      {"Scatter", Schedule::kScatter, Scatter(1 << 18)},
      {"Sort", Schedule::kSort, FullSort(1 << 17)},
      {"Cube", Schedule::kCube, Then(MatMulOf(kFloat64, 144, 16, 1024), "Sin", 8)},
      {"Chain", Schedule::kCube, Attention(24, 1 << 16)},
  };
}

std::vector<Buffer> BuffersFor(const BufferAssignment& plan, const Graph& graph) {
  std::mt19937 random(1);
  std::vector<Buffer> buffers;
  for (const Graph::Input& input : graph.inputs) {
    const TensorDesc& desc = input.desc;
    buffers.push_back(IsFloat(desc.dtype) ? RealArray(desc, random).data
                                          : WholeArray(desc, 0, 15, random).data);
  }
  AddBuffers(plan, buffers, Buffer::Allocate);
  return buffers;
}

Executable WithoutCheckpoints(jit::Plan plan) {
  const std::unique_ptr<Jit> compiler = Must(Jit::Create(HostIsas().front()));
  for (jit::Launch& launch : plan.launches) {
    launch.is_preemptible = launch.routine.has_checkpoints = false;
  }
  Executable plain = ToExecutable(std::make_shared<const jit::Plan>(std::move(plan)));
  for (Executable::Symbol& symbol : plain.symbols)
    symbol.code = Must(compiler->Compile(*symbol.routine));
  return plain;
}

class EachSchedule : public testing::TestWithParam<Case> {};

TEST_P(EachSchedule, GivesWayInALongTileAndKeepsItsBits) {
  const Graph& graph = GetParam().graph;
  const Compiled executable = Build(graph);
  const jit::Plan& plan = *executable.plan;
  const std::vector<Buffer> buffers = BuffersFor(plan, graph);
  bool has_long_tile = false;
  size_t next = 0;
  for (const auto& step : executable.steps) {
    const jit::Launch& launch = plan.launches[next];
    next += 1 + launch.chained;
    const bool is_long = launch.is_preemptible && launch.routine.schedule == GetParam().schedule;
    int yields = 0;
    const auto stop_once_under_way = [&] { return ++yields < 5; };
    if (is_long && !std::exchange(has_long_tile, true)) {
      std::vector<Buffer> spare = buffers;
      for (const jit::Launch::Operand& operand : launch.operands) {
        if (operand.is_store)
          spare[*operand.buffer] = Buffer::Allocate(buffers[*operand.buffer].size());
      }
      EXPECT_THAT(step->Run({spare, stop_once_under_way}, 0, 1),
                  Fails(absl::StatusCode::kCancelled, "cancelled"));
      EXPECT_EQ(yields, 5);
    }
    ASSERT_THAT(step->Run({buffers}, 0, launch.tiles()), IsOk());
  }
  EXPECT_TRUE(has_long_tile);

  std::vector<Buffer> expected(buffers.begin(), buffers.begin() + plan.inputs);
  AddBuffers(plan, expected, Buffer::Allocate);
  ASSERT_THAT(WithoutCheckpoints(plan).Run(expected), IsOk());
  const auto [desc, output, room] = plan.outputs.front();
  EXPECT_EQ(std::memcmp(buffers[output].data(), expected[output].data(), desc.bytes()), 0);
}

INSTANTIATE_TEST_SUITE_P(Preemption, EachSchedule, testing::ValuesIn(LongTiles()),
                         [](const auto& each) { return each.param.name; });

// By a count of its own: each expression for each element, and each product.
double WorkOfTile(const jit::Launch& launch) {
  const int64_t terms = launch.cube ? NumElements(launch.cube->contraction->terms) : 0;
  return static_cast<double>(launch.tile.elements()) *
         (static_cast<double>(launch.routine.exprs.size()) + static_cast<double>(terms) / 16);
}

TEST(Preemption, AtAnySizeATileIsShortOrHasCheckpoints) {
  for (int bits = 4; bits <= 32; bits += 2) {
    const int64_t n = int64_t{1} << bits;
    for (const Graph& graph :
         {FullSort(n), Scatter(n), Along("CumSum", {kInt8, {n}}, 0),
          Along("CumSum", {kFloat64, {n, 70}}, 0), Along("Softmax", {kFloat64, {3, n}}, 1),
          Along("Softmax", {kFloat32, {n, 300}}, 0),
          After("Tanh", 400, SumAlong({kFloat32, {n}}, 0)),
          Then(OneNode("Transpose", {{kFloat32, {n, 200}}}), "Tanh", 400),
          Then(MatMulOf(kFloat32, 200, n, 200), "Tanh", 400), MatMulOf(kFloat64, n, 64, 1000),
          Attention(200, std::min<int64_t>(n, 1 << 22))}) {
      for (const jit::Launch& launch : Must(PlanForJit(graph, DefaultSoc())).launches) {
        EXPECT_TRUE(launch.is_preemptible || WorkOfTile(launch) < 2e7) << Print(launch);
      }
    }
  }
}

TEST(Preemption, UsualSizesHaveNoCheckpoints) {
  for (const Graph& graph :
       {OneNode("TopK", {{kFloat32, {64, 50'257}}}, {{"k", int64_t{50}}}), Scatter(4096),
        Along("CumSum", {kFloat32, {512, 8192}}, 1), Along("Softmax", {kFloat32, {64, 151'936}}, 1),
        SumAlong({kFloat32, {4096, 4096}}, 0), OneNode("Transpose", {{kFloat32, {4096, 4096}}}),
        OneNode("Gelu", {{kFloat32, {1 << 26}}}), MatMulOf(kFloat32, 4096, 4096, 4096),
        Attention(4096, 4096)}) {
    for (const jit::Launch& launch : Must(PlanForJit(graph, DefaultSoc())).launches) {
      EXPECT_FALSE(launch.is_preemptible) << Print(launch);
    }
  }
}

TEST(Preemption, TheSimulatorGivesWayWhileItMergesALongSort) {
  constexpr int64_t kKeys = 300'000;
  Graph graph = FullSort(kKeys);
  graph.outputs = {{.node = 0, .index = 1}};
  const sim::Plan plan = Must(PlanForSim(graph, DefaultSoc()));
  const std::vector<Buffer> buffers = BuffersFor(plan, graph);
  auto* indices = reinterpret_cast<int64_t*>(buffers[plan.outputs.front().buffer].data());
  std::fill_n(indices, kKeys, -1);
  // The last chunk's sort is what writes the indices.
  const auto is_not_half_done = [&] { return indices[0] == -1 || indices[kKeys - 1] != -1; };
  EXPECT_THAT(sim::Simulate(plan, buffers, false, is_not_half_done),
              Fails(absl::StatusCode::kCancelled, "cancelled"));

  ASSERT_THAT(sim::Simulate(plan, buffers, false, [] { return true; }), IsOk());
  const auto* keys = reinterpret_cast<const float*>(buffers[0].data());
  std::vector<int64_t> expected(kKeys);
  std::iota(expected.begin(), expected.end(), 0);
  std::ranges::sort(expected, std::greater(), [&](int64_t i) { return std::pair(keys[i], -i); });
  EXPECT_TRUE(std::ranges::equal(expected, absl::MakeSpan(indices, kKeys)));
}

}  // namespace
}  // namespace opkiln::test

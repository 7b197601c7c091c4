// How the compiler treats movement and formats. tests/e2e holds the operators to their oracles.
#include <cstring>

#include "kernels/ir/printer.h"
#include "kernels/tensor/layout.h"
#include "tests/kernels/calls.h"
#include "tests/kernels/harness.h"
#include "tests/support/fenced.h"
#include "tests/support/matchers.h"

namespace opkiln::test {
namespace {

using enum DType;
using testing::ElementsAre;
using testing::SizeIs;

std::vector<Schedule> SchedulesOf(const Graph& graph) {
  std::vector<Schedule> schedules;
  for (const jit::Launch& launch : Must(PlanForJit(graph, DefaultSoc())).launches) {
    schedules.push_back(launch.routine.schedule);
  }
  return schedules;
}

// The graph after the Convert pass, without its inputs.
std::string Converted(const Graph& graph) {
  std::vector<Listing> listings;
  Must(PlanForJit(graph, DefaultSoc(), Multiplier::kVectors, {&listings}));
  return listings[1].text.substr(listings[1].text.find("\nn0") + 1);
}

TensorDesc Blocked(DType dtype) {
  return Must(InFormat({dtype, {2, 4, 5, 20}, Format::kNhwc}, Format::kNc1hwc0));
}

TEST(Schedule, FollowsTheKindOfMovement) {
  using enum Schedule;
  const TensorDesc x{kFloat32, {40, 50}};
  const TensorDesc indices{kInt64, {40, 50}};
  EXPECT_THAT(SchedulesOf(OneNode("Transpose", {x})), ElementsAre(kTranspose));
  EXPECT_THAT(SchedulesOf(OneNode("Concat", {x, x}, {{"axis", 1}})), ElementsAre(kMap, kMap));
  EXPECT_THAT(SchedulesOf(OneNode("GatherElements", {x, indices})), ElementsAre(kMap));
  EXPECT_THAT(SchedulesOf(OneNode("ScatterElements", {x, indices, x})),
              ElementsAre(kMap, kScatter));
  EXPECT_THAT(SchedulesOf(OneNode("CumSum", {x}, {{"axis", 1}, {"reverse", 1}})),
              ElementsAre(kRowScan));
  EXPECT_THAT(SchedulesOf(OneNode("CumSum", {{kFloat16, {40, 50}}}, {{"axis", 0}})),
              ElementsAre(kColumnScan));
  EXPECT_THAT(SchedulesOf(OneNode("TopK", {x}, {{"k", 3}})), ElementsAre(kSort, kMap));
  EXPECT_THAT(SchedulesOf(OneNode("ArgMax", {x}, {{"axis", 1}})), ElementsAre(kRowReduce));
  EXPECT_THAT(SchedulesOf(OneNode("Flatten", {x}, {{"axis", 0}})), ElementsAre());
}

TEST(Fuse, ReadsThroughViewsAndWritesStraightIntoPieces) {
  const Graph::Edge x{.index = 0};
  const jit::Plan plan =
      Must(PlanForJit({.inputs = {{{kFloat32, {40, 40}}}},
                       .nodes = {{.op = "Transpose", .inputs = {x}},
                                 {.op = "Exp", .inputs = {Graph::Edge{0}}},
                                 {.op = "Softmax", .inputs = {x}},
                                 {"", "Concat", {Graph::Edge{1}, Graph::Edge{2}}, {{"axis", 1}}}}},
                      DefaultSoc()));
  EXPECT_THAT(plan.launches, SizeIs(2));
  EXPECT_EQ(plan.arena_bytes, 0);
}

TEST(Convert, LeavesAnElementwiseNodeOnItsBlocks) {
  EXPECT_EQ(Converted(OneNode("Add", {Blocked(kFloat16), Blocked(kFloat32)})),
            "n0 = Add(in0, in1)\nreturn n0.0\n");
}

TEST(Convert, GoesThroughTheOriginalFormatWhereC0Changes) {
  EXPECT_EQ(Converted(OneNode("Less", {Blocked(kFloat16), Blocked(kFloat16)})),
            "n0 = TransData(in0) dst_format=\"NHWC\" (inserted)\n"
            "n1 = TransData(in1) dst_format=\"NHWC\" (inserted)\n"
            "n2 = Less(n0.0, n1.0)\n"
            "n3 = TransData(n2.0) dst_format=\"NC1HWC0\" (inserted)\n"
            "return n3.0\n");
}

TEST(Convert, DropsATransDataWhoseResultANodeHasMade) {
  const TensorDesc x{kFloat32, {1, 3, 5, 5}};
  Graph graph = OneNode("Conv", {x, x});
  graph.nodes.push_back({"", "TransData", {Graph::Edge{0}}, {{"dst_format", "NC1HWC0"}}});
  graph.outputs = {{.node = 1}};
  EXPECT_EQ(Converted(graph), "n0 = Conv(in0, in1)\nreturn n0.0\n");
}

TEST(Convert, CancelsInversePairs) {
  EXPECT_EQ(Converted({.inputs = {{Original(Blocked(kFloat32))}},
                       .nodes = {{"", "TransData", {Graph::Edge{}}, {{"dst_format", "NC1HWC0"}}},
                                 {.op = "Softmax", .inputs = {Graph::Edge{0}}}}}),
            "n0 = Softmax(in0)\nreturn n0.0\n");
}

TEST(Sort, ChargesALargeScratchToTheDevice) {
  const TensorDesc x{kInt8, {1 << 22}};
  const Compiled sort = Build(OneNode("TopK", {x}, {{"k", x.shape[0]}}));
  // The input, the values, the indices, and a key and an index for each while sorting.
  EXPECT_GE(sort.DeviceBytes(), x.bytes() * (1 + 1 + 8 + 16));
}

class EachFamily : public testing::TestWithParam<size_t> {};

// Its results, or the message of its fault. Unwritten bytes would show as `filler`.
std::vector<std::string> OutputsOf(const Executable& executable, std::vector<Buffer> buffers,
                                   int filler) {
  AddBuffers(*executable.memory, buffers, [&](int64_t bytes) {
    Buffer buffer = Fenced(bytes);
    std::memset(buffer.data(), filler, bytes);
    return buffer;
  });
  if (const absl::Status run = executable.Run(buffers); !run.ok())
    return {std::string(run.message())};
  std::vector<std::string> results;
  for (const auto& [desc, buffer, room] : executable.memory->outputs) {
    results.push_back(Array{desc, buffers[buffer]}.Bytes());
  }
  return results;
}

TEST_P(EachFamily, AWildCallIsRefusedOrFillsExactlyItsBuffers) {
  std::mt19937 random(GetParam());
  for (const Operator& op : CompiledFamilies()[GetParam()].operators) {
    int runs_left = op.layouts == Layouts::kElementwise ? 2 : 12;
    for (int i = 0; i < 1500; ++i) {
      const Graph graph = AnyCall(op, kAllDTypes.List()[i % 13], Numbers::kWild, random);
      const absl::StatusOr<jit::Plan> plan = PlanForJit(graph, DefaultSoc());
      ASSERT_FALSE(absl::IsInternal(plan.status())) << Print(graph) << plan.status();
      if (!plan.ok() || plan->launches.empty() || plan->DeviceBytes() > 1 << 22 || runs_left-- <= 0)
        continue;
      std::vector<Buffer> inputs;
      inputs.reserve(graph.inputs.size());
      for (const Graph::Input& input : graph.inputs)
        inputs.push_back(WholeArray(input.desc, 0, 1, random).data);
      const Compiled executable = Build(graph);
      ASSERT_TRUE(OutputsOf(executable, inputs, 0) == OutputsOf(executable, inputs, 0xff))
          << Print(graph);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Library, EachFamily, testing::Range<size_t>(0, CompiledFamilies().size()),
                         [](const auto& family) {
                           return std::string(CompiledFamilies()[family.param].name);
                         });

}  // namespace
}  // namespace opkiln::test

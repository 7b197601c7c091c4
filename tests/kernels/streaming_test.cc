#include "kernels/runtime/streaming.h"

#include <algorithm>
#include <cstring>

#include "kernels/runtime/drivers.h"
#include "kernels/tensor/byte_size.h"
#include "tests/kernels/harness.h"
#include "tests/support/fenced.h"
#include "tests/support/matchers.h"

namespace opkiln::test {
namespace {

using enum DType;

// The bytes of a kernel's result and of those around it, when it starts `skew` bytes into a cache
// line. Whatever their size, the code is told to stream these stores.
std::string SurroundedResult(const Compiled& compiled, const std::vector<Array>& inputs, int skew,
                             uint64_t streamed) {
  const jit::Launch& launch = compiled.plan->launches.at(0);
  const TensorDesc& desc = compiled.plan->outputs.front().desc;
  const int output = compiled.plan->outputs.front().buffer;
  const Array room{desc, Buffer::Allocate(desc.bytes() + 256)};
  std::memset(room.data.data(), 0x55, room.data.size());
  std::vector<Buffer> buffers(compiled.plan->buffers.size());
  std::ranges::transform(inputs, buffers.begin(), &Array::data);
  buffers[output] = room.data.Slice(64 + skew, desc.bytes());
  const Buffer scratch = Fenced(launch.scratch_bytes());
  for (int64_t tile = 0; tile < launch.tiles(); ++tile) {
    EXPECT_TRUE(RunVectorTile(launch, compiled.symbols[0].code->function(),
                              {*compiled.plan, buffers, nullptr}, launch.BoxOf(launch.grid(), tile),
                              {.scalars = launch.scalars.data(),
                               .scratch = scratch.data(),
                               .scratch_line_bytes = launch.scratch_line_bytes,
                               .streamed = streamed}));
  }
  FenceStreamedStores();
  return room.Bytes().substr(skew, desc.bytes() + 128);
}

TEST(Streaming, GivesTheSameBytesAtAnyAlignmentAndNoneBeyond) {
  std::mt19937 random(1);
  const std::string margin(64, 0x55);
  for (const Isa isa : HostIsas()) {
    for (const DType dtype : {kFloat16, kFloat32, kFloat64}) {
      for (const Shape& shape : {Shape{16, 48}, {32, 64}, {19, 333}, {48, 1040}, {3, 2049}}) {
        const Array x = RealArray({dtype, shape}, random);
        const Array row = RealArray({dtype, {shape[1]}}, random);
        for (const auto& [op, inputs] : {std::pair("Mul", std::vector{x, row}),
                                         {"Less", {x, row}},
                                         {"Softmax", {x}},
                                         {"Transpose", {x}}}) {
          std::vector<TensorDesc> descs;
          for (const Array& input : inputs) descs.push_back(input.desc);
          const Compiled compiled = Build(OneNode(op, descs), DefaultSoc(), isa);
          const std::string expected =
              absl::StrCat(margin, test::Run(compiled, inputs)[0].Bytes(), margin);
          for (const int skew : {0, 1, 2, 8, 16, 32, 56}) {
            ASSERT_TRUE(SurroundedResult(compiled, inputs, skew, ~uint64_t{0}) == expected)
                << op << " of " << ToString(x.desc) << " at " << skew;
          }
        }
      }
    }
  }
}

// Which of a graph's launches stream. No buffer is touched.
std::vector<bool> Streams(const Graph& graph, bool caches_outputs, bool is_in_place = false) {
  const jit::Plan plan = Must(PlanForJit(graph, DefaultSoc()));
  const Buffer addresses = Buffer::Allocate(64 * std::ssize(plan.buffers));
  std::vector<Buffer> buffers;
  buffers.reserve(plan.buffers.size());
  for (int64_t i = 0; i < std::ssize(plan.buffers); ++i) {
    buffers.push_back(addresses.Slice(is_in_place ? 0 : 64 * i, 64));
  }
  std::vector<bool> streams;
  for (const jit::Launch& launch : plan.launches) {
    const Step::Context context{.buffers = buffers, .caches_outputs = caches_outputs};
    streams.push_back(StreamedStores(launch, plan, context) != 0);
  }
  return streams;
}

TEST(Streaming, IsOnlyForLargeResultsThatStayInMemory) {
  using testing::ElementsAre;
  const Graph large = OneNode("Exp", {{kFloat32, {16 * kMiB}}});
  EXPECT_THAT(Streams(large, /*caches_outputs=*/false), ElementsAre(true));
  EXPECT_THAT(Streams(large, /*caches_outputs=*/true), ElementsAre(false));
  EXPECT_THAT(Streams(large, /*caches_outputs=*/false, /*is_in_place=*/true), ElementsAre(false));
  EXPECT_THAT(Streams(OneNode("Exp", {{kFloat32, {64 * kKiB}}}), false), ElementsAre(false));
  EXPECT_THAT(Streams(OneNode("Softmax", {{kFloat32, {kMiB, 21}}}), false), ElementsAre(false));
}

TEST(Streaming, IsForAnIntermediateThatOutgrowsTheCache) {
  Graph graph = OneNode("Exp", {{kFloat32, {4096, 4096}}});
  graph.nodes.push_back({.op = "Transpose", .inputs = {Graph::Edge{.node = 0}}});
  graph.nodes.push_back({.op = "Add", .inputs = {Graph::Edge{.node = 0}, Graph::Edge{.node = 1}}});
  graph.outputs = {{.node = 2}};
  EXPECT_THAT(Streams(graph, /*caches_outputs=*/true), testing::ElementsAre(true, false));
}

}  // namespace
}  // namespace opkiln::test

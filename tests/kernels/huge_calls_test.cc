// Planning comes before admission, so it must survive any sizes, and its cost must not follow them.
#include <cstdlib>
#include <new>

#include "kernels/ir/printer.h"
#include "kernels/lower/bind.h"
#include "kernels/ops/registry.h"
#include "kernels/runtime/kernel_step.h"
#include "kernels/runtime/simulation_step.h"
#include "kernels/tensor/byte_size.h"
#include "kernels/tensor/layout.h"
#include "tests/kernels/calls.h"
#include "tests/support/matchers.h"

namespace {

// All that was asked for, freed or not. So it bounds the work of building things, too.
size_t allocated_bytes = 0;

}  // namespace

[[gnu::noinline]] void* operator new(size_t bytes) {
  allocated_bytes += bytes;
  // A runaway must not take the machine with it.
  void* memory = bytes <= 512 * opkiln::kMiB ? std::malloc(bytes) : nullptr;
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
[[gnu::noinline]] void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  allocated_bytes += bytes;
  return std::malloc(bytes);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept {
  std::free(memory);
}

namespace opkiln::test {
namespace {

constexpr size_t kMostBytes = 16 * kMiB;
constexpr std::array kMultipliers{Multiplier::kVectors, Multiplier::kShortSums, Multiplier::kPairs,
                                  Multiplier::kMatrices};

int CallsOf(const Operator& op) {
  if (op.layouts == Layouts::kElementwise) return 100;
  return op.layouts == Layouts::kOriginal ? 1000 : 2000;
}

class HugeCalls : public testing::TestWithParam<size_t> {
 protected:
  static const std::vector<Operator>& operators() {
    return CompiledFamilies()[GetParam()].operators;
  }

  Graph Draw(const Operator& op, Numbers numbers) {
    return AnyCall(op, kAllDTypes.List()[random_() % 13], numbers, random_);
  }
  Multiplier AnyMultiplier() { return kMultipliers[random_() % kMultipliers.size()]; }

 private:
  std::mt19937 random_{static_cast<uint32_t>(GetParam())};
};

template <typename EnginePlan>
absl::StatusOr<Executable> WithSteps(absl::StatusOr<EnginePlan> plan) {
  if (!plan.ok()) return plan.status();
  return ToExecutable(std::make_shared<const EnginePlan>(*std::move(plan)));
}

TEST_P(HugeCalls, ArePlannedOrRefusedInLittleMemory) {
  for (const Operator& op : operators()) {
    int64_t largest_plan = 0;
    for (int i = 0; i < CallsOf(op); ++i) {
      const Graph graph = Draw(op, Numbers::kHuge);
      SCOPED_TRACE(Print(graph));
      for (Engine engine : {Engine::kJit, Engine::kSim}) {
        allocated_bytes = 0;
        const Soc& soc = AllSocs()[i % AllSocs().size()];
        const absl::StatusOr<Executable> plan =
            engine == Engine::kJit ? WithSteps(PlanForJit(graph, soc, AnyMultiplier()))
                                   : WithSteps(PlanForSim(graph, soc));
        ASSERT_LE(allocated_bytes, kMostBytes) << Name(engine);
        ASSERT_FALSE(absl::IsInternal(plan.status())) << plan.status();
        if (!plan.ok()) continue;
        ASSERT_GE(plan->DeviceBytes(), 0);
        ASSERT_GE(plan->tiles, 0);
        largest_plan = std::max(largest_plan, plan->DeviceBytes());
      }
    }
    // Otherwise the calls only ever met the first checks. A Constant is as large as its header.
    EXPECT_TRUE(largest_plan > 64 * kGiB || op.name == "Constant") << op.name;
  }
}

// It has a step for each bit of the length, and each step has an exponential and a logarithm.
TEST(HugeScan, IsPlannedInLittleMemory) {
  Graph graph{.nodes = {{.op = "LogCumSumExp"}}, .outputs = {{.node = 0}}};
  graph.inputs.push_back({TensorDesc{DType::kFloat16, {(int64_t{1} << 48) - 1}}});
  graph.nodes[0].inputs.emplace_back(Graph::Edge{.index = 0});
  for (const Soc& soc : AllSocs()) {
    allocated_bytes = 0;
    EXPECT_TRUE(WithSteps(PlanForSim(graph, soc)).ok()) << soc.name;
    EXPECT_LE(allocated_bytes, kMostBytes) << soc.name;
  }
}

// Lowers the graph's one node into at most so many stages, and placeholders.
absl::Status Define(const Operator& op, const Graph& graph, dsl::Target target, size_t most_stages,
                    Program& program) {
  dsl::Builder builder{&program, target};
  std::vector<std::optional<NodeInput>> inputs;
  for (const std::optional<Graph::Edge>& edge : graph.nodes[0].inputs) {
    inputs.emplace_back();
    if (!edge) continue;
    const TensorDesc& desc = graph.inputs[edge->index].desc;
    const Stage load{{Primitive::kLoad, desc.dtype, {}, edge->index}, desc.shape};
    inputs.back() = NodeInput{{{builder, load, desc.dtype}, desc}};
  }
  ASSIGN_OR_RETURN(const Arguments arguments, Bind(op, inputs, graph.nodes[0], builder));
  builder.most_stages = program.stages.size() + most_stages;
  op.define(arguments);
  return builder.status;
}

// As the Convert pass would.
void BlockFirstInput(const Operator& op, Graph& graph) {
  const size_t rank = op.blocks ? graph.inputs[0].desc.shape.size() : 0;
  if (rank != 4 && rank != 5) return;
  std::vector<TensorDesc> descs(graph.inputs.size());
  std::ranges::transform(graph.inputs, descs.begin(), &Graph::Input::desc);
  if (op.blocks(graph.nodes[0], descs) == Blocks::kRefused) return;
  graph.inputs[0].desc = Must(InFormat(descs[0], rank == 4 ? Format::kNc1hwc0 : Format::kNdc1hwc0));
}

// No sizes reach every place at which a size check could fail, so this fails each in turn.
TEST_P(HugeCalls, ADefinitionBuildsNothingAfterARefusalAtAnyStage) {
  for (const Operator& op : operators()) {
    int left = op.layouts == Layouts::kElementwise ? 3 : 30;
    for (int i = 0; i < 1000 && left > 0; ++i) {
      Graph graph = Draw(op, Numbers::kUsual);
      graph.nodes[0].outputs = std::ssize(op.outputs) > 1 ? i % 3 : 0;
      BlockFirstInput(op, graph);
      const dsl::Target target{.is_host = i % 2 == 0};
      Program whole;
      if (!Define(op, graph, target, SIZE_MAX / 2, whole).ok()) continue;
      --left;
      SCOPED_TRACE(Print(graph));
      for (size_t most = 0;; ++most) {
        Program cut;
        const absl::Status status = Define(op, graph, target, most, cut);
        if (status.ok()) break;
        ASSERT_THAT(status, Fails(absl::StatusCode::kResourceExhausted, "primitive operations"));
        ASSERT_EQ(cut.stages.back().primitive, Primitive::kScalar);
        ASSERT_EQ(NumElements(cut.stages.back().shape), 1);
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Library, HugeCalls, testing::Range<size_t>(0, CompiledFamilies().size()),
                         [](const auto& family) {
                           return std::string(CompiledFamilies()[family.param].name);
                         });

TEST(HugeGraph, OfSmallNodesThatEachMakeManyStagesIsRefused) {
  const Graph::Node split{.op = "Split",
                          .inputs = {Graph::Edge{}},
                          .attributes = {{"num_outputs", kMostOutputs}},
                          .outputs = 1};
  const Graph graph{{{{DType::kFloat32, {kMostOutputs}}}}, std::vector(4096, split)};
  EXPECT_THAT(PlanForJit(graph, DefaultSoc()),
              Fails(absl::StatusCode::kResourceExhausted, "primitive operations"));
}

}  // namespace
}  // namespace opkiln::test

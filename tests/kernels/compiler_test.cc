#include "kernels/ir/verifier.h"
#include "tests/kernels/harness.h"
#include "tests/support/matchers.h"

namespace opkiln::test {
namespace {

using enum DType;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::SizeIs;
using Ints = std::vector<int64_t>;

jit::Plan PlanOf(const std::string& op, const std::vector<TensorDesc>& inputs,
                 const Attributes& attributes = {}, const Soc& soc = DefaultSoc()) {
  return Must(PlanForJit(OneNode(op, inputs, attributes), soc));
}

absl::Status Refusal(const std::string& op, const std::vector<TensorDesc>& inputs,
                     const Attributes& attributes = {}) {
  return PlanForJit(OneNode(op, inputs, attributes), DefaultSoc()).status();
}

Graph::Edge Input(int index) { return {.index = index}; }
Graph::Edge From(int node) { return {.node = node}; }

TEST(Check, NamesTheOperatorTheRuleAndWhatCame) {
  EXPECT_EQ(Refusal("Add", {{kFloat16, {4, 3, 1, 5}}, {kFloat16, {1, 2, 2, 1}}}).message(),
            "Add: cannot broadcast float16[4,3,1,5] with float16[1,2,2,1]: axis 1 is 3 against 2");
  EXPECT_THAT(Refusal("Add", {{}}), IsInvalid("input 1 (B) is missing"));
  EXPECT_THAT(Refusal("Exp", {{kInt32, {2}}}), IsInvalid("is int32[2], but its dtype must be"));
  EXPECT_THAT(Refusal("Add", {{kInt64}, {kFloat32}}), IsInvalid("Cast them"));
  EXPECT_THAT(Refusal("Softmax", {{kFloat32, {2}}}, {{"axis", 1}}), IsInvalid("from -1 to 0"));
  EXPECT_THAT(Refusal("Softmax", {{kFloat32, {2}}}, {{"dim", 0}}), IsInvalid("it takes axis"));
  EXPECT_THAT(Refusal("Cast", {{}}), IsInvalid("attribute to (dtype) is missing"));
  EXPECT_THAT(Refusal("ReduceSum", {{kFloat32, {2}}}, {{"axes", Ints{0, -1}}}), IsInvalid("twice"));
}

TEST(Check, SuggestsNearNames) {
  EXPECT_EQ(FindOperator("Sofmax").status(),
            absl::NotFoundError(R"(unknown operator "Sofmax"; did you mean "Softmax"?)"));
  EXPECT_THAT(FindOperator("layernorm"), Fails(absl::StatusCode::kNotFound, "LayerNormalization"));
}

TEST(Check, NamesTheNodeOfAGraph) {
  const Graph graph{.inputs = {{{kInt8, {2}}}},
                    .nodes = {{.name = "gate", .op = "Exp", .inputs = {Input(0)}}}};
  EXPECT_THAT(PlanForJit(graph, DefaultSoc()), IsInvalid(R"(Exp "gate": input 0)"));
}

TEST(Fuse, MakesOneKernelOfSoftmaxAndOfLayerNormalization) {
  const TensorDesc x{kFloat16, {6, 50, 70}};
  for (int64_t axis = 0; axis < 3; ++axis) {
    const TensorDesc scale{kFloat16, Shape(x.shape.begin() + axis, x.shape.end())};
    for (const jit::Plan& plan :
         {PlanOf("Softmax", {x}, {{"axis", axis}}),
          PlanOf("LayerNormalization", {x, scale, scale}, {{"axis", axis}})}) {
      EXPECT_THAT(plan.launches, SizeIs(1));
      EXPECT_EQ(plan.arena_bytes, 0);
    }
  }
}

TEST(Fuse, KeepsEachNodesRounding) {
  // 2048 + 1 is 2048 in float16, so a chain that stayed in float32 would give 1.
  const Array x = MakeArray({kFloat16, {2}}, {2048, 4});
  const Array one = MakeArray({kFloat16, {}}, {1});
  const Compiled chain = Build({.inputs = {{x.desc}, {one.desc}},
                                .nodes = {{.op = "Add", .inputs = {Input(0), Input(1)}},
                                          {.op = "Sub", .inputs = {From(0), Input(0)}}},
                                .outputs = {From(1)}});
  EXPECT_THAT(chain.plan->launches, SizeIs(1));
  EXPECT_THAT(test::Run(chain, {x, one})[0].Values(), ElementsAre(0, 1));
}

TEST(Refine, MergesAxesThatAreWalkedAlike) {
  const jit::Launch launch =
      PlanOf("Add", {{kInt32, {2, 3, 4, 5}}, {kInt32, {1, 1, 4, 5}}}).launches[0];
  EXPECT_EQ(launch.row_extents, Shape{6});
  EXPECT_EQ(launch.whole.columns, 20);
}

TEST(Tile, PicksTheScheduleByTheAxis) {
  const TensorDesc x{kFloat32, {30, 40}};
  const auto schedule = [](const jit::Plan& plan) { return plan.launches.at(0).routine.schedule; };
  EXPECT_EQ(schedule(PlanOf("Relu", {x})), Schedule::kMap);
  EXPECT_EQ(schedule(PlanOf("ReduceSum", {x}, {{"axes", 1}})), Schedule::kRowReduce);
  EXPECT_EQ(schedule(PlanOf("ReduceSum", {x}, {{"axes", 0}})), Schedule::kColumnReduce);
}

TEST(Tile, FillsButNeverExceedsTheUnifiedBuffer) {
  const TensorDesc x{kFloat32, {1'000'000}};
  for (const Soc& soc : AllSocs()) {
    const jit::Launch launch = PlanOf("Add", {x, x}, {}, soc).launches[0];
    // Two inputs and an output, each doubled for the pipeline.
    const int64_t bytes = launch.tile.elements() * 4 * 3 * 2;
    EXPECT_LE(bytes, soc.unified_buffer_bytes) << soc.name;
    EXPECT_GT(bytes, soc.unified_buffer_bytes * 9 / 10) << soc.name;
  }
}

TEST(Tile, TakesSeveralPassesOverARowThatDoesNotFit) {
  const jit::Plan plan = PlanOf("Softmax", {{kFloat32, {3, 100'000}}});
  EXPECT_EQ(plan.launches.at(0).tiles(), 3);
  EXPECT_GT(3 * plan.launches[0].passes,
            3 * 100'000 * 4 * 2 * 2 / DefaultSoc().unified_buffer_bytes);
}

TEST(Allocate, SharesMemoryBetweenIntermediatesThatAreNeverLiveTogether) {
  const TensorDesc x{kFloat32, {64, 64}};
  Graph graph{.inputs = {{x}}, .outputs = {From(5)}};
  for (int i = 0; i < 6; ++i) {
    graph.nodes.push_back({.op = "Softmax",
                           .inputs = {i == 0 ? Input(0) : From(i - 1)},
                           .attributes = {{"axis", i % 2}}});
  }
  const Compiled whole = Build(graph);
  EXPECT_LE(whole.plan->arena_bytes, 3 * x.bytes());

  std::mt19937 random(1);
  const Array input = RealArray(x, random);
  Array stepwise = input;
  for (int i = 0; i < 6; ++i) stepwise = RunOp("Softmax", {stepwise}, {{"axis", i % 2}});
  EXPECT_EQ(test::Run(whole, {input})[0].Values(), stepwise.Values());
}

TEST(Keys, CodeIsSharedAcrossSizesSocsAndFloatAttributes) {
  const auto key = [](int64_t rows, int64_t columns, double epsilon, const Soc& soc) {
    return PlanOf("LayerNormalization", {{kFloat32, {rows, columns}}, {kFloat32, {columns}}},
                  {{"epsilon", epsilon}}, soc)
        .launches.at(0)
        .code_key;
  };
  EXPECT_EQ(key(4, 8, 1e-5, AllSocs()[0]), key(999, 70'001, 0.5, DefaultSoc()));
  EXPECT_NE(PlanOf("Abs", {{kInt8, {4}}}).launches[0].code_key,
            PlanOf("Abs", {{kUint8, {4}}}).launches[0].code_key);
}

TEST(Keys, APlansKeyHoldsAllThatItDependsOn) {
  const PlanRequest request{.op = Must(FindOperator("ReduceSum")),
                            .inputs = {Graph::Input{{kFloat16, {4, 8}}},
                                       Graph::Input{{kInt8, {1}}, Buffer::FromString("\x01")}},
                            .attributes = {{"keepdims", 0}},
                            .out_dtype = kFloat32};
  EXPECT_EQ(PlanKey(request),
            "ReduceSum(float16[4,8], int8[1]=1) keepdims=0 as float32 on Ascend910B");
}

TEST(Printer, ListsTheProgramAfterEachPass) {
  std::vector<Listing> listings;
  Must(PlanForJit(OneNode("Relu", {{kFloat16, {8}}}), DefaultSoc(), Multiplier::kVectors,
                  {&listings}));
  const auto titled = [](const char* title) { return Field(&Listing::title, title); };
  ASSERT_THAT(listings,
              ElementsAre(titled("Graph"), titled("Convert"), titled("Check"), titled("Split"),
                          titled("Fuse"), titled("Refine"), titled("Tile"), titled("Allocate")));
  EXPECT_EQ(listings[0].text, "in0 : float16[8]\nn0 = Relu(in0)\nreturn n0.0\n");
  EXPECT_THAT(listings[2].text, HasSubstr("= cast %0 : float32[8]"));
  EXPECT_THAT(listings[6].text, HasSubstr("1 tile of 1 rows x 1 steps x 8 columns"));
}

TEST(Verifier, CatchesABrokenProgram) {
  const auto verify = [](const Stage& last) {
    const Stage real{{Primitive::kLoad, kFloat32}, {4}};
    const Stage whole{{Primitive::kLoad, kInt32}, {4}};
    return Verify(Program{.stages = {real, whole, last}, .outputs = {2}});
  };
  const auto says = [](const char* rule) { return Fails(absl::StatusCode::kInternal, rule); };
  EXPECT_THAT(verify({{Primitive::kAdd, kFloat32, {0, 0}}, {4}}), IsOk());
  EXPECT_THAT(verify({{Primitive::kAdd, kFloat32, {0}}, {4}}), says("arity"));
  EXPECT_THAT(verify({{Primitive::kAdd, kFloat32, {0, 2}}, {4}}), says("does not come before"));
  EXPECT_THAT(verify({{Primitive::kAdd, kFloat32, {1, 0}}, {4}}), says("mixes dtypes"));
  EXPECT_THAT(verify({{Primitive::kExp, kInt32, {1}}, {4}}), says("cannot take int32"));
  EXPECT_THAT(verify({{Primitive::kLess, kFloat32, {0, 0}}, {4}}), says("wrong dtype"));
  EXPECT_THAT(verify({{Primitive::kAdd, kFloat32, {0, 0}}, {5}}), says("wrong shape"));
}

TEST(Verifier, CatchesAnAccessOutsideItsBuffer) {
  const Kernel kernel{.loop = {.extents = {5}},
                      .accesses = {{{.strides = {1}}, 0}},
                      .exprs = {{Primitive::kLoad, kFloat32}}};
  EXPECT_THAT(Verify(kernel, BufferAssignment{.buffers = {{20}}}), IsOk());
  EXPECT_THAT(Verify(kernel, BufferAssignment{.buffers = {{19}}}),
              Fails(absl::StatusCode::kInternal, "outside its buffer"));
}

}  // namespace
}  // namespace opkiln::test

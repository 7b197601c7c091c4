// The sim engine against the jit engine, and against what the SoC table says.
#include <cmath>
#include <cstring>
#include <map>
#include <set>

#include "absl/strings/match.h"
#include "kernels/ir/printer.h"
#include "kernels/sim/engine/cube_tiling.h"
#include "kernels/sim/engine/script.h"
#include "kernels/sim/engine/simulate.h"
#include "tests/kernels/calls.h"
#include "tests/kernels/harness.h"
#include "tests/support/fenced.h"
#include "tests/support/matchers.h"

namespace opkiln::test {
namespace {

using enum DType;
using sim::Script;
using testing::ElementsAre;
using testing::IsEmpty;

constexpr std::array kSocNames{"310", "310B", "310P", "910", "910B"};

const Soc& SocNamed(absl::string_view name) { return *Must(FindSoc(name)); }

sim::Plan PlanFor(const Graph& graph, const Soc& soc = DefaultSoc()) {
  return Must(PlanForSim(graph, soc));
}

struct Outcome {
  absl::Status status;
  std::vector<Array> outputs;
  sim::Profile profile;
};

Outcome RunWith(const BufferAssignment& plan, const std::vector<Array>& inputs,
                absl::FunctionRef<absl::Status(absl::Span<const Buffer>)> run) {
  std::vector<Buffer> buffers;
  buffers.reserve(plan.buffers.size());
  for (const Array& input : inputs) buffers.push_back(input.data);
  AddBuffers(plan, buffers, Fenced);
  Outcome outcome{run(buffers)};
  for (const auto& [desc, id, room] : plan.outputs) outcome.outputs.push_back({desc, buffers[id]});
  return outcome;
}

Outcome Simulate(const sim::Plan& plan, const std::vector<Array>& inputs, bool cancelled = false) {
  sim::Profile profile;
  Outcome outcome = RunWith(plan, inputs, [&](absl::Span<const Buffer> buffers) {
    const absl::StatusOr<sim::Profile> run =
        sim::Simulate(plan, buffers, false, [&] { return !cancelled; });
    profile = run.value_or(sim::Profile());
    return run.status();
  });
  outcome.profile = profile;
  return outcome;
}

// Any NaN stands for any other.
testing::AssertionResult HasSameBits(const Array& got, const Array& want) {
  const int size = SizeOf(want.desc.dtype);
  for (int64_t i = 0; i < want.desc.elements(); ++i) {
    if (std::memcmp(got.data.data() + i * size, want.data.data() + i * size, size) == 0) continue;
    if (std::isnan(got[i]) && std::isnan(want[i])) continue;
    return testing::AssertionFailure()
           << "element " << i << " is " << got[i] << ", not " << want[i];
  }
  return testing::AssertionSuccess();
}

void ExpectEnginesAgree(const Graph& graph, const std::vector<Array>& inputs) {
  const Compiled compiled = Build(graph);
  const Outcome want =
      RunWith(*compiled.plan, inputs, [&](auto buffers) { return compiled.Run(buffers); });
  for (const char* soc : kSocNames) {
    const Outcome got = Simulate(PlanFor(graph, SocNamed(soc)), inputs);
    ASSERT_EQ(got.status.code(), want.status.code()) << Print(graph) << soc << ": " << got.status;
    for (size_t i = 0; want.status.ok() && i < want.outputs.size(); ++i) {
      ASSERT_TRUE(HasSameBits(got.outputs[i], want.outputs[i])) << Print(graph) << "on " << soc;
    }
  }
}

// Any bits at all, with the values that formulas trip over mixed in.
Array HardArray(const TensorDesc& desc, std::mt19937& random) {
  constexpr std::array<double, 12> kEdges{0,   -0.0, 1,        -1,        2,   0.5,
                                          2.5, 127,  INFINITY, -INFINITY, NAN, 126.99};
  Array array = WholeArray(desc, 0, 9, random);
  for (int64_t at = 0; at < desc.bytes(); at += SizeOf(desc.dtype)) {
    const uint64_t bits = uint64_t{random()} << 32 | random();
    std::byte* element = array.data.data() + at;
    if (bits % 3 == 0) std::memcpy(element, &bits, SizeOf(desc.dtype));
    if (bits % 3 == 1) StoreNumber(kEdges[random() % 12], desc.dtype, element).IgnoreError();
  }
  return array;
}

std::vector<Array> InputsOf(const Graph& graph, bool hard, std::mt19937& random) {
  std::vector<Array> inputs;
  for (const Graph::Input& input : graph.inputs) {
    const TensorDesc& desc = input.desc;
    if (hard) {
      inputs.push_back(HardArray(desc, random));
    } else {
      inputs.push_back(IsFloat(desc.dtype) ? RealArray(desc, random)
                                           : WholeArray(desc, 0, 1, random));
    }
  }
  return inputs;
}

// Calls `visit` with up to `count` valid calls that need a kernel.
void ForSomeCalls(const Operator& op, DType dtype, int count, std::mt19937& random,
                  absl::FunctionRef<void(const Graph&)> visit, Numbers numbers = Numbers::kUsual) {
  for (int tries = 0; tries < 300 && count > 0; ++tries) {
    const Graph graph = AnyCall(op, dtype, numbers, random);
    const absl::StatusOr<jit::Plan> plan = PlanForJit(graph, DefaultSoc());
    if (!plan.ok() || plan->launches.empty() || plan->DeviceBytes() > 1 << 20) continue;
    visit(graph);
    --count;
  }
}

class SimulatedFamily : public testing::TestWithParam<size_t> {};

TEST_P(SimulatedFamily, GivesTheBitsOfTheJitEngineOnEverySoc) {
  std::mt19937 random(GetParam());
  for (const Operator& op : CompiledFamilies()[GetParam()].operators) {
    const auto compare = [&](const Graph& graph) {
      ExpectEnginesAgree(graph, InputsOf(graph, false, random));
      // Its recipe has quirks, and tests of its own.
      if (op.name != "Less") ExpectEnginesAgree(graph, InputsOf(graph, true, random));
    };
    for (DType dtype : op.inputs.empty() ? kAllDTypes.List() : op.inputs[0].dtypes.List()) {
      ForSomeCalls(op, dtype, 1, random, compare);
    }
    ForSomeCalls(op, kFloat16, 2, random, compare, Numbers::kWild);
  }
}

INSTANTIATE_TEST_SUITE_P(Library, SimulatedFamily,
                         testing::Range<size_t>(0, CompiledFamilies().size()),
                         [](const auto& family) {
                           return std::string(CompiledFamilies()[family.param].name);
                         });

TEST(Sim, CastsAsTheJitEngineBetweenEveryPairOfDtypes) {
  std::mt19937 random(1);
  for (DType from : kAllDTypes.List()) {
    for (DType to : kAllDTypes.List()) {
      const Graph graph = OneNode("Cast", {{from, {1001}}}, {{"to", std::string(Name(to))}});
      ExpectEnginesAgree(graph, InputsOf(graph, true, random));
    }
  }
}

TEST(Sim, KeepsTheOrderOfSweepsThatDoNotFitTheUnifiedBuffer) {
  std::mt19937 random(2);
  for (const Shape& shape :
       {Shape{2, 70'001}, {3001, 70}, {300'001, 1}, {100'003, 3}, {700, 333}}) {
    const int64_t axis = shape[0] > shape[1] ? 0 : 1;
    for (DType dtype : {kFloat16, kFloat32}) {
      const TensorDesc x{dtype, shape};
      for (Graph graph :
           {OneNode("ReduceSum", {x}, {{"axes", axis}}), OneNode("Softmax", {x}, {{"axis", axis}}),
            OneNode("ArgMax", {x}, {{"axis", axis}}), OneNode("CumSum", {x}, {{"axis", axis}}),
            OneNode("TopK", {x}, {{"axis", axis}, {"k", 600}}), OneNode("Transpose", {x}),
            OneNode("ScatterElements", {x, {kInt32, shape}, x}, {{"axis", axis}})}) {
        graph.outputs.clear();
        ExpectEnginesAgree(graph, InputsOf(graph, false, random));
      }
    }
  }
}

std::vector<double> Less(const char* soc, DType dtype, const std::vector<double>& x,
                         const std::vector<double>& y) {
  const TensorDesc desc{dtype, {std::ssize(x)}};
  return Simulate(PlanFor(OneNode("Less", {desc, desc}), SocNamed(soc)),
                  {MakeArray(desc, x), MakeArray(desc, y)})
      .outputs[0]
      .Values();
}

TEST(LessRecipe, IsRightForOrdinaryNumbers) {
  for (const char* soc : kSocNames) {
    for (DType dtype : kNumbers.List()) {
      EXPECT_THAT(Less(soc, dtype, {1, 2, 3, 4, 5}, {5, 4, 3, 2, 1}), ElementsAre(1, 1, 0, 0, 0));
    }
    EXPECT_THAT(Less(soc, kInt8, {-128, 127}, {127, -128}), ElementsAre(1, 0));
    for (DType dtype : {kFloat16, kFloat32}) {
      EXPECT_THAT(Less(soc, dtype, {NAN, 0, INFINITY, -65504, 0, -0.0},
                       {0, NAN, INFINITY, 65504, 0x1p-24, 0}),
                  ElementsAre(0, 0, 0, 1, 1, 0));
    }
  }
}

TEST(LessRecipe, RoundsLargeIntegersOnAscend910AndWrapsOnTheOthers) {
  for (const char* soc : kSocNames) {
    const bool is_910 = SocNamed(soc).name == "Ascend910";
    EXPECT_THAT(Less(soc, kInt32, {16777216, -2e9, 2e9}, {16777217, 2e9, -2e9}),
                is_910 ? ElementsAre(0, 1, 0) : ElementsAre(1, 0, 1));
    EXPECT_THAT(Less(soc, kInt64, {16777216, -2e9}, {16777217, 2e9}), ElementsAre(1, 1));
  }
}

TEST(LessRecipe, MissesASubnormalGapInFloat32) {
  for (const char* soc : kSocNames) {
    EXPECT_THAT(Less(soc, kFloat32, {0, 0}, {0x1p-127, 0x1p-126}), ElementsAre(0, 1));
  }
}

// Each instruction but those of the queues, with its result's dtype.
std::vector<std::string> Computes(const Graph& graph, const char* soc) {
  std::vector<std::string> names;
  const sim::Plan plan = PlanFor(graph, SocNamed(soc));
  for (const Script::Instruction& step : plan.launches[0].script.passes[0].compute) {
    if (step.opcode <= Script::Opcode::kFreeTensor) continue;
    names.push_back(absl::StrCat(step.name, " ", Name(step.result.dtype)));
  }
  return names;
}

Graph Binary(const std::string& op, DType dtype, int64_t size = 1000) {
  return OneNode(op, {{dtype, {size}}, {dtype, {size}}});
}

TEST(LessRecipe, WorksInTheDtypeOfTheSocTable) {
  EXPECT_THAT(Computes(Binary("Less", kInt8), "310"),
              ElementsAre("Cast float16", "Cast float16", "Sub float16", "Mins float16",
                          "Maxs float16", "Muls float16", "Muls float16", "Cast uint8"));
  EXPECT_THAT(
      Computes(Binary("Less", kFloat16), "910"),
      ElementsAre("Cast float32", "Cast float32", "Sub float32", "Mins float32", "Maxs float32",
                  "Muls float32", "Muls float32", "Muls float32", "Cast float16", "Cast uint8"));
}

TEST(Legalise, UsesOneInstructionWhereTheUnitHasIt) {
  EXPECT_THAT(Computes(Binary("Add", kFloat16), "310"), ElementsAre("Add float16"));
  EXPECT_THAT(Computes(Binary("Add", kInt16), "910B"), ElementsAre("Add int16"));
  EXPECT_THAT(Computes(Binary("Add", kInt16), "910"),
              ElementsAre("Cast int32", "Cast int32", "Add int32", "Cast int16"));
  const Graph relu = OneNode("Relu", {{kInt32, {1000}}});
  EXPECT_THAT(Computes(relu, "310"), ElementsAre("Maxs int32"));
  EXPECT_THAT(Computes(relu, "910"), ElementsAre("Duplicate int32", "Max int32"));
}

TEST(Legalise, AddsBfloat16ThroughTwoFloat32Buffers) {
  const Graph add = Binary("Add", kBfloat16, 1024);
  EXPECT_THAT(Computes(add, "910B"),
              ElementsAre("Cast float32", "Cast float32", "Add float32", "Cast bfloat16"));
  const sim::Launch launch = PlanFor(add).launches[0];
  Script single = launch.script;
  single.buffers_per_queue = 1;
  EXPECT_EQ(FootprintBytes(launch, single), 14 * 1024);
  EXPECT_THAT(Print(launch, single),
              testing::AllOf(testing::HasSubstr("CAST_NONE"), testing::HasSubstr("CAST_RINT")));
}

std::set<std::string> Fallbacks(const Graph& graph, const char* soc) {
  std::set<std::string> fallbacks;
  const sim::Plan plan = PlanFor(graph, SocNamed(soc));
  for (const sim::Launch& launch : plan.launches) {
    if (launch.script.cube) fallbacks.insert(launch.script.cube->fallback);
    for (const Script::Pass& pass : launch.script.passes) {
      for (const Script::Instruction& step : pass.compute) fallbacks.insert(step.fallback);
    }
  }
  fallbacks.erase("");
  return fallbacks;
}

TEST(Legalise, SendsWhatNoWideningCoversToTheScalarPipe) {
  const Graph exp = OneNode("Exp", {{kFloat32, {1000}}});
  EXPECT_THAT(Fallbacks(exp, "310"), ElementsAre("Exp: exp of float32"));
  EXPECT_THAT(Fallbacks(exp, "910"), IsEmpty());
  EXPECT_THAT(Fallbacks(Binary("Add", kInt64), "910B"), ElementsAre("Add: add of int64"));
  EXPECT_THAT(Fallbacks(Binary("Div", kInt32), "910B"), ElementsAre("Div: div of int32"));
  EXPECT_THAT(Fallbacks(Binary("Mul", kUint8), "310"), IsEmpty());
  EXPECT_THAT(Fallbacks(Binary("Add", kBfloat16), "310B"), IsEmpty());
  EXPECT_THAT(Fallbacks(Binary("Add", kBfloat16), "310P"),
              ElementsAre("Add: add of float32", "Add: cast of bfloat16 to float32",
                          "Add: cast of float32 to bfloat16"));
}

TEST(Legalise, OnlyTheseFloat16OperatorsUseTheScalarPipe) {
  for (const char* soc : kSocNames) {
    std::mt19937 random(3);
    std::set<std::string> ops;
    for (const auto& family : CompiledFamilies()) {
      for (const Operator& op : family.operators) {
        ForSomeCalls(op, kFloat16, 6, random, [&](const Graph& graph) {
          const bool casts =
              absl::StartsWith(op.name, "Cast") || absl::StrContains(op.name, "uant");
          const bool is_float16 = !graph.inputs.empty() && graph.inputs[0].desc.dtype == kFloat16;
          Graph plain = graph;
          plain.nodes[0].attributes.erase("stash_type");  // It may ask for float64.
          if (is_float16 && !casts && !Fallbacks(plain, soc).empty()) ops.emplace(op.name);
        });
      }
    }
    // Indices and positions are int64, Pad, ConvTranspose and the samplers gather elements, and the
    // rest work in float64.
    EXPECT_THAT(ops, testing::UnorderedElementsAreArray({"Attention",
                                                         "Col2Im",
                                                         "ConvTranspose",
                                                         "Cos",
                                                         "CumProd",
                                                         "DFT",
                                                         "DeformConv",
                                                         "Gather",
                                                         "GatherElements",
                                                         "GatherND",
                                                         "GlobalLpPool",
                                                         "GridSample",
                                                         "LRN",
                                                         "LogCumSumExp",
                                                         "LpPool",
                                                         "MaxUnpool",
                                                         "NegativeLogLikelihoodLoss",
                                                         "OneHot",
                                                         "Pad",
                                                         "Pow",
                                                         "Resize",
                                                         "ReverseSequence",
                                                         "RotaryEmbedding",
                                                         "STFT",
                                                         "ScatterElements",
                                                         "ScatterND",
                                                         "Sin",
                                                         "SoftmaxCrossEntropyLoss",
                                                         "Tan",
                                                         "TensorScatter",
                                                         "TopK",
                                                         "com.microsoft.Attention",
                                                         "com.microsoft.GroupQueryAttention",
                                                         "com.microsoft.MatMulBnb4",
                                                         "com.microsoft.MatMulNBits",
                                                         "com.microsoft.RotaryEmbedding"}))
        << soc;
  }
}

sim::Plan Edited(sim::Plan plan, absl::FunctionRef<void(Script&)> edit) {
  edit(plan.launches[0].script);
  return plan;
}

TEST(Script, RemovingAnInstructionChangesTheResultAndTheCycles) {
  const TensorDesc desc{kBfloat16, {3}};
  const std::vector inputs{MakeArray(desc, {1, 2, 3}), MakeArray(desc, {10, 20, 30})};
  const sim::Plan plan = PlanFor(Binary("Add", kBfloat16, 3));
  const auto without = [&](absl::string_view name) {
    return Simulate(Edited(plan,
                           [&](Script& script) {
                             std::erase_if(script.passes[0].compute,
                                           [&](const auto& step) { return step.name == name; });
                           }),
                    inputs);
  };
  const Outcome whole = Simulate(plan, inputs);
  EXPECT_THAT(whole.outputs[0].Values(), ElementsAre(11, 22, 33));
  EXPECT_THAT(without("Add").outputs[0].Values(), ElementsAre(1, 2, 3));
  EXPECT_LT(without("Add").profile.cycles, whole.profile.cycles);
  for (const char* name : {"Cast", "EnQue", "FreeTensor"}) {
    EXPECT_EQ(without(name).status.code(), absl::StatusCode::kFailedPrecondition) << name;
  }
}

TEST(Script, DoubleBufferingLowersTheCycles) {
  std::mt19937 random(4);
  const Graph graph = OneNode("Erf", {{kFloat32, {1 << 18}}});
  const std::vector<Array> inputs = InputsOf(graph, false, random);
  const sim::Plan plan = PlanFor(graph, SocNamed("310B"));
  const Outcome twice = Simulate(plan, inputs);
  const Outcome once = Simulate(Edited(plan, [](Script& s) { s.buffers_per_queue = 1; }), inputs);
  EXPECT_LT(twice.profile.cycles, once.profile.cycles);
  EXPECT_GT(twice.profile.buffer_peak_bytes, once.profile.buffer_peak_bytes);
  EXPECT_EQ(twice.outputs[0].Bytes(), once.outputs[0].Bytes());
}

TEST(Sim, SpreadsALargeCallOverEveryCore) {
  std::mt19937 random(5);
  const Graph graph = Binary("Add", kFloat16, 1'000'003);
  const std::vector<Array> inputs = InputsOf(graph, false, random);
  for (const char* name : kSocNames) {
    const Soc& soc = SocNamed(name);
    const sim::Profile profile = Simulate(PlanFor(graph, soc), inputs).profile;
    EXPECT_EQ(profile.cores, soc.vector_cores);
    EXPECT_LE(profile.buffer_peak_bytes, soc.unified_buffer_bytes);
    EXPECT_EQ(profile.limiting_pipe, sim::Pipe::kMte2);
    // No model may beat the SoC's bandwidth.
    EXPECT_GE(profile.cycles / (soc.megahertz * 1e6), 6e6 / soc.bytes_per_second);
  }
  EXPECT_EQ(Simulate(PlanFor(graph), inputs, true).status.code(), absl::StatusCode::kCancelled);
}

Graph Product(DType dtype, int64_t rows, int64_t terms, int64_t columns) {
  return OneNode(SizeOf(dtype) == 1 ? "MatMulInteger" : "MatMul",
                 {{dtype, {rows, terms}}, {dtype, {terms, columns}}});
}

sim::Plan OnlyContractions(sim::Plan plan) {
  std::erase_if(plan.launches, [](const sim::Launch& launch) { return !launch.cube; });
  return plan;
}

TEST(Cube, GivesTheBitsOfTheJitEngineOverManyTilesAndFillingsOfItsBuffers) {
  std::mt19937 random(6);
  for (DType dtype : {kFloat16, kFloat32, kInt64, kInt8}) {
    const Graph graph = Product(dtype, 150, 2501, 290);
    std::vector<Array> inputs;
    inputs.reserve(graph.inputs.size());
    for (const Graph::Input& input : graph.inputs) {
      inputs.push_back(IsFloat(dtype) ? RealArray(input.desc, random)
                                      : WholeArray(input.desc, -128, 127, random));
    }
    ExpectEnginesAgree(graph, inputs);
  }
  // Its tiles span the ends of batches.
  const Graph graph = OneNode("MatMul", {{kFloat32, {3, 131, 40}}, {kFloat32, {3, 40, 33}}});
  ExpectEnginesAgree(graph, InputsOf(graph, false, random));
}

TEST(Cube, PaddingAFractalLeavesAZeroNegative) {
  const std::vector inputs{MakeArray({kFloat32, {1, 1}}, {-1e-30}),
                           MakeArray({kFloat32, {1, 1}}, {1e-30})};
  EXPECT_TRUE(std::signbit(Simulate(PlanFor(Product(kFloat32, 1, 1, 1)), inputs).outputs[0][0]));
}

TEST(Cube, FillsItsBuffersAndNoMore) {
  for (const Soc& soc : AllSocs()) {
    for (DType dtype : {kInt8, kFloat16, kFloat32, kFloat64}) {
      const sim::Plan plan = OnlyContractions(PlanFor(Product(dtype, 4096, 8192, 4096), soc));
      const sim::Launch& launch = plan.launches[0];
      EXPECT_EQ(launch.script.cores, soc.cube_cores);
      const std::map<absl::string_view, int64_t> sizes{
          {"L1", soc.l1_bytes}, {"L0A", 64 << 10}, {"L0B", 64 << 10}, {"L0C", soc.l0c_bytes}};
      for (const auto& [space, half_bytes] : CubeBuffersOf(launch, *launch.script.cube)) {
        const absl::string_view name = Name(space);
        EXPECT_LE(2 * half_bytes, sizes.at(name)) << soc.name << " " << name;
        EXPECT_GE(4 * half_bytes, sizes.at(name)) << soc.name << " " << name;
      }
    }
  }
}

TEST(Cube, TakesACycleForEachFractal) {
  std::mt19937 random(7);
  for (const auto& [dtype, terms] : {std::pair{kInt8, 32}, {kBfloat16, 16}, {kFloat32, 8}}) {
    const Graph graph = Product(dtype, 256, 1024, 256);
    const sim::Plan plan = PlanFor(graph, SocNamed("310B"));
    const sim::Profile profile = Simulate(plan, InputsOf(graph, false, random)).profile;
    const int64_t fractals = 16 * 16 * 1024 / terms;
    EXPECT_GE(profile.busy(sim::Pipe::kCube), fractals);
    EXPECT_LE(profile.busy(sim::Pipe::kCube), fractals * 21 / 20);
    EXPECT_THAT(profile.scalar_fallbacks, IsEmpty());
  }
}

TEST(Cube, CopiesWhileItMultipliesAndStopsWhenCancelled) {
  std::mt19937 random(8);
  const Graph graph = Product(kFloat32, 512, 1024, 64);
  const sim::Plan plan = OnlyContractions(PlanFor(graph, SocNamed("310B")));
  const std::vector<Array> inputs = InputsOf(graph, false, random);
  const sim::Profile profile = Simulate(plan, inputs).profile;
  EXPECT_LT(profile.cycles, profile.busy(sim::Pipe::kMte2) + profile.busy(sim::Pipe::kCube));
  EXPECT_GT(profile.busy(sim::Pipe::kFix), 0);
  EXPECT_EQ(Simulate(plan, inputs, true).status.code(), absl::StatusCode::kCancelled);
}

TEST(Cube, LeavesTheDTypesThatItLacksToTheScalarPipe) {
  EXPECT_THAT(Fallbacks(Product(kFloat16, 32, 32, 32), "310"), IsEmpty());
  EXPECT_THAT(Fallbacks(Product(kFloat32, 32, 32, 32), "910B"), IsEmpty());
  EXPECT_THAT(Fallbacks(Product(kFloat32, 32, 32, 32), "910"),
              ElementsAre("MatMul: contract of float32"));
  EXPECT_THAT(Fallbacks(Product(kInt32, 32, 32, 32), "910B"),
              ElementsAre("MatMul: contract of int32"));
}

}  // namespace
}  // namespace opkiln::test

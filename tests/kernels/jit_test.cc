#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <thread>

#include "absl/strings/match.h"
#include "kernels/jit/backend.h"
#include "tests/kernels/calls.h"
#include "tests/kernels/harness.h"
#include "tests/support/matchers.h"

namespace opkiln::test {
namespace {

using enum DType;
using testing::ContainsRegex;

Routine RoutineOf(const Graph& graph) {
  return Must(PlanForJit(graph, DefaultSoc())).launches.at(0).routine;
}

// Adds the routines of a call of `op` that needs some, if one can be found for this dtype.
bool AddSample(const Operator& op, DType dtype, std::mt19937& random,
               std::map<std::string, Routine>& routines) {
  for (int i = 0; i < 2000; ++i) {
    const absl::StatusOr<jit::Plan> plan =
        PlanForJit(AnyCall(op, dtype, Numbers::kUsual, random), DefaultSoc());
    if (!plan.ok()) continue;
    for (const jit::Launch& launch : plan->launches)
      routines.emplace(launch.code_key, launch.routine);
    return true;
  }
  return false;
}

// Routines of every operator, for a dtype of each size and kind that it takes.
std::map<std::string, Routine> EveryRoutine() {
  std::map<std::string, Routine> routines;
  std::mt19937 random(1);
  for (const Family& family : CompiledFamilies()) {
    for (const Operator& op : family.operators) {
      for (DType dtype : {kBool, kUint8, kInt64, kFloat16, kFloat32, kFloat64}) {
        if (!op.inputs.empty() && !op.inputs[0].dtypes.Contains(dtype)) continue;
        EXPECT_TRUE(AddSample(op, dtype, random, routines)) << op.name << " " << Name(dtype);
      }
    }
  }
  return routines;
}

bool IsMapped(RoutineFunction function) {
  const uintptr_t page = reinterpret_cast<uintptr_t>(function) & ~(getpagesize() - uintptr_t{1});
  return msync(std::bit_cast<void*>(page), 1, MS_ASYNC) == 0;
}

class EachIsa : public testing::TestWithParam<Isa> {};

// Kernels are linked against nothing, so a call by name would not even resolve.
TEST_P(EachIsa, OnlyFloat64MathCallsAnything) {
  const std::map<std::string, Routine> routines = EveryRoutine();
  ASSERT_GT(routines.size(), 250);
  for (const auto& [key, routine] : routines) {
    const std::string assembly = Must(Assemble(routine, GetParam()));
    const auto holds = [&](const char* text) { return absl::StrContains(assembly, text); };
    EXPECT_FALSE(holds("@PLT") || holds("\tbl\t")) << key;
    EXPECT_EQ(holds("\tcall") || holds("\tblr\t"),
              std::ranges::any_of(routine.exprs, &Expr::calls_library))
        << key;
  }
}

// It takes one routine of each `stride`, and other ones for each instruction set.
void ExpectSameCodeFromAUsedBackend(Isa isa, int stride) {
  const auto create = [&] {
    return Must(jit::Backend::Create(isa, jit::Backend::Output::kObject));
  };
  const std::unique_ptr<jit::Backend> used = create();
  int number = static_cast<int>(isa);
  for (const auto& [key, routine] : EveryRoutine()) {
    if (number++ % stride != 0) continue;
    EXPECT_TRUE(Must(used->Generate(routine, "f")) == Must(create()->Generate(routine, "f")))
        << key;
  }
}

TEST_P(EachIsa, CodeDoesNotDependOnWhatWasCompiledBefore) {
  ExpectSameCodeFromAUsedBackend(GetParam(), 3);
}

// `./dev test-long` runs it.
TEST_P(EachIsa, DISABLED_NoRoutinesCodeDependsOnWhatWasCompiledBefore) {
  ExpectSameCodeFromAUsedBackend(GetParam(), 1);
}

TEST_P(EachIsa, ArithmeticUsesWholeVectors) {
  const std::map<Isa, const char*> add{{Isa::kAvx512, "vaddps[^\n]*%zmm"},
                                       {Isa::kAvx2, "vaddps[^\n]*%ymm"},
                                       {Isa::kNeon, "fadd\tv[0-9]+\\.4s"}};
  const TensorDesc x{kFloat32, {9, 70}};
  for (const Graph& graph : {OneNode("Add", {x, x}), OneNode("ReduceSum", {x}, {{"axes", 0}}),
                             OneNode("Softmax", {x})}) {
    const std::string assembly = Must(Assemble(RoutineOf(graph), GetParam()));
    EXPECT_THAT(assembly, ContainsRegex(add.at(GetParam())));
    EXPECT_EQ(absl::StrContains(assembly, "%zmm"), GetParam() == Isa::kAvx512);
  }
}

INSTANTIATE_TEST_SUITE_P(Jit, EachIsa, testing::Values(Isa::kAvx512, Isa::kAvx2, Isa::kNeon),
                         [](const auto& isa) { return std::string(TraitsOf(isa.param).name); });

// A vector without extremes takes a shorter way.
TEST(Jit, ExpDoesNotDependOnItsNeighbours) {
  constexpr int64_t kCount = 1 << 14;
  for (const Isa isa : HostIsas()) {
    for (const auto& [dtype, reach] : {std::pair(kFloat32, 90.0), {kFloat64, 712.0}}) {
      std::vector<double> alone;
      std::vector<double> among_extremes;
      for (int64_t i = 0; i < kCount; ++i) {
        alone.push_back(reach * (2.0 * static_cast<double>(i) / kCount - 1));
        among_extremes.insert(among_extremes.end(), {alone.back(), -1e4});
      }
      const auto exp = [&, dtype = dtype](const std::vector<double>& x) {
        return RunOp("Exp", {MakeArray({dtype, {std::ssize(x)}}, x)}, {}, DefaultSoc(), isa);
      };
      const Array usual = exp(alone);
      const Array rare = exp(among_extremes);
      for (int64_t i = 0; i < kCount; ++i) ASSERT_EQ(usual[i], rare[2 * i]) << alone[i];
    }
  }
}

// A vector without subnormals or NaNs may take the machine's own conversion.
TEST(Jit, RoundingToBfloat16DoesNotDependOnItsNeighbours) {
  constexpr int64_t kCount = 1 << 16;
  for (const Isa isa : HostIsas()) {
    for (const uint32_t low : {0x0001, 0x7fff, 0x8000, 0x8001}) {
      const Array x{{kFloat32, {kCount}}, Buffer::Allocate(4 * kCount)};
      auto* bits = reinterpret_cast<uint32_t*>(x.data.data());
      for (uint32_t high = 0; high < kCount; ++high) bits[high] = high << 16 | low;
      const Array y = RunOp("Cast", {x}, {{"to", std::string("bfloat16")}}, DefaultSoc(), isa);
      const auto* rounded = reinterpret_cast<const uint16_t*>(y.data.data());
      for (uint32_t high = 0; high < kCount; ++high) {
        const bool goes_up = low > 0x8000 || (low == 0x8000 && high % 2 == 1);
        ASSERT_EQ(rounded[high], std::isnan(x[high]) ? 0x7fc0 : high + goes_up) << bits[high];
      }
    }
  }
}

TEST(Jit, NarrowTailsOfEveryLengthStayInTheirBuffers) {
  std::mt19937 random(1);
  for (const Isa isa : HostIsas()) {
    for (const DType dtype : {kUint8, kInt16}) {
      for (int64_t length = 1; length <= 130; ++length) {
        const Array x = WholeArray({dtype, {length}}, 1, 100, random);
        const Array y = RunOp("Add", {x, x}, {}, DefaultSoc(), isa);
        for (int64_t i = 0; i < length; ++i) ASSERT_EQ(y[i], 2 * x[i]) << i << " of " << length;
      }
    }
  }
}

TEST(Jit, ASignallingNanFailsEveryComparison) {
  Array x = MakeArray({kFloat32, {67}}, std::vector<double>(67));
  for (int64_t at = 0; at < x.data.size(); at += SizeOf(kFloat32)) {
    constexpr uint32_t kSignallingNan = 0x7f800001;
    std::memcpy(x.data.data() + at, &kSignallingNan, sizeof(uint32_t));
  }
  for (const Isa isa : HostIsas()) {
    for (const char* to : {"uint8", "uint16", "uint32", "uint64", "int8", "int64"}) {
      EXPECT_THAT(RunOp("Cast", {x}, {{"to", std::string(to)}}, DefaultSoc(), isa).Values(),
                  testing::Each(0))
          << to;
    }
    EXPECT_THAT(RunOp("ThresholdedRelu", {x}, {{"alpha", 0.0}}, DefaultSoc(), isa).Values(),
                testing::Each(0));
  }
}

TEST(Jit, AnInstructionSetThatTheHostLacksIsRefused) {
  const bool on_arm = HostIsas().front() == Isa::kNeon;
  EXPECT_THAT(ChooseIsa(on_arm ? "avx2" : "neon"), IsInvalid(on_arm ? "neon" : "avx2"));
  EXPECT_EQ(Must(ChooseIsa("")), HostIsas().front());
}

TEST(Jit, CodeIsUnmappedWithItsLastHolder) {
  const Routine routine = RoutineOf(OneNode("Exp", {{kFloat32, {8}}}));
  const std::unique_ptr<Jit> jit = Must(Jit::Create(HostIsas().front()));
  std::vector<std::shared_ptr<const Code>> held(20);
  std::vector<RoutineFunction> functions;
  for (auto& code : held) {
    code = Must(jit->Compile(routine));
    functions.push_back(code->function());
  }
  EXPECT_TRUE(std::ranges::all_of(functions, IsMapped));
  held.clear();
  EXPECT_TRUE(std::ranges::none_of(functions, IsMapped));
}

TEST(Jit, ThreadsCompileAtOnceAndTheirCodeOutlivesTheJit) {
  const Array x = MakeArray({kInt32, {3}}, {1, -2, 3});
  std::vector<Executable> executables(4);
  for (Executable& executable : executables) executable = Build(OneNode("Neg", {x.desc}));
  {
    const std::unique_ptr<Jit> jit = Must(Jit::Create(HostIsas().front()));
    std::vector<std::jthread> threads;
    threads.reserve(executables.size());
    for (Executable& executable : executables) {
      threads.emplace_back([&] {
        Executable::Symbol& symbol = executable.symbols[0];
        for (int i = 0; i < 5; ++i) symbol.code = Must(jit->Compile(*symbol.routine));
      });
    }
  }
  for (const Executable& executable : executables) {
    EXPECT_THAT(test::Run(executable, {x})[0].Values(), testing::ElementsAre(-1, 2, -3));
  }
}

}  // namespace
}  // namespace opkiln::test

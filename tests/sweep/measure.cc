#include "tests/sweep/measure.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_split.h"
#include "kernels/compiler.h"
#include "kernels/runtime/kernel_step.h"
#include "kernels/tensor/status.h"

namespace opkiln::sweep {
namespace {

// Neighbouring floats of one binade, which are evenly spaced.
constexpr int kRun = 512;
using Exact = std::array<double, kRun>;

// The inputs of one call of the kernel: this many magnitudes, then their negatives.
constexpr int64_t kBatch = 4096;
constexpr uint32_t kSign = 1U << 31;

absl::StatusOr<Executable> Compile(Jit& compiler, absl::string_view name) {
  const std::pair<std::string, std::string> words = absl::StrSplit(name, ' ');
  Graph graph{.inputs = {{{DType::kFloat32, {2 * kBatch}}}},
              .nodes = {{.op = words.first, .inputs = {Graph::Edge{.index = 0}}}},
              .outputs = {{.node = 0}}};
  if (!words.second.empty()) graph.nodes[0].attributes["approximate"] = words.second;
  ASSIGN_OR_RETURN(jit::Plan plan, PlanForJit(graph, DefaultSoc()));
  Executable executable = ToExecutable(std::make_shared<const jit::Plan>(std::move(plan)));
  for (Executable::Symbol& symbol : executable.symbols) {
    ASSIGN_OR_RETURN(symbol.code, compiler.Compile(*symbol.routine));
  }
  return executable;
}

// libm would take most of the time. Over most runs a parabola through three of its values is as
// good, and two more values show whether it is within 2^-10 ULP.
void Evaluate(const Function& function, const float* x, Exact& exact) {
  constexpr int kMiddle = kRun / 2;
  const double first = function.exact(x[0]);
  const double middle = function.exact(x[kMiddle]);
  const double last = function.exact(x[kRun - 1]);
  if ((first == middle && middle == last) || (std::isnan(first) && std::isnan(last))) {
    exact.fill(first);
    return;
  }
  const double slope = (middle - first) / kMiddle;
  const double bend = ((last - middle) / (kRun - 1 - kMiddle) - slope) / (kRun - 1);
  for (int i = 0; i < kRun; ++i) exact[i] = first + i * (slope + (i - kMiddle) * bend);
  const double tolerance = 0x1p-34 * std::min(std::abs(first), std::abs(last));
  const auto fits = [&](int i) { return std::abs(exact[i] - function.exact(x[i])) <= tolerance; };
  if (first * last >= 0 && fits(107) && fits(403)) return;
  for (int i = 0; i < kRun; ++i) exact[i] = function.exact(x[i]);
}

// Infinity counts as 2^128, the float32 that would follow the largest.
double Finite(double value) { return std::min(std::max(value, -0x1p128), 0x1p128); }

double Ulp(double value) {
  const auto binade = std::bit_cast<double>(std::bit_cast<uint64_t>(value) & 0x7FFULL << 52);
  return std::min(std::max(binade, 0x1p-126), 0x1p127) * 0x1p-23;
}

double ErrorInUlps(const Function& function, float x, float y) {
  const double exact = function.exact(x);
  if (std::isnan(exact) && std::isnan(y)) return 0;
  if (std::isnan(exact) || std::isnan(y) || y < function.low || y > function.high) return HUGE_VAL;
  return std::abs(Finite(y) - Finite(exact)) / Ulp(exact);
}

// `exact` only screens the run, in a loop without branches. libm has the last word.
void Compare(const Function& function, const float* x, const float* y, const Exact& exact,
             Worst& worst) {
  int64_t suspects = 0;
  for (int i = 0; i < kRun; ++i) {
    const double got = y[i];
    const auto count = [](bool holds) { return static_cast<int64_t>(holds); };
    suspects |= count(std::abs(Finite(got) - Finite(exact[i])) > worst.ulps * Ulp(exact[i])) |
                count(std::isnan(got) != std::isnan(exact[i])) | count(got < function.low) |
                count(got > function.high);
  }
  if (suspects == 0) return;
  for (int i = 0; i < kRun; ++i) {
    const double ulps = ErrorInUlps(function, x[i], y[i]);
    if (ulps > worst.ulps) worst = {ulps, x[i]};
  }
}

}  // namespace

absl::StatusOr<Worst> Measure(const Function& function) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Jit> jit, Jit::Create(HostIsas().front()));
  ASSIGN_OR_RETURN(const Executable executable, Compile(*jit, function.name));
  std::vector<Buffer> buffers = {Buffer::Allocate(2 * kBatch * sizeof(float))};
  AddBuffers(*executable.memory, buffers, Buffer::Allocate);
  auto* x = reinterpret_cast<float*>(buffers[0].data());
  const auto* y = reinterpret_cast<float*>(buffers[executable.memory->outputs[0].buffer].data());

  Worst worst;
  Exact exact{};
  for (uint32_t start = 0; start < kSign && std::isfinite(worst.ulps); start += kBatch) {
    for (uint32_t i = 0; i < kBatch; ++i) {
      x[i] = std::bit_cast<float>(start + i);
      x[kBatch + i] = std::bit_cast<float>(kSign + start + i);
    }
    RETURN_IF_ERROR(executable.Run(buffers));
    for (int64_t run = 0; run < kBatch; run += kRun) {
      Evaluate(function, x + run, exact);
      Compare(function, x + run, y + run, exact, worst);
      if (function.symmetry == Symmetry::kNone) Evaluate(function, x + kBatch + run, exact);
      if (function.symmetry == Symmetry::kOdd) {
        for (double& value : exact) value = -value;
      }
      Compare(function, x + kBatch + run, y + kBatch + run, exact, worst);
    }
  }
  return worst;
}

}  // namespace opkiln::sweep

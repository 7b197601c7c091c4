#include "kernels/jit/isa.h"

#ifdef __x86_64__
#include <asm/prctl.h>
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <array>
#include <climits>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "kernels/tensor/status.h"

namespace opkiln {

const IsaTraits& TraitsOf(Isa isa) {
  static constexpr auto kTraits = std::to_array<IsaTraits>({
      {"avx512", "x86_64-linux-gnu", "x86-64-v4", 32, 64, 64, 1},
      {"avx2", "x86_64-linux-gnu", "x86-64-v3", 16, 32, 64, 4},
      {"neon", "aarch64-linux-gnu", "generic", 32, 16, 32, INT_MAX},
  });
  return kTraits[static_cast<size_t>(isa)];
}

bool HasByteProducts([[maybe_unused]] Isa isa) {
#ifdef __x86_64__
  return isa == Isa::kAvx512 && __builtin_cpu_supports("avx512vnni");
#else
  return false;
#endif
}

bool HasFloat16([[maybe_unused]] Isa isa) {
#ifdef __x86_64__
  constexpr unsigned kFloat16Bit = 1U << 23;
  static const bool has_float16 = [] {
    std::array<unsigned, 4> words{};
    __get_cpuid_count(7, 0, words.data(), &words[1], &words[2], &words[3]);
    return (words[3] & kFloat16Bit) != 0;
  }();
  return isa == Isa::kAvx512 && has_float16;
#else
  return false;
#endif
}

bool FetchesWellUnasked() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

bool HasMultiplier([[maybe_unused]] Isa isa, Multiplier multiplier) {
  if (multiplier == Multiplier::kVectors) return true;
#ifdef __x86_64__
  if (multiplier == Multiplier::kShortSums) return isa == Isa::kAvx2;
  if (isa != Isa::kAvx512) return false;
  if (multiplier == Multiplier::kPairs) return __builtin_cpu_supports("avx512bf16");
  // Linux gives a process the matrix registers only when it asks.
  constexpr int kMatrixState = 18;
  static const bool may_use_matrices =
      syscall(SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, kMatrixState) == 0;
  return may_use_matrices;
#else
  return false;
#endif
}

Multiplier BestMultiplier(Isa isa) {
  if (HasMultiplier(isa, Multiplier::kMatrices)) return Multiplier::kMatrices;
#ifdef __x86_64__
  // Intel's pairs are slower than widening them.
  if (HasMultiplier(isa, Multiplier::kPairs) && __builtin_cpu_is("amd")) return Multiplier::kPairs;
#endif
  return HasMultiplier(isa, Multiplier::kShortSums) ? Multiplier::kShortSums : Multiplier::kVectors;
}

std::string ExtraFeatures(Isa isa) {
  std::vector<absl::string_view> features;
  if (HasByteProducts(isa)) features.emplace_back("+avx512vnni");
  if (HasFloat16(isa)) features.emplace_back("+avx512fp16");
  if (HasMultiplier(isa, Multiplier::kPairs)) features.emplace_back("+avx512bf16");
  if (HasMultiplier(isa, Multiplier::kMatrices)) features.emplace_back("+amx-bf16,+amx-int8");
  return absl::StrJoin(features, ",");
}

std::vector<Isa> HostIsas() {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return {};
  const bool has_avx512 = __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  if (has_avx512) return {Isa::kAvx512, Isa::kAvx2};
  return {Isa::kAvx2};
#elif defined(__aarch64__)
  return {Isa::kNeon};
#else
  return {};
#endif
}

absl::StatusOr<Isa> ChooseIsa(absl::string_view name) {
  const std::vector<Isa> isas = HostIsas();
  if (isas.empty()) return absl::FailedPreconditionError("opkiln needs AVX2 with FMA, or NEON");
  for (Isa isa : isas) {
    if (name.empty() || absl::EqualsIgnoreCase(name, TraitsOf(isa).name)) return isa;
  }
  const auto append = [](std::string* out, Isa isa) { absl::StrAppend(out, TraitsOf(isa).name); };
  return InvalidArgument("this host has no instruction set ", Quote(name), "; it runs ",
                         absl::StrJoin(isas, " and ", append));
}

}  // namespace opkiln

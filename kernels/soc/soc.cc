#include "kernels/soc/soc.h"

#include <algorithm>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "kernels/tensor/byte_size.h"
#include "kernels/tensor/status.h"

namespace opkiln {
namespace {

constexpr int64_t kGB = 1'000'000'000;

constexpr DTypeSet kF16{DType::kFloat16};
constexpr DTypeSet kF16F32 = kF16 | DTypeSet{DType::kFloat32};
constexpr DTypeSet kWithI32 = kF16F32 | DTypeSet{DType::kInt32};
constexpr DTypeSet kWithI16 = kWithI32 | DTypeSet{DType::kInt16};

constexpr VectorUnit kUnit310{kWithI32, kWithI32, kF16F32, kF16, false, kWithI32};
constexpr VectorUnit kUnit910{kWithI32, kF16F32, kF16F32, kF16F32, false, {DType::kFloat32}};
constexpr VectorUnit kUnit310P{kWithI16, kWithI16, kF16F32, kF16F32, false, kWithI32};
constexpr VectorUnit kUnitB{kWithI16, kWithI16, kF16F32, kF16F32, true, kWithI32};

constexpr CoreFeatures kCore310{true, false, false, 8};
constexpr CoreFeatures kCore310B{true, true, false, 8};
constexpr CoreFeatures kCore310P{false, false, false, 8};
constexpr CoreFeatures kCore910{false, false, false, 4};
constexpr CoreFeatures kCore910B{true, true, true, 8};

// clang-format off
constexpr auto kSocs = std::to_array<Soc>({
  // name          aliases                cube vec MHz   UB          L1          L0C         memory     bandwidth
  {"Ascend310",   {},                     2,   2,  680,  248 * kKiB, kMiB,       256 * kKiB, 8 * kGB,   51 * kGB,   kUnit310,  kCore310},
  {"Ascend310B",  {"310B1"},              1,   1,  1224, 248 * kKiB, kMiB,       128 * kKiB, 32 * kGiB, 51 * kGB,   kUnitB,    kCore310B},
  {"Ascend310P",  {"310P3"},              8,   15, 1060, 256 * kKiB, kMiB,       256 * kKiB, 24 * kGB,  204 * kGB,  kUnit310P, kCore310P},
  {"Ascend910",   {"910A"},               32,  32, 1000, 256 * kKiB, kMiB,       256 * kKiB, 32 * kGB,  1200 * kGB, kUnit910,  kCore910},
  {"Ascend910B",  {"910B1", "Atlas A2"},  24,  48, 1850, 192 * kKiB, 512 * kKiB, 128 * kKiB, 64 * kGiB, 1600 * kGB, kUnitB,    kCore910B},
  {"Ascend910B2", {},                     24,  48, 1800, 192 * kKiB, 512 * kKiB, 128 * kKiB, 64 * kGiB, 1600 * kGB, kUnitB,    kCore910B, true},
  {"Ascend910B3", {},                     20,  40, 1800, 192 * kKiB, 512 * kKiB, 128 * kKiB, 64 * kGiB, 1600 * kGB, kUnitB,    kCore910B, true},
  {"Ascend910B4", {},                     20,  40, 1500, 192 * kKiB, 512 * kKiB, 128 * kKiB, 64 * kGiB, 1600 * kGB, kUnitB,    kCore910B, true},
});
// clang-format on

absl::string_view WithoutBrand(absl::string_view name) {
  constexpr absl::string_view kBrand = "Ascend";
  return absl::StartsWithIgnoreCase(name, kBrand) ? name.substr(kBrand.size()) : name;
}

}  // namespace

absl::Span<const Soc> AllSocs() { return kSocs; }

const Soc& DefaultSoc() {
  static const Soc& soc = **FindSoc("Ascend910B");
  return soc;
}

absl::StatusOr<const Soc*> FindSoc(absl::string_view name) {
  const auto matches = [&](absl::string_view known) {
    return !known.empty() && absl::EqualsIgnoreCase(WithoutBrand(known), WithoutBrand(name));
  };
  for (const Soc& soc : kSocs) {
    if (matches(soc.name) || std::ranges::any_of(soc.aliases, matches)) return &soc;
  }
  const auto append_name = [](std::string* out, const Soc& soc) { absl::StrAppend(out, soc.name); };
  return absl::NotFoundError(absl::StrCat("unknown SoC ", Quote(name), "; the SoCs are ",
                                          absl::StrJoin(kSocs, ", ", append_name)));
}

}  // namespace opkiln

// The instruction sets that kernels are compiled for.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/ir/contraction.h"

namespace opkiln {

enum class Isa : uint8_t { kAvx512, kAvx2, kNeon };

struct IsaTraits {
  absl::string_view name;
  absl::string_view triple;
  // A generic CPU, so that results cannot depend on what else the host has.
  absl::string_view cpu;
  int registers;
  int register_bytes;
  // What a loop works on at once. Narrow registers go in pairs, which hides the latency of long
  // formulas and lets narrow results be packed together.
  // Four registers would run long formulas a tenth faster, but take 50% longer to compile.
  int vector_bytes;
  // Loads and stores of elements at least this wide can be masked.
  int narrowest_masked_bytes;
};

const IsaTraits& TraitsOf(Isa isa);

// Whether this host adds to `isa` an instruction that sums four products of bytes. It is exact, so
// no result depends on it.
bool HasByteProducts(Isa isa);

// Likewise for arithmetic in float16, which rounds as a detour through float32 does.
bool HasFloat16(Isa isa);

// Whether this host's own fetching keeps up with plain runs of memory, so that a loop with little
// else to do is only slowed by asking for them.
bool FetchesWellUnasked();

// Whether this host adds it to `isa`.
bool HasMultiplier(Isa isa, Multiplier multiplier);
Multiplier BestMultiplier(Isa isa);

// What this host adds to `isa`, as LLVM spells it.
std::string ExtraFeatures(Isa isa);

// Those that this host runs, the widest first.
std::vector<Isa> HostIsas();

// One that this host runs: by name, or the widest for an empty name.
absl::StatusOr<Isa> ChooseIsa(absl::string_view name);

}  // namespace opkiln

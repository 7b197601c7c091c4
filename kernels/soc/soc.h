// The one table of simulated SoCs. The figures are the vendor's, and were not checked on hardware.
#pragma once

#include <array>
#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "kernels/tensor/dtype.h"

namespace opkiln {

// The dtypes that each group of vector instructions takes.
struct VectorUnit {
  DTypeSet arithmetic;         // add, sub, mul, max, min
  DTypeSet scalar_arithmetic;  // the same with a scalar
  DTypeSet division;           // div, sqrt, reciprocal, abs
  DTypeSet transcendental;     // exp, log, compare, select
  bool converts_bfloat16;
  // The recipe for Less widens any other dtype to float32.
  DTypeSet less_works_in;
};

// What a hand-written kernel may count on.
struct CoreFeatures {
  bool has_padded_copies;  // DataCopyPad.
  bool has_fix_pipe;       // Without it, the vector pipe empties L0C.
  // Whether the cube unit and the vector unit are in cores of their own.
  bool is_split;
  int event_ids;
};

struct Soc {
  absl::string_view name;
  std::array<absl::string_view, 2> aliases;
  int cube_cores;
  int vector_cores;
  int megahertz;
  int64_t unified_buffer_bytes;
  int64_t l1_bytes;
  int64_t l0c_bytes;
  int64_t memory_bytes;
  int64_t bytes_per_second;
  VectorUnit vector_unit;
  CoreFeatures core;
  // Differs from another SoC only in cores and clock. The default pool leaves it out.
  bool is_variant = false;
};

// A vector instruction handles this much in one repeat, on every SoC.
inline constexpr int64_t kRepeatBytes = 256;

// The unified buffer is addressed in blocks of this size.
inline constexpr int64_t kBlockBytes = 32;
// The size of L0A, and of L0B.
inline constexpr int64_t kL0Bytes = 64 << 10;

absl::Span<const Soc> AllSocs();

const Soc& DefaultSoc();

// Takes a name or an alias in any letter case, with or without "Ascend".
absl::StatusOr<const Soc*> FindSoc(absl::string_view name);

}  // namespace opkiln

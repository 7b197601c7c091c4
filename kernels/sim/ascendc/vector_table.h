// What each vector call of Ascend C computes, and in which dtypes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "kernels/eval/evaluate.h"
#include "kernels/sim/core.h"
#include "kernels/soc/soc.h"

namespace opkiln::sim {

struct VectorOp {
  enum class Form : uint8_t {
    kMap,
    kConvert,
    kCompare,  // Its result is bits.
    kChoose,   // Its first source is bits.
    // One result for each of these.
    kReduceAll,
    kReduceRepeat,
    kReduceBlock,
    kReducePair,
  };

  struct Job {
    Primitive primitive;
    int mode;
    DType result;
    absl::Span<const eval::Elements> sources;
    std::byte* out;  // It overlaps no source.
    int64_t count;
    // The index of its first element in the whole call.
    int64_t first = 0;
  };

  absl::string_view name;
  Form form;
  DTypeSet (*dtypes)(const VectorUnit&);
  Primitive primitive;
  int64_t cycles_per_repeat;
  void (*compute)(const Job&);

  bool reduces() const { return form >= Form::kReduceAll; }
};

// Null for an unknown name.
const VectorOp* FindVectorOp(absl::string_view name);

// Reports a dtype that the SoC's instruction lacks, and says what to do instead. It fails if no SoC
// has an instruction that is like it.
absl::Status CheckDTypes(const Core& core, const VectorOp& op, DType source, DType result);

// Of the first of `count` terms that equals `extreme`, or is NaN.
int64_t IndexOf(eval::Elements extreme, eval::Elements terms, int64_t count);

}  // namespace opkiln::sim

// The calls of a run, ready to be sent.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "cli/load/workload/scenario.h"
#include "opkiln/call.h"
#include "opkiln/server_info.h"

namespace opkiln::cli::load {

using Random = std::mt19937_64;

// A value for each named size of an entry.
using Sizes = absl::InlinedVector<int64_t, 4>;

// One operator, dtype and SoC, whose shapes may change from call to call.
struct Entry {
  // An axis of an input, or of a blocked one's original, and the named size that it has.
  struct ChangingAxis {
    size_t input;
    size_t axis;
    size_t size;
  };

  std::string name;
  double share = 1;  // Of all calls.
  std::optional<Duration> max_p99;
  // The call with every size at its largest. Smaller calls use the first bytes of its inputs.
  Call largest;
  std::vector<SizeChoices> sizes;
  std::vector<ChangingAxis> changing_axes;

  bool has_changing_shapes() const { return !changing_axes.empty(); }
  Sizes DrawSizes(Random& random) const;
  Call CallWith(const Sizes& drawn) const;
};

using Mix = std::vector<Entry>;

struct Signature {
  OperatorInfo op;
  // What a model declares.
  std::vector<GraphInput> inputs;
};

using FindOperator = std::function<absl::StatusOr<Signature>(const std::string& name)>;

// Builds the inputs of each entry whose weight is not 0, and gives the entries distinct names. An
// entry that has no inputs gets those that its model declares.
absl::StatusOr<Mix> MakeMix(const std::vector<EntrySpec>& specs, const FindOperator& find_operator);

int64_t InputBytes(const Call& call);

}  // namespace opkiln::cli::load

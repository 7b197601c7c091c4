// A scenario file: a mix of calls, and settings to run it with. docs/load-testing.md has the
// format.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/common/calls/graph_file.h"
#include "cli/load/workload/settings.h"
#include "opkiln/call.h"

namespace opkiln::cli::load {

// The values that a named size may take: those listed, or else a range.
struct SizeChoices {
  std::vector<int64_t> listed;
  int64_t from = 0;
  int64_t to = 0;
  int64_t step = 1;

  int64_t count() const { return listed.empty() ? (to - from) / step + 1 : std::ssize(listed); }
  // The values are in ascending order.
  int64_t at(int64_t index) const { return listed.empty() ? from + index * step : listed[index]; }
  int64_t largest() const { return at(count() - 1); }
};

// "8", "8,16,32", or a range such as "8..40".
absl::StatusOr<SizeChoices> ParseSizeChoices(absl::string_view text);

// One item of a mix, as it was written.
struct EntrySpec {
  std::string name;
  double weight = 1;
  Call call;  // Everything except the inputs and the SoC.
  // As on the command line, except that a description may name sizes, and "dtype" for its dtype.
  std::vector<std::string> inputs;
  std::map<std::string, SizeChoices> sizes;
  // For an operator that is a graph's file.
  WeightOperands weights;
  // Each pair of a dtype and a SoC becomes an entry of its own.
  std::vector<DType> dtypes;
  std::vector<std::string> socs;
  std::optional<Duration> max_p99;
};

struct Scenario {
  std::string description;
  std::vector<FlagValue> settings;
  Duration timeout{};
  std::vector<EntrySpec> mix;
};

// An error names the file and the place in it.
absl::StatusOr<Scenario> ReadScenario(const std::string& path);

}  // namespace opkiln::cli::load

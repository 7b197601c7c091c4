// How hard to load a server, and what counts as passing. Each is a flag and a key of a scenario.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/common/flags/command.h"

namespace opkiln::cli::load {

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::nanoseconds;
using Seconds = std::chrono::duration<double>;

inline constexpr double kMaxRate = 1e8;

enum class Arrivals : uint8_t { kConstant, kPoisson };
enum class Transport : uint8_t { kStream, kUnary, kHttp };

absl::string_view NameOf(Arrivals arrivals);
absl::string_view NameOf(Transport transport);

// In every count and rate, 0 means that none was given.
struct Settings {
  int concurrency = 0;
  double rate = 0;
  Arrivals arrivals = Arrivals::kConstant;
  bool sweep = false;

  Duration duration = std::chrono::seconds(5);
  Duration warmup{};
  Duration drain_timeout = std::chrono::seconds(30);

  Transport transport = Transport::kStream;
  bool shared_memory = false;
  int clients = 1;
  int streams = 0;
  int max_in_flight = 0;
  int seed = 1;
  bool check = false;

  std::optional<Duration> max_p99;
  double max_errors = 0;  // A fraction of the calls.
  double min_rate = 0;

  bool open_loop() const { return rate > 0 || sweep; }
};

std::vector<Flag> SettingFlags(Settings& settings);

// A flag's name, without dashes, and its text.
struct FlagValue {
  std::string name;
  std::string text;
};

// The defaults, overridden by a scenario's values and then by the command line's. A choice of an
// open or a closed loop replaces the scenario's choice of the other.
absl::StatusOr<Settings> MakeSettings(const std::vector<FlagValue>& scenario,
                                      const std::vector<FlagValue>& command_line);

}  // namespace opkiln::cli::load

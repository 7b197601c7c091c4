#include "cli/load/workload/settings.h"

#include <algorithm>
#include <array>
#include <climits>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "cli/common/flags/flag_values.h"

namespace opkiln::cli::load {
namespace {

absl::StatusOr<double> ParseRate(absl::string_view text) {
  double rate = 0;
  if (absl::SimpleAtod(absl::StripSuffix(text, "/s"), &rate) && rate > 0 && rate <= kMaxRate) {
    return rate;
  }
  return InvalidArgument(Quote(text), " is not a number of calls a second, above 0 and up to 1e8");
}

// A bare 1 might mean 1% or all, so the sign is required.
absl::StatusOr<double> ParsePercentage(absl::string_view text) {
  double percent = 0;
  if (absl::SimpleAtod(absl::StripSuffix(text, "%"), &percent) && percent >= 0 && percent <= 100 &&
      (percent == 0 || absl::EndsWith(text, "%"))) {
    return percent / 100;
  }
  return InvalidArgument(Quote(text), " is not a percentage from 0% to 100%, such as 0.1%");
}

absl::StatusOr<Duration> ParsePositiveDuration(absl::string_view text) {
  ASSIGN_OR_RETURN(const Duration duration, ParseDuration(text));
  if (duration.count() == 0) return InvalidArgument("it must be above 0");
  return duration;
}

// Takes the name of any value up to `last`.
template <typename Enum>
Setter SetOneOf(Enum& target, Enum last) {
  return SetParsed(target, [last](absl::string_view text) -> absl::StatusOr<Enum> {
    std::vector<absl::string_view> names;
    for (int number = 0; number <= static_cast<int>(last); ++number) {
      const auto value = static_cast<Enum>(number);
      if (absl::EqualsIgnoreCase(text, names.emplace_back(NameOf(value)))) return value;
    }
    return InvalidArgument(Quote(text), " is neither ", absl::StrJoin(names, " nor "));
  });
}

Setter SetFalse(bool& target) {
  return SetParsed(target, [](absl::string_view) -> absl::StatusOr<bool> { return false; });
}

absl::Status Apply(const std::vector<FlagValue>& values, Settings& settings) {
  const auto chosen = [&](const char* name) {
    return std::ranges::count(values, name, &FlagValue::name) > 0;
  };
  const bool opens = chosen("rate") || chosen("sweep");
  if (chosen("concurrency")) {
    if (opens) {
      return InvalidArgument("concurrency asks for a closed loop, and ",
                             chosen("rate") ? "rate" : "sweep", " for an open one; give only one");
    }
    settings.rate = 0;
    settings.sweep = false;
  }
  if (opens) settings.concurrency = 0;

  const std::vector<Flag> flags = SettingFlags(settings);
  for (const FlagValue& value : values) {
    RETURN_IF_ERROR(std::ranges::find(flags, value.name, &Flag::name)->set(value.text));
  }
  return absl::OkStatus();
}

}  // namespace

absl::string_view NameOf(Arrivals arrivals) {
  return arrivals == Arrivals::kConstant ? "constant" : "poisson";
}

absl::string_view NameOf(Transport transport) {
  constexpr std::array kTransports{"stream", "unary", "http"};
  return kTransports[static_cast<size_t>(transport)];
}

std::vector<Flag> SettingFlags(Settings& settings) {
  return {
      {"concurrency", "N", "Closed loop: keep N calls in flight (default: one a client)",
       SetCount(settings.concurrency, 1, 100'000)},
      {"rate", "PER_SECOND", "Open loop: calls come due at this rate, whatever the server does",
       SetParsed(settings.rate, ParseRate)},
      {"arrivals", "KIND", "Of an open loop: constant or poisson (default: constant)",
       SetOneOf(settings.arrivals, Arrivals::kPoisson)},
      {"sweep", "", "Find the highest rate that meets --max-p99, starting from --rate",
       SetTrue(settings.sweep)},
      {"no-sweep", "", "Run one rate, though the scenario sweeps", SetFalse(settings.sweep)},
      {"duration", "TIME", "How long to measure, at each rate of a sweep (default: 5s)",
       SetParsed(settings.duration, ParsePositiveDuration)},
      {"warmup", "TIME", "Unmeasured load that comes first (default: 0s)",
       SetParsed(settings.warmup, ParseDuration)},
      {"drain-timeout", "TIME", "How long to wait for the last answers (default: 30s)",
       SetParsed(settings.drain_timeout, ParsePositiveDuration)},
      {"transport", "KIND", "stream, unary or http (default: stream, or http for a URL)",
       SetOneOf(settings.transport, Transport::kHttp)},
      {"shared-memory", "", "Pass tensors through shared memory, as a client on this host would",
       SetTrue(settings.shared_memory)},
      {"no-shared-memory", "", "Keep to the socket, though the scenario does not",
       SetFalse(settings.shared_memory)},
      {"clients", "N", "Separate connections (default: 1)", SetCount(settings.clients, 1, 1024)},
      {"streams", "N", "Of each client, for each entry (default: by the CPUs)",
       SetCount(settings.streams, 1, 1024)},
      {"max-in-flight", "N", "Open loop: calls on one stream, before more wait (default: 1024)",
       SetCount(settings.max_in_flight, 1, 100'000)},
      {"seed", "N", "For arrivals, picks and sizes (default: 1)",
       SetCount(settings.seed, 0, INT_MAX)},
      {"check", "", "Check every result", SetTrue(settings.check)},
      {"no-check", "", "Check none, though the scenario does", SetFalse(settings.check)},
      {"max-p99", "TIME", "Fail if the p99 latency is higher",
       SetParsed(settings.max_p99, ParsePositiveDuration)},
      {"max-errors", "PERCENT", "Fail if more calls fail or go unsent (default: 0%)",
       SetParsed(settings.max_errors, ParsePercentage)},
      {"min-rate", "PER_SECOND", "Fail if fewer calls a second succeed",
       SetParsed(settings.min_rate, ParseRate)},
  };
}

absl::StatusOr<Settings> MakeSettings(const std::vector<FlagValue>& scenario,
                                      const std::vector<FlagValue>& command_line) {
  Settings settings;
  RETURN_IF_ERROR(Apply(scenario, settings));
  RETURN_IF_ERROR(Apply(command_line, settings));
  if (settings.shared_memory && settings.transport != Transport::kStream) {
    return InvalidArgument(NameOf(settings.transport),
                           " calls cannot go through shared memory; give only one of the two");
  }
  if (settings.open_loop()) return settings;

  if (std::ranges::count(command_line, "arrivals", &FlagValue::name) > 0) {
    return InvalidArgument("--arrivals is for an open loop; give --rate too");
  }
  if (settings.concurrency == 0) settings.concurrency = settings.clients;
  if (settings.concurrency < settings.clients) {
    return InvalidArgument("a concurrency of ", settings.concurrency, " would leave some of ",
                           settings.clients, " clients without a call");
  }
  return settings;
}

}  // namespace opkiln::cli::load

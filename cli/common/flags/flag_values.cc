#include "cli/common/flags/flag_values.h"

#include "absl/strings/numbers.h"
#include "absl/time/time.h"

namespace opkiln::cli {

absl::StatusOr<std::chrono::nanoseconds> ParseDuration(absl::string_view text) {
  // Far enough from the clocks' limits that no deadline overflows.
  constexpr absl::Duration kYear = absl::Hours(365 * 24);
  absl::Duration duration;
  if (double seconds = 0; absl::SimpleAtod(text, &seconds)) {
    duration = absl::Seconds(seconds);
  } else if (!absl::ParseDuration(text, &duration)) {
    return InvalidArgument(Quote(text), " is not a duration; write it as 30s, 500ms or 1m30s");
  }
  if (duration < absl::ZeroDuration() || duration > kYear) {
    return InvalidArgument(Quote(text), " is not between 0 and a year");
  }
  return absl::ToChronoNanoseconds(absl::Ceil(duration, absl::Nanoseconds(1)));
}

Setter SetTrue(bool& target) {
  return [&target](absl::string_view text) {
    if (absl::SimpleAtob(text, &target)) return absl::OkStatus();
    return InvalidArgument(Quote(text), " is neither true nor false");
  };
}

Setter SetText(std::string& target) {
  return [&target](absl::string_view text) {
    // An unset shell variable must not pass for the default.
    if (text.empty()) return InvalidArgument("it is empty");
    target = std::string(text);
    return absl::OkStatus();
  };
}

Setter SetCount(int& target, int least, int most) {
  return SetParsed(target, [least, most](absl::string_view text) -> absl::StatusOr<int> {
    int count = 0;
    if (absl::SimpleAtoi(text, &count) && count >= least && count <= most) return count;
    return InvalidArgument(Quote(text), " is not a whole number from ", least, " to ", most);
  });
}

}  // namespace opkiln::cli

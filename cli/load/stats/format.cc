#include "cli/load/stats/format.h"

#include "absl/strings/str_format.h"
#include "cli/common/io/text.h"

namespace opkiln::cli::load {

std::string FormatRate(double per_second) {
  return per_second < 100 ? absl::StrFormat("%.3g/s", per_second)
                          : absl::StrFormat("%.0f/s", per_second);
}

std::string FormatShare(double fraction) { return absl::StrFormat("%.3g%%", 100 * fraction); }

std::string FormatQuantile(const Histogram& histogram, double fraction) {
  return histogram.count() == 0 ? "-" : FormatDuration(histogram.Quantile(fraction));
}

}  // namespace opkiln::cli::load

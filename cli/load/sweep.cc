#include "cli/load/sweep.h"

#include <cmath>

#include "cli/load/workload/settings.h"

namespace opkiln::cli::load {
namespace {

double ToThreeDigits(double rate) {
  const double exponent = std::floor(std::log10(rate)) - 2;
  const double unit = std::pow(10, std::abs(exponent));
  return exponent < 0 ? std::round(rate * unit) / unit : std::round(rate / unit) * unit;
}

}  // namespace

void Sweep::Record(bool passed) {
  (passed ? highest_passed_ : lowest_failed_) = next_;
  if (!lowest_failed_) {
    next_ = *highest_passed_ * 2;
    if (next_ > kMaxRate) next_.reset();
  } else if (!highest_passed_) {
    next_ = *lowest_failed_ / 2;
    if (next_ < lowest_) next_.reset();
  } else {
    next_ = ToThreeDigits(std::sqrt(*highest_passed_ * *lowest_failed_));
    if (*lowest_failed_ <= *highest_passed_ * 1.05) next_.reset();
  }
}

}  // namespace opkiln::cli::load

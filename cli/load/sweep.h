// The search for the highest rate that passes.
#pragma once

#include <optional>

namespace opkiln::cli::load {

// Doubles the rate until one fails, or halves it until one passes, and then bisects to within 5%.
class Sweep {
 public:
  // The search starts at `first`, and gives up below `lowest`.
  Sweep(double first, double lowest) : next_(first), lowest_(lowest) {}

  // The rate to try, or nothing once the search is over.
  std::optional<double> next() const { return next_; }

  // Records whether the rate of next() passed, and picks the following rate.
  void Record(bool passed);

 private:
  std::optional<double> next_;
  double lowest_;
  std::optional<double> highest_passed_;
  std::optional<double> lowest_failed_;
};

}  // namespace opkiln::cli::load

// Formats rates, shares and percentiles for reports.
#pragma once

#include <array>
#include <string>

#include "cli/load/stats/histogram.h"

namespace opkiln::cli::load {

struct Percentile {
  const char* name;
  double fraction;
};

inline constexpr std::array<Percentile, 5> kPercentiles{
    {{"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}, {"p999", 0.999}, {"max", 1}}};

// "12500/s", "2.5/s"
std::string FormatRate(double per_second);

// "0.25%"
std::string FormatShare(double fraction);

// "-" if the histogram is empty.
std::string FormatQuantile(const Histogram& histogram, double fraction);

}  // namespace opkiln::cli::load

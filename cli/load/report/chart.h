// Line charts, as inline SVG.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace opkiln::cli::load {

struct Axis {
  std::string title;
  // A linear axis starts at 0. A logarithmic axis leaves out values that are not positive.
  bool logarithmic = false;
  std::function<std::string(double)> format;
};

struct Point {
  double x;
  double y;  // NaN breaks the line.
};

enum class Colour : uint8_t { kBlue, kOrange, kPurple, kRed, kGrey };

struct Series {
  std::string name;
  Colour colour;
  std::vector<Point> points;
  bool dashed = false;
};

struct Chart {
  std::string title;
  Axis x;
  Axis y;
  std::vector<Series> series;
};

// A <figure> with a caption and a legend. It needs ChartStyle on its page.
std::string DrawChart(const Chart& chart);

absl::string_view ChartStyle();

}  // namespace opkiln::cli::load

#include "cli/load/report/chart.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/common/io/text.h"

namespace opkiln::cli::load {
namespace {

constexpr double kWidth = 540;
constexpr double kHeight = 290;
// The edges of the plotted area.
constexpr double kLeft = 66;
constexpr double kRight = kWidth - 28;
constexpr double kTop = 10;
constexpr double kBottom = kHeight - 44;

// Places values between two pixels, on a range that starts and ends at round numbers.
class Scale {
 public:
  Scale(const Axis& axis, const std::vector<double>& values, double from, double to)
      : logarithmic_(axis.logarithmic), from_(from), to_(to) {
    const auto [least, greatest] = std::ranges::minmax(values);
    logarithmic_ ? TickByPowers(least, greatest) : TickEvenly(greatest > 0 ? greatest : 1);
  }

  const std::vector<double>& ticks() const { return ticks_; }

  double Place(double value) const {
    const auto warp = [this](double x) { return logarithmic_ ? std::log10(x) : x; };
    const double low = warp(ticks_.front());
    return from_ + (to_ - from_) * (warp(value) - low) / (warp(ticks_.back()) - low);
  }

 private:
  void TickEvenly(double greatest) {
    constexpr int kMostSteps = 6;
    const double power = std::pow(10, std::floor(std::log10(greatest / kMostSteps)));
    double step = power;
    for (const double factor : {2, 5, 10}) {
      if (step * kMostSteps < greatest) step = power * factor;
    }
    for (int i = 0; ticks_.empty() || ticks_.back() < greatest; ++i) ticks_.push_back(i * step);
  }

  void TickByPowers(double least, double greatest) {
    const auto factors =
        greatest / least < 50 ? std::vector<double>{1, 2, 5} : std::vector<double>{1};
    for (int exponent = static_cast<int>(std::floor(std::log10(least)));; ++exponent) {
      for (const double factor : factors) {
        const double tick = factor * std::pow(10, exponent);
        if (tick <= least) ticks_.clear();
        ticks_.push_back(tick);
        if (tick >= greatest && ticks_.size() > 1) return;
      }
    }
  }

  bool logarithmic_;
  double from_;
  double to_;
  std::vector<double> ticks_;
};

bool Shows(const Chart& chart, Point point) {
  const auto fits = [](const Axis& axis, double value) {
    return std::isfinite(value) && (!axis.logarithmic || value > 0);
  };
  return fits(chart.x, point.x) && fits(chart.y, point.y);
}

std::string Label(double x, double y, const char* anchor, const std::string& text) {
  return absl::StrFormat(R"(<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>)", x, y, anchor,
                         EscapeHtml(text));
}

std::string DrawAxes(const Chart& chart, const Scale& x, const Scale& y) {
  std::string grid;
  std::string labels = Label((kLeft + kRight) / 2, kHeight - 6, "middle", chart.x.title);
  for (const double tick : x.ticks()) {
    absl::StrAppendFormat(&grid, "M%.1f %.0fV%.0f", x.Place(tick), kTop, kBottom);
    labels += Label(x.Place(tick), kBottom + 18, "middle", chart.x.format(tick));
  }
  for (const double tick : y.ticks()) {
    absl::StrAppendFormat(&grid, "M%.0f %.1fH%.0f", kLeft, y.Place(tick), kRight);
    labels += Label(kLeft - 8, y.Place(tick) + 4, "end", chart.y.format(tick));
  }
  return absl::StrCat(R"(<path class="grid" d=")", grid, "\"/>", labels);
}

std::string ClassOf(const Series& series) {
  return absl::StrCat("ink", static_cast<int>(series.colour), series.dashed ? " dashed" : "");
}

// Each point is also drawn as a dot, which shows isolated points and carries a tooltip.
std::string DrawSeries(const Chart& chart, const Series& series, const Scale& x, const Scale& y) {
  std::string line;
  std::string dots;
  bool joined = false;
  for (const Point& point : series.points) {
    const bool was_joined = std::exchange(joined, Shows(chart, point));
    if (!joined) continue;
    absl::StrAppendFormat(&line, "%c%.1f %.1f", was_joined ? 'L' : 'M', x.Place(point.x),
                          y.Place(point.y));
    if (series.dashed) continue;
    absl::StrAppendFormat(&dots,
                          R"(<circle cx="%.1f" cy="%.1f" r="%.1f"><title>%s</title></circle>)",
                          x.Place(point.x), y.Place(point.y), series.points.size() > 40 ? 1.3 : 2.5,
                          EscapeHtml(absl::StrCat(series.name, ": ", chart.y.format(point.y),
                                                  " at ", chart.x.format(point.x))));
  }
  return absl::StrCat("<g class=\"", ClassOf(series), "\"><path d=\"", line, "\"/>", dots,
                      "</g>\n");
}

}  // namespace

std::string DrawChart(const Chart& chart) {
  std::vector<double> xs;
  std::vector<double> ys;
  std::string legend;
  for (const Series& series : chart.series) {
    const size_t before = xs.size();
    for (const Point& point : series.points) {
      if (!Shows(chart, point)) continue;
      xs.push_back(point.x);
      ys.push_back(point.y);
    }
    if (xs.size() == before) continue;
    absl::StrAppend(&legend, "<span><i class=\"", ClassOf(series), "\"></i>",
                    EscapeHtml(series.name), "</span>");
  }
  const std::string title = EscapeHtml(chart.title);
  std::string figure = absl::StrCat("<figure><figcaption>", title, "</figcaption>\n");
  if (xs.empty()) return figure + "<p>There is nothing to plot.</p></figure>\n";

  const Scale x(chart.x, xs, kLeft, kRight);
  const Scale y(chart.y, ys, kBottom, kTop);
  absl::StrAppendFormat(
      &figure,
      R"(<div class="legend">%s</div><svg viewBox="0 0 %.0f %.0f" role="img" aria-label="%s">%s)",
      legend, kWidth, kHeight, title, DrawAxes(chart, x, y));
  for (const Series& series : chart.series) figure += DrawSeries(chart, series, x, y);
  return figure + "</svg></figure>\n";
}

absl::string_view ChartStyle() {
  return R"css(
figure { margin: 0; }
figcaption { font-weight: 600; }
svg { width: 100%; font-size: 12px; }
svg text { fill: currentColor; opacity: .75; }
svg path { fill: none; stroke: currentColor; stroke-width: 1.6; stroke-linejoin: round; }
svg path.grid { stroke-width: 1; opacity: .14; }
svg circle { fill: currentColor; stroke: transparent; stroke-width: 6; }
svg .dashed path { stroke-dasharray: 5 4; }
.legend { display: flex; flex-wrap: wrap; gap: 0 1.1em; font-size: .85em; margin: .2em 0 .4em; }
.legend i { display: inline-block; width: 1.3em; margin: 0 .4em .3em 0; border-top: 2px solid; }
.legend i.dashed { border-top-style: dashed; }
.ink0 { color: #2b7bd6; } .ink1 { color: #dd8a0c; } .ink2 { color: #9a62c9; }
.ink3 { color: #dc3d43; } .ink4 { color: #868c95; }
)css";
}

}  // namespace opkiln::cli::load

#include "loss_curve.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <utility>

#include "book.h"

namespace book {

namespace {

// The plot's edges within the picture. The legend is to its right.
constexpr double left = 80, right = 600, top = 50, bottom = 390;
constexpr int width = 800, height = 450;
constexpr std::array colours = {"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"};

/// Round numbers that span some values, and where each value falls between two edges.
class Axis {
 public:
  Axis(const std::vector<double>& values, double start, double end, bool may_be_logarithmic)
      : start_(start), end_(end) {
    double low = values.empty() ? 0 : *std::min_element(values.begin(), values.end());
    double high = values.empty() ? 1 : *std::max_element(values.begin(), values.end());
    logarithmic_ = may_be_logarithmic && low > 0 && high > 30 * low;
    low = scaled(low);
    high = high > low || logarithmic_ ? scaled(high) : low + std::max(1.0, std::abs(low));
    step_ = round_step((high - low) / 8);
    if (logarithmic_) step_ = std::max(step_, 1.0);
    first_ = std::floor(low / step_);
    last_ = std::ceil(high / step_);
  }

  double position(double value) const {
    return start_ + (end_ - start_) * (scaled(value) / step_ - first_) / (last_ - first_);
  }

  std::vector<double> ticks() const {
    std::vector<double> values;
    for (int i = 0; i <= last_ - first_; ++i) {
      const double tick = (first_ + i) * step_;
      values.push_back(logarithmic_ ? std::pow(10, tick) : tick);
    }
    return values;
  }

 private:
  double scaled(double value) const { return logarithmic_ ? std::log10(value) : value; }

  /// The smallest of 1, 2 and 5 times a power of ten that is at least `least`.
  static double round_step(double least) {
    const double unit = std::pow(10, std::floor(std::log10(least)));
    for (const int factor : {1, 2, 5}) {
      if (factor * unit >= least) return factor * unit;
    }
    return 10 * unit;
  }

  double start_, end_;
  bool logarithmic_;
  double step_, first_, last_;
};

std::string label(double x, double y, std::string_view text, std::string_view attributes) {
  std::string escaped;
  for (const char c : text) {
    escaped += c == '&' ? "&amp;" : c == '<' ? "&lt;" : c == '>' ? "&gt;" : std::string(1, c);
  }
  return fmt::format("<text x='{:.1f}' y='{:.1f}' {}>{}</text>\n", x, y, attributes, escaped);
}

std::string line(double x1, double y1, double x2, double y2, const char* colour, int thickness) {
  return fmt::format("<path d='M{:.1f} {:.1f}L{:.1f} {:.1f}' stroke='{}' stroke-width='{}'/>\n", x1,
                     y1, x2, y2, colour, thickness);
}

std::string grid(const Axis& across, const Axis& up) {
  std::string svg;
  for (const double tick : across.ticks()) {
    const double x = across.position(tick);
    svg += line(x, top, x, bottom, "#e4e4e4", 1);
    svg += label(x, bottom + 20, fmt::format("{:g}", tick), "text-anchor='middle'");
  }
  for (const double tick : up.ticks()) {
    const double y = up.position(tick);
    svg += line(left, y, right, y, "#e4e4e4", 1);
    svg += label(left - 8, y + 4, fmt::format("{:g}", tick), "text-anchor='end'");
  }
  return svg;
}

}  // namespace

LossCurve::LossCurve(std::string title, std::string x_label, std::string y_label)
    : title_(std::move(title)), x_label_(std::move(x_label)), y_label_(std::move(y_label)) {}

void LossCurve::add(const std::string& series, double x, double loss) {
  if (!std::isfinite(loss)) return;
  auto found = std::find_if(series_.begin(), series_.end(),
                            [&](const Series& other) { return other.name == series; });
  if (found == series_.end()) found = series_.insert(found, {series});
  found->xs.push_back(x);
  found->losses.push_back(loss);
}

std::string LossCurve::svg() const {
  std::vector<double> xs = {0};
  std::vector<double> losses;
  for (const Series& series : series_) {
    xs.insert(xs.end(), series.xs.begin(), series.xs.end());
    losses.insert(losses.end(), series.losses.begin(), series.losses.end());
  }
  const Axis across(xs, left, right, false);
  const Axis up(losses, bottom, top, true);

  std::string svg = fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{0}' height='{1}' viewBox='0 0 {0} {1}' "
      "font-family='sans-serif' font-size='13'>\n<rect width='{0}' height='{1}' fill='white'/>\n",
      width, height);
  svg += grid(across, up);
  svg += label(left, top - 20, title_, "font-size='17'");
  svg += label((left + right) / 2, bottom + 45, x_label_, "text-anchor='middle'");
  svg += label(-(top + bottom) / 2, 20, y_label_, "text-anchor='middle' transform='rotate(-90)'");

  for (size_t s = 0; s < series_.size(); ++s) {
    const Series& series = series_[s];
    const char* colour = colours[s % colours.size()];
    std::string points;
    for (size_t i = 0; i < series.xs.size(); ++i) {
      const double x = across.position(series.xs[i]);
      const double y = up.position(series.losses[i]);
      points += fmt::format("{:.1f},{:.1f} ", x, y);
      if (series.xs.size() > 30) continue;
      svg += fmt::format("<circle cx='{:.1f}' cy='{:.1f}' r='3' fill='{}'/>\n", x, y, colour);
    }
    svg += fmt::format("<polyline points='{}' fill='none' stroke='{}' stroke-width='2'/>\n", points,
                       colour);
    const double row = top + 10 + 22 * static_cast<double>(s);
    svg += line(right + 20, row, right + 44, row, colour, 3);
    svg += label(right + 52, row + 4, series.name, "");
  }
  return svg + "</svg>\n";
}

void LossCurve::save() const {
  const std::string path = output_path("loss.svg");
  std::ofstream file(path);
  if (!(file << svg() << std::flush)) throw sp::Error(path + " could not be written");
  fmt::print("\nThe loss curve is in {}\n", path);
}

}  // namespace book

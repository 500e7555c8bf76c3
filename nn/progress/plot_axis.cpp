#include <fmt/format.h>
#include <spool/nn/progress/plot_axis.h>

#include <algorithm>
#include <cmath>

namespace spool::detail {
namespace {

/// The smallest of 1, 2 and 5 times a power of ten that is at least `least`.
long double round_step(long double least) {
  const long double unit = std::pow(10.0L, std::floor(std::log10(least)));
  for (const int factor : {1, 2, 5}) {
    if (factor * unit >= least) return factor * unit;
  }
  return 10 * unit;
}

}  // namespace

PlotAxis PlotAxis::for_steps(const std::vector<double>& values) {
  const bool are_whole = std::ranges::all_of(values, [](double x) { return x == std::floor(x); });
  return {values, false, 6, are_whole ? 1.0L : 0.0L};
}

PlotAxis PlotAxis::for_losses(const std::vector<double>& values) {
  const bool logarithmic = !values.empty() && std::ranges::min(values) > 0 &&
                           std::ranges::max(values) > 30 * std::ranges::min(values);
  return {values, logarithmic, 8, logarithmic ? 1.0L : 0.0L};
}

PlotAxis::PlotAxis(const std::vector<double>& values, bool logarithmic, int intervals,
                   Wide least_step)
    : logarithmic_(logarithmic) {
  Wide low = values.empty() ? 0 : scaled(std::ranges::min(values));
  Wide high = values.empty() ? 1 : scaled(std::ranges::max(values));
  // Values that the labels' nine digits could not tell apart go in the middle.
  if (high - low <= 1e-7L * std::abs(high)) {
    const Wide margin = high == 0 ? 1 : std::abs(high) / 10;
    low -= margin;
    high += margin;
  }
  step_ = std::max(round_step((high - low) / intervals), least_step);
  first_ = std::floor(low / step_);
  last_ = std::ceil(high / step_);
}

PlotAxis::Wide PlotAxis::scaled(Wide value) const {
  return logarithmic_ ? std::log10(value) : value;
}

double PlotAxis::share(double value) const {
  return static_cast<double>((scaled(value) / step_ - first_) / (last_ - first_));
}

std::vector<PlotAxis::Tick> PlotAxis::ticks() const {
  std::vector<Tick> all;
  const auto intervals = static_cast<int>(last_ - first_);
  for (int i = 0; i <= intervals; ++i) {
    const Wide tick = (first_ + i) * step_;
    all.push_back({static_cast<double>(i) / intervals,
                   fmt::format("{:.9g}", logarithmic_ ? std::pow(10.0L, tick) : tick)});
  }
  return all;
}

}  // namespace spool::detail

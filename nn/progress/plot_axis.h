#pragma once

#include <string>
#include <vector>

namespace spool::detail {

/// Round numbers that span some finite values, and where a value falls among them.
class PlotAxis {
 public:
  struct Tick {
    double share;
    std::string label;
  };

  /// A linear axis, whose ticks are whole numbers if the values are.
  static PlotAxis for_steps(const std::vector<double>& values);
  /// A logarithmic axis if the values are positive and far apart, and otherwise a linear one.
  static PlotAxis for_losses(const std::vector<double>& values);

  /// From 0 at the first tick to 1 at the last.
  double share(double value) const;
  std::vector<Tick> ticks() const;

 private:
  // The distance between two doubles may overflow a double, and an eighth of it may underflow.
  using Wide = long double;

  PlotAxis(const std::vector<double>& values, bool logarithmic, int intervals, Wide least_step);
  Wide scaled(Wide value) const;

  bool logarithmic_;
  /// The ticks are at `first_`, `first_` + 1, ..., `last_` times `step_`.
  Wide step_, first_, last_;
};

}  // namespace spool::detail

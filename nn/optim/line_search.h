#pragma once

// The search for a step length along one direction, in scalars alone.

#include <cmath>
#include <functional>

namespace spool::detail {

/// The loss and its derivative along the direction, `length` from the start.
struct Trial {
  double length = 0;
  double loss = 0;
  double slope = 0;

  bool is_finite() const { return std::isfinite(loss) && std::isfinite(slope); }
};

struct LineFunction {
  std::function<Trial(double length)> evaluate;
  /// Called when the latest trial is the best so far. After the search, that one is the result.
  std::function<void()> accept;
};

/// Looks for a length that meets the strong Wolfe conditions, from a `start` of negative slope. It
/// settles for a sufficient decrease, or for nothing, once it has narrowed the length to
/// `resolution`. See Nocedal and Wright, "Numerical Optimization", section 3.5.
void search_strong_wolfe(const LineFunction& line, const Trial& start, double length,
                         double resolution);

/// Accepts `length`, shortened only as far as makes the loss and its slope finite.
void search_finite(const LineFunction& line, double length);

}  // namespace spool::detail

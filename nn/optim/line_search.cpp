#include <spool/nn/optim/line_search.h>

#include <algorithm>
#include <optional>

namespace spool::detail {
namespace {

constexpr int max_trials = 25;
/// The constants of Wolfe's two conditions that are usual for quasi-Newton methods.
constexpr double least_decrease = 1e-4;
constexpr double most_slope = 0.9;
/// What is left of a move that ended where the loss is not finite.
constexpr double retreat = 0.25;

/// Where the cubic through two trials has its minimum, as a fraction of the way from `a` to `b`.
/// It is not finite if there is none.
double cubic_minimum(const Trial& a, const Trial& b) {
  const double width = b.length - a.length;
  const double first = a.slope * width;
  const double last = b.slope * width;
  const double mixed = first + last - 3 * (b.loss - a.loss);
  const double root = std::sqrt(mixed * mixed - first * last);
  return 1 - (last + root - mixed) / (last - first + 2 * root);
}

/// The next length between `best` and `bound`, away from both so that the bracket shrinks.
double interpolate(const Trial& best, const Trial& bound) {
  const double fraction = bound.is_finite() ? cubic_minimum(best, bound) : retreat;
  return std::lerp(best.length, bound.length,
                   std::isfinite(fraction) ? std::clamp(fraction, 0.1, 0.9) : 0.5);
}

/// The next length beyond `best`, where the loss is still falling steeply.
double extrapolate(const Trial& previous, const Trial& best) {
  const double fraction = cubic_minimum(previous, best);
  return std::lerp(previous.length, best.length,
                   fraction > 1 ? std::clamp(fraction, 2.0, 10.0) : 10.0);
}

}  // namespace

void search_strong_wolfe(const LineFunction& line, const Trial& start, double length,
                         double resolution) {
  Trial best = start;
  // Once it is set, a length that meets the conditions lies between it and `best`.
  std::optional<Trial> bound;
  for (int i = 0; i < max_trials; ++i) {
    const Trial trial = line.evaluate(length);
    const Trial previous = best;
    // An equal loss is a change below its rounding, which leaves the slope to decide.
    const bool decreases = trial.loss <= start.loss + least_decrease * length * start.slope ||
                           trial.loss == start.loss;
    if (trial.is_finite() && decreases && trial.loss <= best.loss) {
      line.accept();
      if (std::abs(trial.slope) <= -most_slope * start.slope) return;
      if (trial.slope * (trial.length - best.length) >= 0) bound = best;
      best = trial;
    } else {
      bound = trial;
    }
    if (bound && std::abs(bound->length - best.length) <= resolution) return;
    length = bound ? interpolate(best, *bound) : extrapolate(previous, best);
  }
}

void search_finite(const LineFunction& line, double length) {
  for (int i = 0; i < max_trials; ++i, length *= retreat) {
    if (line.evaluate(length).is_finite()) return line.accept();
  }
}

}  // namespace spool::detail

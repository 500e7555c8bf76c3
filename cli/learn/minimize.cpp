#include "cli/learn/minimize.h"

#include <algorithm>
#include <deque>
#include <optional>

namespace spool::cli {
namespace {

constexpr int max_iterations = 300;
constexpr int max_halvings = 20;
constexpr std::size_t remembered_steps = 12;

double inner(const Tensor& a, const Tensor& b) {
  return dot(a.flatten(), b.flatten()).item<double>();
}

/// L-BFGS's estimate of the inverse Hessian, from the latest steps.
class InverseHessian {
 public:
  explicit InverseHessian(Tensor curvature) : curvature_(std::move(curvature)) {}

  bool empty() const { return steps_.empty(); }
  void clear() { steps_.clear(); }

  void add(const Tensor& move, const Tensor& gradient_change) {
    const double product = inner(move, gradient_change);
    const double size = inner(gradient_change, gradient_change / curvature_);
    if (product <= 1e-12 * inner(move, move * curvature_)) return;
    if (steps_.size() == remembered_steps) steps_.pop_front();
    steps_.push_back({move, gradient_change, product, product / size});
  }

  Tensor times(Tensor v) const {
    std::vector<double> shares(steps_.size());
    for (std::size_t i = steps_.size(); i-- > 0;) {
      shares[i] = inner(steps_[i].move, v) / steps_[i].product;
      v = v - shares[i] * steps_[i].gradient_change;
    }
    v = v / curvature_ * (empty() ? 1 : steps_.back().scale);
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      const Step& step = steps_[i];
      v = v + (shares[i] - inner(step.gradient_change, v) / step.product) * step.move;
    }
    return v;
  }

 private:
  struct Step {
    Tensor move;
    Tensor gradient_change;
    double product;
    double scale;
  };

  Tensor curvature_;
  std::deque<Step> steps_;
};

struct Point {
  Tensor position;
  /// With the penalty.
  double value;
  /// Without it.
  Tensor gradient;
};

/// The subgradient of least norm.
Tensor steepest_slope(const Point& point, const Tensor& l1) {
  const Tensor& g = point.gradient;
  if (!l1.defined()) return g;
  return where(point.position != 0, g + l1 * sign(point.position), sign(g) * relu(abs(g) - l1));
}

}  // namespace

Tensor minimize(const std::function<ValueAndGradient(const Tensor&)>& function, const Tensor& start,
                const MinimizeOptions& options) {
  const Tensor& l1 = options.l1;
  const auto evaluate = [&](const Tensor& position) {
    const ValueAndGradient smooth = function(position);
    const double penalty = l1.defined() ? (l1 * abs(position)).sum().item<double>() : 0;
    return Point{position, smooth.value + penalty, smooth.gradient};
  };
  // Backtracks until Armijo's condition holds. A penalised element stops at zero.
  const auto line_search = [&](const Point& from, const Tensor& slope,
                               Tensor move) -> std::optional<Point> {
    Tensor orthant;
    if (l1.defined()) orthant = l1 * where(from.position != 0, from.position, -slope);
    for (int i = 0; i < max_halvings; ++i, move = move / 2) {
      Tensor position = from.position + move;
      if (l1.defined()) position = where((position * orthant > 0) | (l1 == 0), position, 0);
      Point to = evaluate(position);
      const double expected = std::min(inner(slope, position - from.position), 0.0);
      if (to.value < from.value + 1e-4 * expected) return to;
    }
    return std::nullopt;
  };

  InverseHessian inverse(options.curvature);
  Point point = evaluate(start);
  for (int iteration = 0; iteration < max_iterations; ++iteration) {
    const Tensor slope = steepest_slope(point, l1);
    if (inner(slope, slope / options.curvature) <= 2 * options.tolerance) break;
    const std::optional<Point> next = line_search(point, slope, -inverse.times(slope));
    if (!next) {
      if (inverse.empty()) break;
      inverse.clear();
      continue;
    }
    const Tensor move = next->position - point.position;
    // Elements that stay at zero are no part of the problem whose curvature is wanted.
    inverse.add(move, where(move != 0, next->gradient - point.gradient, 0));
    point = *next;
  }
  return point.position;
}

}  // namespace spool::cli

#include "cli/learn/linear.h"

#include <cmath>

namespace spool::cli {

LinearSolver::LinearSolver(Features features, Tensor targets, const Objective& objective)
    : features_(std::move(features)),
      targets_(std::move(targets)),
      objective_(objective),
      squares_(features_.squares()),
      weights_(zeros({features_.width(), objective.outputs()}, {.dtype = float64})) {
  weights_[-1] = objective.constant_scores(targets_);
}

double LinearSolver::strongest(const Penalty& penalty) const {
  const auto rows = static_cast<double>(features_.size());
  return penalty.lasso ? std::sqrt(rows) / 2 : 4 * rows;
}

Tensor LinearSolver::by_kind(double levels, double numbers, double intercept) const {
  const Tensor values = full_like(squares_, numbers);
  values.narrow(0, 0, features_.level_count).fill_(levels);
  values.select(0, -1).fill_(intercept);
  return values;
}

Tensor LinearSolver::solve(const Penalty& penalty, double precision) {
  const Tensor strengths = by_kind(penalty.strength * penalty.level_factor, penalty.strength, 0);
  // A little ridge keeps the solution unique, and finite where classes can be separated.
  const double least = objective_.classifies() ? 1e-3 : 1e-8;
  const Tensor l2 = penalty.lasso ? full_like(strengths, least) : strengths + least;

  const Tensor scores = features_.times(weights_).requires_grad_();
  const Tensor errors = square(grad(objective_.losses(scores, targets_).sum(), {scores})[0]);
  // For cross entropy, the squared gradient estimates the second derivative.
  const Tensor bend = objective_.classifies() ? errors.mean(0) + 1e-4 : errors.new_ones({1});
  // Nearly collinear columns can still hide much of an amount, but hardly change a class.
  const Tensor noise = objective_.classifies() ? 1000 * features_.size() * bend : errors;

  // The weights are scaled so that the mean loss has a curvature of about 1 in each.
  const auto rows = static_cast<double>(features_.size());
  const Tensor scale = sqrt((squares_ * bend + l2) / rows);
  const Tensor scaled = (weights_ * scale).requires_grad_();
  // Newton's step would then gain half of the gradient's squared norm. Its largest element is about
  // three times their root mean square.
  const double gain = precision * noise.sum().item<double>() / rows;
  const double largest = 3 * std::sqrt(2 * gain / static_cast<double>(scaled.numel()));
  optim::LBFGS optimizer(
      {scaled},
      {.max_iter = 300, .tolerance_grad = largest, .tolerance_change = 0, .history_size = 12});
  if (penalty.lasso) {
    optimizer.set_l1_penalty({strengths * sqrt(squares_.clamp_max(rows)) / (scale * rows)});
  }
  const Tensor ridge = l2 / (2 * rows * square(scale));
  optimizer.step([&] {
    Tensor loss = objective_.losses(features_.times(scaled / scale), targets_).mean() +
                  (ridge * square(scaled)).sum();
    loss.backward();
    return loss;
  });
  weights_ = scaled.detach() / scale;
  return weights_;
}

Tensor fit_linear(const Features& features, const Tensor& targets, const Objective& objective,
                  const Penalty& penalty) {
  LinearSolver solver(features, targets, objective);
  // Stronger penalties are better conditioned, and lead to the solution sooner than a cold start.
  Penalty stronger = penalty;
  for (stronger.strength = solver.strongest(penalty) / 10; stronger.strength > 3 * penalty.strength;
       stronger.strength /= 10) {
    solver.solve(stronger, 1e-7);
  }
  return solver.solve(penalty, 1e-10);
}

}  // namespace spool::cli

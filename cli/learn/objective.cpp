#include "cli/learn/objective.h"

#include <algorithm>

#include "cli/learn/encoding.h"

namespace spool::cli {

Objective::Objective(const Examples& examples, const ObjectiveOptions& options)
    : classes_(examples.classes), options_(options) {
  if (classifies()) return;
  const Tensor& y = examples.y;
  if (options.logarithm) {
    if (y.min().item<double>() == 0) shift_ = quantile_of(y.masked_select(y > 0), 0.05);
    ceiling_ = std::log(10 * (y.max().item<double>() + shift_));
  }
  const Tensor values = transformed(y);
  centre_ = values.median().item<double>();
  Tensor distances = abs(values - centre_);
  if (std::isfinite(options.delta)) distances = distances.clamp_max(delta_for(values));
  const auto spread = square(distances).mean().sqrt().item<double>();
  scale_ = spread > 0 ? spread : 1;
}

Tensor Objective::transformed(const Tensor& y) const {
  return options_.logarithm ? log(y + shift_) : y;
}

Tensor Objective::unscaled(const Tensor& scores) const {
  return (scores.squeeze(1) * scale_ + centre_).clamp_max(ceiling_);
}

Tensor Objective::targets(const Tensor& y) const {
  return classifies() ? y : (transformed(y) - centre_) / scale_;
}

Tensor Objective::losses(const Tensor& scores, const Tensor& targets) const {
  if (classifies()) return cross_entropy(scores, targets, {.reduction = Reduction::none});
  if (std::isinf(options_.delta)) return square(scores.squeeze(1) - targets) / 2;
  return huber_loss(scores.squeeze(1), targets, Reduction::none, options_.delta / scale_);
}

double Objective::mean_loss(const Tensor& scores, const Tensor& targets) const {
  const double delta = options_.delta / scale_;
  return losses(scores, targets).clamp_max(10 * delta * std::max(delta, 1.0)).mean().item<double>();
}

Tensor Objective::constant_scores(const Tensor& targets) const {
  if (!classifies()) return zeros({1}, {.dtype = float64});
  const Tensor logits = log(bincount(targets, {}, classes_).to(float64) + 0.5);
  return logits - logits.mean();
}

Tensor Objective::predictions(const Tensor& scores) const {
  if (classifies()) return softmax(scores, 1);
  if (!options_.logarithm) return unscaled(scores);
  return relu(options_.smearing * exp(unscaled(scores)) - shift_);
}

Tensor Objective::residuals(const Tensor& scores, const Tensor& y) const {
  return transformed(y) - unscaled(scores);
}

double Objective::smearing_for(const Tensor& scores, const Tensor& y) const {
  const Tensor fitted = unscaled(scores);
  const Tensor clipped = residuals(scores, y).clamp(-options_.delta, options_.delta);
  return (exp(fitted + clipped).sum() / exp(fitted).sum()).item<double>();
}

Tensor Objective::state() const {
  return tensor(std::vector<double>{static_cast<double>(classes_), options_.logarithm ? 1.0 : 0.0,
                                    options_.smearing, shift_, centre_, scale_, ceiling_});
}

Objective::Objective(const Tensor& state)
    : classes_(state[0].item<int64_t>()),
      options_{.logarithm = state[1].item<bool>(), .smearing = state[2].item<double>()},
      shift_(state[3].item<double>()),
      centre_(state[4].item<double>()),
      scale_(state[5].item<double>()),
      ceiling_(state[6].item<double>()) {}

double delta_for(const Tensor& residuals) {
  const double delta = 2 * quantile_of(abs(residuals - residuals.median()), 0.9);
  return delta > 0 ? delta : INFINITY;
}

}  // namespace spool::cli

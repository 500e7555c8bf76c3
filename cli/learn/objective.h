#pragma once

// How a model's scores are compared with the target, and turned into predictions.

#include <spool/spool.h>

#include <cmath>

#include "cli/learn/examples.h"

namespace spool::cli {

/// These apply to amounts.
struct ObjectiveOptions {
  /// Fits the logarithm of a target that is never negative.
  bool logarithm = false;
  /// The residual at which Huber's loss turns from a square to a line, in the unit of the target or
  /// of its logarithm.
  double delta = INFINITY;
  /// The factor that turns the exponential of a mean logarithm into a mean.
  double smearing = 1;
};

/// Cross entropy for classes. For amounts, Huber's loss of a target that is centred and scaled.
class Objective {
 public:
  Objective() = default;
  Objective(const Examples& examples, const ObjectiveOptions& options);

  bool classifies() const { return classes_ > 0; }
  /// How many scores a row has.
  int64_t outputs() const { return classifies() ? classes_ : 1; }

  /// What the scores should match.
  Tensor targets(const Tensor& y) const;
  /// The loss of each row.
  Tensor losses(const Tensor& scores, const Tensor& targets) const;
  /// Their mean, to compare fits by. Under Huber's loss a gross outlier counts as a moderate one,
  /// or its constant share would hide the differences.
  double mean_loss(const Tensor& scores, const Tensor& targets) const;
  /// The scores of a model that sees no features.
  Tensor constant_scores(const Tensor& targets) const;
  /// A probability for each class, or a vector of amounts.
  Tensor predictions(const Tensor& scores) const;

  /// The errors of scores for amounts, in the unit of `delta`.
  Tensor residuals(const Tensor& scores, const Tensor& y) const;
  /// The `smearing` with which these scores' predictions have the right sum.
  double smearing_for(const Tensor& scores, const Tensor& y) const;

  Tensor state() const;
  explicit Objective(const Tensor& state);

 private:
  Tensor transformed(const Tensor& y) const;
  Tensor unscaled(const Tensor& scores) const;

  int64_t classes_ = 0;
  ObjectiveOptions options_;
  /// Is added under the logarithm, where the target has zeros.
  double shift_ = 0;
  double centre_ = 0;
  double scale_ = 1;
  /// Bounds a logarithm, whose exponential would make one odd row's prediction absurd.
  double ceiling_ = INFINITY;
};

/// A `delta` that 3.3 deviations of normal residuals stay within, and that outliers do not move.
double delta_for(const Tensor& residuals);

}  // namespace spool::cli

#pragma once

// Penalised linear and logistic regression.

#include <spool/spool.h>

#include "cli/learn/encoding.h"
#include "cli/learn/objective.h"

namespace spool::cli {

/// What is added to the summed loss. The best strength hardly depends on the number of rows.
struct Penalty {
  /// The lasso, and otherwise ridge.
  bool lasso = false;
  /// For ridge, the factor of half of each squared weight. For the lasso, that of each weight's
  /// magnitude times the norm of its column, up to that of a standardised one.
  double strength = 1;
  /// Multiplies the strength for the levels of categories.
  double level_factor = 1;
};

/// The weights for one set of rows. Each solution is the starting point of the next.
class LinearSolver {
 public:
  LinearSolver(Features features, Tensor targets, const Objective& objective);

  /// A strength at which the weights are zero, or nearly.
  double strongest(const Penalty& penalty) const;
  /// Solves until what is left to gain is about `precision` times the loss.
  Tensor solve(const Penalty& penalty, double precision);

 private:
  /// A column of one value for the levels, one for the numbers and one for the intercept.
  Tensor by_kind(double levels, double numbers, double intercept) const;

  Features features_;
  Tensor targets_;
  Objective objective_;
  Tensor squares_;
  Tensor weights_;
};

/// The weights, solved to convergence.
Tensor fit_linear(const Features& features, const Tensor& targets, const Objective& objective,
                  const Penalty& penalty);

}  // namespace spool::cli

#pragma once

// Cross-validation of one recipe, which also finds its penalty's strength and its network's steps.

#include <spool/spool.h>

#include <vector>

#include "cli/learn/examples.h"
#include "cli/learn/predictor.h"

namespace spool::cli {

/// A recipe, and how it did on the validation rows of each fold in turn.
struct Trial {
  Recipe recipe;
  Objective objective = {};
  /// The linear model of each fold.
  std::vector<Tensor> weights = {};
  Tensor scores = {};
  /// For each row: the cross entropy, or the prediction less the amount.
  Tensor errors = {};
  /// For each row, under the recipe's own objective.
  Tensor losses = {};
};

class Validation {
 public:
  /// Uses as many of five folds as it takes to validate on 5,000 rows.
  explicit Validation(Examples examples);

  bool has_folds() const { return !folds_.empty(); }
  const Examples& examples() const { return examples_; }
  /// The validation rows of each fold in turn.
  Tensor rows() const;
  /// Their targets.
  Tensor y() const { return examples_.y.index_select(0, rows()); }

  /// The recipe's linear model, at the best strength of its penalty.
  Trial linear(const Recipe& recipe) const;
  /// That model with a network on top, at the best number of steps.
  Trial with_network(const Trial& linear) const;

 private:
  Trial trial(Recipe recipe, std::vector<Tensor> weights, const Tensor& scores) const;

  Examples examples_;
  std::vector<Fold> folds_;
};

}  // namespace spool::cli

#include "cli/learn/validation.h"

#include <algorithm>
#include <cmath>
#include <deque>

namespace spool::cli {
namespace {

constexpr int64_t enough_validation_rows = 5000;

constexpr int64_t max_network_steps = 3000;

}  // namespace

Validation::Validation(Examples examples) : examples_(std::move(examples)) {
  const int64_t count = std::min<int64_t>(1 + 5 * enough_validation_rows / examples_.size(), 5);
  folds_ = make_folds(examples_.strata(), count);
}

Tensor Validation::rows() const {
  std::vector<Tensor> rows;
  for (const Fold& fold : folds_) rows.push_back(fold.validation);
  return cat(rows);
}

Trial Validation::trial(Recipe recipe, std::vector<Tensor> weights, const Tensor& scores) const {
  const Tensor truth = y();
  if (recipe.objective.logarithm) {
    recipe.objective.smearing = Objective(examples_, recipe.objective).smearing_for(scores, truth);
  }
  const Objective objective(examples_, recipe.objective);
  const Tensor losses = objective.losses(scores, objective.targets(truth));
  const Tensor errors = objective.classifies() ? losses : objective.predictions(scores) - truth;
  return {recipe, objective, std::move(weights), scores, errors, losses};
}

Trial Validation::linear(const Recipe& recipe) const {
  const Objective objective(examples_, recipe.objective);
  const Tensor targets = objective.targets(examples_.y);
  const Tensor truth = targets.index_select(0, rows());
  const Features features = Encoding(examples_, recipe.encoding)(examples_.x);
  std::vector<LinearSolver> solvers;
  std::vector<Features> unseen;
  for (const Fold& fold : folds_) {
    solvers.emplace_back(features.take(fold.training), targets.index_select(0, fold.training),
                         objective);
    unseen.push_back(features.take(fold.validation));
  }

  Trial best{.recipe = recipe};
  std::vector<double> losses;
  Penalty penalty = recipe.penalty;
  penalty.strength = solvers[0].strongest(penalty);
  // Classes that can be separated would gain a little for ever.
  const double weakest = objective.classifies() ? 1e-3 : 1e-8;
  for (int futile = 0; futile < 2 && penalty.strength > weakest;) {
    std::vector<Tensor> weights;
    std::vector<Tensor> parts;
    for (std::size_t i = 0; i < folds_.size(); ++i) {
      weights.push_back(solvers[i].solve(penalty, 1e-9));
      parts.push_back(unseen[i].times(weights.back()));
    }
    const Tensor scores = cat(parts);
    const double loss = objective.mean_loss(scores, truth);
    const double lowest = losses.empty() ? INFINITY : std::ranges::min(losses);
    if (losses.empty() || loss < lowest) {
      best.recipe.penalty = penalty;
      best.weights = weights;
      best.scores = scores;
    }
    // The loss is also level at the start, until the first weight leaves zero.
    const auto is_near = [&](double other) { return std::abs(loss - other) <= 2e-5 * loss; };
    const bool is_level = !losses.empty() && is_near(losses.back()) && !is_near(losses.front());
    futile = is_level || loss > 1.02 * lowest ? futile + 1 : 0;
    losses.push_back(loss);
    penalty.strength /= penalty.lasso ? 2 : 3;
  }
  return trial(best.recipe, best.weights, best.scores);
}

Trial Validation::with_network(const Trial& linear) const {
  const Objective& objective = linear.objective;
  const Tensor targets = objective.targets(examples_.y);
  const Tensor truth = targets.index_select(0, rows());
  const Features linear_features = Encoding(examples_, linear.recipe.encoding)(examples_.x);
  const Features features =
      Encoding(examples_, linear.recipe.network_encoding())(examples_.x).to(float32);
  std::deque<NetworkTrainer> trainers;
  std::vector<Features> unseen;
  for (std::size_t i = 0; i < folds_.size(); ++i) {
    const Tensor& training = folds_[i].training;
    const Tensor scores = linear_features.times(linear.weights[i]).index_select(0, training);
    trainers.emplace_back(features.take(training), scores, targets.index_select(0, training),
                          objective);
    unseen.push_back(features.take(folds_[i].validation));
  }

  Recipe recipe = linear.recipe;
  Tensor best_scores = linear.scores;
  double lowest = objective.mean_loss(best_scores, truth);
  // A network can take some hundred steps to find an interaction at all.
  for (int64_t steps = 25; steps <= std::min(max_network_steps, 400 + 2 * recipe.network_steps);
       steps += std::max<int64_t>(25, steps / 5)) {
    std::vector<Tensor> corrections;
    for (std::size_t i = 0; i < folds_.size(); ++i) {
      trainers[i].train_until(steps);
      corrections.push_back(trainers[i].average()(unseen[i]));
    }
    const Tensor scores = linear.scores + cat(corrections);
    if (const double loss = objective.mean_loss(scores, truth); loss < 0.998 * lowest) {
      lowest = loss;
      best_scores = scores;
      recipe.network_steps = steps;
    }
  }
  return trial(recipe, linear.weights, best_scores);
}

}  // namespace spool::cli

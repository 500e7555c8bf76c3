#include "cli/learn/search.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "cli/learn/validation.h"

namespace spool::cli {
namespace {

/// More rows would change no choice, and the final fit has them all.
constexpr int64_t max_search_rows = 40'000;
/// With fewer, validation cannot tell a network's gain from luck.
constexpr int64_t min_nonlinear_rows = 50;
/// Curves make the matrix 13 times as large. In a larger table, a network has the rows to find
/// them.
constexpr int64_t max_curved_columns = 50;
constexpr int64_t max_curved_cells = 100'000;

double mean_of(const Tensor& values) { return values.mean().item<double>(); }
double rms(const Tensor& values) { return std::sqrt(mean_of(square(values))); }

/// Whether the mean of `losses` is below that of `others` by a standard error of the difference.
bool is_clearly_lower(const Tensor& losses, const Tensor& others) {
  const Tensor gains = others - losses;
  return mean_of(gains) * std::sqrt(gains.numel()) > gains.std().item<double>();
}

class Search {
 public:
  Search(Validation validation, std::function<void(std::string_view)> announce)
      : validation_(std::move(validation)), announce_(std::move(announce)) {}

  Recipe run() {
    best_ = attempt("ridge", {});
    try_huber();
    try_lasso();
    try_encoding("tamed outliers", [](auto& options) { options.tails = Tails::raw_and_tamed; });
    try_logarithm();
    try_encoding("integers as categories", [](auto& options) { options.rows_per_integer = 5; });
    try_encoding("more integers as categories",
                 [](auto& options) { options.rows_per_integer = 2; });
    try_fewer_seasons();
    try_level_factors();
    try_curves_and_network();
    return best_.recipe;
  }

 private:
  const Examples& examples() const { return validation_.examples(); }
  Features features(const EncodingOptions& options) const {
    return Encoding(examples(), options)(examples().x.narrow(0, 0, 1));
  }

  Trial attempt(std::string_view what, const Recipe& recipe) const {
    announce_(what);
    return validation_.linear(recipe);
  }

  bool keep_if_lower(const Trial& trial) {
    const bool is_lower = mean_of(trial.losses) < mean_of(best_.losses);
    if (is_lower) best_ = trial;
    return is_lower;
  }

  void try_lasso() {
    Recipe recipe = best_.recipe;
    recipe.penalty.lasso = true;
    keep_if_lower(attempt("the lasso", recipe));
  }

  bool changes_features(const Recipe& recipe) const {
    return features(recipe.encoding).width() != features(best_.recipe.encoding).width();
  }

  void try_encoding(std::string_view what, void (*change)(EncodingOptions&)) {
    Recipe recipe = best_.recipe;
    change(recipe.encoding);
    if (!changes_features(recipe)) return;
    const Trial trial = attempt(what, recipe);
    if (is_clearly_lower(trial.losses, best_.losses)) best_ = trial;
  }

  /// A cycle that is not there costs little between the known dates, but it blurs the trend, and so
  /// costs much beyond them. It stays only if it clearly helps.
  void try_fewer_seasons() {
    for (const Seasons seasons : {Seasons::smooth, Seasons::none}) {
      Recipe recipe = best_.recipe;
      recipe.encoding.seasons = seasons;
      if (!changes_features(recipe)) {
        best_.recipe = recipe;
        continue;
      }
      const Trial trial = attempt("fewer seasons", recipe);
      if (is_clearly_lower(best_.losses, trial.losses)) return;
      best_ = trial;
    }
  }

  void try_level_factors() {
    const Features kinds = features(best_.recipe.encoding);
    if (kinds.levels.size(1) == 0 || kinds.numbers.size(1) == 1) return;
    Recipe recipe = best_.recipe;
    const double step = recipe.penalty.lasso ? 3 : 10;
    for (const double factor : {step, 1 / step}) {
      recipe.penalty.level_factor = factor;
      if (keep_if_lower(attempt("another penalty for categories", recipe))) break;
    }
  }

  /// Huber's loss, where the residuals have heavy tails. Outliers spoil the residuals that `delta`
  /// is taken from, so it is narrowed in rounds.
  void try_huber() {
    if (examples().classes > 0) return;
    const Tensor y = validation_.y();
    // Where many rows are zero, as insurance claims are, the tail is what there is to predict.
    if (quantile_of(y, 0.25) == y.min().item<double>()) return;
    const double plain_error = rms(best_.errors);
    for (int round = 0; round < 3; ++round) {
      const Tensor residuals = best_.objective.residuals(best_.scores, y);
      const double around_median =
          delta_for(best_.objective.residuals(zeros_like(best_.scores), y));
      Recipe recipe = best_.recipe;
      const double delta = std::min(delta_for(residuals), around_median);
      // The root mean square of normal residuals is 0.3 times their delta.
      const bool has_tails = rms(residuals) > 0.36 * delta;
      if (!has_tails || std::isinf(around_median) || delta > recipe.objective.delta / 2) return;
      recipe.objective.delta = delta;
      const Trial trial = attempt("Huber's loss", recipe);
      // The outliers dominate the squared error, which can therefore only veto.
      const bool is_closer = mean_of(abs(trial.errors)) < mean_of(abs(best_.errors));
      if (!is_closer || rms(trial.errors) > 1.02 * plain_error) return;
      best_ = trial;
    }
  }

  void try_logarithm() {
    const Tensor& y = examples().y;
    if (examples().classes > 0 || y.min().item<double>() < 0) return;
    const Tensor deviations = y - y.mean();
    if (mean_of(pow(deviations / rms(deviations), 3)) < 0.5) return;

    const Trial plain = best_;
    Recipe recipe = best_.recipe;
    recipe.objective = {.logarithm = true};
    // The exponential of an outlying feature would be a wild prediction.
    recipe.encoding.tails = Tails::tamed;
    best_ = attempt("the target's logarithm", recipe);
    try_huber();
    const bool is_better = rms(best_.errors) < rms(plain.errors) &&
                           mean_of(abs(best_.errors)) < mean_of(abs(plain.errors));
    if (!is_better) best_ = plain;
  }

  /// A network may do better on top of straight lines, although curves do better alone.
  void try_curves_and_network() {
    const bool is_solved = mean_of(best_.losses) < (examples().classes > 0 ? 1e-3 : 1e-12);
    if (examples().size() < min_nonlinear_rows || is_solved) return;
    const Trial straight = best_;
    if (examples().x.size(1) <= max_curved_columns && examples().x.numel() <= max_curved_cells) {
      try_encoding("curves", [](auto& options) { options.curves = true; });
    }
    try_network();
    if (!best_.recipe.encoding.curves) return;
    const Trial curved = std::exchange(best_, straight);
    try_network();
    keep_if_lower(curved);
  }

  void try_network() {
    announce_("a network");
    const Trial trial = validation_.with_network(best_);
    const bool harms_amounts =
        examples().classes == 0 && rms(trial.errors) > 1.02 * rms(best_.errors);
    if (is_clearly_lower(trial.losses, best_.losses) && !harms_amounts) best_ = trial;
  }

  Validation validation_;
  std::function<void(std::string_view)> announce_;
  Trial best_;
};

}  // namespace

Recipe choose_recipe(const Examples& examples,
                     const std::function<void(std::string_view)>& announce) {
  Validation validation(examples.sample(max_search_rows));
  if (!validation.has_folds()) return {.encoding = {.seasons = Seasons::none}};
  return Search(std::move(validation), announce).run();
}

bool behave_as_labels(const Examples& amounts) {
  const Validation regression(amounts.sample(3000));
  const Trial line = regression.linear({});
  // A formula of the features is an amount, however few values it takes.
  if (rms(line.errors) < 0.01) return false;

  const UniqueResult labels = unique_all(regression.y());
  Examples classes = regression.examples().take(regression.rows());
  classes.y = labels.inverse_indices;
  classes.classes = labels.values.size(0);
  // No line explains much of many labels in an arbitrary order.
  const bool are_many = classes.classes > 30;
  if (are_many && rms(line.errors) < 0.7 * regression.y().std().item<double>()) return false;

  const Tensor shares = labels.counts.to(float64) / classes.size();
  const double entropy = -(shares * log(shares)).sum().item<double>();
  const auto gain_of = [&](const Trial& trial) { return entropy - mean_of(trial.losses); };
  const double ordered =
      gain_of(Validation({line.scores, {Role::number}, classes.y, classes.classes}).linear({}));
  const Validation classification(classes);
  const Trial logistic = classification.linear({});
  const double unordered = gain_of(logistic);
  // Amounts whose spread varies also gain a little as classes, and the more values, the more.
  const double least_share = are_many ? 0.4 : classes.classes > 4 ? 0.15 : 0;
  if (unordered > std::max(1.3 * ordered + 0.03, least_share * entropy)) return true;

  const bool may_be_curved = classes.classes <= 10 && unordered < 0.5 * entropy;
  return gain_of(may_be_curved ? classification.with_network(logistic) : logistic) > 0.75 * entropy;
}

std::string describe(const Recipe& recipe, bool classifies) {
  std::string text =
      fmt::format("{} regression with a {} penalty of {:.3g}", classifies ? "logistic" : "linear",
                  recipe.penalty.lasso ? "lasso" : "ridge", recipe.penalty.strength);
  if (recipe.objective.logarithm) text += ", on the target's logarithm";
  if (std::isfinite(recipe.objective.delta)) text += ", by Huber's loss";
  if (recipe.encoding.tails != Tails::raw) text += ", with tamed tails";
  if (recipe.encoding.rows_per_integer > 0) text += ", with integers as categories";
  if (recipe.encoding.seasons != Seasons::none) text += ", with the seasons";
  if (recipe.encoding.curves) text += ", with curves";
  if (recipe.network_steps == 0) return text + ", and no network";
  return text + fmt::format(", and a network on top, stopped at step {}", recipe.network_steps);
}

}  // namespace spool::cli

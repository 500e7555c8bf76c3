#pragma once

// Learning-rate schedules. Each sets an optimiser's rates when it is made and at each `step`.

#include <spool/nn/optim/optim.h>

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace spool::detail {
class Schedule;
struct Curve;
}  // namespace spool::detail

namespace spool::optim {

/// Multiplies each group's initial rate by a factor that depends on the steps taken. The factors of
/// several schedules multiply. A copy is another handle to the same schedule.
class LRScheduler {
 public:
  using Rule = std::function<double(double initial_lr, int64_t step)>;
  LRScheduler(Optimizer& optimizer, Rule rule);

  /// Advances by one step or epoch. Call it after the optimiser's `step`.
  void step();
  /// The rate of each of the optimiser's groups.
  std::vector<double> get_last_lr() const;
  /// The initial rates and the count of steps.
  TensorMap state_dict() const;
  /// Resumes from `state`, and sets the optimiser's rates. If it throws, nothing has changed.
  void load_state_dict(const TensorMap& state);

 protected:
  LRScheduler(const detail::Curve& curve, Optimizer& optimizer);
  static detail::OptimizerCore& core_of(const Optimizer& optimizer) { return optimizer.core(); }
  detail::Schedule& schedule() const;

 private:
  friend struct SequentialLR;

  detail::CheckedPointer<std::shared_ptr<detail::Schedule>> schedule_;
};

/// One number for all groups, or a list with one for each.
class PerGroup {
 public:
  PerGroup(double for_all) : values_{for_all} {}
  PerGroup(std::initializer_list<double> values) : values_(values) {}
  PerGroup(std::vector<double> values) : values_(std::move(values)) {}

  const std::vector<double>& values() const { return values_; }

 private:
  std::vector<double> values_;
};

/// The initial rate times `factor(step)`.
struct LambdaLR : LRScheduler {
  LambdaLR(Optimizer& optimizer, std::function<double(int64_t step)> factor);
};

/// Multiplies the rate by `gamma` every `step_size` steps.
struct StepLR : LRScheduler {
  StepLR(Optimizer& optimizer, int64_t step_size, double gamma = 0.1);
};

/// Multiplies the rate by `gamma` at each of the steps in `milestones`.
struct MultiStepLR : LRScheduler {
  MultiStepLR(Optimizer& optimizer, std::vector<int64_t> milestones, double gamma = 0.1);
};

/// Multiplies the rate by `gamma` at every step.
struct ExponentialLR : LRScheduler {
  ExponentialLR(Optimizer& optimizer, double gamma);
};

struct LinearLROptions {
  double start_factor = 1.0 / 3;
  double end_factor = 1;
  int64_t total_iters = 5;
};
/// A warm-up: the rate's factor moves in a straight line, and then stays.
struct LinearLR : LRScheduler {
  explicit LinearLR(Optimizer& optimizer, const LinearLROptions& options = {});
};

/// Half a cosine wave from the initial rate down to `eta_min`, which it reaches at step `t_max`.
/// The first `warmup_steps` of those steps instead rise evenly toward the initial rate.
struct CosineAnnealingLR : LRScheduler {
  CosineAnnealingLR(Optimizer& optimizer, int64_t t_max, double eta_min = 0,
                    int64_t warmup_steps = 0);
};

/// Half cosine waves from the initial rate toward `eta_min`. The first takes `t_0` steps, and each
/// later one `t_mult` times as many as the one before.
struct CosineAnnealingWarmRestarts : LRScheduler {
  CosineAnnealingWarmRestarts(Optimizer& optimizer, int64_t t_0, int64_t t_mult = 1,
                              double eta_min = 0);
  using LRScheduler::step;
  /// Moves to `epoch`, which may have a fraction.
  void step(double epoch);
};

enum class AnnealStrategy : uint8_t { cos, linear };

struct OneCycleLROptions {
  /// The length of the cycle: either this, or the next two.
  std::optional<int64_t> total_steps = {};
  std::optional<int64_t> epochs = {};
  std::optional<int64_t> steps_per_epoch = {};
  /// The share of the cycle in which the rate rises.
  double pct_start = 0.3;
  AnnealStrategy anneal_strategy = AnnealStrategy::cos;
  /// Whether the momentum, or Adam's first beta, falls as the rate rises, and rises as it falls.
  bool cycle_momentum = true;
  PerGroup base_momentum = 0.85;
  PerGroup max_momentum = 0.95;
  /// The rate starts at `max_lr / div_factor`, and ends at that over `final_div_factor`.
  double div_factor = 25;
  double final_div_factor = 1e4;
  /// Whether the rate first falls back to its start, as fast as it rose.
  bool three_phase = false;
};
/// Raises the rate to `max_lr` and anneals it, whatever the optimiser's own rate is. Step it after
/// each batch.
struct OneCycleLR : LRScheduler {
  OneCycleLR(Optimizer& optimizer, const PerGroup& max_lr, const OneCycleLROptions& options);
  template <std::integral Count>
  OneCycleLR(Optimizer& optimizer, const PerGroup& max_lr, Count total_steps,
             OneCycleLROptions options = {})
      : OneCycleLR(optimizer, max_lr, (options.total_steps = total_steps, options)) {}
};

/// Follows each of `schedulers` in turn from its step 0, and changes to the next at each of the
/// steps in `milestones`. They are then stepped and saved only through this one.
struct SequentialLR : LRScheduler {
  SequentialLR(Optimizer& optimizer, const std::vector<LRScheduler>& schedulers,
               const std::vector<int64_t>& milestones);
  SequentialLR(Optimizer& optimizer, std::initializer_list<const LRScheduler*> schedulers,
               const std::vector<int64_t>& milestones);

 private:
  static detail::Curve curve_of(const Optimizer& optimizer,
                                const std::vector<LRScheduler>& schedulers,
                                const std::vector<int64_t>& milestones);
};

enum class PlateauMode : uint8_t { min, max };
enum class ThresholdMode : uint8_t { rel, abs };

struct ReduceLROnPlateauOptions {
  /// Whether a lower or a higher metric is better.
  PlateauMode mode = PlateauMode::min;
  double factor = 0.1;
  /// How many steps without improvement are allowed.
  int64_t patience = 10;
  /// By how much a metric must beat the best, as a share of it or as a difference.
  double threshold = 1e-4;
  ThresholdMode threshold_mode = ThresholdMode::rel;
  /// How many steps after a reduction are not counted.
  int64_t cooldown = 0;
  PerGroup min_lr = 0;
  /// A reduction of no more than this is not made.
  double eps = 1e-8;
};
/// Multiplies the rate by `factor` when a metric has stopped improving.
class ReduceLROnPlateau : public LRScheduler {
 public:
  explicit ReduceLROnPlateau(Optimizer& optimizer, const ReduceLROnPlateauOptions& options = {});

  /// Takes the latest metric, such as the validation loss.
  void step(double metric);
  void step(const Tensor& metric);

 private:
  ReduceLROnPlateauOptions options_;
};

}  // namespace spool::optim

#pragma once

// Learning-rate schedules. Each sets an optimiser's rates when it is made and at each `step`.

#include <spool/nn/optim.h>

#include <cstdint>
#include <functional>
#include <vector>

namespace spool::optim {

/// Makes each group's rate a function of its first rate and of the steps taken. The optimiser must
/// outlive it and stay where it is.
class LRScheduler {
 public:
  using Rule = std::function<double(double initial_lr, int64_t step)>;
  LRScheduler(Optimizer& optimizer, Rule rule);

  /// Moves on by one step or epoch. Call it after the optimiser's `step`.
  void step();
  /// The first rates and the count of steps.
  TensorMap state_dict() const;
  /// Goes on from `state`, and sets the optimiser's rates. If it throws, nothing has changed.
  void load_state_dict(const TensorMap& state);

 private:
  void move_to(std::vector<double> initial_rates, int64_t step);

  Optimizer* optimizer_;
  Rule rule_;
  std::vector<double> initial_rates_;
  int64_t step_ = 0;
};

/// The first rate times `factor(step)`.
struct LambdaLR : LRScheduler {
  LambdaLR(Optimizer& optimizer, std::function<double(int64_t step)> factor);
};

/// Multiplies the rate by `gamma` every `step_size` steps.
struct StepLR : LRScheduler {
  StepLR(Optimizer& optimizer, int64_t step_size, double gamma = 0.1);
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

/// Half a cosine wave from the first rate down to `eta_min`, which it reaches at step `t_max`. The
/// first `warmup_steps` of those steps instead rise evenly toward the first rate.
struct CosineAnnealingLR : LRScheduler {
  CosineAnnealingLR(Optimizer& optimizer, int64_t t_max, double eta_min = 0,
                    int64_t warmup_steps = 0);
};

}  // namespace spool::optim

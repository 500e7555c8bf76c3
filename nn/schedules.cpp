#include <spool/nn/schedules.h>
#include <spool/ops/creation.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

namespace spool::optim {

using detail::fail;

namespace {

constexpr int64_t state_version = 1;

double share(int64_t part, int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

LRScheduler::Rule in_steps(int64_t step_size, double gamma) {
  if (step_size < 1 || !(gamma >= 0)) {
    fail("StepLR: step_size is {} and gamma {}; they must be at least 1 and 0", step_size, gamma);
  }
  return [=](double lr, int64_t step) {
    const int64_t drops = step / step_size;
    return lr * std::pow(gamma, drops);
  };
}

LRScheduler::Rule in_a_line(const LinearLROptions& options) {
  if (options.total_iters < 1 || !(options.start_factor >= 0) || !(options.end_factor >= 0)) {
    fail("LinearLR: cannot go from a factor of {} to {} in {} steps", options.start_factor,
         options.end_factor, options.total_iters);
  }
  return [options](double lr, int64_t step) {
    const double done = share(std::min(step, options.total_iters), options.total_iters);
    return lr * std::lerp(options.start_factor, options.end_factor, done);
  };
}

LRScheduler::Rule in_a_wave(int64_t t_max, double eta_min, int64_t warmup_steps) {
  if (warmup_steps < 0 || t_max <= warmup_steps || !(eta_min >= 0)) {
    fail("CosineAnnealingLR: cannot reach a rate of {} at step {} after {} steps of warm-up",
         eta_min, t_max, warmup_steps);
  }
  return [=](double lr, int64_t step) {
    if (step < warmup_steps) return lr * share(step + 1, warmup_steps + 1);
    const double angle = std::numbers::pi * share(step - warmup_steps, t_max - warmup_steps);
    return std::lerp(eta_min, lr, (1 + std::cos(angle)) / 2);
  };
}

}  // namespace

LRScheduler::LRScheduler(Optimizer& optimizer, Rule rule)
    : optimizer_(&optimizer), rule_(std::move(rule)) {
  move_to({}, 0);
}

void LRScheduler::move_to(std::vector<double> initial_rates, int64_t step) {
  // A group that is new to the schedule starts from the rate that it has now.
  while (initial_rates.size() < optimizer_->num_groups()) {
    initial_rates.push_back(optimizer_->lr(initial_rates.size()));
  }
  std::vector<double> rates;
  for (const double initial : initial_rates) {
    const double rate = rates.emplace_back(rule_(initial, step));
    if (!(rate >= 0 && std::isfinite(rate))) {
      fail("LRScheduler: the rate at step {} is {}; it must be 0 or more, and finite", step, rate);
    }
  }
  for (size_t group = 0; group < rates.size(); ++group) optimizer_->set_lr(group, rates[group]);
  initial_rates_ = std::move(initial_rates);
  step_ = step;
}

void LRScheduler::step() { move_to(initial_rates_, step_ + 1); }

TensorMap LRScheduler::state_dict() const {
  const TensorOptions on_cpu = {.device = Device::cpu()};
  TensorMap state;
  state.insert("version", tensor(state_version, on_cpu));
  state.insert("last_epoch", tensor(step_, on_cpu));
  state.insert("base_lrs", tensor(initial_rates_, on_cpu));
  return state;
}

void LRScheduler::load_state_dict(const TensorMap& state) {
  if (const auto version = state.at("version").item<int64_t>(); version != state_version) {
    fail("load_state_dict: the schedule has version {}, but this spool reads version {}", version,
         state_version);
  }
  const auto step = state.at("last_epoch").item<int64_t>();
  const Tensor& rates = state.at("base_lrs");
  if (step < 0 || step == INT64_MAX || rates.shape() != Shape{optimizer_->num_groups()}) {
    fail(
        "load_state_dict: a schedule at step {} with rates of shape {} does not fit an optimiser "
        "of {} groups",
        step, rates.shape(), optimizer_->num_groups());
  }
  move_to(rates.to_vector<double>(), step);
}

LambdaLR::LambdaLR(Optimizer& optimizer, std::function<double(int64_t step)> factor)
    : LRScheduler(optimizer, [factor = std::move(factor)](double lr, int64_t step) {
        return lr * factor(step);
      }) {}

StepLR::StepLR(Optimizer& optimizer, int64_t step_size, double gamma)
    : LRScheduler(optimizer, in_steps(step_size, gamma)) {}

LinearLR::LinearLR(Optimizer& optimizer, const LinearLROptions& options)
    : LRScheduler(optimizer, in_a_line(options)) {}

CosineAnnealingLR::CosineAnnealingLR(Optimizer& optimizer, int64_t t_max, double eta_min,
                                     int64_t warmup_steps)
    : LRScheduler(optimizer, in_a_wave(t_max, eta_min, warmup_steps)) {}

}  // namespace spool::optim

// The curve of each kind of schedule. scheduling.h says how they combine into an optimiser's rates.

#include <spool/nn/optim/schedules.h>
#include <spool/nn/optim/scheduling.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

namespace spool::optim {

using namespace detail;

namespace {

bool is_rate(double value) { return value >= 0 && std::isfinite(value); }

/// From `start` at `done` = 0 to `end` at 1, along half a cosine wave.
double cosine_between(double start, double end, double done) {
  return std::lerp(end, start, (1 + std::cos(std::numbers::pi * done)) / 2);
}

double value_for(const char* op, const char* name, const PerGroup& given, size_t group) {
  const std::vector<double>& values = given.values();
  if (values.size() == 1) return values[0];
  if (group >= values.size()) {
    fail("{}: {} has {} values, and none for group {}; give one number for all groups", op, name,
         values.size(), group);
  }
  return values[group];
}

/// `given` must fit the groups, and be from 0 up to but not including `limit`.
void check_per_group(const char* op, const char* name, const PerGroup& given, size_t groups,
                     double limit = INFINITY) {
  if (given.values().size() != 1 && given.values().size() != groups) {
    fail("{}: {} has {} values for {} groups; give one for each, or one for all", op, name,
         given.values().size(), groups);
  }
  for (const double value : given.values()) {
    if (value >= 0 && value < limit) continue;
    fail("{}: {} is {}; it must be 0 or more, and less than {}", op, name, value, limit);
  }
}

Curve rule_curve(const char* name, LRScheduler::Rule rule) {
  if (!rule) fail("{}: the function is empty; give one that can be called", name);
  return {name, [rule = std::move(rule)](double base, size_t, double time) {
            return rule(base, static_cast<int64_t>(time));
          }};
}

Curve lambda_curve(std::function<double(int64_t)> factor) {
  if (!factor) return rule_curve("LambdaLR", {});
  return rule_curve("LambdaLR", [factor = std::move(factor)](double base, int64_t step) {
    return base * factor(step);
  });
}

/// A factor of `gamma` for each of the `drops(step)` so far.
template <class Drops>
Curve decay_curve(const char* name, double gamma, Drops drops) {
  if (!is_rate(gamma)) fail("{}: gamma is {}; it must be 0 or more, and finite", name, gamma);
  return rule_curve(name,
                    [=](double base, int64_t step) { return base * std::pow(gamma, drops(step)); });
}

Curve step_curve(int64_t step_size, double gamma) {
  if (step_size < 1) fail("StepLR: step_size is {}; it must be at least 1", step_size);
  return decay_curve("StepLR", gamma, [=](int64_t step) { return step / step_size; });
}

/// How many of the sorted `milestones` have been reached.
size_t count_reached(const std::vector<int64_t>& milestones, int64_t step) {
  return std::ranges::upper_bound(milestones, step) - milestones.begin();
}

Curve multi_step_curve(std::vector<int64_t> milestones, double gamma) {
  std::ranges::sort(milestones);
  if (!milestones.empty() && milestones[0] < 0) {
    fail("MultiStepLR: a milestone is {}; each must be 0 or more", milestones[0]);
  }
  return decay_curve("MultiStepLR", gamma,
                     [=](int64_t step) { return count_reached(milestones, step); });
}

Curve linear_curve(const LinearLROptions& options) {
  if (options.total_iters < 1 || !is_rate(options.start_factor) || !is_rate(options.end_factor)) {
    fail("LinearLR: cannot go from a factor of {} to {} in {} steps", options.start_factor,
         options.end_factor, options.total_iters);
  }
  return {"LinearLR", [options](double base, size_t, double time) {
            const double done = std::min(time / static_cast<double>(options.total_iters), 1.0);
            return base * std::lerp(options.start_factor, options.end_factor, done);
          }};
}

Curve cosine_curve(int64_t t_max, double eta_min, int64_t warmup_steps) {
  if (warmup_steps < 0 || t_max <= warmup_steps || !is_rate(eta_min)) {
    fail("CosineAnnealingLR: cannot reach a rate of {} at step {} after {} steps of warm-up",
         eta_min, t_max, warmup_steps);
  }
  const auto warmup = static_cast<double>(warmup_steps);
  const auto end = static_cast<double>(t_max);
  const auto rate = [=](double base, size_t, double time) {
    if (time < warmup) return base * ((time + 1) / (warmup + 1));
    return cosine_between(base, eta_min, (time - warmup) / (end - warmup));
  };
  return {"CosineAnnealingLR", rate, end};
}

Curve restarts_curve(int64_t t_0, int64_t t_mult, double eta_min) {
  constexpr const char* name = "CosineAnnealingWarmRestarts";
  if (t_0 < 1 || t_mult < 1 || !is_rate(eta_min)) {
    fail("{}: t_0 is {}, t_mult {} and eta_min {}; they must be at least 1, 1 and 0", name, t_0,
         t_mult, eta_min);
  }
  return {name, [=](double base, size_t, double time) {
            auto period = static_cast<double>(t_0);
            if (t_mult == 1) time = std::fmod(time, period);
            for (; time >= period; period *= static_cast<double>(t_mult)) time -= period;
            return cosine_between(base, eta_min, time / period);
          }};
}

double cycle_length(const OneCycleLROptions& options) {
  const auto count = [](std::optional<int64_t> given) {
    return static_cast<double>(std::max<int64_t>(given.value_or(0), 0));
  };
  const double steps = options.total_steps ? count(options.total_steps)
                                           : count(options.epochs) * count(options.steps_per_epoch);
  if (steps < 1) {
    fail(
        "OneCycleLR: total_steps is {}, epochs {} and steps_per_epoch {}; give the first or both "
        "others, of at least 1",
        options.total_steps.value_or(0), options.epochs.value_or(0),
        options.steps_per_epoch.value_or(0));
  }
  return steps;
}

/// The value at `time` of what goes from `start` to `turn`, perhaps back to `start`, and to `end`.
double in_cycle(const OneCycleLROptions& options, double time, double start, double turn,
                double end) {
  const double steps = cycle_length(options);
  if (time > steps) {
    fail("OneCycleLR: step {} is past the {} steps of the cycle; raise total_steps", time, steps);
  }
  const auto between = [&](double from, double to, double first, double last) {
    const double done = last == first ? 1 : (time - first) / (last - first);
    if (options.anneal_strategy == AnnealStrategy::cos) return cosine_between(from, to, done);
    // The step after the last batch lies past the end, where a straight line may fall below 0.
    return std::lerp(from, to, std::min(done, 1.0));
  };
  const double peak = options.pct_start * steps - 1;
  if (time <= peak) return between(start, turn, 0, peak);
  if (!options.three_phase) return between(turn, end, peak, steps - 1);
  if (time <= 2 * peak) return between(turn, start, peak, 2 * peak);
  return between(start, end, 2 * peak, steps - 1);
}

Curve one_cycle_curve(OptimizerCore& optimizer, const PerGroup& max_lr,
                      const OneCycleLROptions& options) {
  constexpr const char* name = "OneCycleLR";
  const size_t groups = optimizer.groups.size();
  check_per_group(name, "max_lr", max_lr, groups);
  if (!(options.pct_start >= 0 && options.pct_start <= 1) || !(options.div_factor > 0) ||
      !(options.final_div_factor > 0)) {
    fail(
        "{}: pct_start is {}, div_factor {} and final_div_factor {}; the first must be from 0 to "
        "1, and the others positive",
        name, options.pct_start, options.div_factor, options.final_div_factor);
  }
  const auto rate = [=](double, size_t group, double time) {
    const double peak = value_for(name, "max_lr", max_lr, group);
    const double start = peak / options.div_factor;
    return in_cycle(options, time, start, peak, start / options.final_div_factor);
  };
  const double end = cycle_length(options) - 1;
  if (!options.cycle_momentum) return {name, rate, end};

  if (optimizer.momentum(0) == nullptr) {
    fail("{}: {} has no momentum to cycle; set cycle_momentum to false", name, optimizer.name());
  }
  check_per_group(name, "base_momentum", options.base_momentum, groups, 1);
  check_per_group(name, "max_momentum", options.max_momentum, groups, 1);
  const auto momentum = [=](size_t group, double time) {
    const double low = value_for(name, "base_momentum", options.base_momentum, group);
    const double high = value_for(name, "max_momentum", options.max_momentum, group);
    return in_cycle(options, time, high, low, high);
  };
  return {name, rate, end, momentum};
}

std::vector<LRScheduler> pointed_to(std::initializer_list<const LRScheduler*> pointers) {
  std::vector<LRScheduler> schedulers;
  for (const LRScheduler* pointer : pointers) {
    if (pointer == nullptr) fail("SequentialLR: schedule {} is a null pointer", schedulers.size());
    schedulers.push_back(*pointer);
  }
  return schedulers;
}

/// It is flat, since each reduction lowers its base.
Curve plateau_curve(const OptimizerCore& optimizer, const ReduceLROnPlateauOptions& options) {
  constexpr const char* name = "ReduceLROnPlateau";
  if (!(options.factor >= 0 && options.factor < 1)) {
    fail("{}: factor is {}; it must be 0 or more, and less than 1", name, options.factor);
  }
  if (options.patience < 0 || options.cooldown < 0 || !is_rate(options.threshold) ||
      !is_rate(options.eps)) {
    fail("{}: patience is {}, threshold {}, cooldown {} and eps {}; each must be 0 or more", name,
         options.patience, options.threshold, options.cooldown, options.eps);
  }
  check_per_group(name, "min_lr", options.min_lr, optimizer.groups.size());
  return {name, [min_lr = options.min_lr](double base, size_t group, double) {
            value_for(name, "min_lr", min_lr, group);  // refuses a later group that has none
            return base;
          }};
}

bool improves(const ReduceLROnPlateauOptions& options, double metric, double best) {
  const double sign = options.mode == PlateauMode::min ? -1 : 1;
  const double target = options.threshold_mode == ThresholdMode::rel
                            ? best * (1 + sign * options.threshold)
                            : best + sign * options.threshold;
  return sign * metric > sign * target;
}

}  // namespace

LRScheduler::LRScheduler(const Curve& curve, Optimizer& optimizer)
    : schedule_("LRScheduler", std::make_shared<Schedule>(optimizer.core(), curve)) {}

LRScheduler::LRScheduler(Optimizer& optimizer, Rule rule)
    : LRScheduler(rule_curve("LRScheduler", std::move(rule)), optimizer) {}

Schedule& LRScheduler::schedule() const { return *schedule_; }

void LRScheduler::step() {
  Schedule& own = schedule();
  if (own.plateau) fail("step: ReduceLROnPlateau needs a metric; call its step(metric)");
  own.move_to(own.time() + 1);
}

std::vector<double> LRScheduler::get_last_lr() const {
  OptimizerCore& optimizer = schedule().optimizer("get_last_lr");
  std::vector<double> rates;
  while (rates.size() < optimizer.groups.size()) rates.push_back(optimizer.lr(rates.size()));
  return rates;
}

TensorMap LRScheduler::state_dict() const { return schedule().state_dict(); }

void LRScheduler::load_state_dict(const TensorMap& state) { schedule().load_state_dict(state); }

LambdaLR::LambdaLR(Optimizer& optimizer, std::function<double(int64_t step)> factor)
    : LRScheduler(lambda_curve(std::move(factor)), optimizer) {}

StepLR::StepLR(Optimizer& optimizer, int64_t step_size, double gamma)
    : LRScheduler(step_curve(step_size, gamma), optimizer) {}

MultiStepLR::MultiStepLR(Optimizer& optimizer, std::vector<int64_t> milestones, double gamma)
    : LRScheduler(multi_step_curve(std::move(milestones), gamma), optimizer) {}

ExponentialLR::ExponentialLR(Optimizer& optimizer, double gamma)
    : LRScheduler(decay_curve("ExponentialLR", gamma, std::identity()), optimizer) {}

LinearLR::LinearLR(Optimizer& optimizer, const LinearLROptions& options)
    : LRScheduler(linear_curve(options), optimizer) {}

CosineAnnealingLR::CosineAnnealingLR(Optimizer& optimizer, int64_t t_max, double eta_min,
                                     int64_t warmup_steps)
    : LRScheduler(cosine_curve(t_max, eta_min, warmup_steps), optimizer) {}

CosineAnnealingWarmRestarts::CosineAnnealingWarmRestarts(Optimizer& optimizer, int64_t t_0,
                                                         int64_t t_mult, double eta_min)
    : LRScheduler(restarts_curve(t_0, t_mult, eta_min), optimizer) {}

void CosineAnnealingWarmRestarts::step(double epoch) {
  if (!(epoch >= 0 && epoch < 0x1p53)) fail("step: epoch is {}; give one from 0 to 2^53", epoch);
  schedule().move_to(epoch);
}

OneCycleLR::OneCycleLR(Optimizer& optimizer, const PerGroup& max_lr,
                       const OneCycleLROptions& options)
    : LRScheduler(one_cycle_curve(core_of(optimizer), max_lr, options), optimizer) {}

Curve SequentialLR::curve_of(const Optimizer& optimizer, const std::vector<LRScheduler>& schedulers,
                             const std::vector<int64_t>& milestones) {
  constexpr const char* name = "SequentialLR";
  if (schedulers.size() != milestones.size() + 1) {
    fail("{}: there are {} schedules and {} milestones; give one milestone between each two", name,
         schedulers.size(), milestones.size());
  }
  std::vector<int64_t> starts{0};
  for (const int64_t milestone : milestones) {
    if (milestone < starts.back()) {
      fail("{}: milestone {} follows step {}; give them in rising order", name, milestone,
           starts.back());
    }
    starts.push_back(milestone);
  }
  std::vector<Curve> curves;
  for (const LRScheduler& scheduler : schedulers) {
    const Schedule& part = scheduler.schedule();
    if (&part.optimizer(name) != &core_of(optimizer)) {
      fail("{}: schedule {} is of another optimiser; make all with the same", name, curves.size());
    }
    if (part.plateau) fail("{}: ReduceLROnPlateau needs a metric; step it beside this one", name);
    curves.push_back(part.curve());
  }

  /// The curve that is followed at `time`, and the time along it.
  const auto locate = [=](double time) {
    const size_t index = count_reached(starts, static_cast<int64_t>(time)) - 1;
    return std::pair<const Curve&, double>(curves[index],
                                           time - static_cast<double>(starts[index]));
  };
  const auto rate = [locate](double base, size_t group, double time) {
    const auto [curve, own_time] = locate(time);
    return curve.rate(base, group, own_time);
  };
  const auto momentum = [locate](size_t group, double time) {
    const auto [curve, own_time] = locate(time);
    return curve.momentum ? curve.momentum(group, own_time) : std::nullopt;
  };
  return {name, rate, static_cast<double>(starts.back()) + curves.back().end, momentum};
}

SequentialLR::SequentialLR(Optimizer& optimizer, const std::vector<LRScheduler>& schedulers,
                           const std::vector<int64_t>& milestones)
    : LRScheduler(curve_of(optimizer, schedulers, milestones), optimizer) {
  for (const LRScheduler& scheduler : schedulers) scheduler.schedule_->detach();
}

SequentialLR::SequentialLR(Optimizer& optimizer,
                           std::initializer_list<const LRScheduler*> schedulers,
                           const std::vector<int64_t>& milestones)
    : SequentialLR(optimizer, pointed_to(schedulers), milestones) {}

ReduceLROnPlateau::ReduceLROnPlateau(Optimizer& optimizer, const ReduceLROnPlateauOptions& options)
    : LRScheduler(plateau_curve(core_of(optimizer), options), optimizer), options_(options) {
  const double worst = options.mode == PlateauMode::min ? INFINITY : -INFINITY;
  schedule().plateau = Schedule::Plateau{worst};
}

void ReduceLROnPlateau::step(double metric) {
  Schedule& own = schedule();
  const std::vector<double> rates = get_last_lr();
  auto& [best, bad_epochs, cooldown] = *own.plateau;
  if (improves(options_, metric, best)) {
    best = metric;
    bad_epochs = 0;
  } else {
    ++bad_epochs;
  }
  if (cooldown > 0) {
    --cooldown;
    bad_epochs = 0;
  }
  if (bad_epochs > options_.patience) {
    for (size_t group = 0; group < rates.size(); ++group) {
      const double least = value_for("ReduceLROnPlateau", "min_lr", options_.min_lr, group);
      const double reduced = std::max(rates[group] * options_.factor, least);
      if (rates[group] - reduced > options_.eps) own.scale_to(group, reduced);
    }
    cooldown = options_.cooldown;
    bad_epochs = 0;
  }
  own.move_to(own.time() + 1);
}

void ReduceLROnPlateau::step(const Tensor& metric) {
  if (metric.numel() != 1) {
    fail("step: the metric has shape {}; give one value, such as its mean()", metric.shape());
  }
  step(metric.item<double>());
}

}  // namespace spool::optim

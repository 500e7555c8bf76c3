#include <spool/nn/optim/scheduling.h>
#include <spool/nn/state_reader.h>
#include <spool/ops/creation.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace spool::detail {
namespace {

/// Version 1 had only `last_epoch` and `base_lrs`.
constexpr int64_t state_version = 2;

/// `rate` times the factor of `term`, in a group whose initial rate is `initial`.
double times_factor(double rate, const Schedule::Term& term, double initial) {
  // A schedule by itself gives its own rate unrounded, also from an initial rate of 0.
  if (rate == initial && term.reference == initial) return term.rate;
  if (term.rate == term.reference || initial == 0) return rate;
  // A rate that was set by hand near a curve's low point must not be multiplied up to its peak.
  const double max_factor = std::max(1.0, term.rate / initial);
  return rate * std::min(term.rate / term.reference, max_factor);
}

}  // namespace

Schedule::Schedule(OptimizerCore& optimizer, Curve curve)
    : optimizer_(optimizer.weak_from_this()), curve_(std::move(curve)) {
  for (const OptimizerCore::Group& group : optimizer.groups) {
    terms_.push_back(term_at(0, terms_.size(), group.initial_lr, group.initial_lr));
  }
  // An earlier schedule that has annealed to its end would keep the rate near 0, so its factor is
  // reset to 1 until it is stepped again.
  for (Schedule* earlier : optimizer.schedules) {
    for (size_t group = 0; group < terms_.size(); ++group) {
      Term& term = earlier->terms_[group];
      if (earlier->has_ended(group)) term = {term.base, term.reference, term.reference};
    }
  }
  optimizer.schedules.push_back(this);
  set_rates(optimizer);
}

Schedule::~Schedule() {
  const auto optimizer = optimizer_.lock();
  if (!optimizer || !is_attached_) return;
  // As in `schedule = StepLR(...)`, where the new one is made before the old one is destroyed.
  const Schedule* newest = optimizer->schedules.back();
  const bool is_replaced = newest != this && newest->time_ == 0;
  std::erase(optimizer->schedules, this);
  if (is_replaced) set_rates(*optimizer);
}

OptimizerCore& Schedule::optimizer(const char* op) const {
  const auto optimizer = optimizer_.lock();
  if (!optimizer) {
    fail("{}: the optimiser of this {} was destroyed; make a schedule for the new optimiser", op,
         curve_.name);
  }
  return *optimizer;
}

void Schedule::detach() {
  OptimizerCore& owner = optimizer("SequentialLR");
  std::erase(owner.schedules, this);
  is_attached_ = false;
  set_rates(owner);
}

Schedule::Term Schedule::term_at(double time, size_t group, double base, double reference) const {
  const double rate = curve_.rate(base, group, time);
  if (!(rate >= 0 && std::isfinite(rate))) {
    fail("{}: the rate at step {} is {}; it must be 0 or more, and finite", curve_.name, time,
         rate);
  }
  return {base, reference, rate, curve_.momentum ? curve_.momentum(group, time) : std::nullopt};
}

bool Schedule::has_ended(size_t group) const {
  return time_ >= curve_.end || (time_ > 0 && terms_[group].rate == 0);
}

void Schedule::set_rates(OptimizerCore& optimizer) {
  for (size_t group = 0; group < optimizer.groups.size(); ++group) {
    const double initial = optimizer.groups[group].initial_lr;
    double rate = initial;
    for (const Schedule* schedule : optimizer.schedules) {
      const Term& term = schedule->terms_[group];
      rate = times_factor(rate, term, initial);
      if (term.momentum) *optimizer.momentum(group) = *term.momentum;
    }
    optimizer.lr(group) = rate;
  }
}

void Schedule::move_to(double time) {
  OptimizerCore& owner = optimizer("step");
  if (!is_attached_) fail("step: this {} is part of a SequentialLR; step that", curve_.name);
  std::vector<Term> terms;
  for (const Term& term : terms_) {
    terms.push_back(term_at(time, terms.size(), term.base, term.reference));
  }
  terms_ = std::move(terms);
  time_ = time;
  version_1_rates_.clear();
  set_rates(owner);
}

void Schedule::scale_to(size_t group, double lr) {
  const double present = optimizer("step").lr(group);
  double& base = terms_[group].base;
  base = base == present ? lr : base * (lr / present);
}

void Schedule::rebase(size_t group, double lr) {
  Term& term = terms_[group];
  if (time_ == 0 || term.rate == 0 || has_ended(group)) term.base = term.rate = lr;
  term.reference = term.rate;
  version_1_rates_.clear();
}

void Schedule::add_group(OptimizerCore& optimizer, OptimizerCore::Group group) {
  const size_t index = optimizer.groups.size();
  const double initial = group.initial_lr;
  std::vector<Term> terms;
  for (const Schedule* schedule : optimizer.schedules) {
    Term& term = terms.emplace_back(schedule->term_at(schedule->time_, index, initial, initial));
    // A factor that a later schedule reset to 1 is 1 for the new group too.
    const Term& first = schedule->terms_[0];
    if (schedule->has_ended(0) && first.rate == first.reference) term = {initial, initial, initial};
  }
  optimizer.groups.push_back(std::move(group));
  for (size_t i = 0; i < terms.size(); ++i) optimizer.schedules[i]->terms_.push_back(terms[i]);
  if (!terms.empty()) set_rates(optimizer);
}

TensorMap Schedule::state_dict() const {
  const OptimizerCore& owner = optimizer("state_dict");
  TensorMap state;
  const auto put = [&](const char* key, const auto& value) {
    state.insert(key, tensor(value, {.device = Device::cpu()}));
  };
  const auto put_rates = [&](const char* key, const auto& rate_of) {
    std::vector<double> rates;
    for (size_t group = 0; group < terms_.size(); ++group) rates.push_back(rate_of(group));
    put(key, rates);
  };
  put("version", state_version);
  put("last_epoch", static_cast<int64_t>(time_));
  put("fraction", std::vector{time_ - std::floor(time_)});
  put_rates("initial_lrs", [&](size_t group) { return owner.groups[group].initial_lr; });
  put_rates("base_lrs", [&](size_t group) { return terms_[group].base; });
  put_rates("reference_lrs", [&](size_t group) { return terms_[group].reference; });
  put_rates("last_lrs", [&](size_t group) { return terms_[group].rate; });
  if (plateau) {
    put("best", std::vector{plateau->best});
    put("num_bad_epochs", plateau->bad_epochs);
    put("cooldown_counter", plateau->cooldown);
  }
  return state;
}

void Schedule::load_state_dict(const TensorMap& state) {
  OptimizerCore& owner = optimizer("load_state_dict");
  const size_t groups = terms_.size();
  StateReader reader(state, "schedule");
  const int64_t version = reader.take_version("version", state_version);
  const int64_t steps = reader.take_count("last_epoch");
  const double fraction = version > 1 ? reader.take("fraction", {1}, true).item<double>() : 0;
  if (steps >= int64_t{1} << 53 || !(fraction >= 0 && fraction < 1)) {
    fail("load_state_dict: step {} and a fraction of {} is no point in a schedule", steps,
         fraction);
  }
  const double time = static_cast<double>(steps) + fraction;

  std::vector<double> initials;
  std::vector<double> version_1_rates;
  std::vector<Term> terms;
  if (version == 1) {
    // It lacks a group that was added after its last step.
    const int64_t stored = state.contains("base_lrs") ? state.at("base_lrs").numel() : 0;
    version_1_rates = reader.take_rates("base_lrs", std::clamp<size_t>(stored, 1, groups));
    for (size_t group = 0; group < groups; ++group) {
      if (group == version_1_rates.size()) version_1_rates.push_back(terms_[group].base);
      terms.push_back(term_at(time, group, version_1_rates[group], version_1_rates[group]));
    }
  } else {
    initials = reader.take_rates("initial_lrs", groups);
    const std::vector<double> bases = reader.take_rates("base_lrs", groups);
    const std::vector<double> references = reader.take_rates("reference_lrs", groups);
    const std::vector<double> rates = reader.take_rates("last_lrs", groups);
    for (size_t group = 0; group < groups; ++group) {
      Term& term = terms.emplace_back(term_at(time, group, bases[group], references[group]));
      // A factor that was set to 1 stays so until the next step.
      if (rates[group] == references[group]) term.rate = term.reference;
    }
  }
  std::optional<Plateau> seen;
  if (plateau) {
    seen = {reader.take("best", {1}, true).item<double>(), reader.take_count("num_bad_epochs"),
            reader.take_count("cooldown_counter")};
  }
  reader.check_all_taken();

  time_ = time;
  terms_ = std::move(terms);
  version_1_rates_ = std::move(version_1_rates);
  plateau = seen;
  if (!is_attached_) return;
  if (version == 1) return migrate_version_1(owner);
  for (size_t group = 0; group < groups; ++group) owner.groups[group].initial_lr = initials[group];
  set_rates(owner);
}

// In version 1 a schedule took the current rate as its base, though that might hold the
// factor of an earlier schedule. Such a base is recognised, since the earlier one's curve gives it.
bool Schedule::started_from(const Schedule& other, size_t group) const {
  const double own = version_1_rates_[group];
  const double base = other.version_1_rates_[group];
  if (base == own) return false;
  return other.curve_.rate(base, group, 0) == own ||
         (other.time_ > time_ && other.curve_.rate(base, group, other.time_ - time_) == own);
}

void Schedule::migrate_version_1(OptimizerCore& optimizer) {
  std::vector<Schedule*> loaded;
  for (Schedule* schedule : optimizer.schedules) {
    if (schedule->version_1_rates_.size() == optimizer.groups.size()) loaded.push_back(schedule);
  }
  for (size_t group = 0; group < optimizer.groups.size(); ++group) {
    double& initial = optimizer.groups[group].initial_lr;
    if (optimizer.schedules.empty()) initial = optimizer.lr(group);
    const auto holds_a_factor = [&](const Schedule* schedule) {
      return std::ranges::any_of(
          loaded, [&](const Schedule* other) { return schedule->started_from(*other, group); });
    };
    for (const Schedule* schedule : loaded) {
      if (!holds_a_factor(schedule)) initial = schedule->version_1_rates_[group];
    }
    for (Schedule* schedule : loaded) {
      const double base = holds_a_factor(schedule) ? initial : schedule->version_1_rates_[group];
      Term& term = schedule->terms_[group] = schedule->term_at(schedule->time_, group, base, base);
      // It ran before the rate was set to what a later schedule started from.
      if (base != initial) term.reference = term.rate;
    }
  }
  if (!loaded.empty()) set_rates(optimizer);
}

}  // namespace spool::detail

#pragma once

// How schedules set an optimiser's rates.
//
// Note [Rates]
// A group's rate is its initial rate times one factor for each of the optimiser's schedules. A
// schedule computes the rate that it would set by itself, and its factor is that over a reference
// rate. At first the reference is the initial rate. `set_lr` makes the new rate the initial one and
// each schedule's present rate its reference, so that every factor is 1 again. The product is
// recomputed after each change, so the order of stepping and of loading does not matter.

#include <spool/nn/optim/core.h>

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <vector>

namespace spool::detail {

/// The formula of one kind of schedule. Time counts steps, and may have a fraction.
struct Curve {
  const char* name;
  /// The rate of a group that started from `base`.
  std::function<double(double base, size_t group, double time)> rate;
  /// When annealing is over.
  double end = std::numeric_limits<double>::infinity();
  /// Empty, or returning nullopt, if the schedule does not set the momentum.
  std::function<std::optional<double>(size_t group, double time)> momentum = {};
};

/// What an LRScheduler points to.
class Schedule {
 public:
  /// Its part in one group's rate: see Note [Rates].
  struct Term {
    double base;
    double reference;
    double rate;
    std::optional<double> momentum = {};
  };
  /// The state of ReduceLROnPlateau.
  struct Plateau {
    double best;
    int64_t bad_epochs = 0;
    int64_t cooldown = 0;
  };

  Schedule(OptimizerCore& optimizer, Curve curve);
  Schedule(const Schedule&) = delete;
  Schedule& operator=(const Schedule&) = delete;
  ~Schedule();

  const Curve& curve() const { return curve_; }
  double time() const { return time_; }
  /// Throws if the optimiser was destroyed.
  OptimizerCore& optimizer(const char* op) const;
  /// Stops setting rates, because a SequentialLR follows its curve instead.
  void detach();

  /// If it throws, nothing has changed.
  void move_to(double time);
  /// Changes its factor for `group`, so that the next move gives the rate `lr`.
  void scale_to(size_t group, double lr);
  /// Makes its factor for `group` 1, once that group's rate was set to `lr`.
  void rebase(size_t group, double lr);

  TensorMap state_dict() const;
  void load_state_dict(const TensorMap& state);

  /// Adds a group to `optimizer` and to its schedules. If it throws, nothing has changed.
  static void add_group(OptimizerCore& optimizer, OptimizerCore::Group group);
  /// Infers the initial rates, which version 1 did not store, after a state of it was loaded.
  static void migrate_version_1(OptimizerCore& optimizer);

  std::optional<Plateau> plateau;

 private:
  Term term_at(double time, size_t group, double base, double reference) const;
  bool has_ended(size_t group) const;
  bool started_from(const Schedule& other, size_t group) const;
  static void set_rates(OptimizerCore& optimizer);

  std::weak_ptr<OptimizerCore> optimizer_;
  Curve curve_;
  bool is_attached_ = true;
  double time_ = 0;
  std::vector<Term> terms_;
  /// The base rates in a state of version 1, from its loading until the next move.
  std::vector<double> version_1_rates_;
};

}  // namespace spool::detail

#pragma once

// What an Optimizer points to. Its schedules point to it too, so they follow one that is moved.

#include <spool/backends/kernels/optimizer.h>
#include <spool/nn/optim/optim.h>

#include <array>
#include <memory>
#include <vector>

namespace spool::detail {

class Schedule;

/// The kernel arguments and state names that an optimiser's options give at one step.
struct StepPlan {
  kernel::OptimizerStep kernel;
  /// The names of the kernel's states, in its order.
  std::array<const char*, kernel::OptimizerStep::max_states> state_names = {};
  /// The initial value of every element of a new state.
  double initial_state = 0;
};

class OptimizerCore : public std::enable_shared_from_this<OptimizerCore> {
 public:
  struct Slot {
    Tensor parameter;
    int64_t steps = 0;
    std::array<Tensor, kernel::OptimizerStep::max_states> states = {};
  };
  struct Group {
    std::vector<Slot> slots;
    /// The rate that the schedules' factors multiply.
    double initial_lr = 0;
  };

  virtual ~OptimizerCore() = default;

  virtual const char* name() const = 0;
  /// Whether a step evaluates the loss itself, and so has no StepPlan.
  virtual bool needs_closure() const { return false; }
  virtual double& lr(size_t group) = 0;
  /// The momentum or first beta. Null if the method has neither.
  virtual double* momentum(size_t group) = 0;
  /// A group's options as numbers, the learning rate first.
  virtual std::vector<double> settings(size_t group) const = 0;
  virtual void set_settings(size_t group, const std::vector<double>& values) = 0;
  virtual StepPlan plan_from(const std::vector<double>& settings) const = 0;
  virtual StepPlan step_plan(size_t group, int64_t step) const = 0;

  /// Adds the group whose options were added last.
  void add_group(const std::vector<Tensor>& parameters);
  size_t checked_group(size_t group) const;

  std::vector<Group> groups;
  /// The schedules that set its learning rates, oldest first.
  std::vector<Schedule*> schedules;
};

/// A dense copy of `x` in `dtype`, with the device and axis order of `like`.
Tensor copied_like(const char* op, const Tensor& x, const Tensor& like, DType dtype);

/// Tells a DataParallel that the last write to `parameter` was an optimiser's.
void mark_stepped(const Tensor& parameter);

/// Throws if the gradient of `parameter` is one that a DataParallel has yet to sum over the ranks.
void check_gradient_is_complete(const char* op, const Tensor& parameter);

}  // namespace spool::detail

#pragma once

// Optimisers, with PyTorch's formulas and defaults. Each updates a parameter in one fused pass.

#include <spool/io/tensor_map.h>
#include <spool/tensor/tensor.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace spool::detail {
struct Recipe;
}  // namespace spool::detail

namespace spool::optim {

/// What all optimisers have in common. A copy would share the state, so they only move.
class Optimizer {
 public:
  Optimizer(Optimizer&&) noexcept = default;
  Optimizer& operator=(Optimizer&&) noexcept = default;
  virtual ~Optimizer() = default;

  /// Updates each parameter that has a gradient.
  void step();
  /// Makes each parameter's gradient undefined.
  void zero_grad();

  size_t num_groups() const { return groups_.size(); }
  /// The learning rate of one group of parameters.
  double lr(size_t group = 0) const;
  /// Sets the learning rate of every group, or of one.
  void set_lr(double lr);
  void set_lr(size_t group, double lr);

  /// The options of each group and the state of each parameter, which is shared and not copied.
  TensorMap state_dict() const;
  /// Goes on exactly as the optimiser that gave `state` would. If it throws, nothing has changed.
  void load_state_dict(const TensorMap& state);

 protected:
  Optimizer() = default;
  void add_group(const std::vector<Tensor>& parameters);
  size_t checked_group(size_t group) const;

 private:
  struct Slot {
    Tensor parameter;
    int64_t steps = 0;
    std::array<Tensor, 3> states = {};
  };

  virtual const char* name() const = 0;
  /// A group's options as numbers, the learning rate first.
  virtual std::vector<double> settings(size_t group) const = 0;
  virtual void set_settings(size_t group, const std::vector<double>& values) = 0;
  virtual detail::Recipe recipe_from(const std::vector<double>& settings) const = 0;
  virtual detail::Recipe recipe(size_t group, int64_t step) const = 0;
  void update(size_t group, Slot& slot);

  std::vector<std::vector<Slot>> groups_;
};

/// An optimiser whose groups of parameters each have their own `Options`.
template <class Options>
class OptimizerWith : public Optimizer {
 public:
  /// The parameters are floating leaves, each listed once. They make group 0.
  explicit OptimizerWith(const std::vector<Tensor>& parameters, const Options& options = {});

  /// Adds more parameters, with options of their own.
  void add_param_group(const std::vector<Tensor>& parameters, const Options& options);
  const Options& options(size_t group = 0) const { return options_[checked_group(group)]; }
  void set_options(size_t group, const Options& options);

 private:
  const char* name() const override;
  std::vector<double> settings(size_t group) const override;
  void set_settings(size_t group, const std::vector<double>& values) override;
  detail::Recipe recipe_from(const std::vector<double>& settings) const override;
  detail::Recipe recipe(size_t group, int64_t step) const override;

  std::vector<Options> options_;
};

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
};
/// Stochastic gradient descent.
using SGD = OptimizerWith<SGDOptions>;

struct AdagradOptions {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
};
/// Divides each gradient by the root of the sum of its squares so far.
using Adagrad = OptimizerWith<AdagradOptions>;

struct RMSpropOptions {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;
};
/// Divides each gradient by the root of a running mean of its squares.
using RMSprop = OptimizerWith<RMSpropOptions>;

struct AdadeltaOptions {
  double lr = 1;
  double rho = 0.9;
  double eps = 1e-6;
  double weight_decay = 0;
};
/// RMSprop whose rate follows the size of its recent updates.
using Adadelta = OptimizerWith<AdadeltaOptions>;

struct AdamOptions {
  double lr = 1e-3;
  std::pair<double, double> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  bool amsgrad = false;
};
/// Divides a running mean of the gradient by the root of a running mean of its squares.
using Adam = OptimizerWith<AdamOptions>;

struct AdamWOptions {
  double lr = 1e-3;
  std::pair<double, double> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
  bool amsgrad = false;
};
/// Adam whose weight decay shrinks the parameter itself and stays out of the gradient.
using AdamW = OptimizerWith<AdamWOptions>;

/// Scales the gradients so that their joint norm is at most `max_norm`, and returns the norm that
/// they had.
Tensor clip_grad_norm(const std::vector<Tensor>& parameters, double max_norm, double norm_type = 2);
/// The same, under PyTorch's spelling.
Tensor clip_grad_norm_(const std::vector<Tensor>& parameters, double max_norm,
                       double norm_type = 2);

}  // namespace spool::optim

#pragma once

// Optimisers, with PyTorch's formulas and defaults. Each updates a parameter in one fused pass.

#include <spool/io/tensor_map.h>
#include <spool/tensor/moved_from.h>
#include <spool/tensor/tensor.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace spool::detail {

class OptimizerCore;

/// The fields of `Options`, each of them optional.
template <class Options>
struct PartialOptions;

/// A borrowed callable that returns a loss.
struct Closure {
  void* callable;
  Tensor (*call)(void* callable);

  Tensor operator()() const { return call(callable); }
};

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
  /// The same with a `closure` that computes the loss, calls backward on it and returns it. The
  /// result is the loss before the update.
  template <std::invocable Function>
  Tensor step(Function&& closure) {
    auto call = [&]() -> Tensor { return closure(); };
    return step_with({&call, [](void* each) { return (*static_cast<decltype(call)*>(each))(); }});
  }
  /// Makes each parameter's gradient undefined.
  void zero_grad();

  size_t num_groups() const;
  /// The learning rate of one group of parameters.
  double lr(size_t group = 0) const;
  /// Sets the learning rate of every group, or of one. Schedules continue from the new rate.
  void set_lr(double lr);
  void set_lr(size_t group, double lr);

  /// The options of each group and the state of each parameter. Later steps do not change it.
  virtual TensorMap state_dict() const;
  /// Resumes exactly where the optimiser that gave `state` was. If it throws, nothing has changed.
  virtual void load_state_dict(const TensorMap& state);

 protected:
  explicit Optimizer(std::shared_ptr<detail::OptimizerCore> core)
      : core_("Optimizer", std::move(core)) {}
  detail::OptimizerCore& core() const;

 private:
  friend class GradScaler;
  friend class LRScheduler;

  virtual Tensor step_with(const detail::Closure& closure);

  detail::CheckedPointer<std::shared_ptr<detail::OptimizerCore>> core_;
};

/// An optimiser whose groups of parameters each have their own `Options`.
template <class Options>
class OptimizerWith : public Optimizer {
 public:
  /// The parameters are floating leaves, each listed once. They make group 0.
  explicit OptimizerWith(const std::vector<Tensor>& parameters, const Options& options = {});

  /// Adds more parameters. An option that is not named, as in `{.weight_decay = 0}`, is that of the
  /// constructor.
  void add_param_group(const std::vector<Tensor>& parameters,
                       const detail::PartialOptions<Options>& named = {});
  const Options& options(size_t group = 0) const;
  /// Changes the options that are named.
  void set_options(size_t group, const detail::PartialOptions<Options>& named);

  // A whole struct sets every option. These are templates so that braces never choose them.
  template <std::derived_from<Options> Whole>
  void add_param_group(const std::vector<Tensor>& parameters, const Whole& options) {
    add_group(parameters, options);
  }
  template <std::derived_from<Options> Whole>
  void set_options(size_t group, const Whole& options) {
    replace_options(group, options);
  }

 private:
  void add_group(const std::vector<Tensor>& parameters, const Options& options);
  void replace_options(size_t group, const Options& options);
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

/// Scales the gradients so that their total norm is at most `max_norm`, and returns the norm that
/// they had.
Tensor clip_grad_norm(const std::vector<Tensor>& parameters, double max_norm, double norm_type = 2);
/// The same, under PyTorch's spelling.
Tensor clip_grad_norm_(const std::vector<Tensor>& parameters, double max_norm,
                       double norm_type = 2);
/// Clamps each element of the gradients to the range from `-clip_value` to `clip_value`.
void clip_grad_value_(const std::vector<Tensor>& parameters, double clip_value);

}  // namespace spool::optim

namespace spool::detail {

/// An optional pair that `{0.9, 0.95}` initialises, which `std::optional` does not allow.
struct OptionalBetas : std::optional<std::pair<double, double>> {
  OptionalBetas() = default;
  OptionalBetas(const value_type& betas) : optional(betas) {}
  OptionalBetas(double first, double second) : optional(value_type(first, second)) {}
};

template <>
struct PartialOptions<optim::SGDOptions> {
  std::optional<double> lr = {}, momentum = {}, dampening = {}, weight_decay = {};
  std::optional<bool> nesterov = {};
};
template <>
struct PartialOptions<optim::AdagradOptions> {
  std::optional<double> lr = {}, lr_decay = {}, weight_decay = {}, initial_accumulator_value = {},
                        eps = {};
};
template <>
struct PartialOptions<optim::RMSpropOptions> {
  std::optional<double> lr = {}, alpha = {}, eps = {}, weight_decay = {}, momentum = {};
  std::optional<bool> centered = {};
};
template <>
struct PartialOptions<optim::AdadeltaOptions> {
  std::optional<double> lr = {}, rho = {}, eps = {}, weight_decay = {};
};
template <class Options>
concept AdamLike =
    std::same_as<Options, optim::AdamOptions> || std::same_as<Options, optim::AdamWOptions>;
template <AdamLike Options>
struct PartialOptions<Options> {
  std::optional<double> lr = {};
  OptionalBetas betas = {};
  std::optional<double> eps = {}, weight_decay = {};
  std::optional<bool> amsgrad = {};
};

}  // namespace spool::detail

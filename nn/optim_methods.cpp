// What is particular to each optimiser: its options, and the kernel that they come to.

#include <spool/nn/optim.h>
#include <spool/nn/recipe.h>
#include <spool/tensor/fail.h>

#include <cmath>
#include <type_traits>

namespace spool::optim {

using detail::fail;
using detail::Recipe;

namespace {

using Method = detail::kernel::OptimizerStep::Method;

enum class Range { from_zero, up_to_one, below_one };

// Each `describe` calls `field(name, value, range)` on the options, in the order that they are
// saved in, and returns the optimiser's name.

template <class Field>
const char* describe(SGDOptions& options, Field field) {
  field("lr", options.lr, Range::from_zero);
  field("momentum", options.momentum, Range::from_zero);
  field("dampening", options.dampening, Range::up_to_one);
  field("weight_decay", options.weight_decay, Range::from_zero);
  field("nesterov", options.nesterov, Range::up_to_one);
  return "SGD";
}

template <class Field>
const char* describe(AdagradOptions& options, Field field) {
  field("lr", options.lr, Range::from_zero);
  field("lr_decay", options.lr_decay, Range::from_zero);
  field("weight_decay", options.weight_decay, Range::from_zero);
  field("initial_accumulator_value", options.initial_accumulator_value, Range::from_zero);
  field("eps", options.eps, Range::from_zero);
  return "Adagrad";
}

template <class Field>
const char* describe(RMSpropOptions& options, Field field) {
  field("lr", options.lr, Range::from_zero);
  field("alpha", options.alpha, Range::up_to_one);
  field("eps", options.eps, Range::from_zero);
  field("weight_decay", options.weight_decay, Range::from_zero);
  field("momentum", options.momentum, Range::from_zero);
  field("centered", options.centered, Range::up_to_one);
  return "RMSprop";
}

template <class Field>
const char* describe(AdadeltaOptions& options, Field field) {
  field("lr", options.lr, Range::from_zero);
  field("rho", options.rho, Range::up_to_one);
  field("eps", options.eps, Range::from_zero);
  field("weight_decay", options.weight_decay, Range::from_zero);
  return "Adadelta";
}

template <class Options>
concept AdamLike = std::is_same_v<Options, AdamOptions> || std::is_same_v<Options, AdamWOptions>;

template <AdamLike Options, class Field>
const char* describe(Options& options, Field field) {
  field("lr", options.lr, Range::from_zero);
  field("the first beta", options.betas.first, Range::below_one);
  field("the second beta", options.betas.second, Range::below_one);
  field("eps", options.eps, Range::from_zero);
  field("weight_decay", options.weight_decay, Range::from_zero);
  field("amsgrad", options.amsgrad, Range::up_to_one);
  return std::is_same_v<Options, AdamOptions> ? "Adam" : "AdamW";
}

// `step` counts from 1.

Recipe recipe_for(const SGDOptions& options, int64_t step) {
  return {{.method = options.momentum != 0 ? Method::sgd_momentum : Method::sgd,
           .nesterov = options.nesterov,
           .lr = options.lr,
           .weight_decay = options.weight_decay,
           .momentum = options.momentum,
           .gain = step == 1 ? 1 : 1 - options.dampening},
          {"momentum_buffer"}};
}

Recipe recipe_for(const AdagradOptions& options, int64_t step) {
  return {{.method = Method::adagrad,
           .lr = options.lr / (1 + static_cast<double>(step - 1) * options.lr_decay),
           .weight_decay = options.weight_decay,
           .eps = options.eps},
          {"sum"},
          options.initial_accumulator_value};
}

Recipe recipe_for(const RMSpropOptions& options, int64_t /*step*/) {
  const Method uncentered = options.momentum != 0 ? Method::rmsprop_momentum : Method::rmsprop;
  return {{.method = options.centered ? Method::rmsprop_centered : uncentered,
           .lr = options.lr,
           .weight_decay = options.weight_decay,
           .momentum = options.momentum,
           .smoothing = options.alpha,
           .eps = options.eps},
          {"square_avg", "momentum_buffer", "grad_avg"}};
}

Recipe recipe_for(const AdadeltaOptions& options, int64_t /*step*/) {
  return {{.method = Method::adadelta,
           .lr = options.lr,
           .weight_decay = options.weight_decay,
           .smoothing = options.rho,
           .eps = options.eps},
          {"square_avg", "acc_delta"}};
}

template <AdamLike Options>
Recipe recipe_for(const Options& options, int64_t step) {
  constexpr bool is_decoupled = std::is_same_v<Options, AdamWOptions>;
  const auto [beta1, beta2] = options.betas;
  return {{.method = options.amsgrad ? Method::amsgrad : Method::adam,
           .lr = options.lr / (1 - std::pow(beta1, step)),
           .weight_decay = is_decoupled ? 0 : options.weight_decay,
           .shrink = is_decoupled ? 1 - options.lr * options.weight_decay : 1,
           .gain = 1 - beta1,
           .smoothing = beta2,
           .root_scale = 1 / std::sqrt(1 - std::pow(beta2, step)),
           .eps = options.eps},
          {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"}};
}

template <class Options>
const char* name_of() {
  Options options;
  return describe(options, [](const char*, auto&, Range) {});
}

template <class Options>
Options checked(Options options) {
  describe(options, [](const char* field, double value, Range range) {
    const bool fits = range == Range::from_zero   ? std::isfinite(value)
                      : range == Range::up_to_one ? value <= 1
                                                  : value < 1;
    if (value >= 0 && fits) return;
    fail("{}: {} is {}; it must be 0 or more, and {}", name_of<Options>(), field, value,
         range == Range::from_zero   ? "finite"
         : range == Range::up_to_one ? "at most 1"
                                     : "less than 1");
  });
  if constexpr (std::is_same_v<Options, SGDOptions>) {
    if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
      fail("SGD: nesterov needs a momentum and no dampening, but they are {} and {}",
           options.momentum, options.dampening);
    }
  }
  return options;
}

template <class Options>
std::vector<double> to_settings(Options options) {
  std::vector<double> values;
  describe(options, [&](const char*, double value, Range) { values.push_back(value); });
  return values;
}

template <class Options>
Options from_settings(const std::vector<double>& values) {
  Options options;
  const double* next = values.data();
  describe(options,
           [&]<class T>(const char*, T& value, Range) { value = static_cast<T>(*next++); });
  return checked(options);
}

}  // namespace

template <class Options>
OptimizerWith<Options>::OptimizerWith(const std::vector<Tensor>& parameters,
                                      const Options& options) {
  if (parameters.empty()) fail("{}: the list of parameters is empty", name_of<Options>());
  add_param_group(parameters, options);
}

template <class Options>
void OptimizerWith<Options>::add_param_group(const std::vector<Tensor>& parameters,
                                             const Options& options) {
  const Options valid = checked(options);
  add_group(parameters);
  options_.push_back(valid);
}

template <class Options>
void OptimizerWith<Options>::set_options(size_t group, const Options& options) {
  options_[checked_group(group)] = checked(options);
}

template <class Options>
const char* OptimizerWith<Options>::name() const {
  return name_of<Options>();
}

template <class Options>
std::vector<double> OptimizerWith<Options>::settings(size_t group) const {
  return to_settings(options(group));
}

template <class Options>
void OptimizerWith<Options>::set_settings(size_t group, const std::vector<double>& values) {
  options_[checked_group(group)] = from_settings<Options>(values);
}

template <class Options>
Recipe OptimizerWith<Options>::recipe_from(const std::vector<double>& settings) const {
  return recipe_for(from_settings<Options>(settings), 1);
}

template <class Options>
Recipe OptimizerWith<Options>::recipe(size_t group, int64_t step) const {
  return recipe_for(options_[group], step);
}

template class OptimizerWith<SGDOptions>;
template class OptimizerWith<AdagradOptions>;
template class OptimizerWith<RMSpropOptions>;
template class OptimizerWith<AdadeltaOptions>;
template class OptimizerWith<AdamOptions>;
template class OptimizerWith<AdamWOptions>;

}  // namespace spool::optim

// What is particular to each optimiser: its options, and the kernel arguments that they give.

#include <spool/nn/optim/core.h>
#include <spool/nn/optim/optim.h>
#include <spool/tensor/fail.h>

#include <cmath>
#include <tuple>
#include <type_traits>
#include <variant>

namespace spool::optim {

using namespace detail;

namespace {

using Method = kernel::OptimizerStep::Method;

enum class Range { from_zero, up_to_one, below_one };

/// One option, which is a number or a flag.
struct Field {
  const char* name;
  std::variant<double*, bool*> place;
  Range range = Range::from_zero;

  double get() const {
    return std::visit([](auto* value) { return static_cast<double>(*value); }, place);
  }
  void set(double number) const {
    std::visit([&]<class T>(T* value) { *value = static_cast<T>(number); }, place);
  }
};

/// An optimiser's name, and its options in the order that they are saved in.
struct Description {
  const char* name;
  std::vector<Field> fields;
};

// clang-format off
Description describe(SGDOptions& o) {
  return {"SGD", {{"lr", &o.lr}, {"momentum", &o.momentum},
                  {"dampening", &o.dampening, Range::up_to_one},
                  {"weight_decay", &o.weight_decay}, {"nesterov", &o.nesterov}}};
}

Description describe(AdagradOptions& o) {
  return {"Adagrad", {{"lr", &o.lr}, {"lr_decay", &o.lr_decay}, {"weight_decay", &o.weight_decay},
                      {"initial_accumulator_value", &o.initial_accumulator_value},
                      {"eps", &o.eps}}};
}

Description describe(RMSpropOptions& o) {
  return {"RMSprop", {{"lr", &o.lr}, {"alpha", &o.alpha, Range::up_to_one}, {"eps", &o.eps},
                      {"weight_decay", &o.weight_decay}, {"momentum", &o.momentum},
                      {"centered", &o.centered}}};
}

Description describe(AdadeltaOptions& o) {
  return {"Adadelta", {{"lr", &o.lr}, {"rho", &o.rho, Range::up_to_one}, {"eps", &o.eps},
                       {"weight_decay", &o.weight_decay}}};
}

template <AdamLike Options>
Description describe(Options& o) {
  return {std::is_same_v<Options, AdamOptions> ? "Adam" : "AdamW",
          {{"lr", &o.lr}, {"the first beta", &o.betas.first, Range::below_one},
           {"the second beta", &o.betas.second, Range::below_one}, {"eps", &o.eps},
           {"weight_decay", &o.weight_decay}, {"amsgrad", &o.amsgrad}}};
}
// clang-format on

// `step` counts from 1.

StepPlan plan_for(const SGDOptions& options, int64_t step) {
  return {{.method = options.momentum != 0 ? Method::sgd_momentum : Method::sgd,
           .nesterov = options.nesterov,
           .lr = options.lr,
           .weight_decay = options.weight_decay,
           .momentum = options.momentum,
           .gain = step == 1 ? 1 : 1 - options.dampening},
          {"momentum_buffer"}};
}

StepPlan plan_for(const AdagradOptions& options, int64_t step) {
  return {{.method = Method::adagrad,
           .lr = options.lr / (1 + static_cast<double>(step - 1) * options.lr_decay),
           .weight_decay = options.weight_decay,
           .eps = options.eps},
          {"sum"},
          options.initial_accumulator_value};
}

StepPlan plan_for(const RMSpropOptions& options, int64_t /*step*/) {
  const Method uncentered = options.momentum != 0 ? Method::rmsprop_momentum : Method::rmsprop;
  return {{.method = options.centered ? Method::rmsprop_centered : uncentered,
           .lr = options.lr,
           .weight_decay = options.weight_decay,
           .momentum = options.momentum,
           .smoothing = options.alpha,
           .eps = options.eps},
          {"square_avg", "momentum_buffer", "grad_avg"}};
}

StepPlan plan_for(const AdadeltaOptions& options, int64_t /*step*/) {
  return {{.method = Method::adadelta,
           .lr = options.lr,
           .weight_decay = options.weight_decay,
           .smoothing = options.rho,
           .eps = options.eps},
          {"square_avg", "acc_delta"}};
}

template <AdamLike Options>
StepPlan plan_for(const Options& options, int64_t step) {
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
  return describe(options).name;
}

template <class Options>
Options checked(Options options) {
  for (const Field& field : describe(options).fields) {
    const double value = field.get();
    const Range range = field.range;
    const bool fits = range == Range::from_zero   ? std::isfinite(value)
                      : range == Range::up_to_one ? value <= 1
                                                  : value < 1;
    if (value >= 0 && fits) continue;
    fail("{}: {} is {}; it must be 0 or more, and {}", name_of<Options>(), field.name, value,
         range == Range::from_zero   ? "finite"
         : range == Range::up_to_one ? "at most 1"
                                     : "less than 1");
  }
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
  for (const Field& field : describe(options).fields) values.push_back(field.get());
  return values;
}

template <class Options>
Options from_settings(const std::vector<double>& values) {
  Options options;
  const double* next = values.data();
  for (const Field& field : describe(options).fields) field.set(*next++);
  return checked(options);
}

/// `options`, with the fields that are set in `named` replaced. A structured binding fails to
/// compile if the two structs differ in length.
template <class Options>
Options overridden(Options options, const PartialOptions<Options>& named) {
  const auto fields = [](auto& all) {
    if constexpr (std::is_same_v<Options, AdadeltaOptions>) {
      auto& [a, b, c, d] = all;
      return std::tie(a, b, c, d);
    } else if constexpr (std::is_same_v<Options, RMSpropOptions>) {
      auto& [a, b, c, d, e, f] = all;
      return std::tie(a, b, c, d, e, f);
    } else {
      auto& [a, b, c, d, e] = all;
      return std::tie(a, b, c, d, e);
    }
  };
  const auto override_each = [&](auto&... field) {
    std::apply([&](const auto&... given) { ((field = given.value_or(field)), ...); },
               fields(named));
  };
  std::apply(override_each, fields(options));
  return options;
}

template <class Options>
struct Core final : OptimizerCore {
  explicit Core(const Options& given) : defaults(given) {}

  const char* name() const override { return name_of<Options>(); }
  double& lr(size_t group) override { return options[group].lr; }
  double* momentum([[maybe_unused]] size_t group) override {
    if constexpr (AdamLike<Options>) {
      return &options[group].betas.first;
    } else if constexpr (requires { defaults.momentum; }) {
      return &options[group].momentum;
    } else {
      return nullptr;
    }
  }
  std::vector<double> settings(size_t group) const override { return to_settings(options[group]); }
  void set_settings(size_t group, const std::vector<double>& values) override {
    options[group] = from_settings<Options>(values);
  }
  StepPlan plan_from(const std::vector<double>& values) const override {
    return plan_for(from_settings<Options>(values), 1);
  }
  StepPlan step_plan(size_t group, int64_t step) const override {
    return plan_for(options[group], step);
  }

  /// The constructor's, which a later group inherits.
  Options defaults;
  std::vector<Options> options;
};

template <class Options>
Core<Options>& typed(OptimizerCore& core) {
  return static_cast<Core<Options>&>(core);
}

}  // namespace

template <class Options>
OptimizerWith<Options>::OptimizerWith(const std::vector<Tensor>& parameters, const Options& options)
    : Optimizer(std::make_shared<Core<Options>>(options)) {
  if (parameters.empty()) fail("{}: the list of parameters is empty", name_of<Options>());
  add_group(parameters, options);
}

template <class Options>
void OptimizerWith<Options>::add_param_group(const std::vector<Tensor>& parameters,
                                             const PartialOptions<Options>& named) {
  add_group(parameters, overridden(typed<Options>(core()).defaults, named));
}

template <class Options>
void OptimizerWith<Options>::add_group(const std::vector<Tensor>& parameters,
                                       const Options& options) {
  Core<Options>& own = typed<Options>(core());
  own.options.push_back(checked(options));
  try {
    own.add_group(parameters);
  } catch (...) {
    own.options.pop_back();
    throw;
  }
}

template <class Options>
const Options& OptimizerWith<Options>::options(size_t group) const {
  Core<Options>& own = typed<Options>(core());
  return own.options[own.checked_group(group)];
}

template <class Options>
void OptimizerWith<Options>::set_options(size_t group, const PartialOptions<Options>& named) {
  replace_options(group, overridden(options(group), named));
}

template <class Options>
void OptimizerWith<Options>::replace_options(size_t group, const Options& options) {
  Core<Options>& own = typed<Options>(core());
  const Options old = std::exchange(own.options[own.checked_group(group)], checked(options));
  if (options.lr != old.lr) set_lr(group, options.lr);
}

template class OptimizerWith<SGDOptions>;
template class OptimizerWith<AdagradOptions>;
template class OptimizerWith<RMSpropOptions>;
template class OptimizerWith<AdadeltaOptions>;
template class OptimizerWith<AdamOptions>;
template class OptimizerWith<AdamWOptions>;

}  // namespace spool::optim

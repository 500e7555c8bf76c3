#include <spool/autograd/entry.h>
#include <spool/nn/optim/core.h>
#include <spool/nn/optim/grad_scaler.h>
#include <spool/nn/optim/lists.h>
#include <spool/nn/state_reader.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/half_precision.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>

#include <algorithm>
#include <limits>
#include <map>

namespace spool::optim {

using namespace detail;

namespace {

constexpr const char* scaler_version_key = "GradScaler.version";
constexpr int64_t scaler_version = 1;

/// Within these, a scale and its inverse are both normal numbers in float32.
constexpr double least_scale = std::numeric_limits<float>::min();
constexpr double greatest_scale = 1 / least_scale;

/// The scale and how it changes.
struct Scaling {
  const Scaling& checked(const char* op) const {
    if (!(scale >= least_scale && scale <= greatest_scale)) {
      fail("{}: the scale is {}; it must be from 2^-126 to 2^126", op, scale);
    }
    if (!(growth_factor > 1 && std::isfinite(growth_factor))) {
      fail("{}: growth_factor is {}; it must be above 1, and finite", op, growth_factor);
    }
    if (!(backoff_factor > 0 && backoff_factor < 1)) {
      fail("{}: backoff_factor is {}; it must be above 0 and below 1", op, backoff_factor);
    }
    if (growth_interval < 1) {
      fail("{}: growth_interval is {}; it must be 1 or more", op, growth_interval);
    }
    return *this;
  }

  template <class T>
  void set(const char* op, T Scaling::*member, T value) {
    Scaling changed = *this;
    changed.*member = value;
    *this = changed.checked(op);
  }

  void advance(bool were_finite) {
    finite_iterations = were_finite ? finite_iterations + 1 : 0;
    if (!were_finite) scale = std::max(scale * backoff_factor, least_scale);
    if (finite_iterations < growth_interval) return;
    finite_iterations = 0;
    if (scale * growth_factor <= greatest_scale) scale *= growth_factor;
  }

  double scale;
  double growth_factor;
  double backoff_factor;
  int64_t growth_interval;
  /// Since the last overflow or growth.
  int64_t finite_iterations = 0;
};

/// An optimiser whose gradients were unscaled in this iteration.
struct Unscaled {
  /// The first call waits for the gradients.
  bool is_finite() const {
    if (!answer) answer = !are_finite.defined() || are_finite.item<bool>();
    return *answer;
  }

  /// Undefined if there are none.
  Tensor are_finite;
  /// What a backward pass throws in place of adding to those gradients. Null after the step.
  std::shared_ptr<const std::string> refusal;
  mutable std::optional<bool> answer = {};
};

/// A gradient that was unscaled in this iteration. Optimisers may share a parameter.
struct UnscaledGradient {
  /// Keeps its address from being reused.
  Tensor grad;
  /// Its version when an optimiser stepped. After that, a backward pass may add to it.
  std::optional<uint64_t> stepped_version = {};
};

uint64_t version_of(const Tensor& x) { return impl_of(x).storage->version(); }

std::vector<Tensor> parameters_with_gradients(const OptimizerCore& core) {
  std::vector<Tensor> parameters;
  for (const OptimizerCore::Group& group : core.groups) {
    for (const OptimizerCore::Slot& slot : group.slots) {
      if (slot.parameter.grad().defined()) parameters.push_back(slot.parameter);
    }
  }
  return parameters;
}

}  // namespace

struct GradScaler::State {
  void check_can_unscale(const char* op, const Tensor& parameter) const {
    check_gradient_is_complete(op, parameter);
    const Tensor grad = parameter.grad();
    if (grad.dtype() == float16) {
      fail(
          "{}: a parameter of shape {} is float16, where its unscaled gradient would underflow; "
          "keep the parameters in float32, and compute under Autocast",
          op, parameter.shape());
    }
    const auto seen = gradients.find(&impl_of(grad));
    if (seen == gradients.end()) return;
    if (seen->second.stepped_version.value_or(version_of(grad)) != version_of(grad)) {
      fail(
          "{}: the gradient of a parameter of shape {} has changed since another optimiser's "
          "step unscaled it; call zero_grad before the next backward",
          op, parameter.shape());
    }
  }

  Unscaled& unscale(const char* op, OptimizerCore& core) {
    if (!has_scaled) {
      fail("{}: no loss was scaled in this iteration; call scaler.scale(loss).backward() first",
           op);
    }
    const std::vector<Tensor> parameters = parameters_with_gradients(core);
    for (const Tensor& parameter : parameters) check_can_unscale(op, parameter);

    std::vector<Tensor> grads;
    std::vector<Tensor> still_scaled;
    for (const Tensor& parameter : parameters) {
      const Tensor& grad = grads.emplace_back(parameter.grad());
      if (gradients.emplace(&impl_of(grad), UnscaledGradient{grad}).second) {
        still_scaled.push_back(grad);
      }
    }
    scale_each(op, still_scaled, 1 / scaling.scale);

    const auto refusal = std::make_shared<const std::string>(
        "backward: it would add a scaled gradient to one that GradScaler has unscaled; call "
        "unscale_ after the last backward, or end the iteration with update");
    for (const Tensor& parameter : parameters) {
      GradSlot& slot = *impl_of(parameter).grad_owner->slot;
      if (slot.accumulate_error.expired()) slot.accumulate_error = refusal;
    }
    return optimizers[core.shared_from_this()] = {
               grads.empty() ? Tensor() : are_all_finite(op, grads), refusal};
  }

  Scaling next_scaling() const {
    Scaling next = scaling;
    if (optimizers.empty()) return next;
    next.advance(
        std::ranges::all_of(optimizers, [](auto& each) { return each.second.is_finite(); }));
    return next;
  }

  void start_iteration(const Scaling& next) { *this = {is_enabled, next}; }

  bool is_enabled;
  Scaling scaling;

  bool has_scaled = false;
  std::map<std::shared_ptr<OptimizerCore>, Unscaled> optimizers = {};
  std::map<const TensorImpl*, UnscaledGradient> gradients = {};
};

GradScaler::GradScaler(const GradScalerOptions& options) : state_("GradScaler") {
  const Scaling scaling = {options.init_scale, options.growth_factor, options.backoff_factor,
                           options.growth_interval};
  state_ = std::make_unique<State>(State{options.enabled, scaling.checked("GradScaler")});
}

GradScaler::GradScaler(GradScaler&&) noexcept = default;
GradScaler& GradScaler::operator=(GradScaler&&) noexcept = default;
GradScaler::~GradScaler() = default;

Tensor GradScaler::scale(const Tensor& loss) {
  const CalledOp called("scale");
  if (!loss.is_complex()) check_floating("scale", loss);
  if (!is_enabled()) return loss;
  state_->has_scaled = true;
  return in_float32(loss) * get_scale();
}

void GradScaler::unscale_(Optimizer& optimizer) {
  const CalledOp called("unscale_");
  if (!is_enabled()) return;
  if (state_->optimizers.contains(optimizer.core().shared_from_this())) {
    fail(
        "unscale_: this optimiser's gradients were unscaled already, by unscale_ or step; call "
        "update to end the iteration");
  }
  state_->unscale("unscale_", optimizer.core());
}

bool GradScaler::step(Optimizer& optimizer) {
  const CalledOp called("step");
  if (!is_enabled()) {
    optimizer.step();
    return true;
  }
  OptimizerCore& core = optimizer.core();
  const auto found = state_->optimizers.find(core.shared_from_this());
  Unscaled& unscaled =
      found != state_->optimizers.end() ? found->second : state_->unscale("step", core);
  if (!unscaled.refusal) {
    fail("step: this optimiser has had its step already; call update to end the iteration");
  }
  if (unscaled.is_finite()) optimizer.step();
  unscaled.refusal.reset();
  for (const Tensor& parameter : parameters_with_gradients(core)) {
    const auto seen = state_->gradients.find(&impl_of(parameter.grad()));
    if (seen == state_->gradients.end()) continue;
    seen->second.stepped_version = version_of(seen->second.grad);
  }
  return unscaled.is_finite();
}

void GradScaler::update(std::optional<double> new_scale) {
  if (!is_enabled()) return;
  if (new_scale) {
    state_->scaling.set("update", &Scaling::scale, *new_scale);
  } else if (state_->optimizers.empty()) {
    fail("update: no gradient was checked in this iteration; call scaler.step(optimizer) first");
  }
  state_->start_iteration(new_scale ? state_->scaling : state_->next_scaling());
}

double GradScaler::get_scale() const { return is_enabled() ? state_->scaling.scale : 1; }
bool GradScaler::is_enabled() const { return state_->is_enabled; }
double GradScaler::get_growth_factor() const { return state_->scaling.growth_factor; }
double GradScaler::get_backoff_factor() const { return state_->scaling.backoff_factor; }
int64_t GradScaler::get_growth_interval() const { return state_->scaling.growth_interval; }

void GradScaler::set_growth_factor(double factor) {
  state_->scaling.set("set_growth_factor", &Scaling::growth_factor, factor);
}
void GradScaler::set_backoff_factor(double factor) {
  state_->scaling.set("set_backoff_factor", &Scaling::backoff_factor, factor);
}
void GradScaler::set_growth_interval(int64_t interval) {
  state_->scaling.set("set_growth_interval", &Scaling::growth_interval, interval);
}

TensorMap GradScaler::state_dict() const {
  const Scaling next = state_->next_scaling();
  const auto real = [](double x) { return full({}, x, {float64, Device::cpu()}); };
  const auto count = [](int64_t n) { return full({}, n, {int64, Device::cpu()}); };
  return {{scaler_version_key, count(scaler_version)},
          {"scale", real(next.scale)},
          {"growth_factor", real(next.growth_factor)},
          {"backoff_factor", real(next.backoff_factor)},
          {"growth_interval", count(next.growth_interval)},
          {"_growth_tracker", count(next.finite_iterations)}};
}

void GradScaler::load_state_dict(const TensorMap& state) {
  StateReader reader(state, "scaler");
  reader.take_version(scaler_version_key, scaler_version);
  const auto real = [&](const char* key) { return reader.take(key, {}, true).item<double>(); };
  const Scaling loaded = {real("scale"), real("growth_factor"), real("backoff_factor"),
                          reader.take_count("growth_interval"),
                          reader.take_count("_growth_tracker")};
  reader.check_all_taken();
  state_->start_iteration(loaded.checked("load_state_dict"));
}

}  // namespace spool::optim

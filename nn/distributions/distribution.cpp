// What all distributions share: shapes, dtypes, devices and checks.

#include <spool/nn/distributions/formulas.h>

namespace spool::detail {
namespace {

Shape joined(Shape shape, const Shape& more) {
  for (const int64_t size : more) shape.push_back(size);
  return shape;
}

Shape without_last(Shape shape, int64_t count) {
  for (; count > 0; --count) shape.erase(shape.size() - 1);
  return shape;
}

/// A number keeps all of its digits until the dtype that it meets is known.
Tensor real_tensor(const char* op, const Operand& given, Device device) {
  if (given.is_tensor() ? given.tensor().is_complex() : given.scalar().is_complex()) {
    fail("{}: a distribution takes no complex numbers; give the real part", op);
  }
  return given.is_tensor() ? given.tensor() : full({}, given.scalar(), {float64, device});
}

/// As in elementwise ops, only a CPU tensor of no axes follows the others to a GPU.
Tensor placed(const Tensor& x, Device device) {
  return x.ndim() == 0 && !x.is_cuda() ? x.to(device) : x;
}

Device common_device(Device a, Device b) { return a.is_cuda() ? a : b; }

DType working_dtype(const Formulas& formulas, DType result) {
  return formulas.needs_float64 ? float64 : compute_type(result);
}

Tensor finished(const Tensor& result, DType dtype, const Shape& shape) {
  const Tensor rounded = result.to(dtype);
  return shape_of(rounded) == shape ? rounded : rounded.expand(shape).clone();
}

/// Returns the batch's shape broadcast with the leading axes of `value`.
Shape broadcast_with_value(const char* op, const DistributionState& state, const Tensor& value) {
  const int64_t event_axes = state.event_shape.size();
  const Shape leading = without_last(shape_of(value), std::min(event_axes, value.ndim()));
  if (joined(leading, state.event_shape) != shape_of(value)) {
    fail("{}: the value has shape {}; that of this {} must end in {}", op, shape_of(value),
         state.formulas->name, state.event_shape);
  }
  return broadcast_shapes(op, leading, state.batch_shape);
}

Tensor evaluate_at(const char* op, const DistributionState& state, Formulas::OfValue formula,
                   const Operand& given, decltype(Formulas::check_support) check) {
  const CalledOp called(op);
  const Formulas& formulas = *state.formulas;
  if (formula == nullptr) {
    fail("{}: {} has none; only Normal, Uniform and Exponential do", op, formulas.name);
  }
  Tensor value = real_tensor(op, given, state.device);
  const Shape shape = broadcast_with_value(op, state, value);
  const Device device = common_device(state.device, value.device());
  const bool is_position = formulas.values == Values::positions;

  DType dtype = state.dtype;
  if (given.is_tensor() && value.is_floating_point() && !is_position) {
    // As in elementwise ops, parameters of no axes yield to a value that has some.
    const bool yields = state.batch_shape.empty() && state.event_shape.empty() && value.ndim() > 0;
    dtype = yields ? value.dtype() : promote_types(dtype, value.dtype());
  }
  const DType working = working_dtype(formulas, dtype);
  const Parameters parameters = state.converted(working, device);
  value = placed(value, device);
  // A support may allow for the rounding of the value's own dtype.
  check(op, parameters, given.is_tensor() || is_position ? value : value.to(working));
  return finished(formula(parameters, is_position ? value : value.to(working)), dtype, shape);
}

Tensor drawn(const DistributionState& state, const Shape& sample_shape, Generator& generator) {
  const Formulas& formulas = *state.formulas;
  const Shape shape = joined(joined(sample_shape, state.batch_shape), state.event_shape);
  checked_numel("sample", shape);
  const Tensor draws =
      formulas.sample(state.converted(working_dtype(formulas, state.dtype), state.device),
                      {shape, state.dtype, generator});
  return formulas.values == Values::positions ? draws : draws.to(state.dtype);
}

}  // namespace

DistributionState::DistributionState(const Formulas& kind, const Operand* first,
                                     const Operand* second)
    : DistributionState(kind, {first, second}, {0, 0}) {}

DistributionState::DistributionState(const Formulas& kind,
                                     const std::array<const Operand*, 2>& given,
                                     const std::array<int64_t, 2>& event_axes)
    : formulas(&kind) {
  std::optional<DType> floating;
  std::optional<Device> place;
  for (const Operand* each : given) {
    if (each == nullptr || !each->is_tensor()) continue;
    const Tensor& x = each->tensor();
    if (x.is_floating_point()) floating = promote_types(floating.value_or(x.dtype()), x.dtype());
    place = common_device(place.value_or(x.device()), x.device());
  }
  dtype = floating.value_or(float32);
  device = place.value_or(default_device());

  for (size_t i = 0; i < given.size(); ++i) {
    if (given[i] == nullptr) continue;
    Tensor& x = parameters[i] = real_tensor(kind.name, *given[i], device);
    if (floating && !given[i]->is_tensor()) x = x.to(dtype);
    if (placed(x, device).device() != device) {
      fail("{}: the parameters are on {} and {}; move one with to()", kind.name, x.device(),
           device);
    }
    if (x.ndim() < event_axes[i] || (event_axes[i] > 0 && x.size(-1) == 0)) {
      fail("{}: a parameter has shape {}; it needs {} or more axes, and elements along the last",
           kind.name, shape_of(x), event_axes[i]);
    }
    batch_shape = broadcast_shapes(kind.name, batch_shape, without_last(x.shape(), event_axes[i]));
  }
}

Parameters DistributionState::converted(DType wanted, Device target) const {
  Parameters result = parameters;
  for (Tensor& x : result) {
    if (x.defined()) x = placed(x, target).to(wanted);
  }
  return result;
}

Parameters DistributionState::rounded() const {
  const NoGrad no_grad;
  return converted(dtype, device);
}

Tensor DistributionState::evaluate(const char* op, Formulas::Statistic formula,
                                   const Shape& trailing) const {
  const CalledOp called(op);
  return finished(formula(converted(working_dtype(*formulas, dtype), device)), dtype,
                  joined(batch_shape, trailing));
}

void check_not_nan(const char* op, const Parameters&, const Tensor& value) {
  check_elements(op, "the value", value, ~isnan(value), "a number");
}

Tensor times_log(const Tensor& weight, const Tensor& x) {
  if (!is_true((x == 0).any())) return weight * log(x);
  return weight * log(where((weight == 0) & (x == 0), 1, x));
}

Tensor piecewise(const Tensor& x, const Tensor& mask, double safe, Tensor (*inside)(const Tensor&),
                 Tensor (*outside)(const Tensor&)) {
  if (!is_true(mask.any())) return outside(x);
  return where(mask, inside(where(mask, x, safe)), outside(where(mask, safe, x)));
}

}  // namespace spool::detail

namespace spool::distributions {

using namespace detail;

Distribution::Distribution(DistributionState state)
    : state_("Distribution", std::make_shared<const DistributionState>(std::move(state))) {}

const DistributionState& Distribution::state() const { return *state_; }

Shape Distribution::batch_shape() const { return state_->batch_shape; }
Shape Distribution::event_shape() const { return state_->event_shape; }

Tensor Distribution::mean() const {
  return state_->evaluate("mean", state_->formulas->mean, state_->event_shape);
}

Tensor Distribution::variance() const {
  const CalledOp called("variance");
  const auto formula = state_->formulas->variance;
  return formula ? state_->evaluate("variance", formula, state_->event_shape) : square(stddev());
}

Tensor Distribution::stddev() const {
  const CalledOp called("stddev");
  const Formulas& formulas = *state_->formulas;
  // The root comes before the rounding, since a half may hold it and not the variance.
  const Parameters parameters =
      state_->converted(working_dtype(formulas, state_->dtype), state_->device);
  return finished(
      formulas.stddev ? formulas.stddev(parameters) : sqrt(formulas.variance(parameters)),
      state_->dtype, joined(state_->batch_shape, state_->event_shape));
}

Tensor Distribution::entropy() const {
  return state_->evaluate("entropy", state_->formulas->entropy);
}

Tensor Distribution::sample(const Shape& sample_shape, Generator& generator) const {
  const CalledOp called("sample");
  const NoGrad no_grad;
  return drawn(*state_, sample_shape, generator);
}

Tensor Distribution::rsample(const Shape& sample_shape, Generator& generator) const {
  const CalledOp called("rsample");
  if (!has_rsample()) {
    fail("rsample: the draws of a {} are discrete and have no derivative; use sample",
         state_->formulas->name);
  }
  return drawn(*state_, sample_shape, generator);
}

bool Distribution::has_rsample() const { return state_->formulas->values == Values::continuous; }

Tensor Distribution::log_prob(const Operand& value) const {
  const Formulas& formulas = *state_->formulas;
  return evaluate_at("log_prob", *state_, formulas.log_prob, value, formulas.check_support);
}

Tensor Distribution::cdf(const Operand& value) const {
  const Formulas& formulas = *state_->formulas;
  return evaluate_at("cdf", *state_, formulas.cdf, value, formulas.check_support);
}

Tensor Distribution::icdf(const Operand& probability) const {
  return evaluate_at("icdf", *state_, state_->formulas->icdf, probability,
                     [](const char* op, const Parameters&, const Tensor& value) {
                       check_unit_interval(op, "the probability", value);
                     });
}

Tensor kl_divergence(const Distribution& p, const Distribution& q) {
  constexpr const char* op = "kl_divergence";
  const CalledOp called(op);
  const DistributionState& first = *p.state_;
  const DistributionState& second = *q.state_;
  const Formulas& formulas = *first.formulas;
  if (&formulas != second.formulas) {
    fail("{}: p is a {} and q a {}; they must be of one kind", op, formulas.name,
         second.formulas->name);
  }
  if (first.event_shape != second.event_shape) {
    fail("{}: the events of p have shape {} and those of q {}; they must be the same", op,
         first.event_shape, second.event_shape);
  }
  const Shape shape = broadcast_shapes(op, first.batch_shape, second.batch_shape);
  const DType dtype = promote_types(first.dtype, second.dtype);
  const DType working = working_dtype(formulas, dtype);
  const Device device = common_device(first.device, second.device);
  return finished(
      formulas.kl_divergence(first.converted(working, device), second.converted(working, device)),
      dtype, shape);
}

}  // namespace spool::distributions

// Saving and loading an optimiser's state.

#include <spool/autograd/grad_mode.h>
#include <spool/nn/optim/core.h>
#include <spool/nn/optim/scheduling.h>
#include <spool/nn/state_reader.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/support.h>

#include <limits>
#include <string>

namespace spool::optim {

using namespace detail;

namespace {

using Method = kernel::OptimizerStep::Method;
using Slot = OptimizerCore::Slot;

/// Version 1 had no initial rates, and kept the state of a half parameter in that dtype.
constexpr int64_t state_version = 2;
constexpr const char* initial_lrs_key = "initial_lrs";
constexpr TensorOptions on_cpu = {.device = Device::cpu()};

std::string version_key(const char* optimizer) { return format_message("{}.version", optimizer); }
std::string group_key(size_t group) { return format_message("param_groups.{}", group); }
std::string state_key(size_t index, const char* name) {
  return format_message("state.{}.{}", index, name);
}

/// Repairs states that were kept in the half dtype `stored`, where squares underflow and overflow.
/// A step divides by the root of such a square, so it would be huge, or 0 for ever. Elements that
/// the dtype could hold are left as they are.
void repair_half_states(Slot& slot, const kernel::OptimizerStep& step, DType stored) {
  const NoGrad no_grad;
  const double largest = stored == float16 ? 65504 : std::numeric_limits<float>::max();
  const double least_normal = stored == float16 ? 0x1p-14 : std::numeric_limits<float>::min();
  const bool is_adam = step.method == Method::adam || step.method == Method::amsgrad;
  const int divisor = is_adam ? 1 : step.method == Method::sgd_momentum ? -1 : 0;
  auto& states = slot.states;
  for (int i = 0; i < kernel::state_count(step.method); ++i) {
    const double for_infinity = i == divisor || (is_adam && i == 2) ? largest : 0;
    states[i] = nan_to_num(states[i], {.nan = 0, .posinf = for_infinity, .neginf = 0});
  }

  if (is_adam) {
    // The second moment of a constant gradient with this mean. It gives a step of size lr.
    const double mean_bias = 1 - std::pow(1 - step.gain, slot.steps);
    const double square_bias = 1 - std::pow(step.smoothing, slot.steps);
    const Tensor steady = nan_to_num(square(states[0] / mean_bias) * square_bias);
    // A valid state makes steps of up to about 3 lr.
    const Tensor underflowed = (states[1] < least_normal) & (states[1] * 16 < steady);
    states[1] = where(underflowed | (states[1] == largest), maximum(states[1], steady), states[1]);
    if (step.method == Method::amsgrad) states[2] = maximum(states[2], states[1]);
  } else if (step.method == Method::rmsprop_centered) {
    // The variance is the mean square less the squared mean, and must stay positive.
    const Tensor squared_mean = square(states[2]);
    states[0] = where(states[0] <= squared_mean, nan_to_num(2 * squared_mean), states[0]);
  }
}

Slot read_slot(StateReader& reader, size_t index, const Tensor& parameter, const StepPlan& plan) {
  Slot slot{parameter, reader.take_count(state_key(index, "step"))};
  DType stored = float32;
  for (int i = 0; slot.steps > 0 && i < kernel::state_count(plan.kernel.method); ++i) {
    const Tensor& saved =
        reader.take(state_key(index, plan.state_names[i]), shape_of(parameter), true);
    if (saved.is_complex() != parameter.is_complex()) {
      fail("load_state_dict: \"{}\" is {} and its parameter is {}; load the module's state first",
           state_key(index, plan.state_names[i]), saved.dtype(), parameter.dtype());
    }
    if (is_half(saved.dtype())) stored = saved.dtype();
    // Only a step narrows it, since a load with `assign` may yet widen the parameter.
    const DType dtype = promote_types(compute_type(parameter.dtype()), compute_type(saved.dtype()));
    slot.states[i] = copied_like("load_state_dict", saved, parameter, dtype);
  }
  if (is_half(stored)) repair_half_states(slot, plan.kernel, stored);
  return slot;
}

}  // namespace

TensorMap Optimizer::state_dict() const {
  const OptimizerCore& own = core();
  TensorMap state;
  state.insert(version_key(own.name()), tensor(state_version, on_cpu));
  std::vector<double> initial_lrs;
  size_t index = 0;
  for (size_t group = 0; group < own.groups.size(); ++group) {
    initial_lrs.push_back(own.groups[group].initial_lr);
    state.insert(group_key(group), tensor(own.settings(group), on_cpu));
    const StepPlan plan = own.step_plan(group, 1);
    for (const auto& [parameter, steps, states] : own.groups[group].slots) {
      state.insert(state_key(index, "step"), tensor(steps, on_cpu));
      // A state is still missing if an option that needs it was set after the last step.
      for (int i = 0; steps > 0 && i < kernel::state_count(plan.kernel.method); ++i) {
        state.insert(state_key(index, plan.state_names[i]),
                     states[i].defined()
                         ? states[i]
                         : zeros_like(parameter, {.dtype = compute_type(parameter.dtype())}));
      }
      ++index;
    }
  }
  state.insert(initial_lrs_key, tensor(initial_lrs, on_cpu));
  return state;
}

void Optimizer::load_state_dict(const TensorMap& state) {
  OptimizerCore& own = core();
  StateReader reader(state, "optimiser");
  const int64_t version = reader.take_version(version_key(own.name()), state_version);
  std::vector<std::vector<double>> settings;
  std::vector<OptimizerCore::Group> groups = own.groups;
  size_t index = 0;
  for (size_t group = 0; group < groups.size(); ++group) {
    const Tensor& values = reader.take(group_key(group), {own.settings(group).size()}, true);
    const StepPlan plan = own.plan_from(settings.emplace_back(values.to_vector<double>()));
    for (Slot& slot : groups[group].slots) slot = read_slot(reader, index++, slot.parameter, plan);
  }
  if (version > 1) {
    const std::vector<double> rates = reader.take_rates(initial_lrs_key, groups.size());
    for (size_t group = 0; group < groups.size(); ++group) groups[group].initial_lr = rates[group];
  }
  reader.check_all_taken();

  own.groups = std::move(groups);
  for (size_t group = 0; group < settings.size(); ++group) own.set_settings(group, settings[group]);
  if (version == 1) Schedule::migrate_version_1(own);
}

}  // namespace spool::optim

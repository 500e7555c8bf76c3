// What all optimisers share: groups, rates and the step.

#include <spool/autograd/entry.h>
#include <spool/backends/kernels/lists.h>
#include <spool/nn/optim/core.h>
#include <spool/nn/optim/lists.h>
#include <spool/nn/optim/scheduling.h>
#include <spool/ops/support.h>
#include <spool/runtime/launch_list.h>
#include <spool/tensor/make.h>
#include <spool/tensor/real_view.h>

#include <memory>
#include <set>

namespace spool::detail {
namespace {

/// Whether `x` has `dtype`, and can be iterated as one flat array together with the dense `like`.
bool has_layout_of(const Tensor& x, const Tensor& like, DType dtype) {
  const View& view = impl_of(x);
  const View& model = impl_of(like);
  return view.dtype == dtype && view.device == model.device && same_layout(view, model);
}

/// Null if `parameter` never had or required a gradient.
GradSlot* grad_slot(const Tensor& parameter) {
  const Ref<GradOwner>& owner = impl_of(parameter).grad_owner;
  return owner ? owner->slot.get() : nullptr;
}

void update(OptimizerCore::Slot& slot, Tensor grad, const StepPlan& plan) {
  constexpr const char* op = "step";
  const Tensor& parameter = slot.parameter;
  const DType dtype = parameter.dtype();
  const bool in_place = parameter.is_contiguous() || is_dense(impl_of(parameter));
  const Tensor values = in_place ? parameter : copied_like(op, parameter, parameter, dtype);
  if (!has_layout_of(grad, values, dtype)) grad = copied_like(op, grad, values, dtype);

  const DType state_dtype = compute_type(dtype);
  const int count = kernel::state_count(plan.kernel.method);
  for (int i = 0; i < count; ++i) {
    Tensor& state = slot.states[i];
    if (!state.defined()) {
      state = allocate_like(values, state_dtype);
      launch_fill(op, as_reals(state), plan.initial_state);
    } else if (!has_layout_of(state, values, state_dtype) || !is_sole_owner(state)) {
      // Another owner is a state dict, which must stay as it was.
      state = copied_like(op, state, values, state_dtype);
    }
  }
  const TensorRef written[] = {values, slot.states[0], slot.states[1], slot.states[2]};
  if (is_complex(dtype)) {
    // Each part is a parameter of its own, as in PyTorch.
    std::vector<Tensor> pairs;
    for (const Tensor& each : TensorList(written, 1 + count)) pairs.push_back(alias_as_real(each));
    launch(op, plan.kernel, pairs, {alias_as_real(grad)});
  } else {
    launch(op, plan.kernel, TensorList(written, 1 + count), {grad});
  }
  if (!in_place) launch_copy(op, parameter, values);
  mark_stepped(parameter);
  ++slot.steps;
}

/// A parameter that has a gradient, on a device that updates many in one launch.
struct Listed {
  OptimizerCore::Slot* slot;
  Tensor grad;
  StepPlan plan;
};

/// Gives each parameter states that are its own, and dense with its order of axes.
void prepare_states(const std::vector<Listed>& list) {
  Assignments assignments;
  std::vector<std::pair<Tensor*, Tensor>> replacements;
  for (const Listed& each : list) {
    const View& parameter = impl_of(each.slot->parameter);
    const DType dtype = compute_type(parameter.dtype);
    const auto fits = [&](const View& state) {
      return state.dtype == dtype && state.device == parameter.device &&
             same_strides(parameter.shape, state.strides, strides_like(parameter));
    };
    for (int i = 0; i < kernel::state_count(each.plan.kernel.method); ++i) {
      Tensor& state = each.slot->states[i];
      if (state.defined() && fits(impl_of(state)) && is_sole_owner(state)) continue;
      const Tensor fresh = allocate_like(each.slot->parameter, dtype);
      replacements.emplace_back(&state, fresh);
      if (state.defined()) {
        assignments.copy(fresh, state);
      } else {
        assignments.fill(fresh, each.plan.initial_state);
      }
    }
  }
  assignments.launch("step");
  // Only now, so that running out of memory leaves no state without its values.
  for (auto& [state, fresh] : replacements) *state = std::move(fresh);
}

/// Returns false, having updated none, if some of the tensors share memory.
bool try_update_together(const std::vector<Listed>& list) {
  constexpr const char* op = "step";
  prepare_states(list);
  const Tensor steps =
      allocate(op, list.size() * sizeof(kernel::OptimizerStep), uint8, Device::cpu());
  auto* next_step = wait_for(steps).as<kernel::OptimizerStep>();
  std::vector<Tensor> outputs;
  std::vector<Tensor> inputs;
  for (const Listed& each : list) {
    const Tensor& parameter = each.slot->parameter;
    std::construct_at(next_step++, each.plan.kernel);
    outputs.push_back(as_reals(parameter));
    for (int i = 0; i < kernel::OptimizerStep::max_states; ++i) {
      const bool is_used = i < kernel::state_count(each.plan.kernel.method);
      outputs.push_back(is_used ? as_reals(each.slot->states[i]) : Tensor());
    }
    const bool fits =
        each.grad.dtype() == parameter.dtype() && each.grad.device() == parameter.device();
    inputs.push_back(
        as_reals(fits ? each.grad : copied_like(op, each.grad, parameter, parameter.dtype())));
  }
  inputs.push_back(steps);
  if (!try_launch_list(op, kernel::ListStep{}, outputs, inputs)) return false;
  for (const Listed& each : list) {
    mark_stepped(each.slot->parameter);
    ++each.slot->steps;
  }
  return true;
}

}  // namespace

Tensor copied_like(const char* op, const Tensor& x, const Tensor& like, DType dtype) {
  Tensor copy = allocate_like(like, dtype);
  launch_copy(op, copy, x);
  return copy;
}

void mark_stepped(const Tensor& parameter) {
  grad_slot(parameter)->stepped_version = impl_of(parameter).storage->version();
}

void check_gradient_is_complete(const char* op, const Tensor& parameter) {
  const GradSlot* slot = grad_slot(parameter);
  if (slot == nullptr || slot->unreduced.expired() || !parameter.grad().defined()) return;
  fail(
      "{}: the gradient of a parameter of shape {} is this rank's only, since "
      "DataParallel::accumulate sends none; use its backward for the last batch, or its zero_grad",
      op, parameter.shape());
}

void OptimizerCore::add_group(const std::vector<Tensor>& parameters) {
  std::set<const TensorImpl*> seen;
  for (const Group& group : groups) {
    for (const Slot& slot : group.slots) seen.insert(&impl_of(slot.parameter));
  }
  std::vector<Slot> slots;
  for (const Tensor& parameter : parameters) {
    if (!parameter.defined()) fail("{}: parameter {} is undefined", name(), slots.size());
    if (!parameter.is_complex()) check_floating(name(), parameter);
    if (!parameter.is_leaf()) {
      fail(
          "{}: parameter {} is the result of an op, so it gets no gradient; use "
          "detach().requires_grad_()",
          name(), slots.size());
    }
    if (!seen.insert(&impl_of(parameter)).second) {
      fail("{}: parameter {} is listed twice, and would be updated twice", name(), slots.size());
    }
    slots.push_back({parameter});
  }
  Schedule::add_group(*this, {std::move(slots), lr(groups.size())});
  for (const Tensor& parameter : parameters) {
    if (GradSlot* slot = grad_slot(parameter)) slot->optimizer = weak_from_this();
  }
}

size_t OptimizerCore::checked_group(size_t group) const {
  if (group >= groups.size()) {
    fail("{}: there is no group {} among {}", name(), group, groups.size());
  }
  return group;
}

}  // namespace spool::detail

namespace spool::optim {

using namespace detail;

OptimizerCore& Optimizer::core() const { return *core_; }

void Optimizer::step() {
  OptimizerCore& own = core();
  if (own.needs_closure()) {
    fail("step: {} evaluates the loss several times; pass a closure that computes it", own.name());
  }
  for (const OptimizerCore::Group& group : own.groups) {
    for (const auto& slot : group.slots) check_gradient_is_complete("step", slot.parameter);
  }
  std::vector<Listed> listed;
  for (size_t group = 0; group < own.groups.size(); ++group) {
    // Neighbours have mostly had as many steps, and so share a plan.
    StepPlan plan;
    int64_t planned_step = 0;
    for (auto& slot : own.groups[group].slots) {
      Tensor grad = slot.parameter.grad();
      if (!grad.defined()) continue;
      if (planned_step != slot.steps + 1) {
        planned_step = slot.steps + 1;
        plan = own.step_plan(group, planned_step);
      }
      if (launches_lists<kernel::ListStep>(slot.parameter.device())) {
        listed.push_back({&slot, std::move(grad), plan});
      } else {
        update(slot, std::move(grad), plan);
      }
    }
  }
  const auto device_of = [](const Listed& each) { return each.slot->parameter.device(); };
  for (const std::vector<Listed>& list : by_device(listed, device_of)) {
    if (try_update_together(list)) continue;
    for (const Listed& each : list) update(*each.slot, each.grad, each.plan);
  }
}

Tensor Optimizer::step_with(const Closure& closure) {
  const GradMode recording(true);
  Tensor loss = closure();
  step();
  return loss;
}

void Optimizer::zero_grad() {
  for (const OptimizerCore::Group& group : core().groups) {
    for (const auto& slot : group.slots) slot.parameter.set_grad({});
  }
}

size_t Optimizer::num_groups() const { return core().groups.size(); }

double Optimizer::lr(size_t group) const {
  OptimizerCore& own = core();
  return own.lr(own.checked_group(group));
}

void Optimizer::set_lr(double lr) {
  for (size_t group = 0; group < core().groups.size(); ++group) set_lr(group, lr);
}

void Optimizer::set_lr(size_t group, double lr) {
  OptimizerCore& own = core();
  std::vector<double> values = own.settings(own.checked_group(group));
  values.front() = lr;
  own.set_settings(group, values);
  own.groups[group].initial_lr = lr;
  for (Schedule* schedule : own.schedules) schedule->rebase(group, lr);
}

}  // namespace spool::optim

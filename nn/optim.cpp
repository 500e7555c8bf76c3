// What all optimisers share: groups, the step, and saving and loading their state.

#include <spool/nn/optim.h>
#include <spool/nn/recipe.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise.h>
#include <spool/ops/support.h>

#include <set>
#include <string>

namespace spool::optim {

using namespace detail;

namespace {

constexpr int64_t state_version = 1;
constexpr TensorOptions on_cpu = {.device = Device::cpu()};

/// Whether `x` can be walked as one flat array beside the dense `model`.
bool lies_like(const Tensor& x, const Tensor& model) {
  return x.dtype() == model.dtype() && x.device() == model.device() &&
         same_layout(impl_of(x), impl_of(model));
}

/// A dense copy of `x` with the dtype, device and axis order of `model`.
Tensor copied_like(const char* op, const Tensor& x, const Tensor& model) {
  Tensor copy = allocate_like(model, model.dtype());
  launch_copy(op, copy, x);
  return copy;
}

std::string version_key(const char* optimizer) { return format_message("{}.version", optimizer); }
std::string group_key(size_t group) { return format_message("param_groups.{}", group); }
std::string state_key(size_t index, const char* name) {
  return format_message("state.{}.{}", index, name);
}

/// Reads a state dict, and knows which of its keys were never asked for.
class Reader {
 public:
  explicit Reader(const TensorMap& state) : state_(state) {}

  const Tensor& take(const std::string& key, const Shape& shape, bool is_floating) {
    if (!state_.contains(key)) {
      fail(
          "load_state_dict: \"{}\" is missing; the state must come from the same kind of "
          "optimiser, over the same parameters",
          key);
    }
    const Tensor& value = state_.at(key);
    if (shape_of(value) != shape || value.is_floating_point() != is_floating) {
      fail("load_state_dict: \"{}\" is {} of shape {}, but must be {} of shape {}", key,
           value.dtype(), shape_of(value), is_floating ? "floating" : "an integer", shape);
    }
    taken_.insert(key);
    return value;
  }

  int64_t take_count(const std::string& key) {
    const auto count = take(key, {}, false).item<int64_t>();
    if (count < 0 || count == INT64_MAX)
      fail("load_state_dict: \"{}\" is {}, which is no count", key, count);
    return count;
  }

  void check_all_taken() const {
    for (const auto& [key, value] : state_) {
      if (!taken_.contains(key)) {
        fail("load_state_dict: \"{}\" belongs to none of this optimiser's parameters or groups",
             key);
      }
    }
  }

 private:
  const TensorMap& state_;
  std::set<std::string> taken_;
};

}  // namespace

void Optimizer::add_group(const std::vector<Tensor>& parameters) {
  std::set<const TensorImpl*> seen;
  for (const std::vector<Slot>& group : groups_) {
    for (const Slot& slot : group) seen.insert(&impl_of(slot.parameter));
  }
  std::vector<Slot> slots;
  for (const Tensor& parameter : parameters) {
    if (!parameter.defined()) fail("{}: parameter {} is undefined", name(), slots.size());
    check_floating(name(), parameter);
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
  groups_.push_back(std::move(slots));
}

size_t Optimizer::checked_group(size_t group) const {
  if (group >= groups_.size()) {
    fail("{}: there is no group {} among {}", name(), group, groups_.size());
  }
  return group;
}

void Optimizer::update(size_t group, Slot& slot) {
  constexpr const char* op = "step";
  const Tensor& parameter = slot.parameter;
  Tensor grad = parameter.grad();
  if (!grad.defined()) return;
  const Recipe plan = recipe(group, slot.steps + 1);
  const bool in_place = parameter.is_contiguous() || is_dense(impl_of(parameter));
  const Tensor values = in_place ? parameter : copied_like(op, parameter, parameter);
  if (!lies_like(grad, values)) grad = copied_like(op, grad, values);

  const int count = kernel::state_count(plan.kernel.method);
  for (int i = 0; i < count; ++i) {
    Tensor& state = slot.states[i];
    if (!state.defined()) {
      state = allocate_like(values, values.dtype());
      launch_fill(op, state, plan.initial_state);
    } else if (!lies_like(state, values)) {
      state = copied_like(op, state, values);
    }
  }
  const TensorRef written[] = {values, slot.states[0], slot.states[1], slot.states[2]};
  launch(op, plan.kernel, TensorList(written, 1 + count), {grad});
  if (!in_place) launch_copy(op, parameter, values);
  ++slot.steps;
}

void Optimizer::step() {
  for (size_t group = 0; group < groups_.size(); ++group) {
    for (Slot& slot : groups_[group]) update(group, slot);
  }
}

void Optimizer::zero_grad() {
  for (const std::vector<Slot>& group : groups_) {
    for (const Slot& slot : group) slot.parameter.set_grad({});
  }
}

double Optimizer::lr(size_t group) const { return settings(group).front(); }

void Optimizer::set_lr(double lr) {
  for (size_t group = 0; group < groups_.size(); ++group) set_lr(group, lr);
}

void Optimizer::set_lr(size_t group, double lr) {
  std::vector<double> values = settings(group);
  values.front() = lr;
  set_settings(group, values);
}

TensorMap Optimizer::state_dict() const {
  TensorMap state;
  state.insert(version_key(name()), tensor(state_version, on_cpu));
  size_t index = 0;
  for (size_t group = 0; group < groups_.size(); ++group) {
    state.insert(group_key(group), tensor(settings(group), on_cpu));
    const Recipe plan = recipe(group, 1);
    for (const Slot& slot : groups_[group]) {
      state.insert(state_key(index, "step"), tensor(slot.steps, on_cpu));
      // A state is still missing if an option that needs it was set after the last step.
      for (int i = 0; slot.steps > 0 && i < kernel::state_count(plan.kernel.method); ++i) {
        state.insert(state_key(index, plan.state_names[i]),
                     slot.states[i].defined() ? slot.states[i] : zeros_like(slot.parameter));
      }
      ++index;
    }
  }
  return state;
}

void Optimizer::load_state_dict(const TensorMap& state) {
  Reader reader(state);
  if (const int64_t version = reader.take_count(version_key(name())); version != state_version) {
    fail("load_state_dict: the state has version {}, but this spool reads version {}", version,
         state_version);
  }
  std::vector<std::vector<double>> loaded_settings;
  std::vector<std::vector<Slot>> loaded = groups_;
  size_t index = 0;
  for (size_t group = 0; group < groups_.size(); ++group) {
    const Tensor& values = reader.take(group_key(group), {settings(group).size()}, true);
    const Recipe plan = recipe_from(loaded_settings.emplace_back(values.to_vector<double>()));
    for (Slot& slot : loaded[group]) {
      slot.steps = reader.take_count(state_key(index, "step"));
      slot.states = {};
      for (int i = 0; slot.steps > 0 && i < kernel::state_count(plan.kernel.method); ++i) {
        const Tensor& saved_state =
            reader.take(state_key(index, plan.state_names[i]), shape_of(slot.parameter), true);
        slot.states[i] = copied_like("load_state_dict", saved_state, slot.parameter);
      }
      ++index;
    }
  }
  reader.check_all_taken();

  groups_ = std::move(loaded);
  for (size_t group = 0; group < groups_.size(); ++group)
    set_settings(group, loaded_settings[group]);
}

}  // namespace spool::optim

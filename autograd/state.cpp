// The autograd state that users set and read: of a thread, and of a tensor.

#include <spool/autograd/entry.h>
#include <spool/autograd/history.h>
#include <spool/autograd/hooks.h>
#include <spool/autograd/write.h>
#include <spool/runtime/nan_guard.h>
#include <spool/runtime/stages.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/fork.h>
#include <spool/tensor/make.h>

#include <optional>

namespace spool {
namespace detail {
namespace {

/// Threads may give one tensor its hooks or its slot together.
std::mutex publishing;
[[maybe_unused]] const int publishing_survives_fork = unlock_after_fork<publishing>();

void fit_slot(GradSlot& slot, const TensorImpl& impl) {
  slot.strides = dense_strides_like(impl.shape, impl.strides);
  slot.dtype = impl.dtype;
}

const std::shared_ptr<GradSlot>& slot_of(TensorImpl& impl) {
  if (!impl.grad_owner) {
    impl.grad_owner = Ref<GradOwner>::adopt(new GradOwner);
    impl.grad_owner->slot->tensor = &impl;
    fit_slot(*impl.grad_owner->slot, impl);
  }
  return impl.grad_owner->slot;
}

std::shared_ptr<Hooks> hooks_of(Output& output) {
  const std::lock_guard lock(publishing);
  if (!output.hooks) output.hooks.publish(std::make_shared<Hooks>());
  return output.hooks.owner();
}

Output& recorded_output(const char* op, const Tensor& x) {
  const TensorImpl& impl = current(x);
  if (!impl.entry) fail("{}: the tensor does not require grad; call requires_grad_() first", op);
  return impl.entry->outputs()[impl.output];
}

}  // namespace

SPOOL_THREAD_LOCAL bool grad_enabled = true;

HookHandle add_hook(const Tensor& x, Hooks::Hook hook) {
  const std::shared_ptr<Hooks> hooks = hooks_of(recorded_output("register_hook", x));
  Hooks::List added = {std::make_shared<const Hooks::Hook>(std::move(hook))};
  // Shared, so that of several copies of a handle only the first removes the hook.
  const auto place = std::make_shared<std::optional<Hooks::List::iterator>>(added.begin());
  {
    const std::lock_guard lock(hooks->mutex);
    hooks->list.splice(hooks->list.end(), added);
  }
  return HookHandle([owner = std::weak_ptr(hooks), place] {
    const auto alive = owner.lock();
    if (!alive) return;
    // It outlives the lock, since what a hook captured may remove other hooks when it is destroyed.
    Hooks::List removed;
    const std::lock_guard lock(alive->mutex);
    if (*place) removed.splice(removed.end(), alive->list, *std::exchange(*place, std::nullopt));
  });
}

void replace_data(const Tensor& leaf, const Tensor& data) {
  if (!leaf.is_leaf()) {
    fail("to: a parameter of shape {} must be a leaf; detach() it first", leaf.shape());
  }
  if (leaf.requires_grad() && !is_differentiable(data.dtype())) {
    fail("to: a parameter that requires grad cannot become {}; use a floating dtype", data.dtype());
  }
  unlink_view(leaf);
  TensorImpl& impl = impl_of(leaf);
  static_cast<View&>(impl) = impl_of(data);
  impl.storage = impl_of(data).storage;
  if (impl.grad_owner) fit_slot(*slot_of(impl), impl);
  if (!impl.entry) return;
  // Graphs made earlier then convert their gradients to the new dtype and device.
  impl.entry->outputs()[0].dtype = impl.dtype;
  impl.entry->outputs()[0].device = impl.device;
  impl.entry->outputs()[0].shape = impl.shape;
}

}  // namespace detail

bool is_grad_enabled() { return detail::grad_enabled; }

GradMode::GradMode(bool enabled) : previous_(std::exchange(detail::grad_enabled, enabled)) {}

GradMode::~GradMode() { detail::grad_enabled = previous_; }

DetectNan::DetectNan() : previous_(std::exchange(detail::launches_refuse_nan, true)) {
  ++detail::active_stages;
  ++detail::line_recording_scopes;
}

DetectNan::~DetectNan() {
  detail::launches_refuse_nan = previous_;
  --detail::active_stages;
  --detail::line_recording_scopes;
}

bool Tensor::requires_grad() const { return static_cast<bool>(detail::current(*this).entry); }

bool Tensor::is_leaf() const { return !requires_grad() || detail::impl_of(*this).entry->is_leaf(); }

Tensor Tensor::requires_grad_(bool requires_grad) const {
  const detail::CalledOp called("requires_grad_");
  if (requires_grad == this->requires_grad()) return *this;
  if (!is_leaf()) {
    detail::fail("requires_grad_: this tensor is the result of {}, not a leaf; use detach()",
                 detail::impl_of(*this).entry->origin().op);
  }
  if (!detail::is_differentiable(dtype())) {
    detail::fail("requires_grad_: {} has no gradient; use a floating dtype, as by to(float32)",
                 dtype());
  }
  detail::unlink_view(*this);
  const std::shared_ptr<detail::GradSlot>& slot = detail::slot_of(detail::impl_of(*this));
  {
    const std::lock_guard lock(slot->mutex);
    slot->requires_grad = requires_grad;
  }
  detail::impl_of(*this).entry = {};
  detail::impl_of(*this).output = 0;
  if (requires_grad) {
    detail::impl_of(*this).entry = detail::Entry::make("leaf", {*this}, 0, 0, nullptr);
    detail::impl_of(*this).entry->outputs()[0].slot.publish(slot);
  }
  ++detail::impl_of(*this).epoch;
  return *this;
}

Tensor Tensor::grad() const {
  if (!detail::impl_of(*this).grad_owner) return {};
  detail::GradSlot& slot = *detail::impl_of(*this).grad_owner->slot;
  const std::lock_guard lock(slot.mutex);
  return slot.grad;
}

void Tensor::set_grad(const Tensor& grad) const {
  const detail::CalledOp called("set_grad");
  if (!grad.defined() && !detail::impl_of(*this).grad_owner) return;
  if (grad.defined()) {
    if (detail::impl_of(grad).shape != detail::impl_of(*this).shape || grad.dtype() != dtype() ||
        grad.device() != device()) {
      detail::fail("set_grad: the gradient is {} {} on {}; give one like the tensor, {} {} on {}",
                   grad.dtype(), grad.shape(), grad.device(), dtype(), shape(), device());
    }
    if (&detail::impl_of(grad) == &detail::impl_of(*this)) {
      detail::fail("set_grad: a tensor cannot be its own gradient; give a clone()");
    }
  }
  detail::GradSlot& slot = *detail::slot_of(detail::impl_of(*this));
  const std::lock_guard lock(slot.mutex);
  slot.grad = grad;
}

void Tensor::retain_grad() const {
  const detail::CalledOp called("retain_grad");
  detail::Output& output = detail::recorded_output("retain_grad", *this);
  {
    const std::lock_guard lock(detail::publishing);
    if (!output.slot) output.slot.publish(detail::slot_of(detail::impl_of(*this)));
  }
  const std::lock_guard lock(output.slot->mutex);
  output.slot->requires_grad = true;
}

Tensor Tensor::detach() const { return detail::alias(*this); }

}  // namespace spool

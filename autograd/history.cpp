#include <spool/autograd/complex_views.h>
#include <spool/autograd/entry.h>
#include <spool/autograd/exposure.h>
#include <spool/autograd/gradient_math.h>
#include <spool/autograd/history.h>
#include <spool/autograd/parts.h>
#include <spool/autograd/write.h>
#include <spool/runtime/launch.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/fork.h>
#include <spool/tensor/make.h>
#include <spool/tensor/real_view.h>

namespace spool {
namespace detail {
namespace {

/// Threads that only read a shared view may refresh it together.
std::mutex refreshing;
[[maybe_unused]] const int refreshing_survives_fork = unlock_after_fork<refreshing>();

Edge edge_of(const Tensor& x) {
  if (!x.defined()) return {};
  const TensorImpl& impl = current(x);
  return {impl.entry, impl.output};
}

SavedValue save_value(const Tensor& x, TensorList outputs) {
  const TensorImpl& impl = impl_of(x);
  Storage& storage = *impl.storage;
  storage.mark_saved();
  SavedValue value{alias(x), storage.version(), storage.is_exposed() ? checksum_of(x) : 0, {}};
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (&known_impl(outputs[i]) == &impl) value.own_output = static_cast<int32_t>(i);
  }
  if (value.own_output < 0) value.edge = edge_of(x);
  return value;
}

Ref<Entry> make_entry(const char* name, TensorList outputs, TensorList inputs, TensorList saved,
                      RuleRef rule, Entry::Kind kind = Entry::Kind::op) {
  Ref<Entry> entry = Entry::make(name, outputs, inputs.size(), saved.size(), &rule);
  for (size_t i = 0; i < inputs.size(); ++i) entry->edges()[i] = edge_of(inputs[i]);
  for (size_t i = 0; i < saved.size(); ++i) {
    if (saved[i].defined()) entry->saved()[i] = save_value(saved[i], outputs);
  }
  entry->assign_sequence(kind);
  return entry;
}

void set_history(TensorImpl& impl, Ref<Entry> entry, size_t output) {
  // retain_grad follows a tensor to its latest values.
  if (impl.grad_owner && impl.entry && entry) {
    Published<GradSlot>& slot = impl.entry->outputs()[impl.output].slot;
    if (slot) entry->outputs()[output].slot.publish(slot.owner());
    slot.unpublish();
  }
  impl.entry = std::move(entry);
  impl.output = static_cast<int32_t>(output);
}

void set_histories(TensorList outputs, Ref<Entry> entry) {
  for (size_t i = 1; i < outputs.size(); ++i) {
    if (is_differentiable(outputs[i].dtype())) set_history(impl_of(outputs[i]), entry, i);
  }
  TensorImpl& first = impl_of(outputs[0]);
  if (is_differentiable(first.dtype)) set_history(first, std::move(entry), 0);
}

/// Undefined unless `x` is a view whose base still holds the same memory.
Tensor base_of(const Tensor& x) {
  const TensorImpl& impl = impl_of(x);
  return impl.base && impl.base->storage.get() == impl.storage.get() ? handle_to(impl.base)
                                                                     : Tensor();
}

/// Whether one is complex and the other real: see Note [Complex gradients].
bool is_mixed(const Tensor& base, const Tensor& view) { return base.dtype() != view.dtype(); }

Window window_in(const Tensor& base, const Tensor& view) {
  if (view.is_complex() && is_mixed(base, view)) return window_in(base, alias_as_real(view));
  const TensorImpl& impl = impl_of(view);
  return {impl.shape, impl.strides, (impl.data - impl_of(base).data) / view.element_size()};
}

/// Records `view` as a window of `base`, which does not overlap itself.
void record_in_base(const Tensor& view, const Tensor& base) {
  const Shape& strides = impl_of(base).strides;
  if (!is_mixed(base, view)) {
    return record_window("view", view, base, strides, window_in(base, view));
  }
  auto rule = [strides, window = window_in(base, view)](Step& step) {
    step.add_grad_to_window(0, strides, window, as_real(step.take_grad()));
  };
  append_entry("view", {view}, {base}, {}, RuleRef(rule));
}

bool shares_memory(const Tensor& x, TensorList others, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    if (others[i].defined() && same_storage(x, others[i])) return true;
  }
  return false;
}

/// A handle that may be given a history without changing any other tensor's.
Tensor own_handle(const Tensor& result, bool must_copy) {
  if (must_copy) {
    // A later write to either would change the other without the tape seeing it.
    Tensor copy = allocate_like(result, result.dtype());
    launch_copy("record", copy, result);
    return copy;
  }
  const TensorImpl& impl = impl_of(result);
  return impl.base || impl.entry || impl.grad_owner || impl.owners() > 1 ? alias(result) : result;
}

}  // namespace

void append_entry(const char* name, TensorList outputs, TensorList inputs, TensorList saved,
                  RuleRef rule) {
  set_histories(outputs, make_entry(name, outputs, inputs, saved, rule));
}

Tensor record_one(const char* name, const Tensor& result, TensorList inputs, TensorList saved,
                  RuleRef rule) {
  if (!is_differentiable(result.dtype()) || !is_recording(inputs)) return result;
  Tensor output = own_handle(result, shares_memory(result, inputs, inputs.size()));
  // An input that is passed through is saved as the input.
  bool is_input = false;
  for (const Tensor& input : inputs)
    is_input |= input.defined() && &known_impl(input) == &known_impl(result);
  set_histories({output}, make_entry(name, {is_input ? output : result}, inputs, saved, rule));
  return output;
}

std::vector<Tensor> record_many(const char* name, TensorList results, TensorList inputs,
                                TensorList saved, RuleRef rule) {
  const bool recording = !results.empty() && is_recording(inputs);
  std::vector<Tensor> outputs;
  std::vector<TensorRef> as_saved;
  outputs.reserve(results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    const Tensor& result = results[i];
    const bool aliases_input = recording && shares_memory(result, inputs, inputs.size());
    const bool must_copy = aliases_input || shares_memory(result, results, i);
    outputs.push_back(recording ? own_handle(result, must_copy) : result);
    as_saved.emplace_back(aliases_input ? outputs.back() : result);
  }
  if (recording) {
    set_histories(outputs,
                  make_entry(name, {as_saved.data(), as_saved.size()}, inputs, saved, rule));
  }
  return outputs;
}

void record_view(const char* name, const Tensor& view, const Tensor& source, RuleRef rule) {
  set_history(impl_of(view), make_entry(name, {view}, {source}, {}, rule, Entry::Kind::view), 0);
}

void record_window(const char* name, const Tensor& view, const Tensor& source, const Shape& strides,
                   const Window& window) {
  WindowRule rule(strides, window);
  record_view(name, view, source, RuleRef(rule));
}

Tensor view_window(const Tensor& source, const Window& window) {
  Tensor view = alias(source, window);
  link_view(view, source);
  if (is_tracked(source)) record_window("view", view, source, impl_of(source).strides, window);
  return view;
}

Placement placement_of(const Tensor& x) {
  if (const Tensor base = base_of(x); base.defined() && !is_mixed(base, x)) {
    return {base, impl_of(base).strides, window_in(base, x)};
  }
  const Shape strides = dense_strides_like(impl_of(x).shape, impl_of(x).strides);
  return {x, strides, {impl_of(x).shape, strides}};
}

void refresh_view(const Tensor& view) {
  const std::lock_guard lock(refreshing);
  TensorImpl& impl = impl_of(view);
  const uint32_t epoch = impl.base->epoch.load(std::memory_order_relaxed);
  if (impl.epoch.load(std::memory_order_relaxed) == epoch) return;

  const Tensor base = base_of(view);
  if (base.defined() && !impl.viewed_without_grad) {
    const TensorImpl& root = impl_of(base);
    if (!root.entry) {
      impl.entry = {};
    } else if (!overlaps_itself(root.shape, root.strides)) {
      record_in_base(view, base);
    }
  }
  impl.epoch.store(epoch, std::memory_order_release);
}

bool begin_write(const char* op, const Tensor& target, TensorList sources) {
  if (!grad_enabled || !is_differentiable(target.dtype())) return false;
  const TensorImpl& impl = current(target);
  const TensorImpl& root = impl.base ? *impl.base : impl;
  if (!root.entry && !is_recording(sources)) return false;

  if (root.entry && root.entry->is_leaf()) {
    fail(
        "{}: the target is {}a leaf that requires grad, and its gradient is for the values that it "
        "has now; write inside a NoGrad scope, or to a clone()",
        op, impl.base ? "a view of " : "");
  }
  if (impl.viewed_without_grad) {
    fail(
        "{}: the target is a view made under NoGrad, so the tape cannot follow this write; make "
        "the view and the write both inside that scope or both outside it",
        op);
  }
  if (overlaps_itself(root.shape, root.strides)) {
    fail(
        "{}: the target is {}a broadcast or overlapping tensor of shape {}, whose elements share "
        "memory; write to a clone() of it",
        op, impl.base ? "a view of " : "", root.shape);
  }
  return true;
}

void record_write(const char* op, const Tensor& target, TensorList inputs, TensorList saved,
                  RuleRef rule) {
  Ref<Entry> written = make_entry(op, {target}, inputs, saved, rule, Entry::Kind::write);
  const Tensor base = base_of(target);
  if (!base.defined()) {
    set_history(impl_of(target), std::move(written), 0);
    ++impl_of(target).epoch;
    return;
  }

  auto split = [strides = impl_of(base).strides, window = window_in(base, target),
                mixed = is_mixed(base, target)](Step& step) {
    Tensor grad = owned_with_strides(step.take_grad(), strides);
    Tensor part = mixed ? extract_window(as_real(grad), window) : extract_window(grad, window);
    if (mixed && !grad.is_complex()) part = as_complex(part);
    step.add_grad(1, std::move(part));
    step.add_grad(0, std::move(grad));
  };
  const RuleRef split_rule(split);
  Ref<Entry> merged = Entry::make("write to a view", {base}, 2, 0, &split_rule);
  merged->edges()[0] = edge_of(base);
  merged->edges()[1] = {std::move(written), 0};
  merged->assign_sequence(Entry::Kind::write);
  set_history(impl_of(base), std::move(merged), 0);
  ++impl_of(base).epoch;
}

}  // namespace detail

bool is_recording(TensorList inputs) {
  if (!detail::grad_enabled) return false;
  for (const Tensor& input : inputs) {
    if (input.defined() && detail::current(input).entry) return true;
  }
  return false;
}

}  // namespace spool

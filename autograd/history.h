#pragma once

// Which entry a tensor's values came from, kept up to date through views and writes.
//
// Note [Views and writes]
// A view op records its own derivative, as any op does. A floating or complex view also points to
// its `base`, the tensor at the root of the chain of views.
//
// A write to a base replaces the base's entry. A write to a view gives the base an entry that says
// "the old values, but for this window, which came from that op". Either way the base's `epoch`
// goes up, and a view whose epoch is stale gets a new entry: "this window of the base".
//
// Both kinds of entry touch only their window of a gradient that the pass owns, so reading or
// filling n rows one at a time costs O(n) in backward.

#include <spool/autograd/record.h>
#include <spool/tensor/layout.h>
#include <spool/tensor/tensor.h>
#include <spool/tensor/tensor_impl.h>

namespace spool::detail {

[[gnu::tls_model("initial-exec")]] extern constinit thread_local bool grad_enabled;

void refresh_view(const Tensor& view);

/// The handle, with `entry` brought up to date.
inline TensorImpl& current(const Tensor& x) {
  TensorImpl& impl = impl_of(x);
  if (impl.base && impl.epoch.load(std::memory_order_acquire) !=
                       impl.base->epoch.load(std::memory_order_relaxed)) [[unlikely]] {
    refresh_view(x);
  }
  return impl;
}

/// Whether an op on `x` is recorded.
inline bool is_tracked(const Tensor& x) { return grad_enabled && current(x).entry; }

/// Appends an entry and makes it the history of `outputs`, which may be among the `inputs`.
void append_entry(const char* name, TensorList outputs, TensorList inputs, TensorList saved,
                  RuleRef rule);

/// Marks a new alias of `source` as a view of it.
inline void link_view(const Tensor& view, const Tensor& source) {
  TensorImpl& parent = impl_of(source);
  if (!is_differentiable(parent.dtype)) return;
  TensorImpl& impl = impl_of(view);
  impl.base = parent.base ? parent.base : Ref<TensorImpl>::share(&parent);
  impl.epoch.store(impl.base->epoch.load(std::memory_order_relaxed), std::memory_order_relaxed);
  // NoGrad cuts a view off from its base's history. Where there is none, it is a view like any
  // other.
  impl.viewed_without_grad = parent.viewed_without_grad || (!grad_enabled && impl.base->entry);
}

/// Detaches a view from its base, when the view is the sole owner or becomes a leaf.
inline void unlink_view(const Tensor& view) {
  current(view).base = {};
  impl_of(view).viewed_without_grad = false;
}

/// The class of `rule` has `ViewRule` as its only base.
void record_view(const char* name, const Tensor& view, const Tensor& source, RuleRef rule);

/// Records `view` as the `window` of a tensor that has the shape of `source` and these `strides`.
void record_window(const char* name, const Tensor& view, const Tensor& source, const Shape& strides,
                   const Window& window);

/// The differentiable view of `source` at `window`, which counts from its first element.
Tensor view_window(const Tensor& source, const Window& window);

}  // namespace spool::detail

#pragma once

#include <spool/autograd/history.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/make.h>

namespace spool::detail {

/// The view of some of the elements of `x`. `choose(Window&)` narrows the window of all of them.
template <class Choose>
Tensor subview(const char* op, const Tensor& x, const Choose& choose) {
  const TensorImpl& source = impl_of(x);
  Window window{source.shape, source.strides};
  choose(window);
  Tensor view = alias(x, window);
  link_view(view, x);
  if (!is_tracked(x)) return view;

  if (is_dense(source) && source.numel != 0) {
    record_window(op, view, x, source.strides, window);
  } else {
    // The gradient has no gaps or overlaps, so the same elements lie elsewhere in it.
    const Shape packed = dense_strides_like(source.shape, source.strides);
    Window in_gradient{source.shape, packed};
    choose(in_gradient);
    record_window(op, view, x, packed, in_gradient);
  }
  return view;
}

/// Keeps one position of `axis`, and drops the axis. `named_axis` is its number in a message.
inline void select_in(const char* op, Window& window, int64_t axis, int64_t index,
                      int64_t named_axis) {
  const int64_t size = window.shape[axis];
  if (index < -size || index >= size) {
    fail("{}: index {} is out of range for axis {} of size {}; use {} to {}", op, index, named_axis,
         size, -size, size - 1);
  }
  window.offset += (index < 0 ? index + size : index) * window.strides[axis];
  window.shape.erase(axis);
  window.strides.erase(axis);
}

/// Keeps `count` positions of `axis`, from `start` and `step` apart.
inline void slice_in(Window& window, int64_t axis, int64_t start, int64_t count, int64_t step) {
  if (count > 0) window.offset += start * window.strides[axis];
  if (count > 1) window.strides[axis] *= step;
  window.shape[axis] = count;
}

}  // namespace spool::detail

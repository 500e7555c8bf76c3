#pragma once

// All the tensor math that a backward pass does for itself. It is recorded under create_graph.

#include <spool/autograd/entry.h>
#include <spool/tensor/layout.h>

#include <optional>

namespace spool::detail {

/// A gradient for `output` with every element `value`.
Tensor constant_gradient(const Output& output, double value);
/// `grad` summed over broadcast axes and converted, to fit `output`. `op` is who gave it.
Tensor fit_gradient(const char* op, Tensor grad, const Output& output);
/// `total` may be undefined.
void add_gradient(Tensor& total, Tensor grad);
/// Makes `total`, a gradient for `output` or undefined for zeros, writable and of these `strides`.
void own_total(Tensor& total, const Output& output, const Shape& strides);
/// Adds to a `window` of `total`, a gradient for `output` that is then laid out with `strides`.
void add_to_window(Tensor& total, const Output& output, const Shape& strides, const Window& window,
                   const Tensor& grad);
/// `inner` is a window of a tensor that has the shape of `outer` and these `strides`. This is where
/// those elements lie when that tensor is `outer`, if they form a window there.
std::optional<Window> window_through(const Window& outer, const Shape& strides,
                                     const Window& inner);
/// `grad` itself if nothing else can see it and it has these strides, and otherwise such a copy.
Tensor owned_with_strides(Tensor grad, const Shape& strides);
/// Returns a copy of a window of `grad`, and zeroes it there.
Tensor cut_window(const Tensor& grad, const Window& window);
/// Adds to a tensor's `grad()`.
void deposit(GradSlot& slot, Tensor grad);

}  // namespace spool::detail

#pragma once

// For the ops that put a new tensor together from pieces of others.

#include <spool/ops/support.h>

namespace spool::detail {

/// `a + b`, or an Error if that overflows.
int64_t add_sizes(const char* op, int64_t a, int64_t b);

void check_not_empty(const char* op, TensorList tensors);
void check_on_one_device(const char* op, TensorList tensors);

/// `narrow` with no checks and no history.
Tensor strip(const Tensor& x, int64_t axis, int64_t start, int64_t length);

/// The elements of `x` in row-major order, in new memory of another shape.
Tensor copy_as(const char* op, const Tensor& x, const Shape& shape);

/// Uninitialised. If the pieces are all channels-last images it is one too, for the next
/// convolution, and otherwise it is row-major.
Tensor allocate_for_pieces(const char* op, const Shape& shape, DType dtype, TensorList pieces);

/// Copies `pieces` to `target`, one after another along `axis`. They have its sizes on the other
/// axes, and share no memory with it. It records nothing.
void launch_join(const char* op, const Tensor& target, int64_t axis, TensorList pieces);

}  // namespace spool::detail

#pragma once

// Matrix products of tensors in any layout, as launches of the Matmul kernel. Nothing is recorded.

#include <spool/backends/kernels/matmul.h>
#include <spool/tensor/tensor.h>

namespace spool::detail {

/// A tensor of two or more axes, or its transpose. A rule would otherwise make a view for each.
struct Factor {
  const Tensor& tensor;
  bool transposed = false;

  Factor t() const { return {tensor, !transposed}; }
  int64_t rows() const { return tensor.size(transposed ? -1 : -2); }
  int64_t columns() const { return t().rows(); }
};

/// The kernel for the product of one matrix of each.
kernel::Matmul kernel_for(const Factor& a, const Factor& b);

/// Whether this is one matrix, not empty, that a BLAS could read without a copy.
bool is_plain(const Factor& x);

/// Whether a BLAS could read each matrix of `x` without a copy.
bool has_blas_layout(const Tensor& x);

/// `x` with size 1 on each batch axis along which it was expanded. Its history may be lost.
Tensor unexpanded(const Tensor& x);

/// The product of checked operands. `bias` is undefined, or contiguous with an element a column.
Tensor launch_product(const char* op, const Factor& a, const Factor& b, const Tensor& bias);

/// Adds the product to `total` and returns true, if a single kernel can.
bool launch_product_into(const char* op, const Factor& total, const Factor& a, const Factor& b);

}  // namespace spool::detail

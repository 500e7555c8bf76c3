#pragma once

// Ops that order elements. NaN counts as larger than everything else.

#include <spool/tensor/tensor.h>

namespace spool {

/// The elements in order along `dim`, and where each came from. Equal ones keep their order.
ValuesAndIndices sort(const Tensor& x, int64_t dim = -1, Flag descending = false);
/// The indices of `sort`.
Tensor argsort(const Tensor& x, int64_t dim = -1, Flag descending = false);
/// The `k` largest or smallest elements along an axis, in order; of equal ones, the first.
ValuesAndIndices topk(const Tensor& x, int64_t k, const TopkOptions& options = {});
template <detail::Integer I>
ValuesAndIndices topk(const Tensor& x, int64_t k, I dim, Flag largest = true, Flag sorted = true) {
  return x.topk(k, dim, largest, sorted);
}

/// The distinct elements, ascending. Each NaN is distinct, and the result has no gradient.
Tensor unique(const Tensor& x);

struct UniqueResult {
  Tensor values;
  /// For each element of the input, in its shape, the position in `values`.
  Tensor inverse_indices;
  /// How often each of `values` occurs.
  Tensor counts;
};
/// `unique`, with what PyTorch's `return_inverse` and `return_counts` add.
UniqueResult unique_all(const Tensor& x);

/// Where each of `values` would go in the ascending last axis of `sorted_sequence`: before the
/// elements equal to it, or with `right` after them.
Tensor searchsorted(const Tensor& sorted_sequence, const Operand& values, Flag right = false);

/// How often each of 0, 1, 2... occurs in a vector of integers, or the sum of its `weights`.
Tensor bincount(const Tensor& x, const Tensor& weights = {}, int64_t minlength = 0);

}  // namespace spool

#pragma once

// Ops that reduce every axis, or those in `dims`, which `keepdim` keeps with size 1. An empty list
// of axes reduces nothing. The results do not depend on the number of threads.

#include <spool/tensor/tensor.h>

namespace spool {

/// The sum, as int64 for integers and bool.
Tensor sum(const Tensor& x);
Tensor sum(const Tensor& x, const Dims& dims, Flag keepdim = false);
/// The mean of a floating tensor; that of no elements is NaN.
Tensor mean(const Tensor& x);
Tensor mean(const Tensor& x, const Dims& dims, Flag keepdim = false);
/// The product, as int64 for integers and bool.
Tensor prod(const Tensor& x);
Tensor prod(const Tensor& x, const Dims& dims, Flag keepdim = false);
/// The sum of the elements that are not NaN.
Tensor nansum(const Tensor& x);
Tensor nansum(const Tensor& x, const Dims& dims, Flag keepdim = false);
/// The mean of the elements that are not NaN.
Tensor nanmean(const Tensor& x);
Tensor nanmean(const Tensor& x, const Dims& dims, Flag keepdim = false);

/// The largest element, or NaN if there is one. Ties share the gradient equally.
Tensor amax(const Tensor& x);
Tensor amax(const Tensor& x, const Dims& dims, Flag keepdim = false);
Tensor max(const Tensor& x);
/// The smallest element, or NaN if there is one. Ties share the gradient equally.
Tensor amin(const Tensor& x);
Tensor amin(const Tensor& x, const Dims& dims, Flag keepdim = false);
Tensor min(const Tensor& x);
/// The row-major position, among the reduced axes, of the first largest element or the first NaN.
Tensor argmax(const Tensor& x);
Tensor argmax(const Tensor& x, const Dims& dims, Flag keepdim = false);
/// The row-major position, among the reduced axes, of the first smallest element or the first NaN.
Tensor argmin(const Tensor& x);
Tensor argmin(const Tensor& x, const Dims& dims, Flag keepdim = false);
/// The element that `argmax` picks along `dim`, which gets the whole gradient, and its position.
ValuesAndIndices max(const Tensor& x, detail::AnyInteger dim, Flag keepdim = false);
/// The element that `argmin` picks along `dim`, which gets the whole gradient, and its position.
ValuesAndIndices min(const Tensor& x, detail::AnyInteger dim, Flag keepdim = false);
/// The middle element (the lower of two), or NaN if there is one.
Tensor median(const Tensor& x);
ValuesAndIndices median(const Tensor& x, detail::AnyInteger dim, Flag keepdim = false);

/// Whether no element is zero, as bool.
Tensor all(const Tensor& x);
Tensor all(const Tensor& x, const Dims& dims, Flag keepdim = false);
/// Whether some element is not zero, as bool.
Tensor any(const Tensor& x);
Tensor any(const Tensor& x, const Dims& dims, Flag keepdim = false);
/// How many elements are not zero, as int64.
Tensor count_nonzero(const Tensor& x);
Tensor count_nonzero(const Tensor& x, const Dims& dims, Flag keepdim = false);

/// The variance, by default of a sample: the divisor is one less than the count. A lone flag does
/// not compile, since libtorch would take it for `unbiased` and `sum` for `keepdim`.
Tensor var(const Tensor& x);
Tensor var(const Tensor& x, const Dims& dims, const VarianceOptions& options = {});
Tensor var(const Tensor& x, const Dims& dims, Flag unbiased, Flag keepdim);
/// The square root of `var`.
Tensor std(const Tensor& x);
Tensor std(const Tensor& x, const Dims& dims, const VarianceOptions& options = {});
Tensor std(const Tensor& x, const Dims& dims, Flag unbiased, Flag keepdim);
/// The vector `p`-norm, where `p` may be 0, negative or infinite.
Tensor norm(const Tensor& x, double p = 2);
Tensor norm(const Tensor& x, double p, const Dims& dims, Flag keepdim = false);
/// The `p`-norm distance from each row of `a` [..., P, M] to each of `b` [..., R, M], as [..., P,
/// R].
Tensor cdist(const Tensor& a, const Tensor& b, double p = 2);

/// log(sum(exp(x))), without overflow.
Tensor logsumexp(const Tensor& x);
Tensor logsumexp(const Tensor& x, const Dims& dims, Flag keepdim = false);

// These write into `out`, which must have the result's shape, and return it.
Tensor sum_out(const Tensor& out, const Tensor& x);
Tensor sum_out(const Tensor& out, const Tensor& x, const Dims& dims, Flag keepdim = false);
Tensor mean_out(const Tensor& out, const Tensor& x);
Tensor mean_out(const Tensor& out, const Tensor& x, const Dims& dims, Flag keepdim = false);
Tensor amax_out(const Tensor& out, const Tensor& x);
Tensor amax_out(const Tensor& out, const Tensor& x, const Dims& dims, Flag keepdim = false);
Tensor amin_out(const Tensor& out, const Tensor& x);
Tensor amin_out(const Tensor& out, const Tensor& x, const Dims& dims, Flag keepdim = false);
Tensor argmax_out(const Tensor& out, const Tensor& x);
Tensor argmax_out(const Tensor& out, const Tensor& x, const Dims& dims, Flag keepdim = false);

/// The running sum along `dim`, as int64 for integers and bool.
Tensor cumsum(const Tensor& x, int64_t dim);
/// The running product along `dim`, as int64 for integers and bool.
Tensor cumprod(const Tensor& x, int64_t dim);
/// The largest element so far along `dim`, or NaN after one, and the last position that held it.
ValuesAndIndices cummax(const Tensor& x, int64_t dim);
/// The smallest element so far along `dim`, or NaN after one, and the last position that held it.
ValuesAndIndices cummin(const Tensor& x, int64_t dim);
/// log(cumsum(exp(x))) along `dim`, without overflow.
Tensor logcumsumexp(const Tensor& x, int64_t dim);
/// Each element less the one before it along `dim` (for bool, whether they differ), `n` times over.
Tensor diff(const Tensor& x, int64_t n = 1, int64_t dim = -1);

}  // namespace spool

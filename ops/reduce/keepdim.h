#pragma once

// `{.keepdim = true}` for the reductions whose only option it is, so that all take it alike.

#include <spool/ops/linalg/linalg.h>
#include <spool/ops/reduce/empirical_distribution.h>
#include <spool/ops/reduce/reductions.h>

namespace spool {

#define SPOOL_DEFINE(name)                                                       \
  inline Tensor name(const Tensor& x, const Dims& dims, ReduceOptions options) { \
    return name(x, dims, options.keepdim);                                       \
  }
SPOOL_DEFINE(sum)
SPOOL_DEFINE(mean)
SPOOL_DEFINE(prod)
SPOOL_DEFINE(nansum)
SPOOL_DEFINE(nanmean)
SPOOL_DEFINE(amax)
SPOOL_DEFINE(amin)
SPOOL_DEFINE(argmax)
SPOOL_DEFINE(argmin)
SPOOL_DEFINE(all)
SPOOL_DEFINE(any)
SPOOL_DEFINE(count_nonzero)
SPOOL_DEFINE(logsumexp)
#undef SPOOL_DEFINE

#define SPOOL_DEFINE(name)                                                 \
  inline Tensor name(const Tensor& out, const Tensor& x, const Dims& dims, \
                     ReduceOptions options) {                              \
    return name(out, x, dims, options.keepdim);                            \
  }
SPOOL_DEFINE(sum_out)
SPOOL_DEFINE(mean_out)
SPOOL_DEFINE(amax_out)
SPOOL_DEFINE(amin_out)
SPOOL_DEFINE(argmax_out)
#undef SPOOL_DEFINE

inline ValuesAndIndices max(const Tensor& x, detail::AnyInteger dim, ReduceOptions options) {
  return max(x, dim, options.keepdim);
}
inline ValuesAndIndices min(const Tensor& x, detail::AnyInteger dim, ReduceOptions options) {
  return min(x, dim, options.keepdim);
}
inline ValuesAndIndices median(const Tensor& x, detail::AnyInteger dim, ReduceOptions options) {
  return median(x, dim, options.keepdim);
}
inline Tensor norm(const Tensor& x, double p, const Dims& dims, ReduceOptions options) {
  return norm(x, p, dims, options.keepdim);
}
inline Tensor quantile(const Tensor& x, const Operand& q, detail::AnyInteger dim,
                       ReduceOptions options) {
  return quantile(x, q, dim, options.keepdim);
}
inline Tensor nanquantile(const Tensor& x, const Operand& q, detail::AnyInteger dim,
                          ReduceOptions options) {
  return nanquantile(x, q, dim, options.keepdim);
}

namespace linalg {

inline Tensor matrix_norm(const Tensor& x, MatrixNorm ord, const Dims& dim, ReduceOptions options) {
  return matrix_norm(x, ord, dim, options.keepdim);
}
inline Tensor matrix_norm(const Tensor& x, double ord, const Dims& dim, ReduceOptions options) {
  return matrix_norm(x, ord, dim, options.keepdim);
}
inline Tensor vector_norm(const Tensor& x, double ord, const Dims& dim, ReduceOptions options) {
  return vector_norm(x, ord, dim, options.keepdim);
}
inline Tensor norm(const Tensor& x, std::optional<double> ord, const Dims& dim,
                   ReduceOptions options) {
  return norm(x, ord, dim, options.keepdim);
}
template <std::same_as<MatrixNorm> Order>
Tensor norm(const Tensor& x, Order ord, const Dims& dim, ReduceOptions options) {
  return norm(x, ord, dim, options.keepdim);
}

}  // namespace linalg
}  // namespace spool

// Running sums and products, and differences.

#include <spool/autograd/grad_mode.h>
#include <spool/backends/kernels/complex.h>
#include <spool/ops/autocast_hook.h>
#include <spool/ops/complex/complex.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/half_precision.h>
#include <spool/ops/reduce/reduce_axes.h>
#include <spool/ops/reduce/reductions.h>
#include <spool/ops/shape/shaping.h>
#include <spool/ops/shape/views.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/real_view.h>

#include <algorithm>

namespace spool {

using namespace detail;

namespace {

Tensor scan(const char* op, const kernel::Scan& kernel, const Tensor& x) {
  if (x.is_complex() && kernel.kind == kernel::Scan::Kind::sum) {
    return alias_as_complex(scan(op, kernel, alias_as_real(x)));
  }
  if (x.is_complex()) {
    Tensor y = allocate(op, shape_of(x), x.dtype(), x.device());
    launch(op, kernel::ComplexCumprod{kernel.axis}, {y}, {contiguous(detach(x))});
    return y;
  }
  const DType dtype = x.is_floating_point() ? x.dtype() : int64;
  Tensor y = allocate(op, shape_of(x), dtype, x.device());
  const bool is_readable = x.dtype() == dtype && x.is_contiguous();
  if (!is_readable) launch_copy(op, y, x);
  launch(op, kernel, {y}, {is_readable ? x : y});
  return y;
}

/// Its derivative is the same sum in the other direction.
Tensor running_sum(const Tensor& x, int64_t axis, bool backwards) {
  return record(
      "cumsum", scan("cumsum", {kernel::Scan::Kind::sum, axis, backwards}, x), {x}, saved(),
      [axis, backwards](const Tensor& grad) { return running_sum(grad, axis, !backwards); });
}

/// `x` without its first or its last `count` positions along `axis`, or without all that it has.
Tensor drop_first(const Tensor& x, int64_t axis, int64_t count) {
  count = std::min(count, x.size(axis));
  return narrow(x, axis, count, x.size(axis) - count);
}
Tensor drop_last(const Tensor& x, int64_t axis, int64_t count) {
  return narrow(x, axis, 0, std::max<int64_t>(x.size(axis) - count, 0));
}

/// Solves s[k] = terms[k] + x[k + 1] * s[k + 1] along `axis`, doubling the span in each step. The
/// usual shortcut divides by x, and so fails at 0.
Tensor discounted_sums(Tensor terms, const Tensor& x, int64_t axis) {
  const int64_t length = x.size(axis);
  Tensor factors = drop_first(x, axis, 1);
  for (int64_t reach = 1; reach < length; reach *= 2) {
    const Tensor extended =
        drop_last(terms, axis, reach) + factors * drop_first(terms, axis, reach);
    terms = cat({extended, drop_first(terms, axis, length - reach)}, axis);
    factors = drop_last(factors, axis, reach) * drop_first(factors, axis, reach);
  }
  return terms;
}

Tensor cumprod_gradient(const Tensor& grad, const Tensor& x, int64_t axis) {
  const DType dtype = compute_type(x.dtype());
  // The kernel has no derivative of its own.
  if (!is_grad_enabled() && !x.is_complex() &&
      has_kernel<kernel::CumprodGradient>(x.device(), dtype)) {
    Tensor result = allocate("cumprod", shape_of(x), dtype, x.device());
    launch("cumprod", kernel::CumprodGradient{axis}, {result},
           {contiguous(to(x, dtype)), contiguous(to(grad, dtype))});
    return result;
  }
  // A partial product can leave the dtype's range though no result does.
  const Tensor wide = conj(to(x, promote_types(dtype, float64)));
  return product_of_earlier(wide, axis) * discounted_sums(grad, wide, axis);
}

}  // namespace

Tensor detail::product_of_earlier(const Tensor& x, int64_t axis) {
  if (x.numel() == 0) return x;
  return cat({ones_like(narrow(x, axis, 0, 1)), cumprod(drop_last(x, axis, 1), axis)}, axis);
}

Tensor cumsum(const Tensor& x, int64_t dim) {
  const CalledOp called("cumsum");
  if (autocast_widens(x.dtype())) return cumsum(in_float32(x), dim);
  return running_sum(x, wrap_axis("cumsum", dim, x.ndim()), false);
}

Tensor cumprod(const Tensor& x, int64_t dim) {
  const CalledOp called("cumprod");
  if (autocast_widens(x.dtype())) return cumprod(in_float32(x), dim);
  const int64_t axis = wrap_axis("cumprod", dim, x.ndim());
  return record(
      "cumprod", scan("cumprod", {kernel::Scan::Kind::prod, axis}, x), {x}, saved(x),
      [axis](const Tensor& grad, const Tensor& x) { return cumprod_gradient(grad, x, axis); });
}

Tensor diff(const Tensor& x, int64_t n, int64_t dim) {
  const CalledOp called("diff");
  const int64_t axis = wrap_axis("diff", dim, x.ndim());
  if (n < 0) fail("diff: n is {}; it counts the differences taken, so it must be 0 or more", n);
  if (n == 0 || x.size(axis) == 0) return clone(x);
  Tensor y = n > 1 ? in_float32(x) : x;
  for (int64_t i = 0; i < std::min(n, x.size(axis)); ++i) {
    const Tensor later = drop_first(y, axis, 1);
    const Tensor earlier = drop_last(y, axis, 1);
    y = x.dtype() == bool_ ? later != earlier : later - earlier;
  }
  return to(y, x.dtype());
}

Tensor Tensor::cumsum(int64_t dim) const { return spool::cumsum(*this, dim); }
Tensor Tensor::cumprod(int64_t dim) const { return spool::cumprod(*this, dim); }
Tensor Tensor::diff(int64_t n, int64_t dim) const { return spool::diff(*this, n, dim); }

}  // namespace spool

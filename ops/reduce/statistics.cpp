// Variance, norms, logsumexp, medians, and the reductions that skip NaN.

#include <spool/autograd/grad_mode.h>
#include <spool/ops/autocast_hook.h>
#include <spool/ops/complex/complex.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/half_precision.h>
#include <spool/ops/index/take_put.h>
#include <spool/ops/reduce/reduce_axes.h>
#include <spool/ops/reduce/reductions.h>
#include <spool/ops/shape/shaping.h>
#include <spool/ops/shape/views.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/real_view.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace spool {

using namespace detail;
using Kind = kernel::Reduce::Kind;

namespace {

Tensor total_over(const Tensor& x, ReducedAxes axes) { return sum(x, axes.dims(), axes.keepdim()); }

/// a / b, and 0 where b is 0, with finite derivatives there too.
Tensor quotient_or_zero(const Tensor& a, const Tensor& b) {
  const Tensor is_zero = b == 0;
  return where(is_zero, 0, in_float32(a) / where(is_zero, 1, b));
}

Tensor deviations(const Tensor& x, ReducedAxes axes) {
  const Tensor wide = in_float32(x);
  return wide - mean(wide, axes.dims(), true);
}

/// For a rule, the result `y` of `reduction(x)`. A half has lost digits or overflowed, which the
/// derivative would magnify, so that is worked out again in float32.
template <class Reduction>
Tensor unrounded(const Tensor& y, const Tensor& x, const Reduction& reduction) {
  return holds_halves(y) ? reduction(in_float32(x)) : y;
}

double degrees_of_freedom(const char* op, const Tensor& x, ReducedAxes axes, double correction) {
  if (!x.is_complex()) check_floating(op, x);
  return std::max(static_cast<double>(axes.count(shape_of(x))) - correction, 0.0);
}

Tensor var_over(const Tensor& x, ReducedAxes axes, double correction) {
  if (autocast_widens(x.dtype())) return var_over(in_float32(x), axes, correction);
  const double divisor = degrees_of_freedom("var", x, axes, correction);
  const Tensor y = reduce("var", {Kind::sum_of_squared_deviations, divisor}, x, axes);
  return record("var", y, {x}, saved(x), [axes, divisor](const Tensor& grad, const Tensor& x) {
    return deviations(x, axes) * axes.restore(in_float32(grad) * 2 / divisor);
  });
}

Tensor std_over(const Tensor& x, ReducedAxes axes, double correction) {
  const double divisor = degrees_of_freedom("std", x, axes, correction);
  const Tensor y = reduce("std", {Kind::sum_of_squared_deviations, divisor, true}, x, axes);
  return record(
      "std", y, {x}, saved(x, y),
      [axes, correction, divisor](const Tensor& grad, const Tensor& x, const Tensor& y) {
        const Tensor spread =
            unrounded(y, x, [&](const Tensor& wide) { return std_over(wide, axes, correction); });
        return deviations(x, axes) * axes.restore(quotient_or_zero(grad, spread) / divisor);
      });
}

Tensor euclidean_norm(const Tensor& x, ReducedAxes axes) {
  const Tensor y = reduce("norm", {Kind::sum_of_squares, 1, true}, x, axes);
  return record(
      "norm", y, {x}, saved(x, y), [axes](const Tensor& grad, const Tensor& x, const Tensor& y) {
        const Tensor length =
            unrounded(y, x, [&](const Tensor& wide) { return euclidean_norm(wide, axes); });
        return in_float32(x) * axes.restore(quotient_or_zero(grad, length));
      });
}

Tensor power_norm(const Tensor& x, double p, ReducedAxes axes) {
  const Tensor y =
      to(pow(total_over(pow(abs(in_float32(detach(x))), p), axes), 1 / p), real_dtype(x.dtype()));
  return record(
      "norm", y, {x}, saved(x, y), [axes, p](const Tensor& grad, const Tensor& x, const Tensor& y) {
        const Tensor length =
            unrounded(y, x, [&](const Tensor& wide) { return power_norm(wide, p, axes); });
        const Tensor share = quotient_or_zero(abs(x), axes.restore(length));
        const Tensor is_zero = share == 0;
        return where(is_zero, 0,
                     pow(where(is_zero, 1, share), p - 1) * sgn(x) * axes.restore(grad));
      });
}

Tensor norm_over(const Tensor& x, double p, ReducedAxes axes) {
  if (autocast_widens(x.dtype())) return norm_over(in_float32(x), p, axes);
  if (!x.is_complex()) check_floating("norm", x);
  if (p == 2) return euclidean_norm(x, axes);
  if (p == 1) {
    return record(
        "norm", reduce("norm", {Kind::sum_of_magnitudes}, x, axes), {x}, saved(x),
        [axes](const Tensor& grad, const Tensor& x) { return sgn(x) * axes.restore(grad); });
  }
  if (p == 0) {
    const Tensor y = to(count_nonzero(x, axes.dims(), axes.keepdim()), real_dtype(x.dtype()));
    return record("norm", y, {x}, saved(x),
                  [](const Tensor&, const Tensor& x) { return zeros_like(x); });
  }
  if (!std::isinf(p)) return power_norm(x, p, axes);
  check_not_empty("norm", x, axes);
  return p > 0 ? amax(abs(x), axes.dims(), axes.keepdim())
               : amin(abs(x), axes.dims(), axes.keepdim());
}

/// For halves the result is float32, to which they are promoted by the shift.
Tensor wide_logsumexp(const Tensor& x, ReducedAxes axes) {
  if (x.numel() == 0) return log(total_over(in_float32(x), axes));
  const Tensor largest = in_float32(reduce("logsumexp", {Kind::max}, real(x), axes.kept()));
  const Tensor shift = where(isinf(largest), 0, largest);
  const Tensor total = total_over(exp(x - shift), axes);
  return log(total) + view(shift, shape_of(total));
}

Tensor logsumexp_over(const Tensor& x, ReducedAxes axes) {
  const Tensor values = is_differentiable(x.dtype()) ? detach(x) : to(x, float32);
  const Tensor y = to(wide_logsumexp(values, axes), values.dtype());
  return record("logsumexp", y, {x}, saved(x, y),
                [axes](const Tensor& grad, const Tensor& x, const Tensor& y) {
                  const Tensor wide = in_float32(x);
                  const Tensor total = holds_halves(y) ? logsumexp_over(wide, axes) : y;
                  return conj(exp(wide - axes.restore(total))) * axes.restore(grad);
                });
}

Tensor nansum_over(const Tensor& x, ReducedAxes axes) {
  if (autocast_widens(x.dtype())) return nansum_over(in_float32(x), axes);
  if (!is_differentiable(x.dtype())) return total_over(x, axes);
  const Tensor y = reduce("nansum", {Kind::sum_of_numbers}, x, axes);
  if (!x.requires_grad() || !is_grad_enabled()) return y;
  return record("nansum", y, {x}, saved(isnan(x)), [axes](const Tensor& grad, const Tensor& nans) {
    return where(nans, 0, axes.restore(grad));
  });
}

Tensor nanmean_over(const Tensor& x, ReducedAxes axes) {
  if (!x.is_complex()) check_floating("nanmean", x);
  const Tensor is_number = x == x;  // NOLINT(misc-redundant-expression)
  return to(nansum_over(in_float32(x), axes) / total_over(is_number, axes), x.dtype());
}

}  // namespace

SPOOL_DEFINE_REDUCTION(logsumexp)
SPOOL_DEFINE_REDUCTION(nansum)
SPOOL_DEFINE_REDUCTION(nanmean)

Tensor var(const Tensor& x) {
  const CalledOp called("var");
  return var_over(x, ReducedAxes(x), 1);
}
Tensor var(const Tensor& x, const Dims& dims, const VarianceOptions& options) {
  const CalledOp called("var");
  return var_over(x, {"var", x, dims, options.keepdim}, options.correction);
}

Tensor std(const Tensor& x) {
  const CalledOp called("std");
  return std_over(x, ReducedAxes(x), 1);
}
Tensor std(const Tensor& x, const Dims& dims, const VarianceOptions& options) {
  const CalledOp called("std");
  return std_over(x, {"std", x, dims, options.keepdim}, options.correction);
}

Tensor norm(const Tensor& x, double p) {
  const CalledOp called("norm");
  return norm_over(x, p, ReducedAxes(x));
}
Tensor norm(const Tensor& x, double p, const Dims& dims, Flag keepdim) {
  const CalledOp called("norm");
  return norm_over(x, p, {"norm", x, dims, keepdim});
}

ValuesAndIndices median(const Tensor& x, AnyInteger dim, Flag keepdim) {
  const CalledOp called("median");
  check_not_complex("median", x.dtype());
  const int64_t axis = wrap_axis("median", dim.value, x.ndim());
  check_not_empty("median", x, {"median", x, axis, true});
  Tensor position = position_of_rank("median", x, axis, (x.size(axis) - 1) / 2);
  if (x.is_floating_point()) {
    const ReducedAxes along("median", x, axis, true);
    position = where(isnan(reduce("median", {Kind::max}, x, along)),
                     reduce("median", {Kind::argmax}, x, along), position);
  }
  return take_one_along("median", x, axis, position, keepdim);
}

Tensor median(const Tensor& x) {
  const CalledOp called("median");
  const Tensor y = x.numel() == 0 && x.is_floating_point()
                       ? full({}, std::numeric_limits<double>::quiet_NaN(), x.options())
                       : detach(median(flatten(detach(x)), 0).values);
  return record("median", y, {x}, saved(x, y),
                [](const Tensor& grad, const Tensor& x, const Tensor& y) {
                  return share_among_ties(grad, x, y, ReducedAxes(x));
                });
}

Tensor var(const Tensor& x, const Dims& dims, Flag unbiased, Flag keepdim) {
  return var(x, dims, {.correction = unbiased ? 1.0 : 0.0, .keepdim = keepdim});
}

Tensor std(const Tensor& x, const Dims& dims, Flag unbiased, Flag keepdim) {
  return std(x, dims, {.correction = unbiased ? 1.0 : 0.0, .keepdim = keepdim});
}

Tensor Tensor::var() const { return spool::var(*this); }
Tensor Tensor::var(const Dims& dims, const VarianceOptions& options) const {
  return spool::var(*this, dims, options);
}
Tensor Tensor::std() const { return spool::std(*this); }
Tensor Tensor::std(const Dims& dims, const VarianceOptions& options) const {
  return spool::std(*this, dims, options);
}
Tensor Tensor::var(const Dims& dims, Flag unbiased, Flag keepdim) const {
  return spool::var(*this, dims, unbiased, keepdim);
}
Tensor Tensor::std(const Dims& dims, Flag unbiased, Flag keepdim) const {
  return spool::std(*this, dims, unbiased, keepdim);
}
Tensor Tensor::norm(double p) const { return spool::norm(*this, p); }
Tensor Tensor::norm(double p, const Dims& dims, Flag keepdim) const {
  return spool::norm(*this, p, dims, keepdim);
}
Tensor Tensor::median() const { return spool::median(*this); }
ValuesAndIndices Tensor::median(AnyInteger dim, ReduceOptions options) const {
  return median(dim, options.keepdim);
}
ValuesAndIndices Tensor::median(AnyInteger dim, Flag keepdim) const {
  return spool::median(*this, dim, keepdim);
}

}  // namespace spool

// Sums, products, minima and maxima, all and any. The statistics are in statistics.cpp.

#include <spool/autograd/grad_mode.h>
#include <spool/ops/autocast_hook.h>
#include <spool/ops/complex/complex.h>
#include <spool/ops/complex/reduce.h>
#include <spool/ops/copy.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/half_precision.h>
#include <spool/ops/index/take_put.h>
#include <spool/ops/reduce/reduce_axes.h>
#include <spool/ops/reduce/reductions.h>
#include <spool/ops/shape/views.h>
#include <spool/tensor/errors/called_op.h>

#include <cmath>
#include <limits>

namespace spool {

using namespace detail;
using Kind = kernel::Reduce::Kind;

namespace detail {

Dims ReducedAxes::dims() const {
  Dims dims;
  for (int64_t axis = 0; mask_ >> axis != 0; ++axis) {
    if (has(axis)) dims.push_back(axis);
  }
  return dims;
}

int64_t ReducedAxes::count(const Shape& shape) const {
  int64_t count = 1;
  for (int64_t axis = 0; axis < shape.size(); ++axis) count *= has(axis) ? shape[axis] : 1;
  return count;
}

Shape ReducedAxes::result_shape(const Shape& shape) const {
  Shape result;
  for (int64_t axis = 0; axis < shape.size(); ++axis) {
    if (keepdim_ || !has(axis)) result.push_back(has(axis) ? 1 : shape[axis]);
  }
  return result;
}

Tensor ReducedAxes::restore(const Tensor& result) const {
  if (result_broadcasts()) return result;
  Shape shape = result.shape();
  for (const int64_t axis : dims()) shape.insert(axis, 1);
  return view(result, shape);
}

namespace {

/// Reduces only the distinct elements of a broadcast `x`. Returns nothing if that would skip none.
Tensor reduce_without_repeats(const char* op, kernel::Reduce kernel, const Tensor& x,
                              ReducedAxes axes) {
  const Kind kind = kernel.kind;
  const bool takes_repeats =
      kind == Kind::max || kind == Kind::min ||
      (x.is_floating_point() && kind != Kind::prod && kind != Kind::count_nonzero &&
       kind != Kind::argmax && kind != Kind::argmin);
  Tensor distinct;
  for (int64_t axis = 0; axis < x.ndim(); ++axis) {
    if (!repeats_along(x, axis) || (axes.has(axis) && !takes_repeats)) continue;
    distinct = narrow(distinct.defined() ? distinct : detach(x), axis, 0, 1);
    if (axes.has(axis) && kind != Kind::max && kind != Kind::min)
      kernel.repeats *= static_cast<double>(x.size(axis));
  }
  if (!distinct.defined()) return distinct;
  const Tensor few = reduce(op, kernel, distinct, axes);
  const Shape shape = axes.result_shape(shape_of(x));
  if (shape == shape_of(few)) return few;
  Tensor y = allocate(op, shape, few.dtype(), x.device());
  launch_copy(op, y, few);
  return y;
}

}  // namespace

Tensor reduce(const char* op, const kernel::Reduce& kernel, const Tensor& x, ReducedAxes axes) {
  const Kind kind = kernel.kind;
  const View& in = impl_of(x);
  if (is_complex(in.dtype)) [[unlikely]]
    return reduce_complex(op, kernel, x, axes);
  if (in.numel >= worth_skipping_repeats) {
    if (Tensor y = reduce_without_repeats(op, kernel, x, axes); y.defined()) return y;
  }
  const bool counts = kind == Kind::argmax || kind == Kind::argmin || kind == Kind::count_nonzero;
  const bool widens = (kind == Kind::sum || kind == Kind::prod) && !is_floating_point(in.dtype);
  const DType dtype = counts || widens ? int64 : in.dtype;
  Tensor y = allocate(op, axes.result_shape(in.shape), dtype, in.device);
  if (in.numel == 0) {
    const bool is_undefined = kernel.divisor == 0 || kind == Kind::sum_of_squared_deviations;
    launch_fill(op, y,
                is_undefined ? Scalar(std::numeric_limits<double>::quiet_NaN())
                             : Scalar(kind == Kind::prod));
  } else if (axes.result_broadcasts()) {
    launch(op, kernel, {y}, {x});
  } else {
    launch(op, kernel, {alias_as(y, axes.kept().result_shape(in.shape))}, {x});
  }
  return y;
}

void check_not_empty(const char* op, const Tensor& x, ReducedAxes axes) {
  if (x.numel() == 0 && axes.count(shape_of(x)) == 0) {
    fail("{}: axes {} of shape {} hold no element to choose; reduce only axes that are not empty",
         op, axes.dims(), shape_of(x));
  }
}

Tensor share_among_ties(const Tensor& grad, const Tensor& x, const Tensor& result,
                        ReducedAxes axes) {
  const Tensor ties = (x == axes.restore(result)) | isnan(x);
  const Tensor count = reduce("sum", {Kind::sum}, ties, axes.kept());
  return where(ties, in_float32(axes.restore(grad)) / count, 0);
}

}  // namespace detail

namespace {

Tensor sum_over(const Tensor& x, ReducedAxes axes) {
  if (autocast_widens(x.dtype())) return sum_over(in_float32(x), axes);
  return record(
      "sum", reduce("sum", {Kind::sum}, x, axes), {x}, saved(),
      [axes, shape = x.shape()](const Tensor& grad) { return expand(axes.restore(grad), shape); });
}

Tensor mean_over(const Tensor& x, ReducedAxes axes) {
  if (!x.is_complex()) check_floating("mean", x);
  const auto count = static_cast<double>(axes.count(shape_of(x)));
  return record("mean", reduce("mean", {Kind::sum, count}, x, axes), {x}, saved(),
                [axes, count, shape = x.shape()](const Tensor& grad) {
                  return expand(axes.restore(in_float32(grad) / count), shape);
                });
}

/// Whether every element is finite and has all its digits, and so is not 0.
bool is_all_normal(const Tensor& x) {
  if (x.numel() == 0) return false;
  const Tensor sizes = abs(x);
  const double least = sizes.dtype() == float64 ? std::numeric_limits<double>::min()
                                                : std::numeric_limits<float>::min();
  return min(sizes).item<double>() >= least && std::isfinite(max(sizes).item<double>());
}

// The derivative is the product of the other elements. Dividing the result by this one is far
// cheaper, but fails at 0 and where the result is out of range, and has a poor derivative itself.
Tensor prod_over(const Tensor& x, ReducedAxes axes) {
  if (autocast_widens(x.dtype())) return prod_over(in_float32(x), axes);
  return record("prod", reduce("prod", {Kind::prod}, x, axes), {x}, saved(x),
                [axes](const Tensor& grad, const Tensor& x) {
                  Tensor slope = axes.restore(grad);
                  Tensor factors = conj(in_float32(x));
                  if (!is_grad_enabled()) {
                    const Tensor whole = reduce("prod", {Kind::prod}, factors, axes.kept());
                    if (is_all_normal(whole)) return whole / factors * slope;
                  }
                  for (const int64_t axis : axes.dims()) {
                    const Tensor later =
                        reversed(product_of_earlier(reversed(factors, axis), axis), axis);
                    slope = slope * (product_of_earlier(factors, axis) * later);
                    factors = prod(factors, axis, true);
                  }
                  return slope;
                });
}

Tensor pick(const char* op, Kind kind, const Tensor& x, ReducedAxes axes) {
  check_not_empty(op, x, axes);
  return reduce(op, {kind}, x, axes);
}

Tensor extreme(const char* op, Kind kind, const Tensor& x, ReducedAxes axes) {
  const Tensor y = pick(op, kind, x, axes);
  return record(op, y, {x}, saved(x, y),
                [axes](const Tensor& grad, const Tensor& x, const Tensor& y) {
                  return share_among_ties(grad, x, y, axes);
                });
}

ValuesAndIndices extreme_along(const char* op, Kind kind, const Tensor& x, int64_t dim,
                               bool keepdim) {
  const int64_t axis = wrap_axis(op, dim, x.ndim());
  return take_one_along(op, x, axis, pick(op, kind, x, {op, x, axis, true}), keepdim);
}

Tensor amax_over(const Tensor& x, ReducedAxes axes) { return extreme("amax", Kind::max, x, axes); }
Tensor amin_over(const Tensor& x, ReducedAxes axes) { return extreme("amin", Kind::min, x, axes); }
Tensor argmax_over(const Tensor& x, ReducedAxes axes) {
  return pick("argmax", Kind::argmax, x, axes);
}
Tensor argmin_over(const Tensor& x, ReducedAxes axes) {
  return pick("argmin", Kind::argmin, x, axes);
}

Tensor count_nonzero_over(const Tensor& x, ReducedAxes axes) {
  return reduce("count_nonzero", {Kind::count_nonzero}, x, axes);
}

// Where 0 is the lowest value an extreme decides, and needs no wider lanes as a count does.
bool has_zero_as_lowest(const Tensor& x) { return is_unsigned(x.dtype()) && x.numel() > 0; }

Tensor all_over(const Tensor& x, ReducedAxes axes) {
  if (has_zero_as_lowest(x)) return to(reduce("all", {Kind::min}, x, axes), bool_);
  return count_nonzero_over(x, axes) == axes.count(shape_of(x));
}
Tensor any_over(const Tensor& x, ReducedAxes axes) {
  if (has_zero_as_lowest(x)) return to(reduce("any", {Kind::max}, x, axes), bool_);
  return count_nonzero_over(x, axes) != 0;
}

// A wider `out` asks for the sum in its own dtype, as in PyTorch.
Tensor widened_for(const Tensor& out, const Tensor& x) {
  return is_differentiable(out.dtype()) ? to(x, promote_types(x.dtype(), out.dtype())) : x;
}
const Tensor& unchanged_for(const Tensor& /*out*/, const Tensor& x) { return x; }

}  // namespace

SPOOL_DEFINE_REDUCTION(sum)
SPOOL_DEFINE_REDUCTION(mean)
SPOOL_DEFINE_REDUCTION(prod)
SPOOL_DEFINE_REDUCTION(amax)
SPOOL_DEFINE_REDUCTION(amin)
SPOOL_DEFINE_REDUCTION(argmax)
SPOOL_DEFINE_REDUCTION(argmin)
SPOOL_DEFINE_REDUCTION(count_nonzero)
SPOOL_DEFINE_REDUCTION(all)
SPOOL_DEFINE_REDUCTION(any)

#define SPOOL_DEFINE_OUT(name, prepare)                                                   \
  Tensor name##_out(const Tensor& out, const Tensor& x) {                                 \
    const CalledOp called(#name "_out");                                                  \
    return write_out(#name "_out", out, name(prepare(out, x)));                           \
  }                                                                                       \
  Tensor name##_out(const Tensor& out, const Tensor& x, const Dims& dims, Flag keepdim) { \
    const CalledOp called(#name "_out");                                                  \
    return write_out(#name "_out", out, name(prepare(out, x), dims, keepdim));            \
  }
SPOOL_DEFINE_OUT(sum, widened_for)
SPOOL_DEFINE_OUT(mean, widened_for)
SPOOL_DEFINE_OUT(amax, unchanged_for)
SPOOL_DEFINE_OUT(amin, unchanged_for)
SPOOL_DEFINE_OUT(argmax, unchanged_for)
#undef SPOOL_DEFINE_OUT

Tensor max(const Tensor& x) {
  const CalledOp called("max");
  return extreme("max", Kind::max, x, ReducedAxes(x));
}
Tensor min(const Tensor& x) {
  const CalledOp called("min");
  return extreme("min", Kind::min, x, ReducedAxes(x));
}

ValuesAndIndices max(const Tensor& x, AnyInteger dim, Flag keepdim) {
  const CalledOp called("max");
  return extreme_along("max", Kind::argmax, x, dim.value, keepdim);
}
ValuesAndIndices min(const Tensor& x, AnyInteger dim, Flag keepdim) {
  const CalledOp called("min");
  return extreme_along("min", Kind::argmin, x, dim.value, keepdim);
}

Tensor Tensor::max() const { return spool::max(*this); }
Tensor Tensor::min() const { return spool::min(*this); }
ValuesAndIndices Tensor::max(AnyInteger dim, ReduceOptions options) const {
  return max(dim, options.keepdim);
}
ValuesAndIndices Tensor::min(AnyInteger dim, ReduceOptions options) const {
  return min(dim, options.keepdim);
}
ValuesAndIndices Tensor::max(AnyInteger dim, Flag keepdim) const {
  return spool::max(*this, dim, keepdim);
}
ValuesAndIndices Tensor::min(AnyInteger dim, Flag keepdim) const {
  return spool::min(*this, dim, keepdim);
}

}  // namespace spool

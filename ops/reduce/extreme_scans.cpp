// The running maximum and minimum, and logcumsumexp, which is stable because it is taken relative
// to the running maximum.

#include <spool/backends/kernels/extreme_scan.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/half_precision.h>
#include <spool/ops/index/take_put.h>
#include <spool/ops/reduce/reductions.h>
#include <spool/ops/shape/views.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/real_view.h>

#include <limits>

namespace spool {

using namespace detail;

namespace {

constexpr const char* log_sum_name = "logcumsumexp";

ValuesAndIndices running_extreme(const char* op, const Tensor& x, int64_t dim, bool smallest) {
  const int64_t axis = wrap_axis(op, dim, x.ndim());
  check_not_complex(op, x.dtype());
  const Tensor values = allocate(op, shape_of(x), x.dtype(), x.device());
  const Tensor indices = allocate(op, shape_of(x), int64, x.device());
  launch(op, kernel::ExtremeScan{axis, smallest}, {values, indices}, {contiguous(detach(x))});
  auto rule = [op, axis](Step& step) {
    take_along_backward(op, step, axis, step.saved(0), step.take_grad());
  };
  return {record_one(op, values, {x}, {indices}, RuleRef(rule)), indices};
}

/// It is linear in `terms`, and its derivative is the same sum in the other direction.
Tensor shifted_sums(const Tensor& terms, const Tensor& shifts, kernel::ShiftedScan scan) {
  const Tensor sums = allocate(log_sum_name, shape_of(terms), terms.dtype(), terms.device());
  launch(log_sum_name, scan, {sums}, {contiguous(detach(terms)), shifts});
  return record(log_sum_name, sums, {terms}, saved(shifts),
                [scan](const Tensor& grad, const Tensor& shifts) {
                  return shifted_sums(grad, shifts, {scan.axis, !scan.backwards});
                });
}

double largest_finite(const Tensor& x) {
  return x.dtype() == float64 ? std::numeric_limits<double>::max()
                              : std::numeric_limits<float>::max();
}

/// Subtracting these from an infinity gives no NaN.
Tensor finite(const Tensor& peaks) {
  return clamp(peaks, -largest_finite(peaks), largest_finite(peaks));
}

/// Each result passes its gradient to the elements up to it in proportion to exp(x). An element of
/// -inf gets none, and those of +inf share it all.
Tensor log_sum_gradient(const Tensor& grad, const Tensor& x, const Tensor& peaks, int64_t axis) {
  const double largest = largest_finite(x);
  const Tensor shifts = finite(peaks);
  const Tensor terms = exp(where(x > largest, largest, x) - shifts);
  const Tensor sums = shifted_sums(terms, shifts, {axis});
  return terms * shifted_sums(grad / where(sums == 0, 1, sums), shifts, {axis, true});
}

Tensor log_sums(const Tensor& x, int64_t axis) {
  if (x.numel() == 0 || x.size(axis) == 1) return clone(x);
  const Tensor elements = contiguous(detach(x));
  const Tensor peaks = allocate(log_sum_name, shape_of(x), x.dtype(), x.device());
  launch(log_sum_name, kernel::ExtremeScan{axis}, {peaks}, {elements});
  // The peak's own term of 1 is left to log1p. When an element replaces it, its term joins the sum.
  const int64_t rest = x.size(axis) - 1;
  const Tensor terms = empty_like(peaks);
  zero_(narrow(terms, axis, 0, 1));
  exp_out(narrow(terms, axis, 1, rest),
          -abs(narrow(elements, axis, 1, rest) - finite(narrow(peaks, axis, 0, rest))));
  return record(log_sum_name, log1p(shifted_sums(terms, peaks, {axis})) + peaks, {x},
                saved(x, peaks), [axis](const Tensor& grad, const Tensor& x, const Tensor& peaks) {
                  return log_sum_gradient(grad, x, peaks, axis);
                });
}

}  // namespace

ValuesAndIndices cummax(const Tensor& x, int64_t dim) {
  const CalledOp called("cummax");
  return running_extreme("cummax", x, dim, false);
}

ValuesAndIndices cummin(const Tensor& x, int64_t dim) {
  const CalledOp called("cummin");
  return running_extreme("cummin", x, dim, true);
}

Tensor logcumsumexp(const Tensor& x, int64_t dim) {
  const CalledOp called(log_sum_name);
  check_floating(log_sum_name, x);
  const int64_t axis = wrap_axis(log_sum_name, dim, x.ndim());
  return with_halves_widened(
      log_sum_name, x.dtype(), [axis](const Tensor& wide) { return log_sums(wide, axis); }, x);
}

ValuesAndIndices Tensor::cummax(int64_t dim) const { return spool::cummax(*this, dim); }
ValuesAndIndices Tensor::cummin(int64_t dim) const { return spool::cummin(*this, dim); }
Tensor Tensor::logcumsumexp(int64_t dim) const { return spool::logcumsumexp(*this, dim); }

}  // namespace spool

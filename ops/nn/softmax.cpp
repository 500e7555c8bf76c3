#include <spool/backends/kernels/softmax.h>
#include <spool/ops/autocast_hook.h>
#include <spool/ops/copy.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/half_precision.h>
#include <spool/ops/nn/mixed_precision.h>
#include <spool/ops/nn/softmax.h>
#include <spool/ops/reduce/reductions.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>

namespace spool {

using namespace detail;

namespace {

kernel::Softmax along(const Shape& shape, int64_t axis, bool log) {
  kernel::Softmax kernel = {.log = log, .length = shape[axis]};
  for (int64_t i = 0; i < axis; ++i) kernel.outer *= shape[i];
  for (int64_t i = axis + 1; i < shape.size(); ++i) kernel.inner *= shape[i];
  return kernel;
}

/// The kernel's backward pass, in ops that can be differentiated again.
Tensor composed_gradient(const Tensor& grad, const Tensor& y, int64_t axis, bool log) {
  Tensor probabilities = log ? exp(in_float32(y)) : in_float32(y);
  if (holds_halves(y)) {
    const Tensor total = sum(probabilities, axis, true);
    probabilities = probabilities / where(total == 0, 1, total);
  }
  return log ? grad - probabilities * sum(grad, axis, true)
             : probabilities * (grad - sum(grad * probabilities, axis, true));
}

/// The result has `dtype`.
Tensor normalise(const char* op, const Tensor& x, int64_t dim, bool log, DType dtype) {
  check_floating(op, x);
  const int64_t axis = wrap_axis(op, dim, x.ndim());

  Tensor y = allocate(op, shape_of(x), dtype, x.device());
  if (!x.is_contiguous()) launch_copy(op, y, x);
  launch(op, along(shape_of(x), axis, log), {y}, {x.is_contiguous() ? x : y});
  const auto rule = [op, axis, log, of_x = x.dtype()](Tensor grad, const Tensor& y) -> Tensor {
    if (is_grad_enabled()) return composed_gradient(in_float32(grad), y, axis, log);
    kernel::Softmax kernel = along(shape_of(y), axis, log);
    kernel.pass = kernel::Pass::backward;
    if (!grad.is_contiguous()) grad = contiguous(grad);
    const bool reuses = is_sole_owner(grad) && grad.dtype() == of_x;
    Tensor result = reuses ? grad : allocate(op, shape_of(y), of_x, y.device());
    launch(op, kernel, {result}, {grad, y});
    return result;
  };
  return record(op, y, {x}, saved(y), rule);
}

}  // namespace

Tensor softmax(const Tensor& x, int64_t dim) {
  const CalledOp called("softmax");
  return normalise("softmax", x, dim, false, x.dtype());
}
Tensor log_softmax(const Tensor& x, int64_t dim) {
  const CalledOp called("log_softmax");
  if (!autocasts()) return normalise("log_softmax", x, dim, true, x.dtype());
  if (holds_halves(x) && mixes_precisions(x))
    return normalise("log_softmax", x, dim, true, float32);
  return autocast("log_softmax", log_softmax, x, dim);
}

Tensor Tensor::softmax(int64_t dim) const { return spool::softmax(*this, dim); }
Tensor Tensor::log_softmax(int64_t dim) const { return spool::log_softmax(*this, dim); }

}  // namespace spool

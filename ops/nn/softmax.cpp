#include <spool/backends/kernels/softmax.h>
#include <spool/ops/autocast_hook.h>
#include <spool/ops/copy.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/half_precision.h>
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

Tensor normalise(const char* op, const Tensor& x, int64_t dim, bool log) {
  check_floating(op, x);
  const int64_t axis = wrap_axis(op, dim, x.ndim());

  Tensor y = allocate(op, shape_of(x), x.dtype(), x.device());
  if (!x.is_contiguous()) launch_copy(op, y, x);
  launch(op, along(shape_of(x), axis, log), {y}, {x.is_contiguous() ? x : y});
  return record(op, y, {x}, saved(y), [op, axis, log](Tensor grad, const Tensor& y) -> Tensor {
    if (is_grad_enabled()) return composed_gradient(in_float32(grad), y, axis, log);
    kernel::Softmax kernel = along(shape_of(y), axis, log);
    kernel.pass = kernel::Pass::backward;
    if (!grad.is_contiguous()) grad = contiguous(grad);
    Tensor result = is_sole_owner(grad) ? grad : allocate(op, shape_of(y), y.dtype(), y.device());
    launch(op, kernel, {result}, {grad, y});
    return result;
  });
}

}  // namespace

Tensor softmax(const Tensor& x, int64_t dim) {
  const CalledOp called("softmax");
  return normalise("softmax", x, dim, false);
}
Tensor log_softmax(const Tensor& x, int64_t dim) {
  const CalledOp called("log_softmax");
  if (autocasts()) return autocast("log_softmax", log_softmax, x, dim);
  return normalise("log_softmax", x, dim, true);
}

Tensor Tensor::softmax(int64_t dim) const { return spool::softmax(*this, dim); }
Tensor Tensor::log_softmax(int64_t dim) const { return spool::log_softmax(*this, dim); }

}  // namespace spool

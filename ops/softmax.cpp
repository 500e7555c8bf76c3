#include <spool/backends/kernels/softmax.h>
#include <spool/ops/copy.h>
#include <spool/ops/elementwise.h>
#include <spool/ops/reductions.h>
#include <spool/ops/softmax.h>
#include <spool/ops/support.h>

namespace spool {

using namespace detail;

namespace {

kernel::Softmax along(const Shape& shape, int64_t axis, bool log) {
  kernel::Softmax kernel = {.log = log, .length = shape[axis]};
  for (int64_t i = 0; i < axis; ++i) kernel.outer *= shape[i];
  for (int64_t i = axis + 1; i < shape.size(); ++i) kernel.inner *= shape[i];
  return kernel;
}

Tensor normalise(const char* op, const Tensor& x, int64_t dim, bool log) {
  check_floating(op, x);
  const int64_t axis = wrap_axis(op, dim, x.ndim());
  if (is_half(x.dtype())) return to(normalise(op, to(x, float32), axis, log), x.dtype());

  Tensor y = allocate(op, shape_of(x), x.dtype(), x.device());
  if (!x.is_contiguous()) launch_copy(op, y, x);
  launch(op, along(shape_of(x), axis, log), {y}, {x.is_contiguous() ? x : y});
  return record(op, y, {x}, saved(y), [op, axis, log](Tensor grad, const Tensor& y) -> Tensor {
    if (is_grad_enabled()) {
      return log ? grad - exp(y) * sum(grad, axis, true) : y * (grad - sum(grad * y, axis, true));
    }
    kernel::Softmax kernel = along(shape_of(y), axis, log);
    kernel.pass = kernel::Softmax::Pass::backward;
    if (!grad.is_contiguous()) grad = contiguous(grad);
    Tensor result = is_sole_owner(grad) ? grad : allocate(op, shape_of(y), y.dtype(), y.device());
    launch(op, kernel, {result}, {grad, y});
    return result;
  });
}

}  // namespace

Tensor softmax(const Tensor& x, int64_t dim) { return normalise("softmax", x, dim, false); }
Tensor log_softmax(const Tensor& x, int64_t dim) { return normalise("log_softmax", x, dim, true); }

Tensor Tensor::softmax(int64_t dim) const { return spool::softmax(*this, dim); }
Tensor Tensor::log_softmax(int64_t dim) const { return spool::log_softmax(*this, dim); }

}  // namespace spool

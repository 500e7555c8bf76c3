// The argument checks that ops share.

#include <spool/autograd/history.h>
#include <spool/ops/support.h>
#include <spool/tensor/real_view.h>

namespace spool::detail {

void check_floating(const char* op, const Tensor& x) {
  if (x.is_floating_point()) return;
  check_not_complex(op, x.dtype());
  fail("{}: needs a floating dtype, not {}; convert with to(float32)", op, x.dtype());
}

const Tensor& needed_by(const Tensor& user, const Tensor& x) {
  static const Tensor undefined;
  return user.defined() && is_tracked(user) ? x : undefined;
}

void check_out(const char* op, const Tensor& out, const Shape& shape, DType dtype) {
  if (shape_of(out) != shape) {
    fail(
        "{}: the result has shape {} and cannot be written to a target of shape {}; give a target "
        "of the result's shape, or use the out-of-place op",
        op, shape, shape_of(out));
  }
  if ((is_differentiable(dtype) && !is_differentiable(out.dtype())) ||
      (is_complex(dtype) && !out.is_complex()) || (dtype != bool_ && out.dtype() == bool_)) {
    fail(
        "{}: the result is {} and cannot be written to a target of {}; convert the target with "
        "to(), or use the out-of-place op",
        op, dtype, out.dtype());
  }
}

}  // namespace spool::detail

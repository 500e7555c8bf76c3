#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/half_precision.h>
#include <spool/ops/nn/normalization.h>
#include <spool/ops/nn/norms/support.h>
#include <spool/ops/reduce/reductions.h>
#include <spool/tensor/errors/called_op.h>

namespace spool {

using namespace detail;

Tensor normalize(const Tensor& x, const NormalizeOptions& options) {
  const CalledOp called("normalize");
  check_floating("normalize", x);
  norms::check_eps("normalize", options.eps);
  const auto steps = [options](const Tensor& x) {
    return x / clamp_min(norm(x, options.p, options.dim, true), options.eps);
  };
  return with_halves_widened("normalize", x.dtype(), steps, x);
}

Tensor cosine_similarity(const Tensor& a, const Tensor& b, int64_t dim, double eps) {
  constexpr const char* op = "cosine_similarity";
  const CalledOp called("cosine_similarity");
  const DType dtype = promote_types(a.dtype(), b.dtype());
  check_floating(op, a.dtype() == dtype ? a : b);
  norms::check_eps(op, eps);
  const Shape shape = broadcast_shapes(op, shape_of(a), shape_of(b));
  const int64_t axis = wrap_axis(op, dim, shape.size());
  // Only `dim` is expanded, so that a vector that meets many others is measured once.
  Shape line = Shape::filled(shape.size(), 1);
  line[axis] = shape[axis];
  const auto steps = [=](const Tensor& a, const Tensor& b) {
    const auto length = [&](const Tensor& x) {
      const Tensor whole = x.expand(broadcast_shapes(op, shape_of(x), line));
      return clamp_min(norm(whole.to(compute_type(dtype)), 2, axis), eps);
    };
    return sum(a * b, axis) / length(a) / length(b);
  };
  return with_halves_widened(op, dtype, steps, a, b);
}

}  // namespace spool

#include <spool/autograd/complex_views.h>
#include <spool/backends/kernels/complex.h>
#include <spool/ops/complex/complex.h>
#include <spool/ops/complex/rules.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/linalg/products.h>
#include <spool/ops/shape/views.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/real_view.h>

#include <numbers>
#include <utility>

namespace spool {

using namespace detail;

namespace {

using V = const Values&;
namespace f = formula;

/// 1 / `x`, and 0 at 0, with finite derivatives there too.
Tensor reciprocal_or_zero(const Tensor& x) {
  const Tensor is_zero = x == 0;
  return where(is_zero, 0, reciprocal(where(is_zero, 1, x)));
}

Tensor angle_rule(Tensor grad, V v) {
  return std::move(grad) * conj(reciprocal_or_zero(v.x)) * Complex<double>(0, 1);
}

/// Only a move at right angles to z changes its direction.
Tensor sgn_rule(Tensor grad, V v) {
  const Tensor turn = imag(mul_conj(std::move(grad), v.result));
  return v.result * (turn * reciprocal_or_zero(abs(v.x))) * Complex<double>(0, 1);
}

constexpr Pointwise conj_op = complex_pointwise<f::Conj>(
    "conj", {uses_nothing, [](Tensor g, V) { return conj(std::move(g)); }});
constexpr Pointwise angle_op = complex_pointwise<f::Angle>("angle", {uses_x, angle_rule});
constexpr Pointwise sgn_op = complex_pointwise<f::Sgn>("sgn", {uses_x | uses_result, sgn_rule});

/// The formula F of two real tensors. It records nothing.
template <class F>
Tensor from_reals(const char* op, const Tensor& a, const Tensor& b) {
  check_floating(op, a);
  check_floating(op, b);
  const DType dtype = complex_dtype(promote_types(a.dtype(), b.dtype()));
  Tensor z = shape_of(a) == shape_of(b)
                 ? allocate_like(a, dtype)
                 : allocate(op, broadcast_shapes(op, shape_of(a), shape_of(b)), dtype, a.device());
  launch(op, kernel::ComplexMap{{f::complex_id<F>, dtype}}, {z}, {a, b});
  return z;
}

void check_complex(const char* op, const Tensor& z) {
  if (z.is_complex()) return;
  fail("{}: needs a complex dtype, not {}; convert with to(complex64)", op, z.dtype());
}

}  // namespace

Tensor complex(const Tensor& real, const Tensor& imag) {
  const CalledOp called("complex");
  return record("complex", from_reals<f::Rectangular>("complex", real, imag), {real, imag}, saved(),
                [](const Tensor& grad) {
                  return Gradients{grad.real(), grad.imag()};
                });
}

Tensor polar(const Tensor& abs, const Tensor& angle) {
  const CalledOp called("polar");
  return record("polar", from_reals<f::Polar>("polar", abs, angle), {abs, angle}, saved(abs, angle),
                [](const Tensor& grad, const Tensor& abs, const Tensor& angle) {
                  const Tensor one = grad.real().new_ones({});
                  const Tensor turned = mul_conj(grad, polar(one, angle));
                  return Gradients{turned.real(), turned.imag() * abs};
                });
}

Tensor linspace(const Scalar& start, const Scalar& end, int64_t steps,
                const TensorOptions& options) {
  const CalledOp called("linspace");
  const auto from = start.to<Complex<double>>();
  const auto to = end.to<Complex<double>>();
  if (!start.is_complex() && !end.is_complex()) return linspace(from.re, to.re, steps, options);
  const DType dtype = options.dtype.value_or(complex64);
  for (const Scalar& each : {start, end}) check_holds("linspace", dtype, each);
  const TensorOptions of_parts = {real_dtype(dtype), options.device};
  return finish_creation(
      complex(linspace(from.re, to.re, steps, of_parts), linspace(from.im, to.im, steps, of_parts)),
      options);
}

Tensor real(const Tensor& z) {
  const CalledOp called("real");
  return z.is_complex() ? select(as_real(z), -1, 0) : z;
}

Tensor imag(const Tensor& z) {
  const CalledOp called("imag");
  check_complex("imag", z);
  return select(as_real(z), -1, 1);
}

Tensor view_as_real(const Tensor& z) {
  const CalledOp called("view_as_real");
  check_complex("view_as_real", z);
  return as_real(z);
}

Tensor view_as_complex(const Tensor& pairs) {
  const CalledOp called("view_as_complex");
  check_not_complex("view_as_complex", pairs.dtype());
  require_dtype<FloatAndDouble>("view_as_complex", pairs.dtype());
  if (pairs.ndim() == 0 || shape_of(pairs).back() != 2) {
    fail("view_as_complex: shape {} does not end in 2; use complex(real, imag)", shape_of(pairs));
  }
  if (!has_complex_layout(pairs)) {
    fail(
        "view_as_complex: with strides {} and offset {}, the pairs do not lie as complex numbers "
        "do; use complex(real, imag), or take a contiguous() clone() first",
        pairs.strides(), storage_offset(impl_of(pairs)));
  }
  return as_complex(pairs);
}

Tensor conj(Tensor z) {
  const CalledOp called("conj");
  if (!z.is_complex()) return z;
  return evaluate(conj_op, std::move(z));
}

Tensor mH(const Tensor& z) {
  const CalledOp called("mH");
  return conj(mT(z));
}

Tensor adjoint(const Tensor& z) {
  const CalledOp called("adjoint");
  return mH(z);
}

Tensor angle(const Tensor& z) {
  const CalledOp called("angle");
  if (z.is_complex()) return evaluate(angle_op, z);
  const Tensor x = z.is_floating_point() ? z : z.to(float32);
  // The clamp keeps a NaN.
  const Tensor y = where(x.detach() < 0, std::numbers::pi, clamp(x.detach(), 0, 0));
  return record("angle", y, {x}, saved(), [](const Tensor& grad) { return zeros_like(grad); });
}

Tensor sgn(const Tensor& z) {
  const CalledOp called("sgn");
  return z.is_complex() ? evaluate(sgn_op, z) : sign(z);
}

Tensor vdot(const Tensor& a, const Tensor& b) {
  const CalledOp called("vdot");
  if (a.is_complex() && a.ndim() == 1 && b.dtype() == a.dtype() && shape_of(b) == shape_of(a)) {
    return mul_conj(b, a).sum();
  }
  return dot(conj(a), b);
}

Tensor Tensor::real() const { return spool::real(*this); }
Tensor Tensor::imag() const { return spool::imag(*this); }
Tensor Tensor::conj() const { return spool::conj(*this); }
Tensor Tensor::mH() const { return spool::mH(*this); }
Tensor Tensor::angle() const { return spool::angle(*this); }
Tensor Tensor::sgn() const { return spool::sgn(*this); }

}  // namespace spool

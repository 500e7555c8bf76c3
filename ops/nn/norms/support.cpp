#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/half_precision.h>
#include <spool/ops/nn/mixed_precision.h>
#include <spool/ops/nn/norms/support.h>

namespace spool::detail::norms {
namespace {

DType packed_dtype(const Tensor& x) {
  if (!x.defined()) return float32;
  return holds_halves(x) && !mixes_precisions(x) ? float32 : x.dtype();
}

}  // namespace

void check_parameter(const char* op, const char* name, const Tensor& parameter, const Shape& shape,
                     const Tensor& x) {
  if (!parameter.defined()) return;
  if (shape_of(parameter) != shape) {
    fail("{}: {} must be {} for the input {}, but it is {}", op, name, shape, x.shape(),
         parameter.shape());
  }
  if (parameter.dtype() != x.dtype() && parameter.dtype() != compute_type(x.dtype())) {
    fail("{}: the input is {} and {} is {}; convert one with to()", op, x.dtype(), name,
         parameter.dtype());
  }
}

void check_eps(const char* op, double eps) {
  if (!(eps >= 0)) fail("{}: eps is {}, but it must not be negative", op, eps);
}

void check_channels(const char* op, const Tensor& x, const Tensor& weight, const Tensor& bias,
                    double eps) {
  check_floating(op, x);
  check_eps(op, eps);
  if (x.ndim() < 2) fail("{}: the input must be [N, C, ...], but it is {}", op, x.shape());
  check_parameter(op, "the weight", weight, x.size(1), x);
  check_parameter(op, "the bias", bias, x.size(1), x);
}

void check_running_statistics(const char* op, const Tensor& x, const Tensor& running_mean,
                              const Tensor& running_var, bool are_needed) {
  check_parameter(op, "running_mean", running_mean, x.size(1), x);
  check_parameter(op, "running_var", running_var, x.size(1), x);
  if (running_mean.defined() != running_var.defined() || (are_needed && !running_mean.defined())) {
    fail("{}: give both running_mean and running_var, or in training neither", op);
  }
  if (is_recording({running_mean, running_var})) {
    fail("{}: the running statistics have no gradient, so they must not require one", op);
  }
}

Tensor packed(const Tensor& x) { return x.defined() ? to(x, packed_dtype(x)).contiguous() : x; }

ParameterTypes::ParameterTypes(const Tensor& weight, const Tensor& bias)
    : weight(packed_dtype(weight)), bias(packed_dtype(bias)) {}

Tensor affine(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const Tensor scaled = weight.defined() ? x * weight : x.clone();
  return bias.defined() ? scaled + bias : scaled;
}

Gradients composed_gradients(const Tensor& grad, const Tensor& x, const Tensor& weight,
                             const Dims& axes, double eps, bool centers) {
  const Tensor centred = centers ? x - x.mean(axes, true) : x;
  const Tensor rstd = rsqrt(square(centred).mean(axes, true) + eps);
  const Tensor normal = centred * rstd;
  const Tensor scaled = weight.defined() ? grad * weight : grad;
  const Tensor levelled = centers ? scaled - scaled.mean(axes, true) : scaled;
  return {rstd * (levelled - normal * (scaled * normal).mean(axes, true)), grad * normal, grad};
}

}  // namespace spool::detail::norms

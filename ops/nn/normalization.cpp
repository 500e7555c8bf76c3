#include <spool/backends/kernels/normalization.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/half_precision.h>
#include <spool/ops/nn/normalization.h>
#include <spool/ops/nn/sliding.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>

#include <type_traits>

namespace spool {
namespace {

using namespace detail;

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

/// A parameter or a statistic as the kernels take it: contiguous and at least float32, or
/// undefined.
Tensor packed(const Tensor& x) { return x.defined() ? in_float32(x).contiguous() : x; }

/// The memory of a dense `x` as rows of `columns` elements.
Tensor as_matrix(const Tensor& x, int64_t columns) {
  if (!x.defined()) return {};
  return alias(x, {{x.numel() / columns, columns}, {columns, 1}});
}

/// A dense `x` as a kernel takes it, whose parameters have `count` elements.
template <class Kernel>
Tensor as_operand(const Tensor& x, int64_t count) {
  if (!std::is_same_v<Kernel, kernel::PlanarBatchNorm> || !x.defined()) return as_matrix(x, count);
  const int64_t pixels = x.numel() / x.size(0) / count;
  return alias(x, {{x.size(0), count, pixels}, {count * pixels, pixels, 1}});
}

Tensor as_vector(const Tensor& x) { return x.defined() ? alias_as(x, x.numel()) : x; }

Tensor affine(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const Tensor scaled = weight.defined() ? x * weight : x.clone();
  return bias.defined() ? scaled + bias : scaled;
}

/// The gradients by ops, for a normalisation over `axes`. The backward pass sums those of the
/// weight and bias over the axes that they were broadcast along.
Gradients composed_gradients(const Tensor& grad, const Tensor& x, const Tensor& weight,
                             const Dims& axes, double eps) {
  const Tensor centred = x - x.mean(axes, true);
  const Tensor rstd = rsqrt(square(centred).mean(axes, true) + eps);
  const Tensor normal = centred * rstd;
  const Tensor scaled = weight.defined() ? grad * weight : grad;
  return {rstd * (scaled - scaled.mean(axes, true) - normal * (scaled * normal).mean(axes, true)),
          grad * normal, grad};
}

/// The gradients by the fused kernel. `grad` has the layout of `x`.
template <class Kernel>
Gradients fused_gradients(const char* op, Kernel kernel, const Shape& parameter_shape,
                          Wanted wanted, const Tensor& grad, const Tensor& x, const Tensor& weight,
                          const Tensor& mean, const Tensor& rstd) {
  Gradients grads(3);
  if (wanted[0]) grads[0] = allocate_like(x, x.dtype());
  if (wanted[1]) grads[1] = allocate(op, parameter_shape, mean.dtype(), x.device());
  if (wanted[2]) grads[2] = allocate(op, parameter_shape, mean.dtype(), x.device());
  const int64_t columns = checked_numel(op, parameter_shape);
  kernel.pass = kernel::Pass::backward;
  launch(op, kernel,
         {as_operand<Kernel>(grads[0], columns), as_vector(grads[1]), as_vector(grads[2])},
         {as_operand<Kernel>(grad, columns), as_operand<Kernel>(x, columns), mean, rstd,
          as_vector(packed(weight))});
  return grads;
}

Tensor packed_layer_norm(const Tensor& x, const Shape& shape, const Tensor& weight,
                         const Tensor& bias, double eps) {
  const char* op = "layer_norm";
  const int64_t columns = checked_numel(op, shape);
  const Tensor y = allocate(op, shape_of(x), x.dtype(), x.device());
  const Tensor mean = allocate(op, x.numel() / columns, compute_type(x.dtype()), x.device());
  const Tensor rstd = allocate_like(mean, mean.dtype());
  const kernel::LayerNorm kernel = {.eps = eps};
  launch(op, kernel, {as_matrix(y, columns), mean, rstd},
         {as_matrix(x, columns), as_vector(packed(weight)), as_vector(packed(bias))});
  return record(op, y, {x, weight, bias}, saved(x, weight, mean, rstd),
                [op, kernel, shape](const Tensor& grad, Wanted wanted, const Tensor& x,
                                    const Tensor& weight, const Tensor& mean, const Tensor& rstd) {
                  if (!is_grad_enabled()) {
                    return fused_gradients(op, kernel, shape, wanted, grad.contiguous(), x, weight,
                                           mean, rstd);
                  }
                  Dims axes;
                  for (int64_t i = 1; i <= shape.size(); ++i) axes.push_back(-i);
                  return composed_gradients(in_float32(grad), in_float32(x), weight, axes,
                                            kernel.eps);
                });
}

template <class Kernel>
Gradients batch_norm_gradients(const Kernel& kernel, const Tensor& any_grad, Wanted wanted,
                               const Tensor& x, const Tensor& weight, const Tensor& mean,
                               const Tensor& rstd) {
  if (!is_grad_enabled()) {
    const bool is_planar = std::is_same_v<Kernel, kernel::PlanarBatchNorm>;
    return fused_gradients("batch_norm", kernel, x.size(1), wanted,
                           is_planar ? any_grad.contiguous() : channels_last(any_grad), x, weight,
                           mean, rstd);
  }
  const Tensor grad = in_float32(any_grad).movedim(1, -1);
  const Tensor rows = in_float32(x).movedim(1, -1);
  Gradients grads =
      kernel.training
          ? composed_gradients(grad, rows, weight, all_axes(x.ndim() - 1), kernel.eps)
          : Gradients{affine(grad * rstd, weight, {}), grad * (rows - mean) * rstd, grad};
  grads[0] = grads[0].movedim(-1, 1);
  return grads;
}

template <class Kernel>
Tensor packed_batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                         const Tensor& weight, const Tensor& bias,
                         const BatchNormOptions& options) {
  const char* op = "batch_norm";
  const int64_t channels = x.size(1);
  const Tensor y = allocate_like(x, x.dtype());
  const Tensor mean = allocate(op, channels, compute_type(x.dtype()), x.device());
  const Tensor rstd = allocate_like(mean, mean.dtype());
  const Kernel kernel = {
      kernel::BatchNorm{kernel::Pass::forward, options.training, options.momentum, options.eps}};
  if (options.training) {
    launch(op, kernel, {as_operand<Kernel>(y, channels), mean, rstd, running_mean, running_var},
           {as_operand<Kernel>(x, channels), packed(weight), packed(bias)});
  } else {
    launch(
        op, kernel, {as_operand<Kernel>(y, channels), mean, rstd},
        {as_operand<Kernel>(x, channels), packed(weight), packed(bias), running_mean, running_var});
  }
  return record(op, y, {x, weight, bias}, saved(x, weight, mean, rstd),
                [kernel](const Tensor& grad, Wanted wanted, const Tensor& x, const Tensor& weight,
                         const Tensor& mean, const Tensor& rstd) {
                  return batch_norm_gradients(kernel, grad, wanted, x, weight, mean, rstd);
                });
}

void check_batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                      const Tensor& weight, const Tensor& bias, const BatchNormOptions& options) {
  const char* op = "batch_norm";
  check_floating(op, x);
  check_eps(op, options.eps);
  if (x.ndim() < 2) fail("batch_norm: the input must be [N, C, ...], but it is {}", x.shape());
  check_parameter(op, "running_mean", running_mean, x.size(1), x);
  check_parameter(op, "running_var", running_var, x.size(1), x);
  check_parameter(op, "the weight", weight, x.size(1), x);
  check_parameter(op, "the bias", bias, x.size(1), x);
  if (running_mean.defined() != running_var.defined() ||
      (!options.training && !running_mean.defined())) {
    fail("batch_norm: give both running_mean and running_var, or in training neither");
  }
  if (is_recording({running_mean, running_var})) {
    fail("batch_norm: the running statistics have no gradient, so they must not require one");
  }
  if (options.training && x.numel() > 0 && x.numel() == x.size(1)) {
    fail(
        "batch_norm: training needs more than one value for each channel, but the input is {}; "
        "use a larger batch, or eval",
        x.shape());
  }
}

}  // namespace

Tensor layer_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight,
                  const Tensor& bias, double eps) {
  const CalledOp called("layer_norm");
  const char* op = "layer_norm";
  check_floating(op, x);
  check_eps(op, eps);
  const int64_t leading = x.ndim() - normalized_shape.size();
  bool matches = leading >= 0 && !normalized_shape.empty();
  for (int64_t i = 0; matches && i < normalized_shape.size(); ++i) {
    matches = shape_of(x)[leading + i] == normalized_shape[i];
  }
  if (!matches) {
    fail("layer_norm: normalized_shape {} must be one or more last axes of the input {}",
         normalized_shape, x.shape());
  }
  check_parameter(op, "the weight", weight, normalized_shape, x);
  check_parameter(op, "the bias", bias, normalized_shape, x);
  if (x.numel() == 0) return affine(x, weight, bias).to(x.dtype());
  return packed_layer_norm(x.contiguous(), normalized_shape, weight, bias, eps);
}

Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight, const Tensor& bias, const BatchNormOptions& options) {
  const CalledOp called("batch_norm");
  check_batch_norm(x, running_mean, running_var, weight, bias, options);
  if (x.numel() == 0) return affine(x.movedim(1, -1), weight, bias).movedim(-1, 1).to(x.dtype());

  const Tensor means = packed(running_mean);
  const Tensor variances = packed(running_var);
  // Smaller planes would leave most of a vector empty.
  constexpr int64_t fewest_pixels = 16;
  const bool is_planar = x.is_contiguous() && x.numel() >= fewest_pixels * x.size(0) * x.size(1) &&
                         has_kernel<kernel::PlanarBatchNorm>(x.device(), x.dtype());
  const Tensor y = is_planar ? packed_batch_norm<kernel::PlanarBatchNorm>(x, means, variances,
                                                                          weight, bias, options)
                             : packed_batch_norm<kernel::BatchNorm>(
                                   channels_last(x), means, variances, weight, bias, options);
  if (options.training && means.defined()) {
    if (!same_storage(means, running_mean)) launch_copy("batch_norm", running_mean, means);
    if (!same_storage(variances, running_var)) launch_copy("batch_norm", running_var, variances);
  }
  return x.is_contiguous() ? y.contiguous() : y;
}

}  // namespace spool

#include <spool/backends/kernels/normalization.h>
#include <spool/ops/autocast_hook.h>
#include <spool/ops/creation.h>
#include <spool/ops/derivatives/checkpoint.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/half_precision.h>
#include <spool/ops/nn/normalization.h>
#include <spool/ops/nn/norms/support.h>
#include <spool/ops/nn/sliding.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>

#include <algorithm>
#include <limits>
#include <type_traits>

namespace spool {
namespace {

using namespace detail;
using namespace detail::norms;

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

/// The gradients by the fused kernel. `grad` has the layout of `x`.
template <class Kernel>
Gradients fused_gradients(const char* op, Kernel kernel, const Shape& parameter_shape,
                          ParameterTypes types, Wanted wanted, const Tensor& grad, const Tensor& x,
                          const Tensor& weight, const Tensor& mean, const Tensor& rstd) {
  Gradients grads(3);
  if (wanted[0]) grads[0] = allocate_like(x, x.dtype());
  if (wanted[1]) grads[1] = allocate(op, parameter_shape, types.weight, x.device());
  if (wanted[2]) grads[2] = allocate(op, parameter_shape, types.bias, x.device());
  const int64_t columns = checked_numel(op, parameter_shape);
  kernel.pass = kernel::Pass::backward;
  launch(op, kernel,
         {as_operand<Kernel>(grads[0], columns), as_vector(grads[1]), as_vector(grads[2])},
         {as_operand<Kernel>(grad, columns), as_operand<Kernel>(x, columns), mean, rstd,
          as_vector(packed(weight))});
  return grads;
}

/// A statistic of the last `axes` axes of `x`, in a shape that broadcasts to it.
Tensor by_row(const Tensor& statistic, const Tensor& x, int64_t axes) {
  Shape shape = x.shape();
  std::fill(shape.end() - axes, shape.end(), 1);
  return alias_as(statistic, shape);
}

/// What the tape keeps of a float32 `x` under Autocast, in half the memory. Unlike `x` itself, its
/// normalised values suit a narrow dtype whatever their mean and spread were.
Tensor narrow_normalized(const char* op, const Tensor& x, int64_t axes, const Tensor& mean,
                         const Tensor& rstd) {
  const Tensor scale = by_row(rstd, x, axes);
  const Tensor values =
      to((x.detach() - by_row(mean, x, axes)) * scale, narrow_dtype.value_or(float32));
  return record(op, values, {x}, saved(scale),
                [](const Tensor& grad, const Tensor& scale) { return grad * scale; });
}

Tensor packed_layer_norm(const char* op, const kernel::LayerNorm& kernel, const Tensor& x,
                         const Shape& shape, const Tensor& weight, const Tensor& bias) {
  const int64_t columns = checked_numel(op, shape);
  const Tensor y = allocate(op, shape_of(x), x.dtype(), x.device());
  const Tensor mean = allocate(op, x.numel() / columns, compute_type(x.dtype()), x.device());
  const Tensor rstd = allocate_like(mean, mean.dtype());
  launch(op, kernel, {as_matrix(y, columns), mean, rstd},
         {as_matrix(x, columns), as_vector(packed(weight)), as_vector(packed(bias))});
  const auto rule = [op, kernel, shape, types = ParameterTypes(weight, bias)](
                        const Tensor& grad, Wanted wanted, const Tensor& x, const Tensor& weight,
                        const Tensor& mean, const Tensor& rstd) {
    if (!is_grad_enabled()) {
      return fused_gradients(op, kernel, shape, types, wanted, grad.contiguous(), x, weight, mean,
                             rstd);
    }
    Dims axes;
    for (int64_t i = 1; i <= shape.size(); ++i) axes.push_back(-i);
    return composed_gradients(in_float32(grad), in_float32(x), weight, axes, kernel.eps,
                              kernel.centers);
  };
  if (!autocasts() || x.dtype() != float32 || !is_recording({x, weight, bias})) {
    return record(op, y, {x, weight, bias}, saved(x, weight, mean, rstd), rule);
  }
  // The gradients do not depend on the mean, so the centred values stand in for x. They are an
  // input too, since `checkpoint` finds entries by their edges.
  const Tensor normal = narrow_normalized(op, x, shape.size(), mean, rstd);
  return record(op, y, {x, weight, bias, normal}, saved(normal, weight, rstd),
                [rule, axes = shape.size()](const Tensor& grad, Wanted wanted, const Tensor& normal,
                                            const Tensor& weight, const Tensor& rstd) {
                  Gradients grads = rule(grad, wanted, normal / by_row(rstd, normal, axes), weight,
                                         zeros_like(rstd), rstd);
                  grads.emplace_back();
                  return grads;
                });
}

Tensor normalize_last_axes(const char* op, const kernel::LayerNorm& kernel, const Tensor& x,
                           const Shape& normalized_shape, const Tensor& weight,
                           const Tensor& bias) {
  check_floating(op, x);
  check_eps(op, kernel.eps);
  const int64_t leading = x.ndim() - normalized_shape.size();
  bool matches = leading >= 0 && !normalized_shape.empty();
  for (int64_t i = 0; matches && i < normalized_shape.size(); ++i) {
    matches = shape_of(x)[leading + i] == normalized_shape[i];
  }
  if (!matches) {
    fail("{}: normalized_shape {} must be one or more last axes of the input {}", op,
         normalized_shape, x.shape());
  }
  check_parameter(op, "the weight", weight, normalized_shape, x);
  check_parameter(op, "the bias", bias, normalized_shape, x);
  if (x.numel() == 0) return affine(x, weight, bias).to(x.dtype());
  return packed_layer_norm(op, kernel, x.contiguous(), normalized_shape, weight, bias);
}

template <class Kernel>
Gradients batch_norm_gradients(const Kernel& kernel, ParameterTypes types, const Tensor& any_grad,
                               Wanted wanted, const Tensor& x, const Tensor& weight,
                               const Tensor& mean, const Tensor& rstd) {
  if (!is_grad_enabled()) {
    const bool is_planar = std::is_same_v<Kernel, kernel::PlanarBatchNorm>;
    return fused_gradients("batch_norm", kernel, x.size(1), types, wanted,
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
    const bool updates = !is_recomputing();
    launch(op, kernel,
           {as_operand<Kernel>(y, channels), mean, rstd, updates ? running_mean : Tensor(),
            updates ? running_var : Tensor()},
           {as_operand<Kernel>(x, channels), packed(weight), packed(bias)});
  } else {
    launch(
        op, kernel, {as_operand<Kernel>(y, channels), mean, rstd},
        {as_operand<Kernel>(x, channels), packed(weight), packed(bias), running_mean, running_var});
  }
  return record(op, y, {x, weight, bias}, saved(x, weight, mean, rstd),
                [kernel, types = ParameterTypes(weight, bias)](
                    const Tensor& grad, Wanted wanted, const Tensor& x, const Tensor& weight,
                    const Tensor& mean, const Tensor& rstd) {
                  return batch_norm_gradients(kernel, types, grad, wanted, x, weight, mean, rstd);
                });
}

void check_batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                      const Tensor& weight, const Tensor& bias, const BatchNormOptions& options) {
  const char* op = "batch_norm";
  check_channels(op, x, weight, bias, options.eps);
  check_running_statistics(op, x, running_mean, running_var, !options.training);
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
  return normalize_last_axes("layer_norm", {.eps = eps}, x, normalized_shape, weight, bias);
}

Tensor rms_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight,
                std::optional<double> eps) {
  const CalledOp called("rms_norm");
  const double epsilon = x.dtype() == float64 ? std::numeric_limits<double>::epsilon()
                                              : std::numeric_limits<float>::epsilon();
  return normalize_last_axes("rms_norm", {.eps = eps.value_or(epsilon), .centers = false}, x,
                             normalized_shape, weight, {});
}

Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight, const Tensor& bias, const BatchNormOptions& options) {
  const CalledOp called("batch_norm");
  check_batch_norm(x, running_mean, running_var, weight, bias, options);
  if (x.numel() == 0) return affine(x.movedim(1, -1), weight, bias).movedim(-1, 1).to(x.dtype());

  const Tensor means = packed(running_mean);
  const Tensor variances = packed(running_var);
  const bool is_planar = x.is_contiguous() && x.numel() >= fewest_pixels * x.size(0) * x.size(1) &&
                         has_kernel<kernel::PlanarBatchNorm>(x.device(), x.dtype());
  const Tensor y = is_planar ? packed_batch_norm<kernel::PlanarBatchNorm>(x, means, variances,
                                                                          weight, bias, options)
                             : packed_batch_norm<kernel::BatchNorm>(
                                   channels_last(x), means, variances, weight, bias, options);
  if (options.training && means.defined() && !is_recomputing()) {
    if (!same_storage(means, running_mean)) launch_copy("batch_norm", running_mean, means);
    if (!same_storage(variances, running_var)) launch_copy("batch_norm", running_var, variances);
  }
  return x.is_contiguous() ? y.contiguous() : y;
}

}  // namespace spool

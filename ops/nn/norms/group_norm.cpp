// Group norm, and instance norm, whose groups are single channels.

#include <spool/backends/kernels/normalization.h>
#include <spool/ops/derivatives/checkpoint.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/half_precision.h>
#include <spool/ops/nn/mixed_precision.h>
#include <spool/ops/nn/normalization.h>
#include <spool/ops/nn/norms/support.h>
#include <spool/ops/nn/sliding.h>
#include <spool/tensor/errors/called_op.h>

namespace spool {
namespace {

using namespace detail;
using namespace detail::norms;

int64_t pixels_of(const Tensor& x) { return x.numel() / x.size(0) / x.size(1); }

/// A dense `x` as the kernel takes it.
Tensor as_samples(const kernel::GroupNorm& kernel, const Tensor& x) {
  if (!x.defined()) return {};
  const int64_t outer = kernel.channels_last ? pixels_of(x) : x.size(1);
  const int64_t inner = kernel.channels_last ? x.size(1) : pixels_of(x);
  return alias(x, {{x.size(0), outer, inner}, {outer * inner, inner, 1}});
}

Tensor dense_for(const kernel::GroupNorm& kernel, const Tensor& x) {
  return kernel.channels_last ? channels_last(x) : x.contiguous();
}

Tensor reshaped_if_defined(const Tensor& x, const Shape& shape) {
  return x.defined() ? x.reshape(shape) : x;
}

Gradients gradients_by_ops(const kernel::GroupNorm& kernel, const Tensor& grad, const Tensor& x,
                           const Tensor& weight) {
  const Shape grouped = {x.size(0), kernel.groups, x.size(1) / kernel.groups, pixels_of(x)};
  const Gradients grads =
      composed_gradients(in_float32(grad).reshape(grouped), in_float32(x).reshape(grouped),
                         reshaped_if_defined(weight, {kernel.groups, -1, 1}), {2, 3}, kernel.eps);
  return {grads[0].reshape(shape_of(x)), grads[1].sum({0, 3}).flatten(),
          grads[2].sum({0, 3}).flatten()};
}

/// The statistics that instance norm moves towards those of its planes.
struct Running {
  Tensor mean = {};
  Tensor var = {};
  double momentum = 0;
};

void follow_input(const Running& running, const Tensor& x) {
  if (!running.mean.defined()) return;
  const NoGrad no_grad;
  const Tensor planes = in_float32(x.flatten(2));
  running.mean.copy_(lerp(in_float32(running.mean), planes.mean({0, 2}), running.momentum));
  running.var.copy_(lerp(in_float32(running.var), planes.var(2).mean(0), running.momentum));
}

Tensor fused(const char* op, const kernel::GroupNorm& kernel, const Tensor& x, const Tensor& weight,
             const Tensor& bias, const Running& running) {
  const bool mixes = mixes_precisions(x);
  const Tensor y = allocate_like(x, x.dtype());
  const Tensor mean = allocate(op, {x.size(0), x.size(1)}, compute_type(x.dtype()), x.device());
  const Tensor rstd = allocate_like(mean, mean.dtype());
  const Tensor var = mixes && running.var.defined() ? allocate_like(mean, mean.dtype()) : Tensor();
  launch(op, kernel, {as_samples(kernel, y), mean, rstd, var},
         {as_samples(kernel, x), packed(weight), packed(bias)});
  if (var.defined()) {
    const NoGrad no_grad;
    lerp_(running.mean, mean.mean(0), running.momentum);
    lerp_(running.var, var.mean(0), running.momentum);
  } else {
    follow_input(running, x);
  }

  const auto rule = [op, kernel, mixes, types = ParameterTypes(weight, bias)](
                        const Tensor& grad, Wanted wanted, const Tensor& x, const Tensor& weight,
                        const Tensor& mean, const Tensor& rstd) {
    if (is_grad_enabled()) return gradients_by_ops(kernel, grad, x, weight);
    // The tape sums the parameters' gradients over the samples, unless the kernel does.
    const Shape shape = mixes ? Shape(x.size(1)) : shape_of(mean);
    Gradients grads(3);
    if (wanted[0]) grads[0] = allocate_like(x, x.dtype());
    if (wanted[1]) grads[1] = allocate(op, shape, types.weight, x.device());
    if (wanted[2]) grads[2] = allocate(op, shape, types.bias, x.device());
    kernel::GroupNorm backward = kernel;
    backward.pass = kernel::Pass::backward;
    launch(op, backward, {as_samples(kernel, grads[0]), grads[1], grads[2]},
           {as_samples(kernel, dense_for(kernel, grad)), as_samples(kernel, x), mean, rstd,
            packed(weight)});
    return grads;
  };
  return record(op, y, {x, weight, bias}, saved(x, weight, mean, rstd), rule);
}

Tensor normalize_groups(const char* op, const Tensor& x, int64_t groups, const Tensor& weight,
                        const Tensor& bias, double eps, const Running& running = {}) {
  if (x.numel() > 0 && (pixels_of(x) >= fewest_pixels || mixes_precisions(x)) &&
      has_kernel<kernel::GroupNorm>(x.device(), x.dtype())) {
    const kernel::GroupNorm kernel = {
        .channels_last = !x.is_contiguous() && x.stride(1) == 1, .groups = groups, .eps = eps};
    return fused(op, kernel, dense_for(kernel, x), weight, bias, running);
  }
  const auto steps = [groups, eps](const Tensor& x, const Tensor& weight, const Tensor& bias) {
    Tensor y = x;
    if (x.numel() > 0) {
      const int64_t size = x.numel() / x.size(0) / groups;
      y = layer_norm(x.reshape({-1, size}), size, {}, {}, eps).reshape(shape_of(x));
    }
    Shape by_channel = Shape::filled(x.ndim() - 1, 1);
    by_channel[0] = x.size(1);
    return affine(y, reshaped_if_defined(weight, by_channel),
                  reshaped_if_defined(bias, by_channel));
  };
  Tensor y = with_halves_widened(op, x.dtype(), steps, x, weight, bias);
  follow_input(running, x);
  return y;
}

}  // namespace

Tensor group_norm(const Tensor& x, int64_t num_groups, const Tensor& weight, const Tensor& bias,
                  double eps) {
  const CalledOp called("group_norm");
  check_channels("group_norm", x, weight, bias, eps);
  if (num_groups < 1 || x.size(1) % num_groups != 0) {
    fail("group_norm: num_groups is {}, but it must be positive and divide the channels of {}",
         num_groups, x.shape());
  }
  return normalize_groups("group_norm", x, num_groups, weight, bias, eps);
}

Tensor instance_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                     const Tensor& weight, const Tensor& bias, const InstanceNormOptions& options) {
  constexpr const char* op = "instance_norm";
  const CalledOp called("instance_norm");
  check_channels(op, x, weight, bias, options.eps);
  check_running_statistics(op, x, running_mean, running_var, !options.use_input_stats);
  if (!options.use_input_stats) {
    return batch_norm(x, running_mean, running_var, weight, bias, {.eps = options.eps});
  }
  if (x.numel() > 0 && pixels_of(x) == 1) {
    fail("{}: each channel of a sample needs more than one value, but the input is {}", op,
         x.shape());
  }
  const bool updates = x.numel() > 0 && !is_recomputing();
  return normalize_groups(
      op, x, x.size(1), weight, bias, options.eps,
      updates ? Running{running_mean, running_var, options.momentum} : Running{});
}

}  // namespace spool

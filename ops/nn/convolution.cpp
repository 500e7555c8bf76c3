// A convolution is linear in its input and in its weight, so the derivatives of each of its three
// passes are the other two. That gives every order.

#include <spool/backends/kernels/packed_filters.h>
#include <spool/ops/autocast_hook.h>
#include <spool/ops/half_precision.h>
#include <spool/ops/nn/convolution.h>
#include <spool/ops/nn/fused_convolution.h>
#include <spool/ops/nn/sliding.h>
#include <spool/ops/shape/shaping.h>
#include <spool/ops/support.h>
#include <spool/ops/weight_cache.h>
#include <spool/runtime/tf32.h>
#include <spool/tensor/errors/called_op.h>

#include <algorithm>
#include <limits>

namespace spool {
namespace {

using namespace detail;
using Pass = kernel::Convolution::Pass;
using Plan = SlidingPlan<kernel::Convolution>;

Tensor backward_data(const Plan& plan, const Tensor& grad_y, const Tensor& weight,
                     const Tensor& bias = {});
Tensor backward_weight(const Plan& plan, const Tensor& grad_y, const Tensor& x,
                       const Tensor& grad_bias = {});

kernel::Convolution kernel_of(const Plan& plan, Pass pass) {
  kernel::Convolution kernel = plan.kernel;
  kernel.pass = pass;
  kernel.tf32 = allow_tf32();
  return kernel;
}

Tensor in_kernel_layout(const Tensor& weight) {
  return backend_for(weight.device()).takes_channels_last_weights() ? channels_last(weight)
                                                                    : weight.contiguous();
}

/// The weight as the passes of one call share it. A layer's is in its GPU's layout already. Any
/// other is transposed once for a call and its backward pass, or in inference once for all.
Tensor arranged(int64_t axes, const Tensor& any_weight) {
  Tensor weight = axes == 2 ? any_weight : any_weight.unsqueeze(2);
  if (!backend_for(weight.device()).takes_channels_last_weights() || is_channels_last(weight)) {
    return weight;
  }
  const auto transpose = [&] { return channels_last(weight); };
  const int64_t bytes = weight.numel() * element_size(weight.dtype());
  const Tensor kept = cached_form(weight, {"channels-last filters", {}, bytes}, transpose);
  return kept.defined() ? kept : transpose();
}

/// The packed weight for a pass between `x` and `y`, if it is kept. One of those two is its result.
Tensor kept_packed(const char* op, const kernel::Convolution& kernel, const Tensor& x,
                   const Tensor& weight, const Tensor& y) {
  if (!has_kernel<kernel::PackFilters>(x.device(), compute_type(x.dtype()))) return {};
  const cpu::PackedFilters form =
      cpu::packed_filters_for(kernel, impl_of(x), impl_of(weight), impl_of(y));
  if (form.size == 0) return {};
  const Shape options = {
      static_cast<int64_t>(form.kernel.layout) * 2 + (kernel.pass == Pass::forward),
      kernel.groups,
      kernel.height.stride,
      kernel.height.dilation,
      kernel.width.stride,
      kernel.width.dilation};
  return cached_form(weight, {"packed filters", options, form.size * element_size(float32)}, [&] {
    Tensor packed = allocate(op, form.size, float32, x.device());
    launch(op, form.kernel, {packed}, {in_kernel_layout(in_float32(weight))});
    return packed;
  });
}

/// The forward pass or backward_data. ReLU, and a bias in backward_data, take a FusedConvolution.
void correlate(const Plan& plan, Pass pass, const Tensor& result, const Tensor& source,
               const Tensor& weight, const Tensor& bias, bool rectifies = false) {
  if (result.numel() == 0) return;
  const kernel::Convolution kernel = kernel_of(plan, pass);
  const Tensor packed = pass == Pass::forward
                            ? kept_packed(plan.op, kernel, source, weight, result)
                            : kept_packed(plan.op, kernel, result, weight, source);
  // Beside its packed form, only the shape of the weight is read.
  const Tensor filters = packed.defined() ? weight : in_kernel_layout(weight);
  const Tensor addend = bias.defined() ? bias.contiguous() : bias;
  if (rectifies || (pass == Pass::backward_data && bias.defined())) {
    launch(plan.op, kernel::FusedConvolution{kernel, rectifies}, {result},
           {source, filters, addend, packed});
  } else {
    launch(plan.op, kernel, {result}, {source, filters, addend, packed});
  }
}

/// It `rectifies` only where nothing is recorded.
Tensor forward(const Plan& plan, const Tensor& input, const Tensor& weight, const Tensor& bias = {},
               bool rectifies = false) {
  const Tensor x = channels_last(input);
  const Shape shape = {x.size(0), weight.size(0), plan.y_size[0], plan.y_size[1]};
  const Tensor y = allocate_channels_last(plan.op, shape, x.dtype(), x.device());
  if (x.numel() > 0) {
    correlate(plan, Pass::forward, y, x, weight, bias, rectifies);
  } else if (bias.defined()) {
    launch_copy(plan.op, y, bias.reshape({bias.size(0), 1, 1}));
  } else {
    launch_fill(plan.op, y, 0);
  }
  return record(
      plan.op, y, {x, weight, bias}, saved(needed_by(weight, x), needed_by(x, weight)),
      [plan](const Tensor& any_grad, Wanted wanted, const Tensor& x, const Tensor& weight) {
        const Tensor grad = channels_last(any_grad);
        Gradients grads(3);
        if (wanted[2]) {
          const bool with_weight = wanted[1] && !is_grad_enabled() && x.numel() > 0;
          grads[2] = with_weight ? allocate(plan.op, grad.size(1), grad.dtype(), grad.device())
                                 : grad.sum({0, 2, 3});
          if (with_weight) grads[1] = backward_weight(plan, grad, x, grads[2]);
        }
        if (wanted[1] && !grads[1].defined()) grads[1] = backward_weight(plan, grad, x);
        if (wanted[0]) grads[0] = backward_data(plan, grad, weight);
        return grads;
      });
}

Tensor backward_data(const Plan& plan, const Tensor& any_grad_y, const Tensor& weight,
                     const Tensor& bias) {
  const Tensor grad_y = channels_last(any_grad_y);
  const int64_t channels = weight.size(1) * plan.kernel.groups;
  const Tensor grad_x =
      allocate_channels_last(plan.op, {grad_y.size(0), channels, plan.x_size[0], plan.x_size[1]},
                             grad_y.dtype(), grad_y.device());
  if (grad_y.numel() > 0) {
    correlate(plan, Pass::backward_data, grad_x, grad_y, weight, bias);
  } else {
    launch_fill(plan.op, grad_x, 0);
  }
  return record(
      plan.op, grad_x, {grad_y, weight, bias},
      saved(needed_by(weight, grad_y), needed_by(grad_y, weight)),
      [plan](const Tensor& any_grad, Wanted wanted, const Tensor& grad_y, const Tensor& weight) {
        const Tensor grad = channels_last(any_grad);
        return Gradients{wanted[0] ? forward(plan, grad, weight) : Tensor(),
                         wanted[1] ? backward_weight(plan, grad_y, grad) : Tensor(),
                         wanted[2] ? grad.sum({0, 2, 3}) : Tensor()};
      });
}

/// Also fills `grad_bias`, if it is defined.
Tensor backward_weight(const Plan& plan, const Tensor& any_grad_y, const Tensor& input,
                       const Tensor& grad_bias) {
  const Tensor grad_y = channels_last(any_grad_y);
  const Tensor x = channels_last(input);
  const Shape shape = {grad_y.size(1), x.size(1) / plan.kernel.groups, plan.kernel.height.size,
                       plan.kernel.width.size};
  const Tensor grad_weight = backend_for(x.device()).takes_channels_last_weights()
                                 ? allocate_channels_last(plan.op, shape, x.dtype(), x.device())
                                 : allocate(plan.op, shape, x.dtype(), x.device());
  if (x.numel() > 0) {
    launch(plan.op, kernel_of(plan, Pass::backward_weight), {grad_weight, grad_bias}, {grad_y, x});
  } else {
    launch_fill(plan.op, grad_weight, 0);
  }
  return record(plan.op, grad_weight, {grad_y, x},
                saved(needed_by(x, grad_y), needed_by(grad_y, x)),
                [plan](const Tensor& grad, Wanted wanted, const Tensor& grad_y, const Tensor& x) {
                  return Gradients{wanted[0] ? forward(plan, x, grad) : Tensor(),
                                   wanted[1] ? backward_data(plan, grad_y, grad) : Tensor()};
                });
}

void check_dtypes(const char* op, const Tensor& x, const Tensor& weight, const Tensor& bias,
                  int64_t out_channels) {
  if (weight.dtype() != x.dtype()) {
    fail("{}: the input is {} and the weight is {}; convert one with to()", op, x.dtype(),
         weight.dtype());
  }
  if (bias.defined() && (shape_of(bias) != Shape(out_channels) || bias.dtype() != x.dtype())) {
    fail("{}: the bias must be [{}] of {}, but it is {} of {}", op, out_channels, x.dtype(),
         bias.shape(), bias.dtype());
  }
}

void check_sizes(const Plan& plan, const Tensor& images, int64_t out_channels) {
  constexpr int64_t most = std::numeric_limits<int32_t>::max();
  const int64_t largest = std::max({images.size(0), images.size(1), out_channels, plan.x_size[0],
                                    plan.x_size[1], plan.y_size[0], plan.y_size[1]});
  if (largest > most) {
    fail("{}: an axis would have size {}, and the limit is {}; split the input", plan.op, largest,
         most);
  }
}

Tensor convolve(const char* op, int64_t axes, const Tensor& x, const Tensor& weight,
                const Tensor& bias, const ConvOptions& options, bool rectifies = false) {
  if (autocasts()) return autocast(op, convolve, op, axes, x, weight, bias, options, rectifies);
  const Sliding sliding(op, axes, x);
  const Shape size = check_filters(op, axes, x, weight, options.groups);
  ConvOptions rest = options;
  const Tensor images = sliding.to_images(pad_explicitly(op, x, size, rest));
  const auto slides = sliding.slides(size, rest.stride, rest.padding, rest.dilation);
  check_channels(op, x, images, weight, weight.size(1) * options.groups);
  check_dtypes(op, x, weight, bias, weight.size(0));
  const Plan plan = {op,
                     {.height = slides[0], .width = slides[1], .groups = options.groups},
                     image_size(images),
                     sliding.window_counts(image_size(images), slides)};
  check_sizes(plan, images, weight.size(0));
  return sliding.from_images(forward(plan, images, arranged(axes, weight), bias, rectifies));
}

Tensor convolve_transposed(const char* op, int64_t axes, const Tensor& x, const Tensor& weight,
                           const Tensor& bias, const ConvTransposeOptions& options) {
  if (autocasts()) return autocast(op, convolve_transposed, op, axes, x, weight, bias, options);
  const Sliding sliding(op, axes, x);
  const auto slides = sliding.slides(check_filters(op, axes, x, weight, options.groups),
                                     options.stride, options.padding, options.dilation);
  const Pair extra = sliding.option("output_padding", options.output_padding, 0);
  Tensor images = sliding.to_images(x);
  const int64_t out_channels = weight.size(1) * options.groups;
  check_channels(op, x, images, weight, weight.size(0));
  check_dtypes(op, x, weight, bias, out_channels);

  const Pair given = image_size(images);
  Plan plan = {op, {.height = slides[0], .width = slides[1], .groups = options.groups}, {}, given};
  check_sizes(plan, images, out_channels);
  for (size_t axis = 0; axis < 2; ++axis) {
    plan.x_size[axis] = transposed_size(op, given[axis], slides[axis], extra[axis]);
  }
  // With an output_padding of a whole stride, more windows fit in the result than the input has.
  plan.y_size = sliding.window_counts(plan.x_size, slides);
  check_sizes(plan, images, out_channels);
  if (plan.y_size != given) {
    images = pad(images, {0, plan.y_size[1] - given[1], 0, plan.y_size[0] - given[0]});
  }

  const bool takes_bias =
      images.numel() > 0 && has_kernel<kernel::FusedConvolution>(x.device(), x.dtype());
  Tensor y = backward_data(plan, images, arranged(axes, weight), takes_bias ? bias : Tensor());
  if (bias.defined() && !takes_bias) y = std::move(y).add(bias.reshape({out_channels, 1, 1}));
  return sliding.from_images(y);
}

}  // namespace

Tensor detail::rectified_convolution(int64_t axes, const Tensor& x, const Tensor& weight,
                                     const Tensor& bias, const ConvOptions& options) {
  if (x.dtype() != float32 || x.numel() == 0 || is_recording({x, weight, bias}) ||
      !has_kernel<kernel::FusedConvolution>(x.device(), float32)) {
    return {};
  }
  return convolve(axes == 1 ? "conv1d" : "conv2d", axes, x, weight, bias, options, true);
}

Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options) {
  const CalledOp called("conv1d");
  return convolve("conv1d", 1, x, weight, bias, options);
}

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options) {
  const CalledOp called("conv2d");
  return convolve("conv2d", 2, x, weight, bias, options);
}

Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  const CalledOp called("conv_transpose1d");
  return convolve_transposed("conv_transpose1d", 1, x, weight, bias, options);
}

Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  const CalledOp called("conv_transpose2d");
  return convolve_transposed("conv_transpose2d", 2, x, weight, bias, options);
}

}  // namespace spool

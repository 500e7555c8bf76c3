#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/nn/average_pooling.h>
#include <spool/ops/nn/mixed_precision.h>
#include <spool/ops/nn/sliding.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/real_view.h>

#include <limits>

namespace spool {
namespace {

using namespace detail;
using Kind = kernel::Pooling::Kind;

struct PoolingPlan : SlidingPlan<kernel::Pooling> {
  /// Whether the operands have their channels last, or are contiguous.
  bool channels_last = false;
  /// Whether the caller wants the positions of a max, which otherwise only the tape needs.
  bool with_indices = false;
  /// They differ only for an average, on a device that mixes precisions.
  DType x_dtype = float32;
  DType y_dtype = float32;
};

Tensor in_layout(const PoolingPlan& plan, const Tensor& images) {
  return plan.channels_last ? channels_last(images) : images.contiguous();
}

Tensor allocate_images(const PoolingPlan& plan, const Tensor& like, Pair size, DType dtype) {
  const Shape shape = {like.size(0), like.size(1), size[0], size[1]};
  return plan.channels_last ? allocate_channels_last(plan.op, shape, dtype, like.device())
                            : allocate(plan.op, shape, dtype, like.device());
}

/// As the kernel sees them. Contiguous planes count as separate images of one channel.
Tensor as_nhwc(const PoolingPlan& plan, const Tensor& images) {
  if (!images.defined()) return {};
  const Shape& size = shape_of(images);
  const Shape shape = plan.channels_last ? Shape{size[0], size[2], size[3], size[1]}
                                         : Shape{size[0] * size[1], size[2], size[3], 1};
  return alias(images, {shape, contiguous_strides(shape)});
}

/// The elements of `images` that a max chose.
Tensor chosen(const Tensor& images, const Tensor& positions) {
  const Tensor index = positions.flatten(2).to(int64);
  return where(index >= 0, images.flatten(2).gather(2, index.clamp_min(0)), 0)
      .reshape(positions.shape());
}

ValuesAndIndices forward(const PoolingPlan& plan, const Tensor& x);

Tensor backward(const PoolingPlan& plan, const Tensor& grad_y, const Tensor& positions) {
  const Tensor grad_x = allocate_images(plan, grad_y, plan.x_size, plan.x_dtype);
  kernel::Pooling kernel = plan.kernel;
  kernel.pass = kernel::Pass::backward;
  launch(plan.op, kernel, {as_nhwc(plan, grad_x)},
         {as_nhwc(plan, in_layout(plan, grad_y)), as_nhwc(plan, positions)});
  return record(plan.op, grad_x, {grad_y}, saved(positions),
                [plan](const Tensor& grad, const Tensor& positions) {
                  return positions.defined() ? chosen(grad, positions) : forward(plan, grad).values;
                });
}

/// An image or a channel that is broadcast is pooled once.
void launch_forward(const PoolingPlan& plan, const Tensor& y, const Tensor& positions,
                    const Tensor& x) {
  for (const int64_t axis : {0, 1}) {
    if (x.size(axis) <= 1 || x.stride(axis) != 0) continue;
    PoolingPlan once = plan;
    once.with_indices = positions.defined();
    const ValuesAndIndices few = forward(once, x.detach().narrow(axis, 0, 1));
    launch_copy(plan.op, y, few.values);
    if (positions.defined()) launch_copy(plan.op, positions, few.indices);
    return;
  }
  launch(plan.op, plan.kernel, {as_nhwc(plan, y), as_nhwc(plan, positions)},
         {as_nhwc(plan, in_layout(plan, x))});
}

ValuesAndIndices forward(const PoolingPlan& plan, const Tensor& x) {
  const Tensor y = allocate_images(plan, x, plan.y_size, plan.y_dtype);
  const Tensor positions = plan.kernel.kind == Kind::max && (plan.with_indices || is_recording({x}))
                               ? allocate_images(plan, x, plan.y_size, int32)
                               : Tensor();
  launch_forward(plan, y, positions, x);
  const auto rule = [plan](const Tensor& grad, const Tensor& positions) {
    return backward(plan, grad, positions);
  };
  return {record(plan.op, y, {x}, saved(positions), rule), positions};
}

/// The values have `dtype`.
ValuesAndIndices pool_images(PoolingPlan plan, const Tensor& images, DType dtype) {
  check_not_complex(plan.op, images.dtype());
  plan.channels_last = images.stride(1) == 1 && images.size(1) > 1;
  // A float holds a narrow integer, but not the lowest value that a window with no tap gives.
  const bool fits_float = element_size(images.dtype()) < 4 && plan.kernel.height.dilation == 1 &&
                          plan.kernel.width.dilation == 1;
  plan.x_dtype = images.dtype();
  plan.y_dtype = dtype;
  if (!images.is_floating_point()) {
    plan.x_dtype = plan.y_dtype = fits_float ? float32 : int64;
  } else if (dtype != images.dtype() && !mixes_precisions(images)) {
    plan.x_dtype = plan.y_dtype = float32;
  }
  auto [y, positions] = forward(plan, images.to(plan.x_dtype));
  return {y.to(dtype), std::move(positions)};
}

PoolingPlan plan_windows(const char* op, const Sliding& sliding, const Tensor& images,
                         const Shape& size, const Shape& stride, const Shape& padding,
                         const Shape& dilation, bool ceil_mode) {
  const auto slides = sliding.slides(size, stride.empty() ? size : stride, padding, dilation);
  if (slides[0].padding > slides[0].size / 2 || slides[1].padding > slides[1].size / 2) {
    fail("{}: padding {} must be at most half of the kernel size {}", op, padding, size);
  }
  return {{op,
           {.height = slides[0], .width = slides[1]},
           image_size(images),
           sliding.window_counts(image_size(images), slides, ceil_mode)}};
}

PoolingPlan plan_adaptive_windows(const char* op, const Sliding& sliding, const Tensor& x,
                                  const Shape& output_size) {
  const Pair size = image_size(sliding.to_images(x));
  if (size[0] == 0 || size[1] == 0) {
    fail("{}: the input {} has an empty spatial axis", op, x.shape());
  }
  PoolingPlan plan = {{op, {}, size, sliding.option("output_size", output_size, 1)}};
  plan.kernel.is_adaptive = true;
  return plan;
}

ValuesAndIndices max_of_windows(PoolingPlan plan, const Sliding& sliding, const Tensor& images,
                                bool with_indices) {
  if (images.dtype() == bool_) fail("{}: the input is bool; convert it with to(uint8)", plan.op);
  constexpr int64_t most = std::numeric_limits<int32_t>::max();
  if (plan.x_size[0] * plan.x_size[1] > most) {
    fail("{}: one channel of the input {} has more than {} elements; split it", plan.op,
         sliding.from_images(images).shape(), most);
  }
  plan.with_indices = with_indices;
  const auto [y, positions] = pool_images(plan, images, images.dtype());
  return {sliding.from_images(y),
          with_indices ? sliding.from_images(positions.to(int64)) : Tensor()};
}

ValuesAndIndices max_pool(const char* op, int64_t axes, const Tensor& x, const Shape& size,
                          const MaxPoolOptions& options, bool with_indices) {
  const Sliding sliding(op, axes, x);
  const Tensor images = sliding.to_images(x);
  return max_of_windows(plan_windows(op, sliding, images, size, options.stride, options.padding,
                                     options.dilation, options.ceil_mode),
                        sliding, images, with_indices);
}

ValuesAndIndices adaptive_max_pool(const char* op, int64_t axes, const Tensor& x,
                                   const Shape& output_size, bool with_indices) {
  const CalledOp called(op);
  const Sliding sliding(op, axes, x);
  return max_of_windows(plan_adaptive_windows(op, sliding, x, output_size), sliding,
                        sliding.to_images(x), with_indices);
}

}  // namespace

Tensor detail::avg_pool_as(DType dtype, int64_t axes, const Tensor& x, const Shape& size,
                           const AvgPoolOptions& options) {
  const char* op = axes == 1 ? "avg_pool1d" : "avg_pool2d";
  const Sliding sliding(op, axes, x);
  check_floating(op, x);
  if (options.divisor_override == 0) fail("{}: divisor_override must not be 0", op);
  const Tensor images = sliding.to_images(x);
  PoolingPlan plan = plan_windows(op, sliding, images, size, options.stride, options.padding, 1,
                                  options.ceil_mode);
  plan.kernel.kind = Kind::average;
  plan.kernel.count_padding = options.count_include_pad;
  plan.kernel.divisor = options.divisor_override.value_or(0);
  return sliding.from_images(pool_images(plan, images, dtype).values);
}

Tensor detail::adaptive_avg_pool_as(DType dtype, int64_t axes, const Tensor& x,
                                    const Shape& output_size) {
  const char* op = axes == 1 ? "adaptive_avg_pool1d" : "adaptive_avg_pool2d";
  const Sliding sliding(op, axes, x);
  check_floating(op, x);
  PoolingPlan plan = plan_adaptive_windows(op, sliding, x, output_size);
  plan.kernel.kind = Kind::average;
  return sliding.from_images(pool_images(plan, sliding.to_images(x), dtype).values);
}

Tensor max_pool1d(const Tensor& x, const Shape& kernel_size, const MaxPoolOptions& options) {
  const CalledOp called("max_pool1d");
  return max_pool("max_pool1d", 1, x, kernel_size, options, false).values;
}

Tensor max_pool2d(const Tensor& x, const Shape& kernel_size, const MaxPoolOptions& options) {
  const CalledOp called("max_pool2d");
  return max_pool("max_pool2d", 2, x, kernel_size, options, false).values;
}

ValuesAndIndices max_pool1d_with_indices(const Tensor& x, const Shape& kernel_size,
                                         const MaxPoolOptions& options) {
  const CalledOp called("max_pool1d_with_indices");
  return max_pool("max_pool1d_with_indices", 1, x, kernel_size, options, true);
}

ValuesAndIndices max_pool2d_with_indices(const Tensor& x, const Shape& kernel_size,
                                         const MaxPoolOptions& options) {
  const CalledOp called("max_pool2d_with_indices");
  return max_pool("max_pool2d_with_indices", 2, x, kernel_size, options, true);
}

Tensor avg_pool1d(const Tensor& x, const Shape& kernel_size, const AvgPoolOptions& options) {
  const CalledOp called("avg_pool1d");
  return avg_pool_as(x.dtype(), 1, x, kernel_size, options);
}

Tensor avg_pool2d(const Tensor& x, const Shape& kernel_size, const AvgPoolOptions& options) {
  const CalledOp called("avg_pool2d");
  return avg_pool_as(x.dtype(), 2, x, kernel_size, options);
}

Tensor adaptive_avg_pool1d(const Tensor& x, const Shape& output_size) {
  const CalledOp called("adaptive_avg_pool1d");
  return adaptive_avg_pool_as(x.dtype(), 1, x, output_size);
}

Tensor adaptive_avg_pool2d(const Tensor& x, const Shape& output_size) {
  const CalledOp called("adaptive_avg_pool2d");
  return adaptive_avg_pool_as(x.dtype(), 2, x, output_size);
}

Tensor adaptive_max_pool1d(const Tensor& x, const Shape& output_size) {
  return adaptive_max_pool("adaptive_max_pool1d", 1, x, output_size, false).values;
}

ValuesAndIndices adaptive_max_pool1d_with_indices(const Tensor& x, const Shape& output_size) {
  return adaptive_max_pool("adaptive_max_pool1d_with_indices", 1, x, output_size, true);
}

Tensor adaptive_max_pool2d(const Tensor& x, const Shape& output_size) {
  return adaptive_max_pool("adaptive_max_pool2d", 2, x, output_size, false).values;
}

ValuesAndIndices adaptive_max_pool2d_with_indices(const Tensor& x, const Shape& output_size) {
  return adaptive_max_pool("adaptive_max_pool2d_with_indices", 2, x, output_size, true);
}

}  // namespace spool

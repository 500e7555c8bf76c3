// Pooling of volumes, which pools each plane and then the depth.

#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/nn/average_pooling.h>
#include <spool/ops/nn/sliding.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/real_view.h>

namespace spool {
namespace {

using namespace detail;

/// Views volumes as the images of their planes, and pooled planes as sequences along the depth.
/// Neither step moves an element of a dense tensor, whether its channels are first or last.
class Planes : public Volumes {
 public:
  Planes(const char* op, const Tensor& x)
      : Volumes(op, x),
        shape_(batch(x).shape()),
        channels_are_last_(shape_[1] > 1 && x.stride(-4) == 1) {
    check_not_complex(op, x.dtype());
  }

  int64_t depth() const { return shape_[2]; }

  Tensor images(const Tensor& x) const {
    if (channels_are_last_) return batch(x).transpose(1, 2).flatten(0, 1);
    return batch(x).flatten(0, 2).unsqueeze(1);
  }

  Tensor sequences(const Tensor& pooled) const {
    const int64_t count = channels_are_last_ ? shape_[0] : shape_[0] * shape_[1];
    return pooled.movedim(1, -1).flatten(1).unflatten(0, {count, shape_[2]}).mT();
  }

  /// From what is made of the sequences of `pooled`.
  Tensor volumes(const Tensor& result, const Tensor& pooled) const {
    const Tensor y = result.mT().unflatten(2, {pooled.size(2), pooled.size(3), pooled.size(1)});
    return unbatch(channels_are_last_ ? y.movedim(-1, 1)
                                      : y.squeeze(-1).unflatten(0, {shape_[0], shape_[1]}));
  }

  /// From the maxima of the planes, and the maxima of their sequences.
  ValuesAndIndices maxima(const ValuesAndIndices& across, const ValuesAndIndices& down) const {
    const Tensor pixel = sequences(across.indices).gather(2, down.indices.clamp_min(0));
    const Tensor indices =
        where(minimum(down.indices, pixel) < 0, -1, down.indices * (shape_[3] * shape_[4]) + pixel);
    return {volumes(down.values, across.values), volumes(indices, across.values)};
  }

 private:
  Shape shape_;
  bool channels_are_last_;
};

/// So that an average of halves is rounded only once.
DType dtype_between_steps(const Tensor& x) { return is_half(x.dtype()) ? float32 : x.dtype(); }

ValuesAndIndices max_pool_volumes(const char* op, const Tensor& x, const Shape& kernel_size,
                                  const MaxPoolOptions& options, bool with_indices) {
  const Planes planes(op, x);
  const auto size = planes.split("the kernel size", kernel_size, 1);
  const auto stride = options.stride.empty() ? size : planes.split("stride", options.stride, 1);
  const auto padding = planes.split("padding", options.padding, 0);
  const auto dilation = planes.split("dilation", options.dilation, 1);
  window_count(op, "depth", planes.depth(),
               {size.depth, stride.depth, padding.depth, dilation.depth}, options.ceil_mode);
  const MaxPoolOptions across = {stride.plane, padding.plane, dilation.plane, options.ceil_mode};
  const MaxPoolOptions down = {stride.depth, padding.depth, dilation.depth, options.ceil_mode};
  if (!with_indices) {
    const Tensor pooled = max_pool2d(planes.images(x), size.plane, across);
    return {planes.volumes(max_pool1d(planes.sequences(pooled), size.depth, down), pooled), {}};
  }
  const ValuesAndIndices pooled = max_pool2d_with_indices(planes.images(x), size.plane, across);
  return planes.maxima(pooled,
                       max_pool1d_with_indices(planes.sequences(pooled.values), size.depth, down));
}

}  // namespace

Tensor max_pool3d(const Tensor& x, const Shape& kernel_size, const MaxPoolOptions& options) {
  const CalledOp called("max_pool3d");
  return max_pool_volumes("max_pool3d", x, kernel_size, options, false).values;
}

ValuesAndIndices max_pool3d_with_indices(const Tensor& x, const Shape& kernel_size,
                                         const MaxPoolOptions& options) {
  const CalledOp called("max_pool3d_with_indices");
  return max_pool_volumes("max_pool3d_with_indices", x, kernel_size, options, true);
}

Tensor avg_pool3d(const Tensor& x, const Shape& kernel_size, const AvgPoolOptions& options) {
  const CalledOp called("avg_pool3d");
  const Planes planes("avg_pool3d", x);
  const auto size = planes.split("the kernel size", kernel_size, 1);
  const auto stride = options.stride.empty() ? size : planes.split("stride", options.stride, 1);
  const auto padding = planes.split("padding", options.padding, 0);
  window_count("avg_pool3d", "depth", planes.depth(), {size.depth, stride.depth, padding.depth},
               options.ceil_mode);
  AvgPoolOptions step = options;
  step.stride = stride.plane;
  step.padding = padding.plane;
  const Tensor pooled = avg_pool_as(dtype_between_steps(x), 2, planes.images(x), size.plane, step);
  step.stride = stride.depth;
  step.padding = padding.depth;
  if (step.divisor_override) step.divisor_override = 1;
  const Tensor y = avg_pool_as(x.dtype(), 1, planes.sequences(pooled), size.depth, step);
  return planes.volumes(y, pooled);
}

Tensor adaptive_avg_pool3d(const Tensor& x, const Shape& output_size) {
  const CalledOp called("adaptive_avg_pool3d");
  const Planes planes("adaptive_avg_pool3d", x);
  const auto size = planes.split("output_size", output_size, 1);
  const Tensor pooled =
      adaptive_avg_pool_as(dtype_between_steps(x), 2, planes.images(x), size.plane);
  const Tensor y = adaptive_avg_pool_as(x.dtype(), 1, planes.sequences(pooled), size.depth);
  return planes.volumes(y, pooled);
}

Tensor adaptive_max_pool3d(const Tensor& x, const Shape& output_size) {
  const CalledOp called("adaptive_max_pool3d");
  const Planes planes("adaptive_max_pool3d", x);
  const auto size = planes.split("output_size", output_size, 1);
  const Tensor pooled = adaptive_max_pool2d(planes.images(x), size.plane);
  return planes.volumes(adaptive_max_pool1d(planes.sequences(pooled), size.depth), pooled);
}

ValuesAndIndices adaptive_max_pool3d_with_indices(const Tensor& x, const Shape& output_size) {
  const CalledOp called("adaptive_max_pool3d_with_indices");
  const Planes planes("adaptive_max_pool3d_with_indices", x);
  const auto size = planes.split("output_size", output_size, 1);
  const ValuesAndIndices pooled = adaptive_max_pool2d_with_indices(planes.images(x), size.plane);
  return planes.maxima(
      pooled, adaptive_max_pool1d_with_indices(planes.sequences(pooled.values), size.depth));
}

}  // namespace spool

// Pooling of volumes, which pools each plane and then the depth; and adaptive max pooling, which
// lays its windows side by side for a plain max pool.

#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/half_precision.h>
#include <spool/ops/nn/pooling.h>
#include <spool/ops/nn/sliding.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/real_view.h>
#include <spool/tensor/rounding.h>

#include <algorithm>
#include <numeric>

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

 private:
  Shape shape_;
  bool channels_are_last_;
};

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
  const auto [pooled, pixels] = max_pool2d_with_indices(planes.images(x), size.plane, across);
  const auto [y, depths] = max_pool1d_with_indices(planes.sequences(pooled), size.depth, down);
  const Tensor pixel = planes.sequences(pixels).gather(2, depths.clamp_min(0));
  const Tensor indices =
      where(minimum(depths, pixel) < 0, -1, depths * (x.size(-2) * x.size(-1)) + pixel);
  return {planes.volumes(y, pooled), planes.volumes(indices, pooled)};
}

ValuesAndIndices tiled_max(const Tensor& x, const Shape& size, bool with_indices) {
  if (size.size() == 3) return max_pool_volumes("adaptive_max_pool3d", x, size, {}, with_indices);
  if (!with_indices) return {size.size() == 1 ? max_pool1d(x, size) : max_pool2d(x, size), {}};
  return size.size() == 1 ? max_pool1d_with_indices(x, size) : max_pool2d_with_indices(x, size);
}

/// The positions in each of `count` windows over `length`. A short window repeats its last.
std::vector<int64_t> window_positions(int64_t length, int64_t count, int64_t longest) {
  std::vector<int64_t> positions;
  positions.reserve(count * longest);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t last = ceil_div((i + 1) * length, count) - 1;
    for (int64_t k = 0; k < longest; ++k)
      positions.push_back(std::min(i * length / count + k, last));
  }
  return positions;
}

ValuesAndIndices adaptive_max_pool(const char* op, int64_t axes, const Tensor& x,
                                   const Shape& output_size, bool with_indices) {
  const CalledOp called(op);
  check_spatial_axes(op, axes, x);
  check_not_complex(op, x.dtype());
  const Shape counts = per_axis(op, axes, "output_size", output_size, 1);
  const int64_t first = x.ndim() - axes;
  Shape lengths;
  Shape result_shape = x.shape();
  for (int64_t i = 0; i < axes; ++i)
    lengths.push_back(std::exchange(result_shape[first + i], counts[i]));
  const int64_t pixels = checked_numel(op, lengths);
  if (pixels == 0) fail("{}: the input {} has an empty spatial axis", op, x.shape());
  // A result that cannot fit in memory is refused before any windows are listed.
  empty(result_shape, options_of(x));

  // An axis that shrinks goes first, so that no step is much larger than the input or the result.
  const bool channels_are_last = x.size(first - 1) > 1 && x.stride(first - 1) == 1;
  Tensor tiles = channels_are_last ? x.movedim(first - 1, -1) : x;
  Tensor origins = with_indices ? arange(pixels, {int64, x.device()}).view(lengths) : Tensor();
  Shape size = Shape::filled(axes, 1);
  for (const bool shrinks : {true, false}) {
    for (int64_t i = 0; i < axes; ++i) {
      if ((counts[i] < lengths[i]) != shrinks) continue;
      size[i] = ceil_div(lengths[i] + counts[i] - std::gcd(lengths[i], counts[i]), counts[i]);
      if (lengths[i] % counts[i] == 0) continue;
      const Tensor index =
          tensor(window_positions(lengths[i], counts[i], size[i]), {.device = x.device()});
      tiles = tiles.index_select(first + i - (channels_are_last ? 1 : 0), index);
      if (with_indices) origins = origins.index_select(i, index);
    }
  }
  const auto [y, indices] =
      tiled_max(channels_are_last ? tiles.movedim(-1, first - 1) : tiles, size, with_indices);
  return {y, with_indices ? origins.flatten().index_select(0, indices.flatten()).view(y.shape())
                          : Tensor()};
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
  const Tensor pooled = avg_pool2d(planes.images(in_float32(x)), size.plane, step);
  step.stride = stride.depth;
  step.padding = padding.depth;
  if (step.divisor_override) step.divisor_override = 1;
  const Tensor y = avg_pool1d(planes.sequences(pooled), size.depth, step);
  return planes.volumes(y, pooled).to(x.dtype());
}

Tensor adaptive_avg_pool3d(const Tensor& x, const Shape& output_size) {
  const CalledOp called("adaptive_avg_pool3d");
  const Planes planes("adaptive_avg_pool3d", x);
  const auto size = planes.split("output_size", output_size, 1);
  const Tensor pooled = adaptive_avg_pool2d(planes.images(in_float32(x)), size.plane);
  const Tensor y = adaptive_avg_pool1d(planes.sequences(pooled), size.depth);
  return planes.volumes(y, pooled).to(x.dtype());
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

Tensor adaptive_max_pool3d(const Tensor& x, const Shape& output_size) {
  return adaptive_max_pool("adaptive_max_pool3d", 3, x, output_size, false).values;
}

ValuesAndIndices adaptive_max_pool3d_with_indices(const Tensor& x, const Shape& output_size) {
  return adaptive_max_pool("adaptive_max_pool3d_with_indices", 3, x, output_size, true);
}

}  // namespace spool

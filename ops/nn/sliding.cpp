#include <spool/ops/nn/sliding.h>
#include <spool/ops/support.h>

#include <algorithm>
#include <limits>

namespace spool::detail {

Sliding::Sliding(const char* op, int64_t axes, const Tensor& x)
    : op_(op), axes_(axes), batched_(x.ndim() == axes + 2) {
  if (!batched_ && x.ndim() != axes + 1) {
    const char* spatial = axes == 1 ? "L" : "H, W";
    fail("{}: the input must be [N, C, {}] or [C, {}], but it is {}", op, spatial, spatial,
         x.shape());
  }
}

Pair Sliding::option(const char* name, const Shape& values, int64_t least) const {
  if (values.size() != 1 && values.size() != axes_) {
    fail("{}: {} is {}; give one number{}", op_, name, values, axes_ == 2 ? " or two" : "");
  }
  constexpr int64_t most = std::numeric_limits<int32_t>::max();
  for (const int64_t value : values) {
    if (value < least || value > most) {
      fail("{}: {} is {}, but it must be from {} to {}", op_, name, values, least, most);
    }
  }
  return {axes_ == 2 ? values[0] : least, values.back()};
}

std::array<kernel::Slide, 2> Sliding::slides(const Shape& size, const Shape& stride,
                                             const Shape& padding, const Shape& dilation) const {
  const Pair sizes = option("the kernel size", size, 1);
  const Pair strides = option("stride", stride, 1);
  const Pair paddings = option("padding", padding, 0);
  const Pair dilations = option("dilation", dilation, 1);
  return {{{sizes[0], strides[0], paddings[0], dilations[0]},
           {sizes[1], strides[1], paddings[1], dilations[1]}}};
}

Pair Sliding::window_counts(Pair size, const std::array<kernel::Slide, 2>& slides,
                            bool ceil_mode) const {
  Pair counts{};
  for (size_t axis = 0; axis < 2; ++axis) {
    const kernel::Slide& slide = slides[axis];
    const int64_t last_start =
        size[axis] + 2 * slide.padding - extent(slide) + (ceil_mode ? slide.stride - 1 : 0);
    if (last_start < 0 || size[axis] == 0) {
      fail("{}: a window that spans {} does not fit in an input of {} {} with padding {}", op_,
           extent(slide), axes_ == 1 ? "length" : (axis == 0 ? "height" : "width"), size[axis],
           slide.padding);
    }
    counts[axis] = last_start / slide.stride + 1;
    // A window that ceil_mode adds must start before the far padding.
    if (ceil_mode && (counts[axis] - 1) * slide.stride >= size[axis] + slide.padding)
      --counts[axis];
  }
  return counts;
}

Tensor Sliding::to_images(const Tensor& x) const {
  const Tensor batch = batched_ ? x : x.unsqueeze(0);
  return axes_ == 2 ? batch : batch.unsqueeze(2);
}

Tensor Sliding::from_images(const Tensor& y) const {
  const Tensor batch = axes_ == 2 ? y : y.squeeze(2);
  return batched_ ? batch : batch.squeeze(0);
}

Shape channels_last_strides(const Shape& shape) {
  Shape strides = Shape::filled(shape.size(), 1);
  int64_t step = std::max<int64_t>(shape[1], 1);
  for (int64_t axis = shape.size() - 1; axis >= 2; --axis) {
    strides[axis] = step;
    step *= std::max<int64_t>(shape[axis], 1);
  }
  strides[0] = step;
  return strides;
}

bool is_channels_last(const Tensor& x) {
  const View& view = impl_of(x);
  const Shape strides = channels_last_strides(view.shape);
  for (int64_t axis = 0; axis < view.ndim(); ++axis) {
    if (view.shape[axis] != 1 && view.strides[axis] != strides[axis]) return false;
  }
  return true;
}

Tensor channels_last(const Tensor& x) {
  return is_channels_last(x) ? x : x.movedim(1, -1).contiguous().movedim(-1, 1);
}

Tensor allocate_channels_last(const char* op, const Shape& shape, DType dtype, Device device) {
  checked_numel(op, shape);
  return allocate_strided(op, shape, channels_last_strides(shape), dtype, device);
}

}  // namespace spool::detail

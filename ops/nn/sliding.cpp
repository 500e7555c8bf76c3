#include <spool/ops/nn/sliding.h>
#include <spool/ops/support.h>

#include <algorithm>
#include <limits>

namespace spool::detail {

void check_spatial_axes(const char* op, int64_t axes, const Tensor& x) {
  if (x.ndim() == axes + 1 || x.ndim() == axes + 2) return;
  const char* spatial = std::array{"L", "H, W", "D, H, W"}[axes - 1];
  fail("{}: the input must be [N, C, {}] or [C, {}], but it is {}", op, spatial, spatial,
       x.shape());
}

Shape per_axis(const char* op, int64_t axes, const char* name, const Shape& values, int64_t least) {
  if (values.size() != 1 && values.size() != axes) {
    fail("{}: {} is {}; give one number{}", op, name, values,
         std::array{"", " or two", " or three"}[axes - 1]);
  }
  constexpr int64_t most = std::numeric_limits<int32_t>::max();
  for (const int64_t value : values) {
    if (value >= least && value <= most) continue;
    if (value == Padding::same)
      fail("{}: {} cannot be Padding::same here; give a number", op, name);
    fail("{}: {} is {}, but it must be from {} to {}", op, name, values, least, most);
  }
  return values.size() == axes ? values : Shape::filled(axes, values[0]);
}

int64_t window_count(const char* op, const char* axis, int64_t size, const kernel::Slide& slide,
                     bool ceil_mode) {
  const int64_t last_start =
      size + 2 * slide.padding - extent(slide) + (ceil_mode ? slide.stride - 1 : 0);
  if (last_start < 0 || size == 0) {
    fail("{}: a window that spans {} does not fit in an input of {} {} with padding {}", op,
         extent(slide), axis, size, slide.padding);
  }
  const int64_t count = last_start / slide.stride + 1;
  // A window that ceil_mode adds must start before the far padding.
  return ceil_mode && (count - 1) * slide.stride >= size + slide.padding ? count - 1 : count;
}

int64_t transposed_size(const char* op, int64_t size, const kernel::Slide& slide,
                        int64_t output_padding) {
  if (output_padding >= std::max(slide.stride, slide.dilation)) {
    fail("{}: output_padding {} must be less than the stride {} or the dilation {}", op,
         output_padding, slide.stride, slide.dilation);
  }
  const int64_t result =
      (size - 1) * slide.stride - 2 * slide.padding + extent(slide) + output_padding;
  if (size == 0 || result < 1) {
    fail("{}: an input of size {} and a kernel of size {} leave no result after padding {}", op,
         size, slide.size, slide.padding);
  }
  return result;
}

Shape check_filters(const char* op, int64_t axes, const Tensor& x, const Tensor& weight,
                    int64_t groups) {
  check_floating(op, x);
  if (weight.ndim() != axes + 2) {
    fail("{}: the weight must have {} axes, but it is {}", op, axes + 2, weight.shape());
  }
  if (weight.device() != x.device()) {
    fail("{}: the input is on {} and the weight on {}; move one with to()", op, x.device(),
         weight.device());
  }
  if (groups < 1 || weight.size(0) % groups != 0) {
    fail("{}: groups is {}, but it must be positive and divide axis 0 of the weight {}", op, groups,
         weight.shape());
  }
  Shape size;
  for (int64_t axis = 2; axis < weight.ndim(); ++axis) size.push_back(weight.size(axis));
  return size;
}

void check_channels(const char* op, const Tensor& x, const Tensor& batch, const Tensor& weight,
                    int64_t channels) {
  if (batch.size(1) != channels) {
    fail("{}: the input {} has {} channels, but the weight {} takes {}", op, x.shape(),
         batch.size(1), weight.shape(), channels);
  }
}

Tensor pad_explicitly(const char* op, const Tensor& x, const Shape& kernel_size,
                      ConvOptions& options) {
  const bool with_zeros = options.padding_mode == PadMode::constant;
  const Shape asked = options.padding;
  if (with_zeros && std::count(asked.begin(), asked.end(), Padding::same) == 0) return x;
  const int64_t axes = kernel_size.size();
  const Shape size = per_axis(op, axes, "the kernel size", kernel_size, 1);
  const Shape stride = per_axis(op, axes, "stride", options.stride, 1);
  const Shape dilation = per_axis(op, axes, "dilation", options.dilation, 1);
  std::replace(options.padding.begin(), options.padding.end(), Padding::same, int64_t{0});
  options.padding = per_axis(op, axes, "padding", options.padding, 0);

  Shape ends;
  for (int64_t axis = axes - 1; axis >= 0; --axis) {
    const bool keeps_size = asked[axis % asked.size()] == Padding::same;
    if (keeps_size && stride[axis] != 1) {
      fail("{}: Padding::same needs a stride of 1, but it is {}; give the padding as a number", op,
           options.stride);
    }
    const int64_t total =
        keeps_size ? dilation[axis] * (size[axis] - 1) : 2 * options.padding[axis];
    options.padding[axis] = with_zeros ? total / 2 : 0;
    ends.push_back(total / 2 - options.padding[axis]);
    ends.push_back(total - total / 2 - options.padding[axis]);
  }
  return ends == Shape::filled(2 * axes, 0) ? x : pad(x, ends, options.padding_mode);
}

Volumes::Volumes(const char* op, const Tensor& x) : op_(op), batched_(x.ndim() == 5) {
  check_spatial_axes(op, 3, x);
}

Volumes::Split Volumes::split(const char* name, const Shape& values, int64_t least) const {
  const Shape each = per_axis(op_, 3, name, values, least);
  return {each[0], {each[1], each[2]}};
}

Sliding::Sliding(const char* op, int64_t axes, const Tensor& x)
    : op_(op), axes_(axes), batched_(x.ndim() == axes + 2) {
  check_spatial_axes(op, axes, x);
}

Pair Sliding::option(const char* name, const Shape& values, int64_t least) const {
  const Shape each = per_axis(op_, axes_, name, values, least);
  return {axes_ == 2 ? each[0] : least, each.back()};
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
  return {window_count(op_, "height", size[0], slides[0], ceil_mode),
          window_count(op_, axes_ == 1 ? "length" : "width", size[1], slides[1], ceil_mode)};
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

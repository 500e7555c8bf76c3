#pragma once

// What convolution, pooling and im2col share. Each works on [N, C, H, W], and sees a sequence as an
// image of height 1.

#include <spool/backends/kernels/convolution.h>
#include <spool/ops/nn/convolution.h>
#include <spool/tensor/tensor.h>

#include <array>

namespace spool::detail {

/// A height and a width.
using Pair = std::array<int64_t, 2>;

/// What the forward and backward passes of one call have in common.
template <class Kernel>
struct SlidingPlan {
  const char* op;
  Kernel kernel;
  Pair x_size;
  Pair y_size;
};

/// The checks and conversions for one call of an op with one or two spatial axes.
class Sliding {
 public:
  /// Checks that `x` is [N, C, ...] or [C, ...].
  Sliding(const char* op, int64_t axes, const Tensor& x);

  /// An option with one value, or one for each spatial axis, of at least `least`.
  Pair option(const char* name, const Shape& values, int64_t least) const;
  std::array<kernel::Slide, 2> slides(const Shape& size, const Shape& stride, const Shape& padding,
                                      const Shape& dilation) const;
  /// How many windows fit along each axis of an image of `size`. It throws if none does.
  Pair window_counts(Pair size, const std::array<kernel::Slide, 2>& slides,
                     bool ceil_mode = false) const;

  /// The op's input with four axes, and its result with as many as the input had.
  Tensor to_images(const Tensor& x) const;
  Tensor from_images(const Tensor& y) const;

 private:
  const char* op_;
  int64_t axes_;
  bool batched_;
};

/// The same for an op with three, which it computes by ops on planes.
class Volumes {
 public:
  /// An option's value along the depth, and those along the height and the width.
  struct Split {
    int64_t depth;
    Shape plane;
  };

  Volumes(const char* op, const Tensor& x);

  Split split(const char* name, const Shape& values, int64_t least) const;
  Tensor batch(const Tensor& x) const { return batched_ ? x : x.unsqueeze(0); }
  Tensor unbatch(const Tensor& y) const { return batched_ ? y : y.squeeze(0); }

 private:
  const char* op_;
  bool batched_;
};

/// Checks that `x` is [N, C, ...] or [C, ...], with that many spatial axes.
void check_spatial_axes(const char* op, int64_t axes, const Tensor& x);
/// An option's value for each axis, from one or from as many, each at least `least`.
Shape per_axis(const char* op, int64_t axes, const char* name, const Shape& values, int64_t least);
/// How many windows fit along the named axis. It throws if none does.
int64_t window_count(const char* op, const char* axis, int64_t size, const kernel::Slide& slide,
                     bool ceil_mode);
/// The size that a transposed convolution gives to an axis of `size`. It throws if there is none.
int64_t transposed_size(const char* op, int64_t size, const kernel::Slide& slide,
                        int64_t output_padding);

/// Checks a convolution's weight, but for its dtype, and returns its kernel size.
Shape check_filters(const char* op, int64_t axes, const Tensor& x, const Tensor& weight,
                    int64_t groups);
/// Checks that `batch`, which is `x` with its batch axis, has the channels that `weight` takes.
void check_channels(const char* op, const Tensor& x, const Tensor& batch, const Tensor& weight,
                    int64_t channels);
/// Adds to `x` the padding that the kernels cannot, which is any but equal zeros at both ends, and
/// leaves the rest in `options`.
Tensor pad_explicitly(const char* op, const Tensor& x, const Shape& kernel_size,
                      ConvOptions& options);

inline Pair image_size(const Tensor& images) { return {images.size(2), images.size(3)}; }

/// The distance from a window's first tap to past its last.
constexpr int64_t extent(const kernel::Slide& slide) {
  return slide.dilation * (slide.size - 1) + 1;
}

/// Dense strides for [N, C, ...] that put C last in memory.
Shape channels_last_strides(const Shape& shape);
bool is_channels_last(const Tensor& x);
/// `x` itself if it is dense with its channels last, and otherwise such a copy.
Tensor channels_last(const Tensor& x);
Tensor allocate_channels_last(const char* op, const Shape& shape, DType dtype, Device device);

}  // namespace spool::detail

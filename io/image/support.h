#pragma once

// Includes and helpers for the files that work on images as tensors.

#include <spool/image.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <cmath>

namespace spool::detail::image {

/// No side is longer, so that sums and products of sides cannot overflow.
inline constexpr int64_t max_side = INT32_MAX;

inline bool is_side(int64_t length) { return length >= 1 && length <= max_side; }
inline int64_t height_of(const Tensor& image) { return image.size(-2); }
inline int64_t width_of(const Tensor& image) { return image.size(-1); }

// The checks name the current CalledOp.

inline void check_image(const Tensor& image) {
  if (image.ndim() < 2 || !is_side(height_of(image)) || !is_side(width_of(image))) {
    fail("{}: an image is [..., H, W] with sides from 1 to {}, not {}", called_op, max_side,
         image.shape());
  }
}

/// For what mixes pixels or depends on their range.
inline void check_pixel_dtype(DType dtype) {
  if (dtype != uint8 && !is_floating_point(dtype)) {
    fail("{}: it needs uint8 or a floating dtype, not {}; convert the image", called_op, dtype);
  }
}

inline void check_between(const char* name, double value, double least, double greatest) {
  if (!std::isfinite(value) || value < least || value > greatest) {
    fail("{}: {} must be a finite number from {} to {}, not {}", called_op, name, least, greatest,
         value);
  }
}

struct Size {
  int64_t height;
  int64_t width;
};

/// From {height, width}, or from the side of a square.
inline Size parse_size(const Shape& size) {
  if (size.empty() || size.size() > 2 || !std::all_of(size.begin(), size.end(), is_side)) {
    fail("{}: the size must be one or two numbers from 1 to {}, not {}", called_op, max_side, size);
  }
  return {size[0], size.back()};
}

/// In the floating dtype that arithmetic on `image` is done in.
inline Tensor widened(const Tensor& image) {
  return image.to(promote_types(image.dtype(), float32));
}

/// The luma of ITU-R BT.601 for integer RGB, in Pillow's fixed point.
Tensor integer_luma(const Tensor& rgb);

/// A draw from `low` up to `high`, on the CPU whatever the default device.
inline double uniform(double low, double high, Generator& generator) {
  return low + (high - low) * rand({}, generator, {float64, Device::cpu()}).item<double>();
}

}  // namespace spool::detail::image

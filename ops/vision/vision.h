#pragma once

// Ops on images [N, C, H, W], and where it says so on sequences [N, C, L] and volumes
// [N, C, D, H, W]. A box is a row of (x1, y1, x2, y2).

#include <spool/tensor/tensor.h>

#include <initializer_list>
#include <utility>
#include <vector>

namespace spool {

/// `nearest_exact` samples at the pixels' centres, and `nearest` at their first corners.
enum class Interpolation { nearest, nearest_exact, linear, bilinear, bicubic, trilinear, area };

/// One factor for every spatial axis, or a list with one for each.
struct ScaleFactor {
  ScaleFactor() = default;
  ScaleFactor(double all) : values{all} {}
  ScaleFactor(std::initializer_list<double> each) : values(each) {}
  ScaleFactor(std::vector<double> each) : values(std::move(each)) {}

  std::vector<double> values;
};

struct InterpolateOptions {
  /// Give either this or `scale_factor`.
  Shape size = {};
  ScaleFactor scale_factor = {};
  Interpolation mode = Interpolation::nearest;
  /// Aligns the centres of the corner pixels, in place of their outer edges.
  bool align_corners = false;
  /// Samples by the ratio of the sizes, in place of `scale_factor` itself.
  bool recompute_scale_factor = false;
  /// Widens a bilinear or bicubic filter as the image shrinks, as Pillow does.
  bool antialias = false;
};

/// Resizes the spatial axes of sequences, images or volumes.
Tensor interpolate(const Tensor& x, const InterpolateOptions& options);

/// What lies outside an image: zeros, the nearest pixel, or the image mirrored.
enum class GridPadding { zeros, border, reflection };

struct GridSampleOptions {
  /// Bilinear, nearest or, for images, bicubic.
  Interpolation mode = Interpolation::bilinear;
  GridPadding padding_mode = GridPadding::zeros;
  /// Puts -1 and 1 at the centres of the corner pixels, in place of their outer edges.
  bool align_corners = false;
};

/// Samples images at the points (x, y) of `grid` [N, OH, OW, 2], which span them from -1 to 1, or
/// volumes at those of [N, OD, OH, OW, 3].
Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options = {});
/// The grid that the matrices `theta`, [N, 2, 3] or [N, 3, 4], give for a result of shape `size`.
Tensor affine_grid(const Tensor& theta, const Shape& size, bool align_corners = false);

/// Spreads the channels of [..., C * r * r, H, W] over [..., C, H * r, W * r].
Tensor pixel_shuffle(const Tensor& x, int64_t upscale_factor);
/// The inverse of pixel_shuffle.
Tensor pixel_unshuffle(const Tensor& x, int64_t downscale_factor);

/// The intersection over the union of each of the boxes `a` [N, 4] with each of `b` [M, 4].
Tensor box_iou(const Tensor& a, const Tensor& b);
/// The indices of the boxes, by falling score, that overlap no better one that is kept by more than
/// `iou_threshold`.
Tensor nms(const Tensor& boxes, const Tensor& scores, double iou_threshold);
/// The same, where only boxes of one category compete.
Tensor batched_nms(const Tensor& boxes, const Tensor& scores, const Tensor& categories,
                   double iou_threshold);

struct RoiAlignOptions {
  /// From the boxes' coordinates to the input's.
  double spatial_scale = 1;
  /// The samples along each side of a cell. Below 1, it is the cell's size, rounded up.
  int64_t sampling_ratio = -1;
  /// Puts whole coordinates at the corners of pixels, in place of their centres.
  bool aligned = false;
};

/// Averages bilinear samples over `output_size` cells of each of `boxes` [K, 5], which are each the
/// index of an image and a box. The boxes get no gradient.
Tensor roi_align(const Tensor& x, const Tensor& boxes, const Shape& output_size,
                 const RoiAlignOptions& options = {});

}  // namespace spool

#include <spool/io/image/support.h>
#include <spool/ops/vision/resample.h>
#include <spool/ops/vision/vision.h>

namespace spool::transforms {
namespace {

using namespace detail::image;
using detail::fail;

Size target_size(const Tensor& image, const Shape& size, std::optional<int64_t> max_size) {
  const Size asked = parse_size(size);
  if (max_size && (size.size() == 2 || *max_size < size[0])) {
    fail("resize: max_size {} goes with one size, for the shorter side, that is no larger, not {}",
         *max_size, size);
  }
  if (size.size() == 2) return asked;
  const bool is_tall = height_of(image) > width_of(image);
  const int64_t old_shorter = std::min(height_of(image), width_of(image));
  int64_t shorter = size[0];
  int64_t longer = shorter * std::max(height_of(image), width_of(image)) / old_shorter;
  if (max_size && longer > *max_size && *max_size <= max_side) {
    shorter = std::max<int64_t>(*max_size * shorter / longer, 1);
    longer = *max_size;
  }
  return is_tall ? Size{longer, shorter} : Size{shorter, longer};
}

}  // namespace

Tensor resize(const Tensor& image, const Shape& size, const ResizeOptions& options) {
  const detail::CalledOp called("resize");
  check_image(image);
  const InterpolationMode mode = options.interpolation;
  const bool filters = mode == InterpolationMode::bilinear || mode == InterpolationMode::bicubic;
  if (filters) check_pixel_dtype(image.dtype());
  const Size to = target_size(image, size, options.max_size);
  Shape shape = image.shape();
  shape[shape.size() - 2] = to.height;
  shape.back() = to.width;
  // First, so that a size that cannot fit in memory is refused at once.
  const Tensor result = empty(shape, {image.dtype(), image.device()});
  if (result.numel() == 0) return result;

  if (!filters) {
    const Interpolation nearest =
        mode == InterpolationMode::nearest ? Interpolation::nearest : Interpolation::nearest_exact;
    const Tensor planes = image.reshape({-1, 1, height_of(image), width_of(image)});
    return interpolate(planes, {.size = {to.height, to.width}, .mode = nearest}).reshape(shape);
  }
  Tensor x = image.is_floating_point() ? widened(image) : image;
  const auto scale = [&](int64_t axis, int64_t length) {
    if (length == x.size(axis)) return;
    x = detail::resize_axis_as_pillow(x, x.ndim() + axis, length,
                                      mode == InterpolationMode::bicubic);
  };
  // Pillow's order, in which the image between the two passes is never much larger than both ends.
  const int64_t rows_lost = height_of(x) - to.height;
  if (rows_lost > std::max<int64_t>(2 * (width_of(x) - to.width), 0)) scale(-2, to.height);
  scale(-1, to.width);
  scale(-2, to.height);
  return result.copy_(x);
}

}  // namespace spool::transforms

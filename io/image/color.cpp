// Transforms of the values of pixels.

#include <spool/io/image/support.h>

namespace spool {

Tensor detail::image::integer_luma(const Tensor& rgb) {
  const DType wide = rgb.dtype() == uint8 ? int32 : int64;
  const auto channel = [&](int64_t i) { return rgb.narrow(-3, i, 1).to(wide); };
  Tensor sum = channel(0) * 19595 + channel(1) * 38470 + channel(2) * 7471 + (1 << 15);
  return bitwise_right_shift(std::move(sum), 16).to(rgb.dtype());
}

namespace transforms {
namespace {

using namespace detail::image;
using detail::called_op;
using detail::CalledOp;
using detail::fail;

void check_gray_or_rgb(const Tensor& image) {
  if (image.ndim() < 3 || (image.size(-3) != 1 && image.size(-3) != 3)) {
    fail("{}: the image must be [..., C, H, W] with 1 or 3 channels, not {}", called_op,
         image.shape());
  }
  check_pixel_dtype(image.dtype());
}

bool is_gray(const Tensor& image) { return image.size(-3) == 1; }

/// In a floating dtype, on the image's scale, with torchvision's weights and its rounding.
Tensor luma(const Tensor& image) {
  if (is_gray(image)) return widened(image);
  const auto channel = [&](int64_t i) { return widened(image.narrow(-3, i, 1)); };
  Tensor sum = channel(0) * 0.2989 + channel(1) * 0.587 + channel(2) * 0.114;
  return image.dtype() == uint8 ? floor(std::move(sum)) : sum;
}

void check_adjustment(const Tensor& image, double factor) {
  check_gray_or_rgb(image);
  check_between("the factor", factor, 0, INFINITY);
}

/// Multiplies the distance of `image` from `base` by `factor`.
Tensor blend(const Tensor& image, const Tensor& base, double factor) {
  const int white = image.dtype() == uint8 ? 255 : 1;
  return clamp(widened(image) * factor + base * (1 - factor), 0, white).to(image.dtype());
}

}  // namespace

Tensor adjust_brightness(const Tensor& image, double factor) {
  const CalledOp called("adjust_brightness");
  check_adjustment(image, factor);
  return blend(image, zeros({}, {float32, image.device()}), factor);
}

Tensor adjust_contrast(const Tensor& image, double factor) {
  const CalledOp called("adjust_contrast");
  check_adjustment(image, factor);
  return blend(image, luma(image).mean({-2, -1}, true), factor);
}

Tensor adjust_saturation(const Tensor& image, double factor) {
  const CalledOp called("adjust_saturation");
  check_adjustment(image, factor);
  return is_gray(image) ? image : blend(image, luma(image), factor);
}

Tensor adjust_hue(const Tensor& image, double factor) {
  const CalledOp called("adjust_hue");
  check_gray_or_rgb(image);
  check_between("the factor", factor, -0.5, 0.5);
  if (is_gray(image)) return image;
  const Tensor rgb = convert_image_dtype(image, promote_types(image.dtype(), float32));
  const Tensor red = rgb.select(-3, 0);
  const Tensor green = rgb.select(-3, 1);
  const Tensor blue = rgb.select(-3, 2);
  // A shift of hue keeps each pixel's greatest and least channel values.
  const Tensor value = maximum(maximum(red, green), blue);
  const Tensor chroma = value - minimum(minimum(red, green), blue);
  // In sixths of the circle, from red.
  const Tensor hue =
      where(value == red, green - blue,
            where(value == green, 2 * chroma + blue - red, 4 * chroma + red - green)) /
          where(chroma == 0, 1, chroma) +
      6 * factor;
  // A channel is greatest within a sixth of its own hue, and least beyond two sixths.
  const auto channel = [&](int own_hue) {
    const Tensor offset = hue - own_hue;
    return value - chroma * clamp(abs(offset - 6 * round(offset / 6)) - 1, 0, 1);
  };
  return convert_image_dtype(stack({channel(0), channel(2), channel(4)}, -3), image.dtype());
}

Tensor color_jitter(const Tensor& image, const ColorJitterOptions& options, Generator& generator) {
  const CalledOp called("color_jitter");
  check_gray_or_rgb(image);
  check_between("brightness", options.brightness, 0, INFINITY);
  check_between("contrast", options.contrast, 0, INFINITY);
  check_between("saturation", options.saturation, 0, INFINITY);
  check_between("hue", options.hue, 0, 0.5);
  struct Adjustment {
    Tensor (*apply)(const Tensor& image, double factor);
    double spread;
    double neutral;
    double least;
  };
  const Adjustment adjustments[] = {{adjust_brightness, options.brightness, 1, 0},
                                    {adjust_contrast, options.contrast, 1, 0},
                                    {adjust_saturation, options.saturation, 1, 0},
                                    {adjust_hue, options.hue, 0, -0.5}};
  Tensor result = image;
  for (const int64_t i : randperm(4, generator, {.device = Device::cpu()}).to_vector<int64_t>()) {
    const Adjustment& each = adjustments[i];
    if (each.spread == 0) continue;
    const double low = std::max(each.neutral - each.spread, each.least);
    result = each.apply(result, uniform(low, each.neutral + each.spread, generator));
  }
  return result;
}

Tensor rgb_to_grayscale(const Tensor& image, int64_t num_output_channels) {
  const CalledOp called("rgb_to_grayscale");
  check_gray_or_rgb(image);
  if (num_output_channels != 1 && num_output_channels != 3) {
    fail("rgb_to_grayscale: num_output_channels must be 1 or 3, not {}", num_output_channels);
  }
  // The floating weights would make white 254.
  const Tensor gray = image.dtype() == uint8 && !is_gray(image) ? integer_luma(image)
                                                                : luma(image).to(image.dtype());
  return num_output_channels == 1 ? gray : cat({gray, gray, gray}, -3);
}

Tensor convert_image_dtype(const Tensor& image, DType dtype) {
  const CalledOp called("convert_image_dtype");
  check_pixel_dtype(image.dtype());
  check_pixel_dtype(dtype);
  if (image.is_floating_point() == is_floating_point(dtype)) return image.to(dtype);
  if (dtype != uint8) return (image.to(promote_types(dtype, float32)) / 255).to(dtype);
  // Each byte gets an equal share of the range.
  return clamp(widened(image) * 255.999, 0, 255).to(uint8);
}

Tensor normalize(const Tensor& image, const std::vector<double>& mean,
                 const std::vector<double>& std) {
  const CalledOp called("normalize");
  if (!image.is_floating_point() || image.ndim() < 3) {
    fail(
        "normalize: the image must be floating and [..., C, H, W], not {} {}; see "
        "convert_image_dtype",
        image.dtype(), image.shape());
  }
  if (std::count(std.begin(), std.end(), 0.0) > 0) fail("normalize: std must not have a 0");
  const Tensor wide = widened(image);
  const auto by_channel = [&](const char* name, const std::vector<double>& values) {
    if (values.size() != 1 && std::ssize(values) != image.size(-3)) {
      fail("normalize: {} has {} numbers, but the image is {}; give one, or one for each channel",
           name, values.size(), image.shape());
    }
    return tensor(values, {wide.dtype(), wide.device()}).view({-1, 1, 1});
  };
  return ((wide - by_channel("mean", mean)) / by_channel("std", std)).to(image.dtype());
}

}  // namespace transforms
}  // namespace spool

// Crops, erasing, flips and rotation.

#include <spool/io/image/support.h>

#include <numbers>

namespace spool::transforms {
namespace {

using namespace detail::image;
using detail::CalledOp;
using detail::fail;
using Bounds = std::pair<double, double>;

Tensor view_of(const Tensor& image, int64_t top, int64_t left, Size size) {
  return image.narrow(-2, top, size.height).narrow(-1, left, size.width);
}

/// The view of a rectangle of `size`, at any place inside `image` with equal probability.
Tensor random_view(const Tensor& image, Size size, Generator& generator) {
  const auto offset = [&](int64_t slack) {
    return randint(0, slack + 1, {}, generator, {.device = Device::cpu()}).item<int64_t>();
  };
  const int64_t top = offset(height_of(image) - size.height);
  return view_of(image, top, offset(width_of(image) - size.width), size);
}

void check_scale_and_ratio(const Bounds& scale, const Bounds& ratio) {
  check_between("the lower bound of scale", scale.first, 0, 1);
  check_between("the upper bound of scale", scale.second, scale.first, INFINITY);
  check_between("the lower bound of ratio", ratio.first, 1e-9, INFINITY);
  check_between("the upper bound of ratio", ratio.second, ratio.first, INFINITY);
}

/// A size up to `limit`, with a share of the image's area within `scale` and a width over height
/// within `ratio`. As in torchvision, it gives up after ten draws.
std::optional<Size> random_size(const Tensor& image, Size limit, const Bounds& scale,
                                const Bounds& ratio, Generator& generator) {
  const auto image_area = static_cast<double>(height_of(image) * width_of(image));
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = image_area * uniform(scale.first, scale.second, generator);
    const double aspect =
        std::exp(uniform(std::log(ratio.first), std::log(ratio.second), generator));
    const Size size{std::llround(std::sqrt(area / aspect)), std::llround(std::sqrt(area * aspect))};
    if (size.height > 0 && size.height <= limit.height && size.width > 0 &&
        size.width <= limit.width) {
      return size;
    }
  }
  return {};
}

/// The largest rectangle at the centre whose width over height is within `ratio`.
Tensor central_view(const Tensor& image, const Bounds& ratio) {
  const auto height = static_cast<double>(height_of(image));
  const auto width = static_cast<double>(width_of(image));
  const Size size{std::llround(std::clamp(width / ratio.first, 1.0, height)),
                  std::llround(std::clamp(height * ratio.second, 1.0, width))};
  return view_of(image, (height_of(image) - size.height) / 2, (width_of(image) - size.width) / 2,
                 size);
}

bool happens(double p, Generator& generator) {
  check_between("p", p, 0, 1);
  return uniform(0, 1, generator) < p;
}

Tensor flip_at_random(const Tensor& image, int64_t axis, double p, Generator& generator) {
  check_image(image);
  return happens(p, generator) ? image.flip(axis) : image;
}

}  // namespace

Tensor crop(const Tensor& image, int64_t top, int64_t left, int64_t height, int64_t width) {
  const CalledOp called("crop");
  check_image(image);
  parse_size({height, width});
  // Further out there is only more padding.
  top = std::clamp(top, -height, height_of(image));
  left = std::clamp(left, -width, width_of(image));
  const Size inside{std::min(top + height, height_of(image)) - std::max<int64_t>(top, 0),
                    std::min(left + width, width_of(image)) - std::max<int64_t>(left, 0)};
  Tensor part = view_of(image, std::max<int64_t>(top, 0), std::max<int64_t>(left, 0), inside);
  if (inside.height == height && inside.width == width) return part;
  const int64_t above = std::max<int64_t>(-top, 0);
  const int64_t before = std::max<int64_t>(-left, 0);
  return pad(part, {before, width - inside.width - before, above, height - inside.height - above});
}

Tensor center_crop(const Tensor& image, const Shape& size) {
  const CalledOp called("center_crop");
  check_image(image);
  const Size to = parse_size(size);
  // torchvision rounds half a pixel of margin to even, and half a pixel of padding down.
  const auto offset = [](int64_t slack) { return slack / 2 + (slack % 4 == 3 ? 1 : 0); };
  return crop(image, offset(height_of(image) - to.height), offset(width_of(image) - to.width),
              to.height, to.width);
}

Tensor random_crop(const Tensor& image, const Shape& size, const RandomCropOptions& options,
                   Generator& generator) {
  const CalledOp called("random_crop");
  check_image(image);
  const Size to = parse_size(size);
  const Shape& counts = options.padding;
  const auto is_count = [](int64_t count) { return count == 0 || is_side(count); };
  if (counts.empty() || 4 % counts.size() != 0 ||
      !std::all_of(counts.begin(), counts.end(), is_count)) {
    fail("random_crop: padding must be 1, 2 or 4 counts from 0 to {}, not {}", max_side, counts);
  }
  const int64_t left = counts[0];
  const int64_t top = counts[1 % counts.size()];
  const int64_t right = counts[2 % counts.size()];
  const int64_t bottom = counts[3 % counts.size()];
  const int64_t rows_short = std::max<int64_t>(to.height - (top + height_of(image) + bottom), 0);
  const int64_t columns_short = std::max<int64_t>(to.width - (left + width_of(image) + right), 0);
  if (rows_short + columns_short > 0 && !options.pad_if_needed) {
    fail("random_crop: {} does not fit in {} with padding {}; resize it, or set pad_if_needed",
         size, image.shape(), counts);
  }
  const Shape padding{left + columns_short, right + columns_short, top + rows_short,
                      bottom + rows_short};
  const bool pads = padding != Shape::filled(4, 0);
  return random_view(pads ? pad(image, padding, options.padding_mode, options.fill) : image, to,
                     generator);
}

Tensor random_resized_crop(const Tensor& image, const Shape& size,
                           const RandomResizedCropOptions& options, Generator& generator) {
  const CalledOp called("random_resized_crop");
  check_image(image);
  const Size to = parse_size(size);
  check_scale_and_ratio(options.scale, options.ratio);
  const std::optional<Size> drawn = random_size(image, {height_of(image), width_of(image)},
                                                options.scale, options.ratio, generator);
  const Tensor part =
      drawn ? random_view(image, *drawn, generator) : central_view(image, options.ratio);
  return resize(part, {to.height, to.width}, {options.interpolation});
}

Tensor random_erasing(const Tensor& image, const RandomErasingOptions& options,
                      Generator& generator) {
  const CalledOp called("random_erasing");
  check_image(image);
  check_scale_and_ratio(options.scale, options.ratio);
  if (!options.value && !image.is_floating_point()) {
    fail("random_erasing: noise needs a floating image, not {}; convert it, or give a value",
         image.dtype());
  }
  if (!happens(options.p, generator)) return image;
  const std::optional<Size> drawn =
      random_size(image, {height_of(image) - 1, width_of(image) - 1}, options.scale,
                  {1 / options.ratio.second, 1 / options.ratio.first}, generator);
  if (!drawn) return image;
  Tensor result = image.clone();
  const Tensor part = random_view(result, *drawn, generator);
  if (options.value) {
    part.fill_(*options.value);
  } else {
    part.copy_(randn(part.shape(), generator, {image.dtype(), image.device()}));
  }
  return result;
}

Tensor horizontal_flip(const Tensor& image) {
  const CalledOp called("horizontal_flip");
  check_image(image);
  return image.flip(-1);
}

Tensor vertical_flip(const Tensor& image) {
  const CalledOp called("vertical_flip");
  check_image(image);
  return image.flip(-2);
}

Tensor random_horizontal_flip(const Tensor& image, double p, Generator& generator) {
  const CalledOp called("random_horizontal_flip");
  return flip_at_random(image, -1, p, generator);
}

Tensor random_vertical_flip(const Tensor& image, double p, Generator& generator) {
  const CalledOp called("random_vertical_flip");
  return flip_at_random(image, -2, p, generator);
}

Tensor rotate(const Tensor& image, double angle, const RotateOptions& options) {
  const CalledOp called("rotate");
  check_image(image);
  check_between("the angle", angle, -INFINITY, INFINITY);
  if (options.interpolation == InterpolationMode::bicubic) {
    fail("rotate: it has no bicubic interpolation; use bilinear or nearest");
  }
  const int64_t height = height_of(image);
  const int64_t width = width_of(image);

  // Where each pixel of the result comes from.
  const double radians = std::fmod(angle, 360) * std::numbers::pi / 180;
  const double center_y = static_cast<double>(height - 1) / 2;
  const double center_x = static_cast<double>(width - 1) / 2;
  const Tensor down = arange(height, {float64, image.device()}).unsqueeze(1) - center_y;
  const Tensor across = arange(width, {float64, image.device()}) - center_x;
  const Tensor y = across * std::sin(radians) + (down * std::cos(radians) + center_y);
  const Tensor x = across * std::cos(radians) - (down * std::sin(radians) - center_x);

  // Every place outside the image is read from a border of the fill.
  const Tensor framed = pad(image, {1, 1, 1, 1}, PadMode::constant, options.fill).flatten(-2);
  const auto pixels_at = [&](const Tensor& row, const Tensor& column) {
    const Tensor index = (row.clamp(-1, height) + 1) * (width + 2) + column.clamp(-1, width) + 1;
    return framed.index_select(-1, index.to(int64).flatten()).view(image.shape());
  };
  if (options.interpolation != InterpolationMode::bilinear) {
    // A quarter turn can put every place midway between two pixels. All must then go the same way,
    // whatever the rounding of the sine, or half of the pixels would be lost.
    constexpr double half = 0.5 + 1e-6;
    return pixels_at(floor(y + half), floor(x + half));
  }

  check_pixel_dtype(image.dtype());
  const DType wide = promote_types(image.dtype(), float32);
  const Tensor top = y.floor();
  const Tensor left = x.floor();
  const auto between_columns = [&](const Tensor& row) {
    return lerp(pixels_at(row, left).to(wide), pixels_at(row, left + 1).to(wide),
                (x - left).to(wide));
  };
  const Tensor result = lerp(between_columns(top), between_columns(top + 1), (y - top).to(wide));
  return (image.dtype() == uint8 ? result.round() : result).to(image.dtype());
}

Tensor random_rotation(const Tensor& image, double degrees, const RotateOptions& options,
                       Generator& generator) {
  const CalledOp called("random_rotation");
  check_between("degrees", degrees, 0, INFINITY);
  return rotate(image, uniform(-degrees, degrees, generator), options);
}

}  // namespace spool::transforms

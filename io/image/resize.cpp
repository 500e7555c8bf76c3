// Resizing, one axis at a time: each output row is a weighted sum of a few input rows, its taps.

#include <spool/io/image/support.h>

namespace spool::transforms {
namespace {

using namespace detail::image;
using detail::fail;

/// uint8 images are weighted in fixed point with these bits of fraction, which gives Pillow's
/// bytes.
constexpr int fraction_bits = 22;

double triangle(double distance) { return std::max(1 - distance, 0.0); }

/// Keys' cubic with a = -0.5.
double cubic(double distance) {
  if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
  return distance < 2 ? (((distance - 5) * distance + 8) * distance - 4) * -0.5 : 0;
}

/// Both are [taps, output rows]. A row with fewer taps repeats its last with a weight of 0.
struct Taps {
  Tensor rows;
  Tensor weights;
};

Taps find_taps(int64_t from, int64_t to, bool is_cubic) {
  const double scale = static_cast<double>(from) / static_cast<double>(to);
  // Shrinking widens the filter, which is the antialiasing.
  const double stretch = std::max(scale, 1.0);
  const double radius = (is_cubic ? 2 : 1) * stretch;
  const int64_t count = std::min(static_cast<int64_t>(std::ceil(2 * radius)), from);
  std::vector<int64_t> rows(count * to);
  std::vector<double> weights(count * to);
  for (int64_t out = 0; out < to; ++out) {
    const double center = (static_cast<double>(out) + 0.5) * scale;
    const int64_t first = std::max<int64_t>(std::llround(center - radius), 0);
    const int64_t end = std::min<int64_t>(std::llround(center + radius), from);
    double total = 0;
    for (int64_t tap = 0; tap < count; ++tap) {
      const int64_t row = first + tap;
      const double distance = std::abs(static_cast<double>(row) - center + 0.5) * (1 / stretch);
      const double weight = row >= end ? 0 : is_cubic ? cubic(distance) : triangle(distance);
      rows[tap * to + out] = std::min(row, end - 1);
      weights[tap * to + out] = weight;
      total += weight;
    }
    for (int64_t tap = 0; tap < count; ++tap) weights[tap * to + out] /= total;
  }
  const TensorOptions on_cpu{.device = Device::cpu()};
  return {tensor(rows, on_cpu).view({count, to}), tensor(weights, on_cpu).view({count, to})};
}

Tensor filter_rows(const Tensor& image, int64_t height, bool is_cubic) {
  const bool is_bytes = image.dtype() == uint8;
  auto [rows, weights] = find_taps(height_of(image), height, is_cubic);
  if (is_bytes) weights = (weights * (1 << fraction_bits) + 0.5 * weights.sign()).to(int32);
  weights = weights.to(image.device(), is_bytes ? int32 : image.dtype()).unsqueeze(-1);
  rows = rows.to(image.device());

  // Taps are gathered singly for a large result, which bounds the memory, and in groups for a small
  // one, which bounds the number of ops.
  constexpr int64_t group_elements = 1 << 16;
  const int64_t group = 1 + group_elements / (image.numel() / height_of(image) * height);
  const Tensor source = image.contiguous();
  Tensor sum;
  for (int64_t tap = 0; tap < rows.size(0); tap += group) {
    const int64_t count = std::min(group, rows.size(0) - tap);
    const Tensor gathered = source.index_select(-2, rows.narrow(0, tap, count).flatten());
    Tensor terms = gathered.unflatten(-2, {count, height}) * weights.narrow(0, tap, count);
    terms = count == 1 ? terms.squeeze(-3) : terms.sum(-3);
    sum = tap == 0 ? std::move(terms) : std::move(sum) + std::move(terms);
  }
  if (!is_bytes) return sum;
  constexpr int half = 1 << (fraction_bits - 1);
  return bitwise_right_shift(std::move(sum) + half, fraction_bits).clamp(0, 255).to(uint8);
}

Tensor nearest_rows(const Tensor& image, int64_t height, double offset) {
  // In float32, so that a position between two rows goes to the same one as in PyTorch.
  const float scale = static_cast<float>(height_of(image)) / static_cast<float>(height);
  std::vector<int64_t> rows(height);
  for (int64_t out = 0; out < height; ++out) {
    const auto position = static_cast<float>((static_cast<double>(out) + offset) * scale);
    rows[out] = std::min(static_cast<int64_t>(position), height_of(image) - 1);
  }
  return image.index_select(-2, tensor(rows, {.device = image.device()}));
}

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

  const auto scale_rows = [&](const Tensor& x, int64_t height) {
    if (height == height_of(x)) return x;
    if (filters) return filter_rows(x, height, mode == InterpolationMode::bicubic);
    return nearest_rows(x, height, mode == InterpolationMode::nearest_exact ? 0.5 : 0);
  };
  Tensor x = filters && image.is_floating_point() ? widened(image) : image;
  // Pillow's order, in which the image between the two passes is never much larger than both ends.
  const int64_t rows_lost = height_of(x) - to.height;
  if (rows_lost > std::max<int64_t>(2 * (width_of(x) - to.width), 0)) x = scale_rows(x, to.height);
  x = scale_rows(x.mT(), to.width).mT();
  return result.copy_(scale_rows(x, to.height));
}

}  // namespace spool::transforms

#include <spool/autograd/grad_mode.h>
#include <spool/io/fs/extensions.h>
#include <spool/io/fs/paths.h>
#include <spool/io/image/codecs.h>
#include <spool/io/image/support.h>
#include <spool/io/text.h>
#include <spool/tensor/index.h>

namespace spool {

using namespace detail::image;
using namespace detail::io;
using detail::fail;

void detail::image::check_pixel_count(const std::string& name, int64_t height, int64_t width,
                                      int64_t max_pixels) {
  if (height * width > max_pixels) {
    fail("{}: it has {} x {} pixels, and the limit is {}; raise max_pixels if you trust the file",
         name, width, height, max_pixels);
  }
}

void detail::image::refuse_damaged(const std::string& name, std::string_view reason) {
  fail("{}: the image is cut short or damaged ({}); copy or download it again", name, reason);
}

namespace {

constexpr std::string_view png_signature = "\x89PNG\r\n\x1A\n";
/// Enough to show the name of another format.
constexpr int64_t start_size = 12;

ImageFormat format_of(const std::string& name, std::string_view bytes) {
  if (bytes.starts_with(png_signature)) return ImageFormat::png;
  if (bytes.starts_with("\xFF\xD8\xFF")) return ImageFormat::jpeg;
  if (bytes.empty()) refuse_damaged(name, "it is empty");
  fail("{}: it starts with {}, which is neither PNG nor JPEG; convert it to one of them", name,
       shown(bytes.substr(0, start_size)));
}

/// A view of `image` as an EXIF orientation says to show it.
Tensor turn_upright(Tensor image, int orientation) {
  const Slice backwards(none, none, -1);
  const bool transposes = orientation >= 5;
  const int mirroring = (orientation - 1) % 4;
  if (transposes) image = image.mT();
  if (mirroring == 1 || mirroring == 2) image = std::as_const(image)[{ellipsis, backwards}];
  if (mirroring >= 2) image = std::as_const(image)[{Slice(), backwards}];
  return image;
}

/// `image` is grey or RGB, and has alpha if its channels are even in number.
Tensor convert_channels(const Tensor& image, ImageReadMode mode) {
  if (mode == ImageReadMode::unchanged) return image;
  const int64_t channels = image.size(0);
  Tensor color = image.narrow(0, 0, channels < 3 ? 1 : 3);
  if (mode == ImageReadMode::rgb || mode == ImageReadMode::rgb_alpha) {
    color = color.expand({3, -1, -1});
  } else if (channels >= 3) {
    color = integer_luma(color);
  }
  if (mode == ImageReadMode::rgb || mode == ImageReadMode::gray) return color;
  return cat({color, channels % 2 == 0 ? image.narrow(0, channels - 1, 1)
                                       : full_like(image.narrow(0, 0, 1), 255)});
}

Tensor decode(const std::string& name, std::string_view bytes, const ReadImageOptions& options) {
  const Decoded decoded = format_of(name, bytes) == ImageFormat::png
                              ? decode_png(name, bytes, options)
                              : decode_jpeg(name, bytes, options);
  const Tensor image = convert_channels(decoded.pixels.permute({2, 0, 1}), options.mode);
  const int orientation = options.apply_exif_orientation ? orientation_of(decoded.metadata) : 1;
  return turn_upright(image, orientation).contiguous();
}

/// Bicubic resizing and generative models overshoot a little, which is clamped. Values further out
/// are on another scale, and would give a picture that is mostly black or white.
Tensor round_to_bytes(const std::string& name, const Tensor& image) {
  constexpr double max_overshoot = 0.5;
  const auto least = image.min().item<double>();
  const auto greatest = image.max().item<double>();
  if (!(least >= -max_overshoot && greatest <= 1 + max_overshoot)) {
    fail("{}: a floating image goes from 0 to 1, but this one from {:g} to {:g}; scale or clamp it",
         name, least, greatest);
  }
  return (widened(image) * 255 + 0.5).clamp(0, 255).to(uint8);
}

std::string encode(const std::string& name, const Tensor& image, ImageFormat format,
                   const WriteImageOptions& options) {
  if (!image.defined()) fail("{}: the image is undefined; give it a value", name);
  const int64_t channels = image.ndim() == 3 ? image.size(0) : 1;
  if (image.ndim() < 2 || image.ndim() > 3 || channels > 4 || image.numel() == 0) {
    fail(
        "{}: an image is [H, W] or [C, H, W] with 1 to 4 channels and some pixels, not {}; permute "
        "the channels to the front, or join a batch with make_grid",
        name, image.shape());
  }
  if (image.dtype() != uint8 && !image.is_floating_point()) {
    fail("{}: an image is uint8, or floating from 0 to 1, not {}; convert it", name, image.dtype());
  }
  if (options.quality < 1 || options.quality > 100) {
    fail("{}: quality must be from 1 to 100, not {}", name, options.quality);
  }
  const bool is_png = format == ImageFormat::png;
  if (!is_png && channels % 2 == 0) {
    fail("{}: JPEG has no alpha, and the image is {}; use PNG, or drop the last channel", name,
         image.shape());
  }
  const int64_t longest = is_png ? max_side : 65500;
  if (height_of(image) > longest || width_of(image) > longest) {
    fail("{}: the format holds {} pixels a side, and the image is {}; resize or split it", name,
         longest, image.shape());
  }

  const NoGrad no_grad;
  const Tensor bytes = image.dtype() == uint8 ? image : round_to_bytes(name, image);
  const Tensor pixels = bytes.expand({channels, -1, -1}).permute({1, 2, 0}).cpu().contiguous();
  return is_png ? encode_png(name, pixels)
                : encode_jpeg(name, pixels, static_cast<int>(options.quality));
}

}  // namespace

Tensor read_image(const std::string& path, const ReadImageOptions& options) {
  const auto file = open_source(path);
  if (!file->size()) {
    fail("{}: it is a folder, a pipe or a device; name a file, or use decode_image(bytes)",
         file->name());
  }
  // A large file of another kind is refused before it is read.
  const int64_t size = *file->size();
  std::string bytes = file->read_string(std::min(size, start_size), "the signature");
  format_of(file->name(), bytes);
  const int64_t done = std::ssize(bytes);
  bytes.resize(size);
  file->read(bytes.data() + done, size - done, "the image");
  return decode(file->name(), bytes, options);
}

Tensor decode_image(std::string_view bytes, const ReadImageOptions& options) {
  return decode("decode_image", bytes, options);
}

void write_image(const std::string& path, const Tensor& image, const WriteImageOptions& options) {
  check_path(path);
  const std::string name = shown_path(path);
  const bool is_png = has_extension(path, ".png");
  if (!is_png && !has_extension(path, ".jpg") && !has_extension(path, ".jpeg")) {
    fail("{}: write_image takes the format from the name; end it in .png, .jpg or .jpeg", name);
  }
  const std::string bytes =
      encode(name, image, is_png ? ImageFormat::png : ImageFormat::jpeg, options);
  const auto file = open_sink(path);
  file->write(bytes);
  file->commit();
}

std::string encode_image(const Tensor& image, ImageFormat format,
                         const WriteImageOptions& options) {
  return encode("encode_image", image, format, options);
}

}  // namespace spool

#pragma once

// PNG and JPEG files, augmentations and a dataset of pictures. Link spool::image.

#include <spool/ops/random/random.h>
#include <spool/ops/shape/shaping.h>
#include <spool/tensor/tensor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace spool {

/// The channels of the result. `unchanged` gives the samples that the file stores, such as a
/// palette's indices or CMYK, with all their bits.
enum class ImageReadMode { unchanged, gray, gray_alpha, rgb, rgb_alpha };

struct ReadImageOptions {
  ImageReadMode mode = ImageReadMode::rgb;
  /// A 16-bit PNG gives int32 from 0 to 65535, rather than its high bytes.
  bool keep_16_bits = false;
  /// Turns and mirrors the picture as its orientation in EXIF or XMP says.
  bool apply_exif_orientation = true;
  /// A larger picture is refused before its memory is allocated.
  int64_t max_pixels = 180'000'000;
};

/// The pixels of a PNG or JPEG file, as a uint8 [C, H, W] tensor on the CPU.
Tensor read_image(const std::string& path, const ReadImageOptions& options = {});
/// The same from the bytes of a file.
Tensor decode_image(std::string_view bytes, const ReadImageOptions& options = {});

enum class ImageFormat { png, jpeg };

struct WriteImageOptions {
  /// For JPEG, from 1 to 100.
  int64_t quality = 75;
};

/// Writes a [C, H, W] or [H, W] image, uint8 or floating from 0 to 1, as .png, .jpg or .jpeg.
void write_image(const std::string& path, const Tensor& image,
                 const WriteImageOptions& options = {});
/// The bytes of such a file.
std::string encode_image(const Tensor& image, ImageFormat format,
                         const WriteImageOptions& options = {});

struct MakeGridOptions {
  /// The images in each row.
  int64_t nrow = 8;
  /// The pixels between images and around them.
  int64_t padding = 2;
  /// Maps `value_range` to the range from 0 to 1.
  bool normalize = false;
  /// Unset, it is from the least value to the greatest.
  std::optional<std::pair<double, double>> value_range = {};
  /// Takes the least and the greatest value of each image separately.
  bool scale_each = false;
  double pad_value = 0;
};

/// Lays out a batch [N, C, H, W] as one image, in which one channel becomes three.
Tensor make_grid(const Tensor& images, const MakeGridOptions& options = {});

/// A dataset of the PNG and JPEG files under `root`, in which each folder is a class.
class ImageFolder {
 public:
  struct Sample {
    std::string path;
    /// A position in `classes()`.
    int64_t label;
  };

  /// Lists the files, and reads none yet.
  explicit ImageFolder(const std::string& root, const ReadImageOptions& options = {});
  /// The same with a function from Tensor to Tensor, which each image passes through.
  template <class Transform, class = std::invoke_result_t<Transform&, Tensor>>
  ImageFolder(const std::string& root, Transform transform, const ReadImageOptions& options = {})
      : ImageFolder(root, options) {
    transform_ = std::make_shared<Transform>(std::move(transform));
    call_transform_ = [](void* function, Tensor image) -> Tensor {
      return (*static_cast<Transform*>(function))(std::move(image));
    };
  }

  /// The number of images.
  int64_t size() const { return static_cast<int64_t>(samples_.size()); }
  /// An image, and its label as an int64 with no axes.
  std::pair<Tensor, Tensor> get(int64_t index) const;
  /// The names of the folders, sorted.
  const std::vector<std::string>& classes() const { return classes_; }
  /// The files, sorted by class, folder and name.
  const std::vector<Sample>& samples() const { return samples_; }

 private:
  ReadImageOptions options_;
  std::vector<std::string> classes_;
  std::vector<Sample> samples_;
  // Not a std::function, whose header is slow to compile.
  std::shared_ptr<void> transform_;
  Tensor (*call_transform_)(void* function, Tensor image) = nullptr;
};

}  // namespace spool

/// torchvision's transforms as functions of [..., C, H, W] tensors. None writes to its input, and a
/// random one makes one draw for all the images of a batch.
namespace spool::transforms {

/// `nearest_exact` samples at the pixels' centres, and `nearest` at their top left corners.
enum class InterpolationMode { nearest, nearest_exact, bilinear, bicubic };

struct ResizeOptions {
  InterpolationMode interpolation = InterpolationMode::bilinear;
  /// With a size for the shorter side, the most that the longer side may be.
  std::optional<int64_t> max_size = {};
};
/// Scales with antialiasing to {height, width}, or the shorter side to one number.
Tensor resize(const Tensor& image, const Shape& size, const ResizeOptions& options = {});

/// A rectangle: a view if it is inside the image, and otherwise a copy that is padded with zeros.
Tensor crop(const Tensor& image, int64_t top, int64_t left, int64_t height, int64_t width);
/// The rectangle of {height, width}, or the square of one number, at the centre.
Tensor center_crop(const Tensor& image, const Shape& size);

struct RandomCropOptions {
  /// Added first: one count, {left and right, top and bottom}, or {left, top, right, bottom}.
  Shape padding = 0;
  /// Pads an image that is smaller than the crop, which is otherwise an error.
  bool pad_if_needed = false;
  double fill = 0;
  PadMode padding_mode = PadMode::constant;
};
/// A rectangle of `size` at a random place.
Tensor random_crop(const Tensor& image, const Shape& size, const RandomCropOptions& options = {},
                   Generator& generator = default_generator());

struct RandomResizedCropOptions {
  /// The bounds of the rectangle's share of the area.
  std::pair<double, double> scale = {0.08, 1};
  /// The bounds of its width over its height.
  std::pair<double, double> ratio = {3.0 / 4, 4.0 / 3};
  InterpolationMode interpolation = InterpolationMode::bilinear;
};
/// A rectangle of random area, shape and place, resized to `size`.
Tensor random_resized_crop(const Tensor& image, const Shape& size,
                           const RandomResizedCropOptions& options = {},
                           Generator& generator = default_generator());

struct RandomErasingOptions {
  double p = 0.5;
  /// The bounds of the rectangle's share of the area.
  std::pair<double, double> scale = {0.02, 0.33};
  /// The bounds of its height over its width.
  std::pair<double, double> ratio = {0.3, 3.3};
  /// Unset, a floating image gets standard normal noise.
  std::optional<double> value = 0;
};
/// With probability `p`, sets a random rectangle to `value`.
Tensor random_erasing(const Tensor& image, const RandomErasingOptions& options = {},
                      Generator& generator = default_generator());

/// Swaps left and right.
Tensor horizontal_flip(const Tensor& image);
/// Swaps top and bottom.
Tensor vertical_flip(const Tensor& image);
/// Swaps left and right with probability `p`.
Tensor random_horizontal_flip(const Tensor& image, double p = 0.5,
                              Generator& generator = default_generator());
/// Swaps top and bottom with probability `p`.
Tensor random_vertical_flip(const Tensor& image, double p = 0.5,
                            Generator& generator = default_generator());

struct RotateOptions {
  /// Any but bicubic.
  InterpolationMode interpolation = InterpolationMode::nearest;
  /// The value of what comes from outside the image.
  double fill = 0;
};
/// Turns the image counter-clockwise about its centre by `angle` degrees, and keeps its size.
Tensor rotate(const Tensor& image, double angle, const RotateOptions& options = {});
/// Turns it by up to `degrees` in either direction.
Tensor random_rotation(const Tensor& image, double degrees, const RotateOptions& options = {},
                       Generator& generator = default_generator());

/// Multiplies the pixels by `factor`.
Tensor adjust_brightness(const Tensor& image, double factor);
/// Multiplies each pixel's distance from the image's mean grey by `factor`.
Tensor adjust_contrast(const Tensor& image, double factor);
/// Multiplies each pixel's distance from its own grey by `factor`.
Tensor adjust_saturation(const Tensor& image, double factor);
/// Shifts the hue by `factor` of the colour circle, from -0.5 to 0.5.
Tensor adjust_hue(const Tensor& image, double factor);

/// How far each factor may be from the one that changes nothing.
struct ColorJitterOptions {
  double brightness = 0;
  double contrast = 0;
  double saturation = 0;
  double hue = 0;
};
/// The four adjustments, by random factors and in a random order.
Tensor color_jitter(const Tensor& image, const ColorJitterOptions& options,
                    Generator& generator = default_generator());

/// The luma of each pixel, in 1 channel or in 3.
Tensor rgb_to_grayscale(const Tensor& image, int64_t num_output_channels = 1);
/// Converts between uint8 from 0 to 255 and the floating dtypes from 0 to 1.
Tensor convert_image_dtype(const Tensor& image, DType dtype = float32);
/// (image - mean) / std for a floating image, with a number for each channel or one for all.
Tensor normalize(const Tensor& image, const std::vector<double>& mean,
                 const std::vector<double>& std);

}  // namespace spool::transforms

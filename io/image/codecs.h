#pragma once

// The formats, between the bytes of a file and [H, W, C] tensors on the CPU. `name` is the prefix
// of error messages.

#include <spool/image.h>

#include <string>
#include <string_view>

namespace spool::detail::image {

/// Parts of a file's bytes, each empty if the file has none.
struct Metadata {
  std::string_view exif;
  std::string_view xmp;
};

struct Decoded {
  /// Grey or RGB, perhaps with alpha. Under ImageReadMode::unchanged, what the file stores.
  Tensor pixels;
  Metadata metadata;
};

Decoded decode_png(const std::string& name, std::string_view bytes,
                   const ReadImageOptions& options);
Decoded decode_jpeg(const std::string& name, std::string_view bytes,
                    const ReadImageOptions& options);

/// `pixels` is contiguous uint8, and not empty.
std::string encode_png(const std::string& name, const Tensor& pixels);
std::string encode_jpeg(const std::string& name, const Tensor& pixels, int quality);

void check_pixel_count(const std::string& name, int64_t height, int64_t width, int64_t max_pixels);
[[noreturn]] void refuse_damaged(const std::string& name, std::string_view reason);

/// What precedes the EXIF data in a JPEG, and in the PNGs of some writers.
inline constexpr std::string_view exif_prefix{"Exif\0\0", 6};
/// EXIF's, or else XMP's, from 1 to 8. It is 1, for upright, if it is missing or malformed.
int orientation_of(const Metadata& metadata);

/// The unsigned integer in up to 4 bytes.
inline uint32_t parse_unsigned(std::string_view bytes, bool is_big_endian = true) {
  uint32_t value = 0;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    value = value << 8 | static_cast<uint8_t>(bytes[is_big_endian ? i : bytes.size() - 1 - i]);
  }
  return value;
}

}  // namespace spool::detail::image

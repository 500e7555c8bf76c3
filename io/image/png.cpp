#include <spng.h>
#include <spool/io/fs/source.h>
#include <spool/io/image/codecs.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/runtime/launch.h>
#include <spool/tensor/fail.h>
#include <zlib.h>

#include <algorithm>
#include <cstdlib>
#include <new>

namespace spool::detail::image {
namespace {

using Context = std::unique_ptr<spng_ctx, decltype(&spng_ctx_free)>;

Context new_context(int flags) {
  Context context(spng_ctx_new(flags), spng_ctx_free);
  if (!context) throw std::bad_alloc();
  return context;
}

struct Chunks {
  /// The file with only the chunks that decide its pixels.
  std::string essential;
  Metadata metadata;
};

uint32_t checksum(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::string big_endian(uint32_t value) {
  return {char(value >> 24), char(value >> 16), char(value >> 8), char(value)};
}

/// Some writers give a palette, or its alphas, more entries than the pixels can use. libspng would
/// refuse the first and ignore the second.
class PaletteTrimmer {
 public:
  /// How much of a chunk's data to keep. It must see the chunks in order.
  std::size_t useful_length(std::string_view type, std::string_view data) {
    if (type == "IHDR" && data.size() > 9 && data[9] == SPNG_COLOR_TYPE_INDEXED) {
      entries_ = std::size_t{1} << std::min<uint8_t>(data[8], 8);
    }
    if (entries_ > 0 && type == "PLTE") {
      entries_ = std::min(entries_, data.size() / 3);
      return 3 * entries_;
    }
    return entries_ > 0 && type == "tRNS" ? std::min(entries_, data.size()) : data.size();
  }

 private:
  /// It is 0 unless the pixels are indices.
  std::size_t entries_ = 0;
};

/// libspng would inflate every text chunk and colour profile, however large, so it sees none.
Chunks split_chunks(const std::string& name, std::string_view bytes) {
  constexpr std::size_t signature_size = 8;
  constexpr std::size_t framing = 12;  // a length, a type and a checksum
  Chunks chunks;
  PaletteTrimmer trimmer;
  chunks.essential.reserve(bytes.size());
  chunks.essential = bytes.substr(0, signature_size);
  bytes.remove_prefix(signature_size);
  for (std::string_view type; type != "IEND";) {
    const std::size_t length = parse_unsigned(bytes.substr(0, 4));
    if (bytes.size() < framing + length) refuse_damaged(name, "it ends before its IEND chunk");
    type = bytes.substr(4, 4);
    const std::string_view data = bytes.substr(8, length);
    // libspng verifies the pixels.
    if (type != "IDAT" &&
        checksum(bytes.substr(4, 4 + length)) != parse_unsigned(bytes.substr(8 + length, 4))) {
      refuse_damaged(name, "invalid chunk checksum");
    }
    const bool is_critical = (type[0] & 0x20) == 0;
    if (const std::size_t useful = trimmer.useful_length(type, data); useful < length) {
      const std::string_view kept = bytes.substr(4, 4 + useful);
      chunks.essential += big_endian(useful).append(kept).append(big_endian(checksum(kept)));
    } else if (is_critical || type == "tRNS") {
      chunks.essential += bytes.substr(0, framing + length);
    }
    if (type == "eXIf") chunks.metadata.exif = data;
    if (type == "iTXt" && data.starts_with("XML:com.adobe.xmp")) chunks.metadata.xmp = data;
    bytes.remove_prefix(framing + length);
  }
  return chunks;
}

int64_t stored_channels(const spng_ihdr& header) {
  switch (header.color_type) {
    case SPNG_COLOR_TYPE_GRAYSCALE_ALPHA:
      return 2;
    case SPNG_COLOR_TYPE_TRUECOLOR:
      return 3;
    case SPNG_COLOR_TYPE_TRUECOLOR_ALPHA:
      return 4;
    default:
      return 1;
  }
}

/// What libspng is asked to make.
struct Output {
  spng_format format;
  int64_t channels;
  int64_t bits;
  int flags = 0;
};

Output choose_output(const spng_ihdr& header, const ReadImageOptions& options) {
  const Output stored{SPNG_FMT_PNG, stored_channels(header), header.bit_depth};
  const bool is_gray = header.color_type == SPNG_COLOR_TYPE_GRAYSCALE;
  const bool keeps_16_bits = options.keep_16_bits && stored.bits == 16;
  if (options.mode == ImageReadMode::gray_alpha || options.mode == ImageReadMode::rgb_alpha) {
    return keeps_16_bits ? Output{SPNG_FMT_RGBA16, 4, 16, SPNG_DECODE_TRNS}
                         : Output{SPNG_FMT_RGBA8, 4, 8, SPNG_DECODE_TRNS};
  }
  if (is_gray && stored.bits <= 8) return {SPNG_FMT_G8, 1, 8};
  if (options.mode == ImageReadMode::unchanged || keeps_16_bits) return stored;
  return {SPNG_FMT_RGB8, 3, 8};
}

/// [H, W, 1] from rows in which each byte holds several indices, the first in its high bits.
Tensor unpack_indices(const Tensor& rows, int64_t bits, int64_t width) {
  std::vector<Tensor> parts;
  for (int64_t shift = 8 - bits; shift >= 0; shift -= bits) {
    parts.push_back(bitwise_right_shift(rows, shift) & ((1 << bits) - 1));
  }
  return stack(parts, -1).flatten(1).narrow(1, 0, width).unsqueeze(-1);
}

}  // namespace

Decoded decode_png(const std::string& name, std::string_view bytes,
                   const ReadImageOptions& options) {
  const Chunks chunks = split_chunks(name, bytes);
  const Context context = new_context(0);
  const auto check = [&](int status) {
    if (status == SPNG_EMEM) throw std::bad_alloc();
    if (status != SPNG_OK) refuse_damaged(name, spng_strerror(status));
  };
  check(spng_set_png_buffer(context.get(), chunks.essential.data(), chunks.essential.size()));
  spng_ihdr header{};
  check(spng_get_ihdr(context.get(), &header));
  const int64_t height = header.height;
  const int64_t width = header.width;
  check_pixel_count(name, height, width, options.max_pixels);
  const int64_t most_bits = 8 * io::max_deflate_ratio * std::ssize(chunks.essential);
  if (height * width > most_bits / (stored_channels(header) * header.bit_depth)) {
    refuse_damaged(name, fmt::format("it is too short for {} x {} pixels", width, height));
  }

  const Output output = choose_output(header, options);
  const int64_t row_bytes = (width * output.channels * output.bits + 7) / 8;
  const DType dtype = output.bits == 16 ? int16 : uint8;
  const Tensor rows =
      allocate("decode_image", {height, row_bytes / element_size(dtype)}, dtype, Device::cpu());
  // libspng adds the passes of an interlaced image to the bits that are there.
  if (output.bits < 8) rows.zero_();
  check(spng_decode_image(context.get(), wait_for(rows).as<char>(), height * row_bytes,
                          output.format, output.flags));
  // This reaches the checksum of the last pixels.
  check(spng_decode_chunks(context.get()));

  if (output.bits < 8) return {unpack_indices(rows, output.bits, width), chunks.metadata};
  const Tensor pixels = rows.view({height, width, output.channels});
  return {output.bits == 16 ? pixels.to(int32) & 0xFFFF : pixels, chunks.metadata};
}

std::string encode_png(const std::string& name, const Tensor& pixels) {
  constexpr uint8_t color_types[] = {SPNG_COLOR_TYPE_GRAYSCALE, SPNG_COLOR_TYPE_GRAYSCALE_ALPHA,
                                     SPNG_COLOR_TYPE_TRUECOLOR, SPNG_COLOR_TYPE_TRUECOLOR_ALPHA};
  const Context context = new_context(SPNG_CTX_ENCODER);
  const auto check = [&](int status) {
    if (status != SPNG_OK) fail("{}: libspng cannot encode it: {}", name, spng_strerror(status));
  };
  spng_ihdr header{};
  header.height = static_cast<uint32_t>(pixels.size(0));
  header.width = static_cast<uint32_t>(pixels.size(1));
  header.bit_depth = 8;
  header.color_type = color_types[pixels.size(2) - 1];
  check(spng_set_ihdr(context.get(), &header));
  check(spng_set_option(context.get(), SPNG_ENCODE_TO_BUFFER, 1));
  check(spng_encode_image(context.get(), wait_for_values(pixels).as<char>(), pixels.numel(),
                          SPNG_FMT_PNG, SPNG_ENCODE_FINALIZE));
  std::size_t size = 0;
  int status = SPNG_OK;
  const std::unique_ptr<void, decltype(&std::free)> buffer(
      spng_get_png_buffer(context.get(), &size, &status), std::free);
  check(status);
  return {static_cast<const char*>(buffer.get()), size};
}

}  // namespace spool::detail::image

#include <spool/io/image/codecs.h>
#include <spool/runtime/launch.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <new>

// libjpeg's headers need FILE and size_t, and this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

namespace spool::detail::image {
namespace {

/// A scan of a few bytes can take a pass over the whole picture. Encoders write about ten.
constexpr int max_scans = 100;

/// Walks the segments, so that a file with no end or too many scans is refused before any of it is
/// decoded.
Metadata check_segments(const std::string& name, std::string_view bytes) {
  constexpr uint32_t start_of_image = 0xD8;
  constexpr uint32_t start_of_scan = 0xDA;
  constexpr std::string_view xmp_prefix = "http://ns.adobe.com/xap/1.0/";
  Metadata metadata;
  int scans = 0;
  for (std::size_t at = bytes.find('\xFF'); at < bytes.size() - 1; at = bytes.find('\xFF', at)) {
    const uint32_t marker = parse_unsigned(bytes.substr(++at, 1));
    if (marker == JPEG_EOI) return metadata;
    // Escapes in a scan's data, fill bytes and restarts have no length.
    if (marker <= 1 || marker == 0xFF || (marker >= JPEG_RST0 && marker <= start_of_image))
      continue;
    if (marker == start_of_scan && ++scans > max_scans) {
      fail("{}: it has more than {} scans; save it again as an ordinary JPEG", name, max_scans);
    }
    const std::string_view segment = bytes.substr(at + 1, parse_unsigned(bytes.substr(at + 1, 2)));
    const std::string_view data = segment.substr(std::min<std::size_t>(2, segment.size()));
    if (marker == JPEG_APP0 + 1) {
      if (metadata.exif.empty() && data.starts_with(exif_prefix)) metadata.exif = data;
      if (data.starts_with(xmp_prefix)) metadata.xmp = data;
    }
    at += 1 + std::max<std::size_t>(2, segment.size());
  }
  refuse_damaged(name, "it has no end marker");
}

// Note [Errors in libjpeg]
// libjpeg reports an error through a callback that must not return, and an exception may not cross
// its C frames. So the callback jumps back to `Errors::attempt`. The frames that it skips, which
// are those of `calls` and of the callbacks, must hold nothing with a destructor.
struct Errors : jpeg_error_mgr {
  Errors() {
    jpeg_std_error(this);
    error_exit = [](j_common_ptr info) { std::longjmp(static_cast<Errors*>(info->err)->jump, 1); };
  }

  /// False if libjpeg reported an error.
  template <class Calls>
  [[gnu::noinline]] bool attempt(const Calls& calls) {
    if (setjmp(jump) != 0) return false;
    calls();
    return true;
  }

  std::string message() {
    if (msg_code == JERR_OUT_OF_MEMORY) throw std::bad_alloc();
    jpeg_common_struct info{};
    info.err = this;
    char text[JMSG_LENGTH_MAX];
    format_message(&info, text);
    return text;
  }

  std::jmp_buf jump;
};

class Decoder : jpeg_decompress_struct {
 public:
  Decoder(const std::string& name, std::string_view bytes)
      : jpeg_decompress_struct{}, name_(name), bytes_(bytes) {
    err = &errors_;
    errors_.emit_message = on_message;
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { jpeg_destroy_decompress(this); }

  /// Grey, RGB, or CMYK in which 255 is no ink.
  Tensor decode(int64_t max_pixels) {
    run([&] {
      jpeg_create_decompress(this);
      jpeg_mem_src(this, reinterpret_cast<const unsigned char*>(bytes_.data()), bytes_.size());
      jpeg_read_header(this, TRUE);
    });
    check_pixel_count(name_, image_height, image_width, max_pixels);
    if (out_color_space == JCS_UNKNOWN) {
      fail("{}: its {} components are not grey, colour or CMYK; convert it to RGB", name_,
           num_components);
    }
    run([&] { jpeg_start_decompress(this); });
    for (int i = 0; i < num_components; ++i) {
      if (comp_info[i].quant_table == nullptr) refuse_damaged(name_, "a component has no scan");
    }

    const Tensor pixels = allocate("decode_image", {output_height, output_width, output_components},
                                   uint8, Device::cpu());
    JSAMPLE* const first = wait_for(pixels).as<JSAMPLE>();
    const int64_t row_size = int64_t{output_width} * output_components;
    run([&] {
      while (output_scanline < output_height) {
        JSAMPROW row = first + output_scanline * row_size;
        jpeg_read_scanlines(this, &row, 1);
      }
      jpeg_finish_decompress(this);
    });
    return pixels;
  }

 private:
  template <class Calls>
  void run(const Calls& calls) {
    if (errors_.attempt(calls)) return;
    if (errors_.msg_code == JERR_BAD_PRECISION || errors_.msg_code == JERR_SOF_UNSUPPORTED) {
      fail("{}: {}; convert it to an 8-bit JPEG or to PNG", name_, errors_.message());
    }
    refuse_damaged(name_, errors_.message());
  }

  /// Whether the current warning leaves the pixels right. After the others, libjpeg would go on
  /// with grey or shifted blocks.
  bool is_harmless() const {
    const int code = errors_.msg_code;
    if (code != JWRN_EXTRANEOUS_DATA) {
      return code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL;
    }
    if (input_scan_number == 0) return true;
    // Bytes that a scan leaves over mean that it was misread, unless they are a camera's padding.
    const std::size_t end = bytes_.size() - src->bytes_in_buffer;
    const std::size_t count = std::min<std::size_t>(errors_.msg_parm.i[0], end);
    const std::string_view skipped = bytes_.substr(end - count, count);
    return skipped.find_first_not_of(skipped.substr(0, 1)) == std::string_view::npos;
  }

  static void on_message(j_common_ptr info, int level) {
    const bool is_warning = level < 0;
    const auto* self = static_cast<Decoder*>(reinterpret_cast<j_decompress_ptr>(info));
    if (is_warning && !self->is_harmless()) info->err->error_exit(info);
  }

  const std::string& name_;
  std::string_view bytes_;
  Errors errors_;
};

/// Turns the pixels of a CMYK file into amounts of ink, or into RGB with no colour profile.
Tensor convert_cmyk(const Tensor& pixels, bool to_rgb) {
  uint8_t* const end = wait_for(pixels).as<uint8_t>() + pixels.numel();
  for (uint8_t* pixel = end - pixels.numel(); pixel != end; pixel += 4) {
    for (int i = 0; i < 4; ++i) {
      pixel[i] = to_rgb ? (pixel[i] * pixel[3] + 127) / 255 : 255 - pixel[i];
    }
  }
  return pixels.narrow(2, 0, to_rgb ? 3 : 4);
}

/// Collects the file in a string. jpeg_mem_dest would lose its buffer on an error.
class Destination : public jpeg_destination_mgr {
 public:
  Destination() : jpeg_destination_mgr{} {
    init_destination = [](j_compress_ptr info) { grow(info); };
    empty_output_buffer = grow;
    term_destination = [](j_compress_ptr /*info*/) {};
  }

  std::string take() {
    bytes_.resize(bytes_.size() - free_in_buffer);
    return std::move(bytes_);
  }

 private:
  static boolean grow(j_compress_ptr info) {
    Destination& self = *static_cast<Destination*>(info->dest);
    const std::size_t used = self.bytes_.size();
    try {
      self.bytes_.resize(2 * used + 4096);
    } catch (const std::bad_alloc&) {
      // Reported below, since a jump may not leave a handler.
    }
    if (self.bytes_.size() == used) ERREXIT(info, JERR_OUT_OF_MEMORY);
    self.next_output_byte = reinterpret_cast<JOCTET*>(self.bytes_.data()) + used;
    self.free_in_buffer = self.bytes_.size() - used;
    return TRUE;
  }

  std::string bytes_;
};

}  // namespace

Decoded decode_jpeg(const std::string& name, std::string_view bytes,
                    const ReadImageOptions& options) {
  const Metadata metadata = check_segments(name, bytes);
  const Tensor pixels = Decoder(name, bytes).decode(options.max_pixels);
  if (pixels.size(2) < 4) return {pixels, metadata};
  return {convert_cmyk(pixels, options.mode != ImageReadMode::unchanged), metadata};
}

std::string encode_jpeg(const std::string& name, const Tensor& pixels, int quality) {
  const View view = wait_for_values(pixels);
  Errors errors;
  Destination destination;
  jpeg_compress_struct info{};
  info.err = &errors;
  const bool succeeded = errors.attempt([&] {
    jpeg_create_compress(&info);
    info.dest = &destination;
    info.image_height = static_cast<JDIMENSION>(view.shape[0]);
    info.image_width = static_cast<JDIMENSION>(view.shape[1]);
    info.input_components = static_cast<int>(view.shape[2]);
    info.in_color_space = info.input_components == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(&info);
    jpeg_set_quality(&info, quality, TRUE);
    jpeg_start_compress(&info, TRUE);
    while (info.next_scanline < info.image_height) {
      JSAMPROW row = view.as<JSAMPLE>() + info.next_scanline * view.shape[1] * view.shape[2];
      jpeg_write_scanlines(&info, &row, 1);
    }
    jpeg_finish_compress(&info);
  });
  jpeg_destroy_compress(&info);
  if (!succeeded) fail("{}: libjpeg cannot encode it: {}", name, errors.message());
  return destination.take();
}

}  // namespace spool::detail::image

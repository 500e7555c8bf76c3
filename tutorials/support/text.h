#pragma once

// Text as a tensor of Unicode code points, and back.

#include <fmt/format.h>
#include <iconv.h>
#include <spool/spool.h>

#include <bit>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <string>

/// How much of a file is read.
inline constexpr size_t max_text_bytes = 8'000'000;

inline constexpr const char* utf32 =
    std::endian::native == std::endian::little ? "UTF-32LE" : "UTF-32BE";

/// Converts `bytes` up to the first invalid sequence, and leaves the rest in it.
inline std::string recode(std::string& bytes, const char* from, const char* to) {
  std::string result(4 * bytes.size(), '\0');
  char* in = bytes.data();
  char* out = result.data();
  size_t in_left = bytes.size();
  size_t out_left = result.size();
  iconv_t converter = iconv_open(to, from);
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  bytes.erase(0, bytes.size() - in_left);
  result.resize(result.size() - out_left);
  return result;
}

/// The characters of a UTF-8 file, with no byte-order mark and with every line ended by '\n'.
inline spool::Tensor read_text(const std::string& path) {
  std::string bytes(max_text_bytes, '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file.is_open() || file.read(bytes.data(), std::ssize(bytes)).bad()) {
    throw spool::Error(fmt::format("'{}' cannot be read: {}", path, std::strerror(errno)));
  }
  bytes.resize(file.gcount());
  const bool is_cut = file.peek() != EOF;
  if (is_cut) fmt::print("Only the first {} bytes of '{}' are used.\n", max_text_bytes, path);

  const std::string wide = recode(bytes, "UTF-8", utf32);
  const spool::Tensor text =
      spool::from_blob(reinterpret_cast<const int32_t*>(wide.data()), {wide.size() / 4});
  // The cut may have left up to three bytes of a character.
  if (bytes.size() > (is_cut ? 3 : 0) || (text == 0).any().item<bool>()) {
    throw spool::Error(
        fmt::format("'{}' is not UTF-8 text; save it as that, or convert it with iconv -f "
                    "ITS_ENCODING -t UTF-8",
                    path));
  }
  const spool::Tensor starts_crlf = (text == '\r') & (spool::roll(text, -1) == '\n');
  return text.masked_fill(text == '\r', '\n')[~starts_crlf & (text != 0xFEFF)];
}

/// The UTF-8 of some code points, with '?' for the control characters that a terminal would
/// interpret.
inline std::string to_utf8(const spool::Tensor& text) {
  const spool::Tensor is_control = (text < ' ') | ((text >= 0x7F) & (text < 0xA0));
  const auto codes =
      text.masked_fill(is_control & (text != '\n') & (text != '\t'), '?').to_vector<int32_t>();
  std::string wide(reinterpret_cast<const char*>(codes.data()), 4 * codes.size());
  return recode(wide, utf32, "UTF-8");
}

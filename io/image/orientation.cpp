#include <spool/io/image/codecs.h>

#include <optional>

namespace spool::detail::image {
namespace {

// EXIF data is a TIFF file: a byte order, the offset of the first directory, and there a count of
// entries, each with a tag, a type, a count and a value.
std::optional<uint32_t> exif_orientation(std::string_view exif) {
  constexpr uint32_t orientation_tag = 0x0112;
  constexpr uint32_t long_type = 4;
  constexpr uint64_t entry_size = 12;

  if (exif.starts_with(exif_prefix)) exif.remove_prefix(exif_prefix.size());
  const bool is_big_endian = exif.starts_with("MM");
  if (!is_big_endian && !exif.starts_with("II")) return {};
  const auto number_at = [&](uint64_t offset, uint64_t size) {
    return offset + size <= exif.size() ? parse_unsigned(exif.substr(offset, size), is_big_endian)
                                        : 0;
  };

  const uint64_t directory = number_at(4, 4);
  const uint64_t entries = number_at(directory, 2);
  for (uint64_t i = 0; i < entries; ++i) {
    const uint64_t entry = directory + 2 + i * entry_size;
    if (number_at(entry, 2) != orientation_tag) continue;
    return number_at(entry + 8, number_at(entry + 2, 2) == long_type ? 4 : 2);
  }
  return {};
}

/// XMP is XML, which has it as an attribute or an element. It is 0 if there is neither.
uint32_t xmp_orientation(std::string_view xmp) {
  for (const std::string_view before : {"tiff:Orientation=\"", "<tiff:Orientation>"}) {
    const std::size_t at = xmp.find(before);
    if (at != std::string_view::npos)
      return parse_unsigned(xmp.substr(at + before.size(), 1)) - '0';
  }
  return 0;
}

}  // namespace

int orientation_of(const Metadata& metadata) {
  const uint32_t value = exif_orientation(metadata.exif).value_or(xmp_orientation(metadata.xmp));
  return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
}

}  // namespace spool::detail::image

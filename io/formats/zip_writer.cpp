#include <spool/io/formats/zip_writer.h>
#include <zlib.h>

#include <algorithm>
#include <limits>

namespace spool::detail::io {
namespace {

constexpr uint16_t zip64_version = 45;
constexpr uint16_t made_on_unix = 3 << 8 | zip64_version;

/// Little-endian.
std::string pack(auto... fields) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&fields), sizeof fields), ...);
  return bytes;
}

/// A field's largest value says that the true one is in a zip64 record.
template <class Field>
Field saturated(uint64_t value) {
  return static_cast<Field>(std::min<uint64_t>(value, std::numeric_limits<Field>::max()));
}

std::string zip64_extra(const std::string& values) {
  constexpr uint16_t zip64_id = 1;
  return values.empty() ? "" : pack(zip64_id, static_cast<uint16_t>(values.size())) + values;
}

}  // namespace

void ZipWriter::add(std::string_view name, std::initializer_list<std::string_view> pieces) {
  uint64_t size = 0;
  uint32_t crc = 0;
  for (const std::string_view piece : pieces) {
    size += piece.size();
    // zlib takes a null pointer as a request to start again.
    if (piece.empty()) continue;
    crc = crc32_z(crc, reinterpret_cast<const Bytef*>(piece.data()), piece.size());
  }
  const uint64_t offset = sink_.size();
  const std::string wide_sizes = size >= UINT32_MAX ? pack(size, size) : "";
  const std::string wide_offset = offset >= UINT32_MAX ? pack(offset) : "";

  const uint16_t version = wide_sizes.empty() && wide_offset.empty() ? 20 : zip64_version;
  constexpr uint16_t name_is_utf8 = 1 << 11;
  constexpr uint16_t uncompressed = 0;
  // A fixed date, so that the same contents give the same bytes.
  constexpr uint32_t first_of_january_1980 = (1 << 5 | 1) << 16;
  const std::string shared =
      pack(version, name_is_utf8, uncompressed, first_of_january_1980, crc,
           saturated<uint32_t>(size), saturated<uint32_t>(size), saturated<uint16_t>(name.size()));

  const std::string local_extra = zip64_extra(wide_sizes);
  sink_.write("PK\3\4" + shared + pack(saturated<uint16_t>(local_extra.size())) +
              std::string(name) + local_extra);
  for (const std::string_view piece : pieces) sink_.write(piece);

  const std::string extra = zip64_extra(wide_sizes + wide_offset);
  constexpr uint16_t comment_size = 0, disk = 0, internal_attributes = 0;
  constexpr uint32_t regular_file = 0100666U << 16;
  directory_ += "PK\1\2" + pack(made_on_unix) + shared +
                pack(saturated<uint16_t>(extra.size()), comment_size, disk, internal_attributes,
                     regular_file, saturated<uint32_t>(offset)) +
                std::string(name) + extra;
  ++count_;
}

void ZipWriter::finish() {
  const uint64_t offset = sink_.size();
  const uint64_t size = directory_.size();
  sink_.write(directory_);
  if (count_ >= UINT16_MAX || std::max(offset, size) >= UINT32_MAX) {
    constexpr uint64_t rest_of_record = 44;
    constexpr uint32_t disk = 0, disks = 1;
    sink_.write("PK\6\6" +
                pack(rest_of_record, made_on_unix, zip64_version, disk, disk, count_, count_, size,
                     offset) +
                "PK\6\7" + pack(disk, offset + size, disks));
  }
  constexpr uint16_t disk = 0, comment_size = 0;
  const auto count = saturated<uint16_t>(count_);
  sink_.write("PK\5\6" + pack(disk, disk, count, count, saturated<uint32_t>(size),
                              saturated<uint32_t>(offset), comment_size));
}

}  // namespace spool::detail::io

#include <spool/io/formats/zip_names.h>
#include <spool/io/text.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <cstring>
#include <string_view>
#include <vector>

namespace spool::detail::io {
namespace {

// The lengths of the records, without their names, extra fields and comments.
constexpr uint64_t local_header_size = 30;
constexpr uint64_t central_header_size = 46;
constexpr uint64_t zip64_locator_size = 20;
constexpr uint64_t end_record_size = 22;

struct ZipFile {
  const std::string& name;
  uint64_t size;
  const ReadAt& read_at;

  [[noreturn]] void refuse() const {
    fail("{}: its zip directory points outside it; the file is cut short or damaged", name);
  }
  std::string bytes(uint64_t offset, uint64_t count) const {
    if (offset > size || count > size - offset) refuse();
    std::string text(count, '\0');
    read_at(static_cast<int64_t>(offset), text.data(), static_cast<int64_t>(count));
    return text;
  }
  template <class T>
  T number(uint64_t offset) const {
    T value = 0;
    std::memcpy(&value, bytes(offset, sizeof value).data(), sizeof value);
    return value;
  }
};

uint64_t directory_offset(const ZipFile& zip) {
  // Only a comment follows the end record.
  const uint64_t tail = std::min(zip.size, end_record_size + UINT16_MAX);
  const size_t found = zip.bytes(zip.size - tail, tail).rfind("PK\5\6", tail - end_record_size);
  if (found == std::string::npos) zip.refuse();
  const uint64_t end = zip.size - tail + found;
  if (end < zip64_locator_size || zip.bytes(end - zip64_locator_size, 4) != "PK\6\7") {
    return zip.number<uint32_t>(end + 16);
  }
  const auto zip64_end = zip.number<uint64_t>(end - zip64_locator_size + 8);
  return zip.number<uint64_t>(zip64_end + 48);
}

/// Where the local header lies for the central `header`, whose extra fields start at `extra`.
uint64_t local_offset(const ZipFile& zip, uint64_t header, uint64_t extra) {
  const auto is_in_zip64 = [&](uint64_t field) {
    return zip.number<uint32_t>(header + field) == UINT32_MAX;
  };
  if (!is_in_zip64(42)) return zip.number<uint32_t>(header + 42);
  constexpr uint16_t zip64_id = 1;
  while (zip.number<uint16_t>(extra) != zip64_id) extra += 4 + zip.number<uint16_t>(extra + 2);
  // The offset follows those of the two sizes that did not fit either.
  return zip.number<uint64_t>(extra + 4 + (is_in_zip64(20) ? 8 : 0) + (is_in_zip64(24) ? 8 : 0));
}

}  // namespace

void check_zip_names(const std::string& name, uint64_t size, const ReadAt& read_at) {
  const ZipFile zip{name, size, read_at};
  // The whole directory first, since going back and forth costs a remote file many requests.
  std::vector<std::pair<std::string, uint64_t>> members;
  for (uint64_t header = directory_offset(zip); zip.bytes(header, 4) == "PK\1\2";) {
    std::string listed = zip.bytes(header + central_header_size, zip.number<uint16_t>(header + 28));
    const uint64_t extra = header + central_header_size + listed.size();
    members.emplace_back(std::move(listed), local_offset(zip, header, extra));
    header = extra + zip.number<uint16_t>(header + 30) + zip.number<uint16_t>(header + 32);
  }
  for (const auto& [listed, local] : members) {
    const std::string own = zip.bytes(local + local_header_size, zip.number<uint16_t>(local + 26));
    if (own != listed) {
      fail(
          "{}: a member is named {} in the zip directory and {} in its header; the file is damaged",
          name, shown(listed), shown(own));
    }
  }
}

}  // namespace spool::detail::io

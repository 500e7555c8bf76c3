// IDX, the format of MNIST: two zero bytes, a type, the number of axes, then big-endian sizes and
// elements.

#include <spool/io/formats/formats.h>
#include <spool/tensor/fail.h>

namespace spool::detail::io {
namespace {

std::optional<DType> dtype_of_code(char code) {
  // clang-format off
  switch (code) {
    case 0x08: return uint8;
    case 0x09: return int8;
    case 0x0B: return int16;
    case 0x0C: return int32;
    case 0x0D: return float32;
    case 0x0E: return float64;
    default:   return {};
  }
  // clang-format on
}

}  // namespace

bool is_idx(std::string_view start) {
  return start.size() >= 4 && start[0] == 0 && start[1] == 0 && dtype_of_code(start[2]);
}

Tensor read_idx(Source& source) {
  const std::string start = source.read_string(4, "the header");
  if (!is_idx(start)) {
    fail("{}: it is gzipped but is not IDX; decompress it, or read a table with read_csv",
         source.name());
  }
  Shape shape;
  for (int axis = 0; axis < static_cast<unsigned char>(start[3]); ++axis) {
    const uint32_t size = __builtin_bswap32(source.read_value<uint32_t>("the shape"));
    append_size(shape, size, source, "the array");
  }
  Tensor tensor = read_elements(source, "the array", shape,
                                {.dtype = *dtype_of_code(start[2]), .big_endian = true});
  source.expect_end();
  return tensor;
}

}  // namespace spool::detail::io

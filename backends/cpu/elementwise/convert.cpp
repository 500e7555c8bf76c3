// Conversions between blocks with any strides, by way of the packed ones in convert_simd.cpp.

#include <spool/backends/cpu/copy/move.h>
#include <spool/backends/cpu/elementwise/convert.h>
#include <spool/backends/cpu/elementwise/tiles.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>

namespace spool::detail::cpu {
namespace {

Block shifted(const Block& block, int64_t row, int64_t column) {
  Block result = block;
  result.data +=
      (row * block.row_stride + column * block.column_stride) * element_size(block.dtype);
  return result;
}

bool is_packed(const Block& block, int64_t rows, int64_t columns) {
  return (columns == 1 || block.column_stride == 1) && (rows == 1 || block.row_stride == columns);
}

/// Whether a converter can use the block in place, in one call or in one for each long row.
bool is_usable(const Block& block, int64_t rows, int64_t columns) {
  return is_packed(block, rows, columns) || (block.column_stride == 1 && columns >= 64);
}

void convert_usable(Converter convert_row, const Block& target, const Block& source, int64_t rows,
                    int64_t columns) {
  if (is_packed(target, rows, columns) && is_packed(source, rows, columns)) {
    return convert_row(target.data, source.data, rows * columns);
  }
  for (int64_t row = 0; row < rows; ++row) {
    convert_row(shifted(target, row, 0).data, shifted(source, row, 0).data, columns);
  }
}

/// Takes each side that is not usable through a buffer.
[[gnu::noinline]] void convert_staged(Converter convert_row, const Block& target,
                                      const Block& source, int64_t rows, int64_t columns) {
  constexpr int64_t capacity = 2048;
  alignas(64) std::byte before[capacity * max_real_size];
  alignas(64) std::byte after[capacity * max_real_size];
  // A transpose moves up to 16 rows at once.
  const int64_t width = std::min(columns, rows > 1 ? capacity / 16 : capacity);
  const int64_t height = capacity / std::max<int64_t>(width, 1);
  for (int64_t row = 0; row < rows; row += height) {
    for (int64_t column = 0; column < columns; column += width) {
      const int64_t tall = std::min(height, rows - row);
      const int64_t wide = std::min(width, columns - column);
      const Block from = shifted(source, row, column);
      const Block to = shifted(target, row, column);
      const Block input = is_usable(from, tall, wide) ? from : Block{before, from.dtype, wide, 1};
      const Block output = is_usable(to, tall, wide) ? to : Block{after, to.dtype, wide, 1};
      if (input.data == before) move_block(input, from, tall, wide);
      convert_usable(convert_row, output, input, tall, wide);
      if (output.data == after) move_block(to, output, tall, wide);
    }
  }
}

}  // namespace

void convert_block(const Block& target, const Block& source, int64_t rows, int64_t columns) {
  if (target.dtype == source.dtype) return move_block(target, source, rows, columns);
  const Converter convert_row = converter(target.dtype, source.dtype);
  if (is_usable(target, rows, columns) && is_usable(source, rows, columns)) {
    return convert_usable(convert_row, target, source, rows, columns);
  }
  convert_staged(convert_row, target, source, rows, columns);
}

void convert(DType to, void* target, int64_t target_stride, DType from, const void* source,
             int64_t source_stride, int64_t count) {
  auto* readable = static_cast<std::byte*>(const_cast<void*>(source));
  convert_block({static_cast<std::byte*>(target), to, 0, target_stride},
                {readable, from, 0, source_stride}, 1, count);
}

}  // namespace spool::detail::cpu

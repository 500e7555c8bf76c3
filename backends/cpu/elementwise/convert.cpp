// Moving, converting and filling elements, and the kernels that do nothing more.

#include <spool/backends/cpu/elementwise/convert.h>
#include <spool/backends/cpu/elementwise/row_kernel.h>
#include <spool/backends/cpu/elementwise/tiles.h>
#include <spool/backends/kernels/elementwise.h>
#include <spool/backends/math/scalar_math.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>
#include <cstring>

namespace spool::detail::cpu {

/// For when one side is float32. Defined in convert_simd.cpp.
Converter float_converter(DType to, DType from);

namespace {

template <class To, class From>
void convert_packed(void* target, const void* source, int64_t count) {
  if constexpr (std::is_same_v<To, From>) {
    std::memmove(target, source, count * sizeof(To));
  } else {
    auto* to = static_cast<To*>(target);
    const auto* from = static_cast<const From*>(source);
#pragma omp simd if (std::is_arithmetic_v <To> && std::is_arithmetic_v <From>)
    for (int64_t i = 0; i < count; ++i) to[i] = math::convert<To>(from[i]);
  }
}

/// Moves elements of one size as raw bits.
template <class Bits>
struct Mover {
  using Element [[gnu::may_alias]] = Bits;
  using Four [[gnu::vector_size(4 * sizeof(Bits)), gnu::aligned(1), gnu::may_alias]] = Bits;

  static constexpr int64_t side = 16;

  static void move_row(Element* to, int64_t to_step, const Element* from, int64_t from_step,
                       int64_t count) {
    if (to_step == 1 && from_step == 1 && count >= 8) {
      std::memmove(to, from, count * sizeof(Bits));
    } else if (to_step == 1 && from_step == 0) {
      const Bits value = *from;
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) to[i] = value;
    } else {
      for (int64_t i = 0; i < count; ++i) to[i * to_step] = from[i * from_step];
    }
  }

  static void transpose_four(Element* to, int64_t to_stride, const Element* from,
                             int64_t from_stride) {
    const auto line = [&](int i) { return reinterpret_cast<const Four*>(from + i * from_stride); };
    const auto place = [&](int i) { return reinterpret_cast<Four*>(to + i * to_stride); };
    const Four low01 = __builtin_shufflevector(*line(0), *line(1), 0, 4, 1, 5);
    const Four low23 = __builtin_shufflevector(*line(2), *line(3), 0, 4, 1, 5);
    const Four high01 = __builtin_shufflevector(*line(0), *line(1), 2, 6, 3, 7);
    const Four high23 = __builtin_shufflevector(*line(2), *line(3), 2, 6, 3, 7);
    *place(0) = __builtin_shufflevector(low01, low23, 0, 1, 4, 5);
    *place(1) = __builtin_shufflevector(low01, low23, 2, 3, 6, 7);
    *place(2) = __builtin_shufflevector(high01, high23, 0, 1, 4, 5);
    *place(3) = __builtin_shufflevector(high01, high23, 2, 3, 6, 7);
  }

  /// Goes through a buffer so that each cache line is touched once: with a stride that is a power
  /// of two, the lines of a square evict one another.
  static void transpose_square(Element* to, int64_t to_stride, const Element* from,
                               int64_t from_stride) {
    constexpr int64_t size = sizeof(Bits);
    alignas(64) Element buffer[side * side];
    for (int64_t line = 0; line < side; line += 4) {
      for (int64_t i = 0; i < side; i += 4) {
        transpose_four(buffer + i * side + line, side, from + line * from_stride + i, from_stride);
      }
    }
    for (int64_t line = 0; line < side; ++line) {
      prefetch(from, (side + line) * from_stride * size);
      prefetch(to, (line * to_stride + side) * size);
      std::memcpy(to + line * to_stride, buffer + line * side, side * size);
    }
  }

  static void move(const Block& target, const Block& source, int64_t rows, int64_t columns) {
    auto* to = reinterpret_cast<Element*>(target.data);
    const auto* from = reinterpret_cast<const Element*>(source.data);
    int64_t transposed_rows = 0;
    int64_t transposed_columns = 0;
    if (target.column_stride == 1 && source.row_stride == 1 && source.column_stride > 1) {
      const int64_t unit = rows >= side && columns >= side ? side : 4;
      const auto transpose = unit == side ? transpose_square : transpose_four;
      transposed_rows = rows & -unit;
      transposed_columns = columns & -unit;
      for (int64_t column = 0; column < transposed_columns; column += unit) {
        for (int64_t row = 0; row < transposed_rows; row += unit) {
          transpose(to + row * target.row_stride + column, target.row_stride,
                    from + column * source.column_stride + row, source.column_stride);
        }
      }
    }
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t first = row < transposed_rows ? transposed_columns : 0;
      if (first == columns) continue;
      move_row(to + row * target.row_stride + first * target.column_stride, target.column_stride,
               from + row * source.row_stride + first * source.column_stride, source.column_stride,
               columns - first);
    }
  }
};

void move_block(const Block& target, const Block& source, int64_t rows, int64_t columns) {
  dispatch_size(target.dtype, [&]<class T>() { Mover<T>::move(target, source, rows, columns); });
}

Block shifted(const Block& block, int64_t row, int64_t column) {
  Block result = block;
  result.data +=
      (row * block.row_stride + column * block.column_stride) * element_size(block.dtype);
  return result;
}

bool is_packed(const Block& block, int64_t rows, int64_t columns) {
  return (columns == 1 || block.column_stride == 1) && (rows == 1 || block.row_stride == columns);
}

/// For memory that no cache holds, where it is 1.3 times as fast as memcpy.
void stream_bytes(std::byte* to, const std::byte* from, int64_t count) {
  int64_t i = 0;
  for (; i + cache_line <= count; i += cache_line) {
    prefetch_ahead(from + i);
    prefetch_ahead(to + i);
    std::memcpy(to + i, from + i, cache_line);
  }
  std::memcpy(to + i, from + i, count - i);
}

}  // namespace

Converter converter(DType to, DType from) {
  if (to != from && (to == float32 || from == float32)) return float_converter(to, from);
  return dispatch(to, [&]<class To>() {
    return dispatch(from, []<class From>() -> Converter {
      if constexpr (std::is_same_v<To, float> != std::is_same_v<From, float>) {
        return nullptr;
      } else {
        return convert_packed<To, From>;
      }
    });
  });
}

void convert_block(const Block& target, const Block& source, int64_t rows, int64_t columns) {
  if (target.dtype == source.dtype) return move_block(target, source, rows, columns);
  const Converter convert_row = converter(target.dtype, source.dtype);
  if (is_packed(target, rows, columns) && is_packed(source, rows, columns)) {
    return convert_row(target.data, source.data, rows * columns);
  }

  constexpr int64_t capacity = 512;
  alignas(64) std::byte before[capacity * max_element_size];
  alignas(64) std::byte after[capacity * max_element_size];
  const int64_t width = std::min(columns, rows > 1 ? capacity / 8 : capacity);
  const int64_t height = capacity / std::max<int64_t>(width, 1);
  for (int64_t row = 0; row < rows; row += height) {
    for (int64_t column = 0; column < columns; column += width) {
      const int64_t tall = std::min(height, rows - row);
      const int64_t wide = std::min(width, columns - column);
      move_block({before, source.dtype, wide, 1}, shifted(source, row, column), tall, wide);
      convert_row(after, before, tall * wide);
      move_block(shifted(target, row, column), {after, target.dtype, wide, 1}, tall, wide);
    }
  }
}

void convert(DType to, void* target, int64_t target_stride, DType from, const void* source,
             int64_t source_stride, int64_t count) {
  auto* readable = static_cast<std::byte*>(const_cast<void*>(source));
  convert_block({static_cast<std::byte*>(target), to, 0, target_stride},
                {readable, from, 0, source_stride}, 1, count);
}

void run(const kernel::Copy& kernel, const Operands& operands) {
  const View& out = operands.out();
  const View* in = operands.has_in(0) ? &operands.in() : nullptr;
  alignas(max_element_size) std::byte value[max_element_size];
  if (in == nullptr) {
    dispatch(out.dtype, [&]<class T>() { new (value) T(kernel.value.to<T>()); });
  }
  const Block constant{value, out.dtype, 0, 0};

  const bool is_one_row =
      out.contiguous && (in == nullptr || (in->contiguous && in->numel == out.numel));
  if (is_one_row && out.numel < 2 * parallel_grain) {
    const Block source = in != nullptr ? Block{in->data, in->dtype, 0, 1} : constant;
    return convert_block({out.data, out.dtype, 0, 1}, source, 1, out.numel);
  }

  const View* views[] = {&out, in};
  const Tiles<2> tiles(views, parallel_grain);
  const bool streams = in != nullptr && in->dtype == out.dtype && out.numel >= streamed_elements;
  tiles.share([&](int64_t first, int64_t last) {
    tiles.visit(first, last, [&](const Block* blocks, int64_t rows, int64_t columns) {
      if (streams && columns >= prefetch_distance && is_packed(blocks[0], rows, columns) &&
          is_packed(blocks[1], rows, columns)) {
        return stream_bytes(blocks[0].data, blocks[1].data,
                            rows * columns * element_size(out.dtype));
      }
      convert_block(blocks[0], in != nullptr ? blocks[1] : constant, rows, columns);
    });
  });
}

void run(const kernel::Sequence& kernel, const Operands& operands) {
  const View& out = operands.out();
  dispatch<RealTypes>(operands.op, out.dtype, [&]<class T>() {
    parallel_for(out.numel, parallel_grain, [&](int64_t begin, int64_t end) {
      T* values = out.as<T>();
      if (kernel.start.is_floating_point()) {
        for (int64_t i = begin; i < end; ++i) {
          values[i] = math::convert<T>(sequence_value(kernel, i, out.numel));
        }
        return;
      }
      const uint64_t start = math::wrapping(kernel.start.to<int64_t>());
      const uint64_t step = math::wrapping(kernel.step.to<int64_t>());
      for (int64_t i = begin; i < end; ++i) {
        values[i] = math::convert<T>(static_cast<int64_t>(start + math::wrapping(i) * step));
      }
    });
  });
}

}  // namespace spool::detail::cpu

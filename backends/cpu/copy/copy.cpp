// The kernels that only move, convert or count: Copy, Triangle and Sequence.

#include <spool/backends/cpu/copy/move.h>
#include <spool/backends/cpu/elementwise/convert.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/elementwise.h>
#include <spool/backends/kernels/triangle.h>
#include <spool/backends/math/loop_plan.h>
#include <spool/backends/math/scalar_math.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/rounding.h>

#include <algorithm>
#include <cstring>

namespace spool::detail::cpu {
namespace {

/// A Copy, as sheets over the two innermost axes of its output.
class Sheets {
 public:
  Sheets(const View& out, const View* in, const Block& source)
      : views_{&out, in},
        plan_(out.shape, views_),
        target_{out.data, out.dtype, 0, 0},
        source_(source) {
    if (plan_.ndim == 1) {
      plan_.sizes[plan_.ndim++] = 1;
      std::fill_n(plan_.strides[1], 2, 0);
    }
    // Where the source is packed along another axis than the output, that becomes the second.
    for (int axis = 1; axis < plan_.ndim && std::abs(plan_.strides[0][1]) > 1; ++axis) {
      if (transposes_ || std::abs(plan_.strides[axis][1]) != 1) continue;
      if (axis != 1) plan_.swap_axes(1, axis);
      transposes_ = true;
    }
  }

  void copy() const { transposes_ ? copy_in_tiles() : copy_in_order(); }

 private:
  void copy_part(int64_t sheet, int64_t row, int64_t column, int64_t rows, int64_t columns) const {
    int64_t offsets[2];
    plan_.locate(2, sheet, offsets);
    Block blocks[] = {target_, source_};
    for (int k = 0; k < 2; ++k) {
      Block& block = blocks[k];
      block.row_stride = plan_.strides[1][k];
      block.column_stride = plan_.strides[0][k];
      block.data += (offsets[k] + row * block.row_stride + column * block.column_stride) *
                    element_size(block.dtype);
    }
    constexpr int64_t streamed_bytes = 1 << 16;
    const int64_t bytes = columns * element_size(target_.dtype);
    if (rows == 1 && bytes >= streamed_bytes && target_.dtype == source_.dtype &&
        blocks[0].column_stride == 1 && blocks[1].column_stride == 1) {
      return stream_bytes(blocks[0].data, blocks[1].data, bytes);
    }
    convert_block(blocks[0], blocks[1], rows, columns);
  }

  void copy_in_order() const {
    const int64_t width = plan_.sizes[0];
    const int64_t height = plan_.sizes[1];
    parallel_for(plan_.count_from(0), parallel_grain, [&](int64_t begin, int64_t end) {
      while (begin < end) {
        const int64_t line = begin / width;
        const int64_t column = begin % width;
        const int64_t row = line % height;
        const int64_t columns = std::min(width - column, end - begin);
        const int64_t rows = columns < width ? 1 : std::min(height - row, (end - begin) / width);
        copy_part(line / height, row, column, rows, columns);
        begin += rows * columns;
      }
    });
  }

  /// A tile has few enough columns for a cache line of each to stay in the first-level cache.
  void copy_in_tiles() const {
    constexpr int64_t tile_elements = 1 << 15;
    const auto even_part = [](int64_t size, int64_t most) {
      return std::min(size, ceil_div(ceil_div(size, ceil_div(size, most)), 64) * 64);
    };
    const int64_t width = plan_.sizes[0];
    const int64_t height = plan_.sizes[1];
    const int64_t columns = even_part(width, std::max<int64_t>(128, tile_elements / 8 / height));
    const int64_t rows = even_part(height, tile_elements / columns);
    const int64_t across = ceil_div(width, columns);
    const int64_t down = ceil_div(height, rows);
    const int64_t tiles = across * down * plan_.count_from(2);
    parallel_for(tiles, grain_for(rows * columns), [&](int64_t begin, int64_t end) {
      for (int64_t tile = begin; tile < end; ++tile) {
        const int64_t row = tile / across % down * rows;
        const int64_t column = tile % across * columns;
        copy_part(tile / across / down, row, column, std::min(rows, height - row),
                  std::min(columns, width - column));
      }
    });
  }

  const View* views_[2];
  LoopPlan<2> plan_;
  Block target_;
  Block source_;
  bool transposes_ = false;
};

/// Copies the elements from `first` up to `last` of a row, and clears the others.
template <class T>
void keep_span(const Block& to, const Block& from, int64_t columns, int64_t first, int64_t last) {
  auto* target = reinterpret_cast<T*>(to.data);
  const auto* source = reinterpret_cast<const T*>(from.data);
  if (columns >= 24 && to.column_stride == 1 && from.column_stride == 1) {
    if (first > 0) std::memset(target, 0, first * sizeof(T));
    std::memcpy(target + first, source + first, (last - first) * sizeof(T));
    if (last < columns) std::memset(target + last, 0, (columns - last) * sizeof(T));
    return;
  }
  for (int64_t i = 0; i < columns; ++i) {
    T value;
    std::memcpy(&value, source + i * from.column_stride, sizeof value);
    if (i < first || i >= last) value = {};
    std::memcpy(target + i * to.column_stride, &value, sizeof value);
  }
}

/// The first element of each matrix in `view`.
View corners_of(View view) {
  view.shape[view.ndim() - 1] = view.shape[view.ndim() - 2] = 1;
  return view;
}

}  // namespace

void run(const kernel::Copy& kernel, const Operands& operands) {
  const View& out = operands.out();
  const View* in = operands.has_in(0) ? &operands.in() : nullptr;
  alignas(Bits128) std::byte value[sizeof(Bits128)];
  if (in == nullptr) {
    dispatch<AllTypes>(operands.op, out.dtype,
                       [&]<class T>() { new (value) T(kernel.value.to<T>()); });
  }
  const Block source =
      in != nullptr ? Block{in->data, in->dtype, 0, 1} : Block{value, out.dtype, 0, 0};
  const bool is_one_row =
      out.contiguous && (in == nullptr || (in->contiguous && in->numel == out.numel));
  if (is_one_row && out.numel < 2 * parallel_grain) {
    return convert_block({out.data, out.dtype, 0, 1}, source, 1, out.numel);
  }
  Sheets(out, in, source).copy();
}

void run(const kernel::Triangle& kernel, const Operands& operands) {
  const View& out = operands.out();
  const View& in = operands.in();
  int64_t down = out.ndim() - 2;
  int64_t across = out.ndim() - 1;
  // The lower triangle of a transposed matrix is an upper one in memory.
  const bool is_transposed = std::abs(out.strides[down]) < std::abs(out.strides[across]);
  if (is_transposed) std::swap(down, across);
  const bool lower = kernel.lower != is_transposed;
  const int64_t diagonal = is_transposed ? -kernel.diagonal : kernel.diagonal;
  const int64_t rows = out.shape[down];
  const int64_t columns = out.shape[across];

  const View corners[] = {corners_of(out), corners_of(in)};
  const View* const views[] = {corners, corners + 1};
  const LoopPlan<2> matrices(corners[0].shape, views);
  parallel_for(out.numel / columns, grain_for(columns), [&](int64_t begin, int64_t end) {
    dispatch_bits(out.dtype, [&]<class T>() {
      int64_t matrix = begin / rows;
      for (int64_t row = begin % rows; begin < end; row = 0, ++matrix) {
        int64_t offsets[2];
        matrices.locate(0, matrix, offsets);
        const auto row_of = [&](const View& view, int64_t offset) {
          return Block{view.data + (offset + row * view.strides[down]) * int64_t{sizeof(T)},
                       view.dtype, 0, view.strides[across]};
        };
        for (; row < rows && begin < end; ++row, ++begin) {
          const int64_t edge = std::clamp<int64_t>(row + diagonal + (lower ? 1 : 0), 0, columns);
          keep_span<T>(row_of(out, offsets[0]), row_of(in, offsets[1]), columns, lower ? 0 : edge,
                       lower ? edge : columns);
        }
      }
    });
  });
}

void run(const kernel::Sequence& kernel, const Operands& operands) {
  const View& out = operands.out();
  const bool is_floating = kernel.start.is_floating_point();
  const Converter narrow = converter(out.dtype, is_floating ? float64 : int64);
  parallel_for(out.numel, parallel_grain, [&](int64_t begin, int64_t end) {
    constexpr int64_t tile = 512;
    while (begin < end) {
      const bool counts_back = begin >= kernel.count_back_from;
      const int64_t stop = counts_back ? end : std::min(end, kernel.count_back_from);
      const auto count = static_cast<int>(std::min(tile, stop - begin));
      std::byte* target = out.data + begin * element_size(out.dtype);
      if (is_floating) {
        // This is `sequence_value`, with an index that vector instructions can convert.
        const auto step = kernel.step.to<double>();
        const auto start = kernel.start.to<double>();
        const auto first = static_cast<double>(counts_back ? out.numel - 1 - begin : begin);
        double values[tile];
        if (counts_back) {
#pragma omp simd
          for (int i = 0; i < count; ++i) values[i] = kernel.last - (first - i) * step;
        } else {
#pragma omp simd
          for (int i = 0; i < count; ++i) values[i] = start + (first + i) * step;
        }
        narrow(target, values, count);
      } else {
        const uint64_t step = math::wrapping(kernel.step.to<int64_t>());
        uint64_t value = math::wrapping(kernel.start.to<int64_t>()) + math::wrapping(begin) * step;
        int64_t values[tile];
#pragma omp simd linear(value : step)
        for (int i = 0; i < count; ++i) {
          values[i] = static_cast<int64_t>(value);
          value += step;
        }
        narrow(target, values, count);
      }
      begin += count;
    }
  });
}

}  // namespace spool::detail::cpu

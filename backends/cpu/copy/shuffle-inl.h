// Copies that reorder elements in registers. Include it after <hwy/highway.h>, once for each
// target. Every loop ends on a vector that overlaps the one before, so none has a scalar tail.

#if defined(SPOOL_SHUFFLE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_SHUFFLE_INL_H
#undef SPOOL_SHUFFLE_INL_H
#else
#define SPOOL_SHUFFLE_INL_H
#endif

#include <hwy/highway.h>
#include <spool/backends/cpu/simd/prefetch.h>

#include <algorithm>
#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// A matrix of raw bits, with its strides in elements.
template <class T>
struct Grid {
  T* data;
  int64_t down;
  int64_t across;

  T* at(int64_t row, int64_t column) const { return data + row * down + column * across; }
  Grid transposed() const { return {data, across, down}; }
};

#if HWY_TARGET == HWY_SCALAR

template <class T>
bool shuffle_grid(Grid<T> /*to*/, Grid<const T> /*from*/, int64_t /*rows*/, int64_t /*columns*/) {
  return false;
}

#else

/// Shuffles are cheap only within a block of 16 bytes, which has this many elements.
template <class T>
inline constexpr int64_t block_lanes = 16 / sizeof(T);
template <class D>
inline constexpr auto lanes_of = static_cast<int64_t>(hn::MaxLanes(D()));

/// A vector whose blocks come from places that are `stride` apart.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_blocks(D d, const T* from, int64_t stride) {
  if constexpr (lanes_of<D> == block_lanes<T>) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    const T* upper = from + lanes_of<D> / block_lanes<T> / 2 * stride;
    return hn::Combine(d, load_blocks(half, upper, stride), load_blocks(half, from, stride));
  }
}

/// Writes one vector to each of `block_lanes` rows. The loads put each block in its final place, so
/// what is left is to transpose the squares within the blocks.
template <class D, class T>
HWY_INLINE void transpose_vectors(D d, T* to, int64_t to_stride, const T* from,
                                  int64_t from_stride) {
  constexpr int64_t side = block_lanes<T>;
  hn::Vec<D> lines[side];
#pragma GCC unroll 16
  for (int64_t i = 0; i < side; ++i) {
    lines[i] = load_blocks(d, from + i * from_stride, side * from_stride);
  }
#pragma GCC unroll 4
  for (int64_t span = 1; span < side; span *= 2) {
    hn::Vec<D> mixed[side];
#pragma GCC unroll 8
    for (int64_t i = 0; i < side / 2; ++i) {
      mixed[2 * i] = hn::InterleaveLower(d, lines[i], lines[i + side / 2]);
      mixed[2 * i + 1] = hn::InterleaveUpper(d, lines[i], lines[i + side / 2]);
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < side; ++i) lines[i] = mixed[i];
  }
#pragma GCC unroll 16
  for (int64_t i = 0; i < side; ++i) {
    prefetch(to, (i + 2 * side) * to_stride * int64_t{sizeof(T)});
    hn::StoreU(lines[i], d, to + i * to_stride);
  }
}

/// For a source with packed columns, and at least `block_lanes` rows and columns.
template <class D, class T>
HWY_NOINLINE void transpose(D d, Grid<T> to, Grid<const T> from, int64_t rows, int64_t columns) {
  constexpr int64_t side = block_lanes<T>;
  constexpr int64_t lanes = lanes_of<D>;
  if constexpr (lanes > side) {
    if (columns < lanes) return transpose(hn::Half<D>(), to, from, rows, columns);
  }
  for (int64_t next_row = 0; next_row < rows; next_row += side) {
    const int64_t row = std::min(next_row, rows - side);
    // A cache line of the source lasts four passes, so each prefetches for a quarter of the
    // columns.
    const int64_t quarter = next_row / side % 4 * lanes / 4;
    for (int64_t next_column = 0; next_column < columns; next_column += lanes) {
      const int64_t column = std::min(next_column, columns - lanes);
      const T* source = from.data + row + column * from.across;
      for (int64_t i = 0; i < (lanes + 3) / 4; ++i) {
        prefetch(source, (quarter + i) * from.across * int64_t{sizeof(T)} + 2 * cache_line);
      }
      transpose_vectors(d, to.data + row * to.down + column, to.down, source, from.across);
    }
  }
}

/// For a source whose rows run backward, and have at least `block_lanes` elements.
template <class D, class T>
HWY_NOINLINE void reverse(D d, Grid<T> to, Grid<const T> from, int64_t rows, int64_t columns) {
  constexpr int64_t lanes = lanes_of<D>;
  if constexpr (lanes > block_lanes<T>) {
    if (columns < lanes) return reverse(hn::Half<D>(), to, from, rows, columns);
  }
  const hn::Repartition<uint8_t, D> bytes;
  HWY_ALIGN uint8_t order[16];
  for (size_t i = 0; i < 16; ++i) order[i] = static_cast<uint8_t>(i ^ (16 - sizeof(T)));
  const auto within_blocks = hn::LoadDup128(bytes, order);
  for (int64_t row = 0; row < rows; ++row) {
    T* target = to.at(row, 0);
    const T* source = from.at(row, lanes - 1);
    const auto move = [&](int64_t i) HWY_ATTR {
      const auto blocks = hn::ReverseBlocks(bytes, hn::BitCast(bytes, hn::LoadU(d, source - i)));
      hn::StoreU(hn::BitCast(d, hn::TableLookupBytes(blocks, within_blocks)), d, target + i);
    };
    move(0);
    const auto misaligned =
        static_cast<int64_t>(reinterpret_cast<uintptr_t>(target) / sizeof(T) % lanes);
#pragma GCC unroll 2
    for (int64_t i = lanes - misaligned; i < columns - lanes; i += lanes) {
      // The hardware prefetcher loses track of reads that go down a row and then up to the next.
      prefetch(source, (from.down + i - columns) * int64_t{sizeof(T)});
      move(i);
    }
    move(columns - lanes);
  }
}

/// From `Count` packed columns of at least a vector to rows that lie end to end.
template <int Count, class D, class T>
HWY_NOINLINE void interleave(D d, T* to, Grid<const T> from, int64_t rows) {
  for (int64_t next = 0; next < rows; next += lanes_of<D>) {
    const int64_t row = std::min(next, rows - lanes_of<D>);
    const T* source = from.data + row;
    const auto first = hn::LoadU(d, source);
    const auto second = hn::LoadU(d, source + from.across);
    if constexpr (Count == 2) {
      hn::StoreInterleaved2(first, second, d, to + Count * row);
    } else if constexpr (Count == 3) {
      hn::StoreInterleaved3(first, second, hn::LoadU(d, source + 2 * from.across), d,
                            to + Count * row);
    } else {
      hn::StoreInterleaved4(first, second, hn::LoadU(d, source + 2 * from.across),
                            hn::LoadU(d, source + 3 * from.across), d, to + Count * row);
    }
  }
}

/// For a source whose columns are `Step` apart, with rows longer than a vector. The loads cover the
/// gap after each element, so the last, whose gap may be outside the tensor, is moved alone.
template <int Step, class D, class T>
HWY_NOINLINE void deinterleave(D d, Grid<T> to, Grid<const T> from, int64_t rows, int64_t columns) {
  const int64_t last = columns - 1;
  for (int64_t row = 0; row < rows; ++row) {
    T* target = to.at(row, 0);
    const T* source = from.at(row, 0);
    for (int64_t next = 0; next < last; next += lanes_of<D>) {
      const int64_t i = std::min(next, last - lanes_of<D>);
      hn::Vec<D> parts[Step];
      if constexpr (Step == 2) {
        hn::LoadInterleaved2(d, source + Step * i, parts[0], parts[1]);
      } else if constexpr (Step == 3) {
        hn::LoadInterleaved3(d, source + Step * i, parts[0], parts[1], parts[2]);
      } else {
        hn::LoadInterleaved4(d, source + Step * i, parts[0], parts[1], parts[2], parts[3]);
      }
      hn::StoreU(parts[0], d, target + i);
    }
    hwy::CopyBytes<sizeof(T)>(source + Step * last, target + last);
  }
}

/// Copies to a grid with packed rows, if one of the loops above suits the source.
template <class T>
HWY_INLINE bool shuffle_grid(Grid<T> to, Grid<const T> from, int64_t rows, int64_t columns) {
  const hn::ScalableTag<T> d;
  constexpr int64_t lanes = lanes_of<decltype(d)>;
  constexpr int64_t side = block_lanes<T>;
  if (from.down == -1) {
    to = {to.at(rows - 1, 0), -to.down, 1};
    from = {from.at(rows - 1, 0), 1, from.across};
  }
  if (from.down == 1 && to.down == columns && columns >= 2 && columns <= 4 && rows >= lanes) {
    if (columns == 2) interleave<2>(d, to.data, from, rows);
    if (columns == 3) interleave<3>(d, to.data, from, rows);
    if (columns == 4) interleave<4>(d, to.data, from, rows);
  } else if (from.across == -1 && columns >= side) {
    reverse(d, to, from, rows, columns);
  } else if (from.across >= 2 && from.across <= 4 && columns > lanes) {
    if (from.across == 2) deinterleave<2>(d, to, from, rows, columns);
    if (from.across == 3) deinterleave<3>(d, to, from, rows, columns);
    if (from.across == 4) deinterleave<4>(d, to, from, rows, columns);
  } else if (from.down == 1 && from.across != 0 && rows >= side && columns >= side) {
    transpose(d, to, from, rows, columns);
  } else {
    return false;
  }
  return true;
}

#endif

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

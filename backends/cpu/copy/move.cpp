#include <spool/backends/cpu/copy/move.h>
#include <spool/backends/cpu/simd/prefetch.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>
#include <cstring>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/copy/move.cpp"
// foreach_target.h goes first.
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <spool/backends/cpu/copy/shuffle-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t widest = std::clamp<int64_t>(HWY_MAX_BYTES, 16, 64);
/// From this many bytes on, the C library's loops repay their call.
constexpr int64_t long_row = 8192;

/// The compiler's own vectors, which unlike Highway's are still wide on the portable target.
template <class T, int64_t Bytes>
struct Chunk {
  using Type [[gnu::vector_size(Bytes), gnu::aligned(1), gnu::may_alias]] = T;
};

HWY_INLINE int64_t misalignment(const void* address) {
  return static_cast<int64_t>(reinterpret_cast<uintptr_t>(address) % widest);
}

/// Copies in the widest chunks that fit. The last one overlaps its neighbour, so there is no tail.
/// Unless `next` is 0, the source that many bytes away is prefetched in step.
template <int64_t Width = widest>
HWY_INLINE void copy_bytes(std::byte* to, const std::byte* from, int64_t bytes, int64_t next = 0) {
  using Bits = typename Chunk<uint8_t, Width>::Type;
  if (bytes < Width) {
    if constexpr (Width > 1) copy_bytes<Width / 2>(to, from, bytes);
  } else if (Width == widest && bytes >= long_row) {
    std::memmove(to, from, bytes);
  } else {
    const int64_t last = bytes - Width;
    *reinterpret_cast<Bits*>(to) = *reinterpret_cast<const Bits*>(from);
    if (Width == widest && last > Width) {
      for (int64_t i = Width - misalignment(to); i < last; i += Width) {
        if (next != 0) prefetch(from + i, next);
        *reinterpret_cast<Bits*>(to + i) = *reinterpret_cast<const Bits*>(from + i);
      }
    }
    *reinterpret_cast<Bits*>(to + last) = *reinterpret_cast<const Bits*>(from + last);
  }
}

template <class T, int64_t Width = widest>
HWY_INLINE void fill_row(T* to, T value, int64_t count) {
  using Bits = typename Chunk<T, Width>::Type;
  constexpr int64_t lanes = Width / sizeof(T);
  if (count < lanes) {
    if constexpr (lanes > 1) fill_row<T, Width / 2>(to, value, count);
  } else if (Width == widest && count * int64_t{sizeof(T)} >= long_row &&
             (value == 0 || sizeof(T) == 1)) {
    std::memset(to, static_cast<uint8_t>(value), count * sizeof(T));
  } else {
    const Bits values = Bits{} + value;
    *reinterpret_cast<Bits*>(to) = values;
    if constexpr (Width == widest) {
#pragma GCC unroll 2
      for (int64_t i = lanes - misalignment(to) / int64_t{sizeof(T)}; i < count - lanes;
           i += lanes) {
        *reinterpret_cast<Bits*>(to + i) = values;
      }
    }
    *reinterpret_cast<Bits*>(to + count - lanes) = values;
  }
}

template <class T>
HWY_NOINLINE void move_one_by_one(Grid<T> to, Grid<const T> from, int64_t rows, int64_t columns) {
  using Element [[gnu::may_alias]] = T;
  for (int64_t row = 0; row < rows; ++row) {
    Element* target = to.at(row, 0);
    const Element* source = from.at(row, 0);
#pragma GCC unroll 4
    for (int64_t i = 0; i < columns; ++i, target += to.across, source += from.across) {
      *target = *source;
    }
  }
}

template <class T>
HWY_NOINLINE HWY_FLATTEN void move_grid(Grid<T> to, Grid<const T> from, int64_t rows,
                                        int64_t columns) {
  if (rows > 1 && (columns == 1 || (to.across != 1 && to.down == 1))) {
    to = to.transposed();
    from = from.transposed();
    std::swap(rows, columns);
  }
  if (to.across == -1) {
    to = {to.at(0, columns - 1), to.down, 1};
    from = {from.at(0, columns - 1), from.down, -from.across};
  }
  if (to.across == 1 && to.down == columns && from.down == 0 && columns < 32 && rows >= 256) {
    // One short row repeated: copy a band of rows at a time, from the first band.
    constexpr int64_t band = 64;
    move_one_by_one(to, from, band, columns);
    for (int64_t row = band; row < rows; row += band) {
      copy_bytes(reinterpret_cast<std::byte*>(to.at(row, 0)),
                 reinterpret_cast<const std::byte*>(to.at(0, 0)),
                 std::min(band, rows - row) * columns * sizeof(T));
    }
    return;
  }
  if (to.across == 1 && from.across == 1) {
    const auto copy_row = [&](int64_t row, int64_t next) HWY_ATTR {
      copy_bytes(reinterpret_cast<std::byte*>(to.at(row, 0)),
                 reinterpret_cast<const std::byte*>(from.at(row, 0)), columns * sizeof(T), next);
    };
    if (from.down < 0) {
      // The hardware prefetcher would run on into the row that was copied before.
      for (int64_t row = 0; row < rows; ++row) copy_row(row, from.down * int64_t{sizeof(T)});
    } else {
      for (int64_t row = 0; row < rows; ++row) copy_row(row, 0);
    }
    return;
  }
  if (to.across == 1 && shuffle_grid(to, from, rows, columns)) return;
  if (to.across == 1 && from.across == 0) {
    for (int64_t row = 0; row < rows; ++row) {
      T value;
      std::memcpy(&value, from.at(row, 0), sizeof value);
      fill_row(to.at(row, 0), value, columns);
    }
    return;
  }
  if (columns >= 8 || rows <= columns) return move_one_by_one(to, from, rows, columns);
  // Short rows go a column at a time, in bands that stay in the cache.
  constexpr int64_t band = 128;
  for (int64_t row = 0; row < rows; row += band) {
    move_one_by_one<T>({to.at(row, 0), to.across, to.down},
                       {from.at(row, 0), from.across, from.down}, columns,
                       std::min(band, rows - row));
  }
}

/// For complex128, of which one element fills a vector of the narrowest instruction sets.
HWY_NOINLINE void move_wide_block(const Block& to, const Block& from, int64_t rows,
                                  int64_t columns) {
  constexpr int64_t size = sizeof(Bits128);
  for (int64_t row = 0; row < rows; ++row) {
    std::byte* target = to.data + row * to.row_stride * size;
    const std::byte* source = from.data + row * from.row_stride * size;
    if (to.column_stride == 1 && from.column_stride == 1) {
      copy_bytes(target, source, columns * size);
      continue;
    }
    const int64_t target_step = to.column_stride * size;
    const int64_t source_step = from.column_stride * size;
#pragma GCC unroll 4
    for (int64_t i = 0; i < columns; ++i) {
      std::memmove(target + i * target_step, source + i * source_step, size);
    }
  }
}

void move_any_block(const Block& target, const Block& source, int64_t rows, int64_t columns) {
  if (target.dtype == complex128) return move_wide_block(target, source, rows, columns);
  dispatch_size(target.dtype, [&]<class T>() {
    move_grid<T>({reinterpret_cast<T*>(target.data), target.row_stride, target.column_stride},
                 {reinterpret_cast<const T*>(source.data), source.row_stride, source.column_stride},
                 rows, columns);
  });
}

void stream_any_bytes(std::byte* to, const std::byte* from, int64_t count) {
  int64_t i = 0;
  // Prefetching is 1.3 times as fast as memcpy on Zen 3, and no faster on Zen 5.
  for (; widest < cache_line && i + cache_line <= count; i += cache_line) {
    prefetch_ahead(from + i);
    prefetch_ahead(to + i);
    copy_bytes(to + i, from + i, cache_line);
  }
  std::memmove(to + i, from + i, count - i);
}

/// Calls `work(to, from, bytes)` on each pair, in parts. The hardware cannot guess where the next
/// row is, so that is prefetched in step.
template <class Work>
HWY_INLINE void for_each_pair(const RowPair* pairs, int64_t count, int64_t bytes, Work work) {
  constexpr int64_t part = 256;
  constexpr int64_t lead = 2048;
  if (bytes <= part) {
    for (int64_t i = 0; i < count; ++i) {
      const RowPair& later = pairs[std::min(i + lead / part, count - 1)];
      prefetch(later.from, 0);
      prefetch(later.to, 0);
      work(pairs[i].to, pairs[i].from, bytes);
    }
    return;
  }
  const int64_t distance = std::min(bytes, lead);
  for (int64_t i = 0; i < count; ++i) {
    const RowPair pair = pairs[i];
    const RowPair next = pairs[std::min(i + 1, count - 1)];
    for (int64_t done = 0; done < bytes; done += part) {
      const bool is_near_end = done + distance >= bytes;
      const int64_t ahead = done + distance - (is_near_end ? bytes : 0);
#pragma GCC unroll 4
      for (int64_t line = 0; line < part; line += cache_line) {
        prefetch(is_near_end ? next.from : pair.from, ahead + line);
        prefetch(is_near_end ? next.to : pair.to, ahead + line);
      }
      work(pair.to + done, pair.from + done, std::min(part, bytes - done));
    }
  }
}

HWY_FLATTEN void copy_any_rows(const RowPair* pairs, int64_t count, int64_t bytes) {
  for_each_pair(pairs, count, bytes,
                [](std::byte* to, const std::byte* from, int64_t part)
                    HWY_ATTR { copy_bytes(to, from, part); });
}

template <class T, bool IsBool, int64_t Width = widest>
HWY_INLINE void add_row(std::byte* to, const std::byte* from, int64_t bytes) {
  using Values = typename Chunk<T, Width>::Type;
  for (; bytes >= Width; bytes -= Width, to += Width, from += Width) {
    if constexpr (IsBool) {
      *reinterpret_cast<Values*>(to) |= *reinterpret_cast<const Values*>(from);
    } else {
      *reinterpret_cast<Values*>(to) += *reinterpret_cast<const Values*>(from);
    }
  }
  if constexpr (Width > int64_t{sizeof(T)}) {
    if (bytes > 0) add_row<T, IsBool, Width / 2>(to, from, bytes);
  }
}

template <class T, bool IsBool = false>
HWY_NOINLINE HWY_FLATTEN void add_rows_of(const RowPair* pairs, int64_t count, int64_t bytes) {
  for_each_pair(pairs, count, bytes,
                [](std::byte* to, const std::byte* from, int64_t part)
                    HWY_ATTR { add_row<T, IsBool>(to, from, part); });
}

void add_any_rows(DType dtype, const RowPair* pairs, int64_t count, int64_t bytes) {
  dispatch<ArithmeticTypes>("scatter", dtype, [&]<class T>() {
    if constexpr (std::is_same_v<T, bool>) {
      add_rows_of<uint8_t, true>(pairs, count, bytes);
    } else if constexpr (std::is_integral_v<T>) {
      add_rows_of<std::make_unsigned_t<T>>(pairs, count, bytes);
    } else {
      add_rows_of<T>(pairs, count, bytes);
    }
  });
}

}  // namespace
}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(move_any_block);
HWY_EXPORT(stream_any_bytes);
HWY_EXPORT(copy_any_rows);
HWY_EXPORT(add_any_rows);

void move_block(const Block& target, const Block& source, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(move_any_block)(target, source, rows, columns);
}

void stream_bytes(std::byte* to, const std::byte* from, int64_t count) {
  HWY_DYNAMIC_DISPATCH(stream_any_bytes)(to, from, count);
}

void copy_rows(DType dtype, const RowPair* pairs, int64_t count, int64_t length) {
  HWY_DYNAMIC_DISPATCH(copy_any_rows)(pairs, count, length * element_size(dtype));
}

void add_rows(DType dtype, const RowPair* pairs, int64_t count, int64_t length) {
  HWY_DYNAMIC_DISPATCH(add_any_rows)(dtype, pairs, count, length * element_size(dtype));
}

}  // namespace spool::detail::cpu
#endif

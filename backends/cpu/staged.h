#pragma once

#include <spool/backends/cpu/elementwise/convert.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/simd/prefetch.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/rounding.h>
#include <spool/tensor/view.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

namespace spool::detail::cpu {

/// Rows of neighbouring elements, which start `stride` elements apart.
struct StagedShape {
  int64_t columns;
  int64_t rows = 1;
  int64_t stride = columns;
};

/// How many of `count` rows of `length` elements to stage at once: all, unless `view` holds halves.
/// Then a tile stays in the L1 cache, and short rows come in whole vectors' worth.
inline int64_t rows_per_tile(const View& view, int64_t length, int64_t count) {
  constexpr int64_t tile_size = 4096;
  if (!is_half(view.dtype)) return count;
  return std::clamp<int64_t>(tile_size / length / 16 * 16, 1, count);
}

/// Lets a loop that is written for T read or write a view of another dtype, a tile at a time. A
/// view that suits the loop is used in place, and nothing is allocated. Offsets count the
/// view's elements.
template <class T>
class Staged {
 public:
  /// For tiles no larger than `tile`, whose rows are padded with zeros to a `multiple` of elements.
  /// With `packs`, rows that lie apart are staged even if their dtype is T.
  Staged(const View& view, StagedShape tile, int64_t multiple = 1, bool packs = false)
      : data_(view.data),
        size_(element_size(view.dtype)),
        view_stride_(tile.stride),
        width_(round_up(tile.columns, multiple)) {
    if (view.dtype == dtype_of<T> && width_ == tile.columns && (!packs || tile.stride == width_))
      return;
    tile_ = memory_.emplace(tile.rows * width_).data();
    widen_ = converter(dtype_of<T>, view.dtype);
    narrow_ = converter(view.dtype, dtype_of<T>);
    if (width_ != tile.columns) std::fill_n(tile_, tile.rows * width_, T{0});
  }

  /// The length of a padded row.
  int64_t width() const { return width_; }
  /// From row to row of what `load` and `target` give.
  int64_t stride() const { return tile_ != nullptr ? width_ : view_stride_; }

  /// Valid until the next `load`.
  [[gnu::always_inline]] const T* load(int64_t offset, int64_t columns, int64_t rows = 1) const {
    join_rows(columns, rows);
    for (int64_t row = 0; tile_ != nullptr && row < rows; ++row) {
      prefetch_later_row(offset, row, rows, columns);
      widen_(tile_ + row * width_, address(offset, row), columns);
    }
    return target(offset);
  }

  /// Where to write the tile that `store` is then called for.
  T* target(int64_t offset) const {
    return tile_ != nullptr ? tile_ : reinterpret_cast<T*>(data_) + offset;
  }

  [[gnu::always_inline]] void store(int64_t offset, int64_t columns, int64_t rows = 1) const {
    join_rows(columns, rows);
    for (int64_t row = 0; tile_ != nullptr && row < rows; ++row) {
      prefetch_later_row(offset, row, rows, columns);
      narrow_(address(offset, row), tile_ + row * width_, columns);
    }
  }

 private:
  /// Rows with no gap between them are converted as one.
  [[gnu::always_inline]] void join_rows(int64_t& columns, int64_t& rows) const {
    if (columns == width_ && columns == view_stride_) columns *= std::exchange(rows, 1);
  }

  /// The hardware does not prefetch short rows that lie far apart.
  [[gnu::always_inline]] void prefetch_later_row(int64_t offset, int64_t row, int64_t rows,
                                                 int64_t columns) const {
    constexpr int64_t ahead = 12;
    if (row + ahead >= rows) return;
    const int64_t bytes = std::min(columns * size_, 8 * cache_line);
    for (int64_t at = 0; at < bytes + cache_line; at += cache_line) {
      prefetch(address(offset, row + ahead), std::min(at, bytes - 1));
    }
  }

  std::byte* address(int64_t offset, int64_t row) const {
    return data_ + (offset + row * view_stride_) * size_;
  }

  std::byte* data_;
  int64_t size_;
  int64_t view_stride_;
  int64_t width_;
  std::optional<Scratch<T>> memory_;
  /// Null if the view is used in place.
  T* tile_ = nullptr;
  Converter widen_ = nullptr;
  Converter narrow_ = nullptr;
};

}  // namespace spool::detail::cpu

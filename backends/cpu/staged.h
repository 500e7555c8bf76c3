#pragma once

#include <spool/backends/cpu/convert.h>
#include <spool/backends/cpu/rounding.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/tensor/view.h>

#include <algorithm>
#include <cstdint>
#include <optional>

namespace spool::detail::cpu {

/// Rows of neighbouring elements, which start `stride` elements apart.
struct TileShape {
  int64_t columns;
  int64_t rows = 1;
  int64_t stride = columns;
};

/// Lets a loop that is written for T read or write a view of another dtype, a tile at a time. A
/// view that suits the loop is used where it lies, and nothing is allocated. Offsets count the
/// view's elements.
template <class T>
class Staged {
 public:
  /// For tiles no larger than `tile`, whose rows are padded with zeros to a `multiple` of elements.
  Staged(const View& view, TileShape tile, int64_t multiple = 1)
      : view_(view), view_stride_(tile.stride), width_(round_up(tile.columns, multiple)) {
    if (view.dtype == dtype_of<T> && width_ == tile.columns) return;
    buffer_.emplace(tile.rows * width_);
    if (width_ != tile.columns) std::fill_n(buffer_->data(), tile.rows * width_, T{0});
  }

  /// The length of a padded row.
  int64_t width() const { return width_; }
  /// From row to row of what `load` and `target` give.
  int64_t stride() const { return buffer_ ? width_ : view_stride_; }

  /// Good until the next `load`.
  const T* load(int64_t offset, int64_t columns, int64_t rows = 1) const {
    if (!buffer_) return view_.as<T>() + offset;
    const Converter widen = converter(dtype_of<T>, view_.dtype);
    for (int64_t row = 0; row < rows; ++row) {
      widen(buffer_->data() + row * width_, address(offset, row), columns);
    }
    return buffer_->data();
  }

  /// Where to write the tile that `store` is then called for.
  T* target(int64_t offset) const { return buffer_ ? buffer_->data() : view_.as<T>() + offset; }

  void store(int64_t offset, int64_t columns, int64_t rows = 1) const {
    if (!buffer_) return;
    const Converter narrow = converter(view_.dtype, dtype_of<T>);
    for (int64_t row = 0; row < rows; ++row) {
      narrow(address(offset, row), buffer_->data() + row * width_, columns);
    }
  }

 private:
  std::byte* address(int64_t offset, int64_t row) const {
    return view_.data + (offset + row * view_stride_) * element_size(view_.dtype);
  }

  const View& view_;
  int64_t view_stride_;
  int64_t width_;
  std::optional<Scratch<T>> buffer_;
};

}  // namespace spool::detail::cpu

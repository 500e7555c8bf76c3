#pragma once

// Arithmetic on shapes and strides. Functions that take `op` throw an Error that names it.

#include <spool/tensor/view.h>

#include <cstdint>

namespace spool::detail {

/// A view's shape, strides and offset, all in elements.
struct Window {
  Shape shape;
  Shape strides;
  int64_t offset = 0;
};

[[noreturn]] void refuse_axis(const char* op, int64_t dim, int64_t ndim);

/// `dim` as an axis from 0 to `ndim` - 1.
inline int64_t wrap_axis(const char* op, int64_t dim, int64_t ndim) {
  if (dim < -ndim || dim >= ndim) [[unlikely]]
    refuse_axis(op, dim, ndim);
  return dim < 0 ? dim + ndim : dim;
}

/// A bit for each of `dims`, which may not repeat.
uint64_t axis_mask(const char* op, const Dims& dims, int64_t ndim);
/// 0, 1, ... `ndim` - 1.
Dims all_axes(int64_t ndim);

/// The product of the sizes, refusing negative ones and overflow.
int64_t checked_numel(const char* op, const Shape& shape);
Shape broadcast_shapes(const char* op, const Shape& a, const Shape& b);
bool broadcasts_to(const Shape& from, const Shape& to);

Shape contiguous_strides(const Shape& shape);
/// Positive strides without gaps that order the axes as `strides` does. Broadcast axes and those
/// of size 1 keep their row-major place.
Shape dense_strides_like(const Shape& shape, const Shape& strides);
bool is_contiguous(const Shape& shape, const Shape& strides);
/// Contiguous in some order of the axes.
bool is_dense(const View& view);
/// Whether `a` and `b` agree on each axis of `shape` that is longer than 1.
bool same_strides(const Shape& shape, const Shape& a, const Shape& b);
/// The same shape and `same_strides`.
bool same_layout(const View& a, const View& b);
/// Whether two indices may reach one element, as after `expand` or `unfold`.
bool overlaps_itself(const Shape& shape, const Shape& strides);

/// The lowest and highest offsets that a layout with any elements reaches.
struct OffsetRange {
  int64_t lowest = 0;
  int64_t highest = 0;
};
OffsetRange offset_range_of(const Shape& shape, const Shape& strides);

}  // namespace spool::detail

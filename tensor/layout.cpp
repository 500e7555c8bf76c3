#include <spool/tensor/fail.h>
#include <spool/tensor/layout.h>

#include <algorithm>
#include <cstdlib>

namespace spool::detail {
namespace {

bool is_strided_axis(const Shape& shape, const Shape& strides, int64_t axis) {
  return shape[axis] > 1 && strides[axis] != 0;
}

/// The axes of size above 1 and nonzero stride, from the smallest stride to the largest.
Dims axes_by_stride(const Shape& shape, const Shape& strides) {
  Dims axes;
  for (int64_t axis = shape.size() - 1; axis >= 0; --axis) {
    if (!is_strided_axis(shape, strides, axis)) continue;
    int64_t place = axes.size();
    while (place > 0 && std::abs(strides[axes[place - 1]]) > std::abs(strides[axis])) --place;
    axes.insert(place, axis);
  }
  return axes;
}

}  // namespace

void refuse_axis(const char* op, int64_t dim, int64_t ndim) {
  if (ndim == 0) fail("{}: a 0-d tensor has no axis {}; give it one with unsqueeze(0)", op, dim);
  fail("{}: axis {} is out of range; use one from {} to {}", op, dim, -ndim, ndim - 1);
}

uint64_t axis_mask(const char* op, const Dims& dims, int64_t ndim) {
  uint64_t mask = 0;
  for (const int64_t dim : dims) {
    const int64_t axis = wrap_axis(op, dim, ndim);
    if ((mask >> axis & 1) != 0) fail("{}: {} names axis {} twice; name each once", op, dims, axis);
    mask |= uint64_t{1} << axis;
  }
  return mask;
}

Dims all_axes(int64_t ndim) {
  Dims axes;
  for (int64_t axis = 0; axis < ndim; ++axis) axes.push_back(axis);
  return axes;
}

int64_t checked_numel(const char* op, const Shape& shape) {
  // Keeps the size in bytes within int64. Sizes of 0 are skipped, so that strides cannot overflow
  // either.
  constexpr int64_t limit = int64_t{1} << 59;
  int64_t count = 1;
  bool is_empty = false;
  for (const int64_t size : shape) {
    if (size < 0) fail("{}: shape {} has a negative size; sizes are 0 or more", op, shape);
    is_empty |= size == 0;
    if (size != 0 && (__builtin_mul_overflow(count, size, &count) || count > limit)) {
      fail("{}: shape {} has more than 2^59 elements; check the sizes", op, shape);
    }
  }
  return is_empty ? 0 : count;
}

Shape broadcast_shapes(const char* op, const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  for (int64_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const int64_t in_a = a[a.size() - back];
    const int64_t in_b = b[b.size() - back];
    if (in_a != in_b && in_a != 1 && in_b != 1) {
      fail("{}: shapes {} and {} do not broadcast: axis {} is {} and {}, and neither is 1", op, a,
           b, -back, in_a, in_b);
    }
    result[result.size() - back] = in_a == 1 ? in_b : in_a;
  }
  return result;
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  if (from.size() > to.size()) return false;
  for (int64_t back = 1; back <= from.size(); ++back) {
    const int64_t size = from[from.size() - back];
    if (size != 1 && size != to[to.size() - back]) return false;
  }
  return true;
}

Shape contiguous_strides(const Shape& shape) {
  Shape strides = shape;
  int64_t stride = 1;
  for (int64_t axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

Shape dense_strides_like(const Shape& shape, const Shape& strides) {
  const Dims by_stride = axes_by_stride(shape, strides);
  Shape dense = shape;
  int64_t stride = 1;
  int64_t next = 0;
  for (int64_t place = shape.size() - 1; place >= 0; --place) {
    const int64_t axis = is_strided_axis(shape, strides, place) ? by_stride[next++] : place;
    dense[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return dense;
}

bool is_contiguous(const Shape& shape, const Shape& strides) {
  int64_t count = 1;
  bool packed = true;
  for (int64_t axis = shape.size() - 1; axis >= 0; --axis) {
    packed &= shape[axis] == 1 || strides[axis] == count;
    count *= shape[axis];
  }
  return packed || count == 0;
}

bool is_dense(const View& view) {
  if (view.contiguous) return true;
  int64_t count = 1;
  for (const int64_t axis : axes_by_stride(view.shape, view.strides)) {
    if (view.strides[axis] != count) return false;
    count *= view.shape[axis];
  }
  return count == view.numel;
}

bool same_strides(const Shape& shape, const Shape& a, const Shape& b) {
  for (int64_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && a[axis] != b[axis]) return false;
  }
  return true;
}

bool same_layout(const View& a, const View& b) {
  return a.shape == b.shape && same_strides(a.shape, a.strides, b.strides);
}

bool overlaps_itself(const Shape& shape, const Shape& strides) {
  if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return false;
  for (int64_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && strides[axis] == 0) return true;
  }
  int64_t reach = 0;
  for (const int64_t axis : axes_by_stride(shape, strides)) {
    if (std::abs(strides[axis]) <= reach) return true;
    reach += std::abs(strides[axis]) * (shape[axis] - 1);
  }
  return false;
}

OffsetRange offset_range_of(const Shape& shape, const Shape& strides) {
  OffsetRange reach;
  for (int64_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t span = strides[axis] * (shape[axis] - 1);
    (span < 0 ? reach.lowest : reach.highest) += span;
  }
  return reach;
}

}  // namespace spool::detail

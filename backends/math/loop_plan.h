#pragma once

#include <spool/tensor/view.h>

#include <cstdint>
#include <cstdlib>
#include <utility>

namespace spool::detail {

/// The fewest nested loops that walk up to N views of one shape together. Axis 0 is the innermost.
/// There is always at least one axis.
template <int N>
struct LoopPlan {
  enum class Order {
    /// Sorts the axes by the strides of the first operand, with ties broken by the next.
    by_memory,
    row_major
  };

  int ndim = 0;
  int64_t sizes[max_ndim];
  /// `strides[axis][operand]`, in elements; 0 where an operand is broadcast or null.
  int64_t strides[max_ndim][N];

  /// Each of the N views is null or broadcasts to `shape`.
  LoopPlan(const Shape& shape, const View* const* views, Order order = Order::by_memory) {
    for (int64_t back = 1; back <= shape.size(); ++back) {
      if (shape[shape.size() - back] == 1) continue;
      sizes[ndim] = shape[shape.size() - back];
      for (int k = 0; k < N; ++k) strides[ndim][k] = stride_from_end(views[k], back);
      for (int axis = ndim++; order == Order::by_memory && axis > 0; --axis) {
        if (!belongs_inside(axis, axis - 1)) break;
        swap_axes(axis, axis - 1);
      }
    }
    if (ndim == 0) {
      sizes[ndim++] = 1;
      for (int64_t& stride : strides[0]) stride = 0;
    }
    merge_axes();
  }

  void swap_axes(int a, int b) {
    std::swap(sizes[a], sizes[b]);
    std::swap(strides[a], strides[b]);
  }

  /// The number of positions on the axes from `first_axis` outwards.
  int64_t count_from(int first_axis) const {
    int64_t count = 1;
    for (int axis = first_axis; axis < ndim; ++axis) count *= sizes[axis];
    return count;
  }

  /// Each operand's offset at the `position`th of those.
  void locate(int first_axis, int64_t position, int64_t (&offsets)[N]) const {
    for (int64_t& offset : offsets) offset = 0;
    for (int axis = first_axis; axis < ndim && position != 0; ++axis) {
      const bool fits = position < sizes[axis];
      const int64_t index = fits ? position : position % sizes[axis];
      position = fits ? 0 : position / sizes[axis];
      for (int k = 0; k < N; ++k) offsets[k] += index * strides[axis][k];
    }
  }

 private:
  static int64_t stride_from_end(const View* view, int64_t back) {
    if (view == nullptr || back > view->ndim()) return 0;
    const int64_t axis = view->ndim() - back;
    return view->shape[axis] == 1 ? 0 : view->strides[axis];
  }

  bool belongs_inside(int axis, int other) const {
    for (int k = 0; k < N; ++k) {
      const int64_t mine = std::abs(strides[axis][k]);
      const int64_t theirs = std::abs(strides[other][k]);
      if (mine != 0 && theirs != 0 && mine != theirs) return mine < theirs;
    }
    return false;
  }

  void merge_axes() {
    int last = 0;
    for (int axis = 1; axis < ndim; ++axis) {
      bool continues = true;
      for (int k = 0; k < N; ++k) continues &= strides[axis][k] == strides[last][k] * sizes[last];
      if (continues) {
        sizes[last] *= sizes[axis];
      } else if (++last != axis) {
        swap_axes(last, axis);
      }
    }
    ndim = last + 1;
  }
};

}  // namespace spool::detail

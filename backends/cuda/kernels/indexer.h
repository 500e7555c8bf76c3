#pragma once

// From a thread's index to its elements in several strided views. It is all 64-bit arithmetic:
// kernels wait for memory, so a second, 32-bit set of them would gain little.

#include <spool/backends/cuda/kernels/elements.h>
#include <spool/backends/math/loop_plan.h>

#include <cstdint>
#include <cstdlib>

namespace spool::detail::gpu {

template <int N>
struct Offsets {
  int64_t values[N];

  SPOOL_DEVICE int64_t operator[](int operand) const { return values[operand]; }
};

/// Nested axes, innermost first, with a stride for each of N operands.
template <int N>
class Axes {
 public:
  /// Adds an axis outside the others.
  void push(int64_t size, const int64_t (&strides)[N]) {
    if (size == 1) return;
    count_ *= size;
    bool continues = ndim_ > 0;
    for (int k = 0; k < N && continues; ++k) {
      continues = strides[k] == strides_[ndim_ - 1][k] * sizes_[ndim_ - 1];
    }
    if (continues) {
      sizes_[ndim_ - 1] *= size;
      return;
    }
    sizes_[ndim_] = size;
    std::copy_n(strides, N, strides_[ndim_++]);
  }

  int ndim() const { return ndim_; }
  int64_t count() const { return count_; }
  int64_t size(int axis) const { return sizes_[axis]; }
  const int64_t* strides(int axis) const { return strides_[axis]; }

 private:
  int ndim_ = 0;
  int64_t count_ = 1;
  int64_t sizes_[max_ndim + 1];
  int64_t strides_[max_ndim + 1][N];
};

/// Gives the operands' offsets at each position on some Axes.
template <int N>
class Indexer {
 public:
  Indexer(OpContext& context, const Axes<N>& axes) : inner_count_(std::max(axes.ndim() - 1, 0)) {
    if (axes.ndim() > 0) std::copy_n(axes.strides(inner_count_), N, outermost_);
    std::vector<Axis> far(std::max(inner_count_ - near_capacity, 0));
    for (int i = 0; i < inner_count_; ++i) {
      Axis& axis = i < near_capacity ? near_[i] : far[i - near_capacity];
      axis.size = Divider(axes.size(i));
      std::copy_n(axes.strides(i), N, axis.strides);
    }
    if (!far.empty()) far_ = context.upload(far.data(), static_cast<int64_t>(far.size()));
  }

  SPOOL_DEVICE bool is_linear() const { return inner_count_ == 0; }
  /// The one stride of a linear Indexer.
  SPOOL_DEVICE int64_t stride(int operand) const { return outermost_[operand]; }

  SPOOL_DEVICE Offsets<N> operator()(int64_t position) const {
    Offsets<N> offsets{};
    const auto advance = [&](const int64_t* strides, int64_t steps) {
      SPOOL_UNROLL
      for (int k = 0; k < N; ++k) offsets.values[k] += steps * strides[k];
    };
    SPOOL_ROLLED
    for (int i = 0; i < inner_count_; ++i) {
      const Axis axis = i < near_capacity ? Axis(near_[i]) : Axis(far_[i - near_capacity]);
      const Divider::Result split = axis.size(position);
      advance(axis.strides, split.remainder);
      position = split.quotient;
    }
    advance(outermost_, position);
    return offsets;
  }

 private:
  struct Axis {
    Divider size;
    int64_t strides[N];
  };
  /// Large arguments slow every launch, so the rare axes beyond these lie in device memory.
  static constexpr int near_capacity = 4;

  int inner_count_;
  int64_t outermost_[N] = {};
  Axis near_[near_capacity] = {};
  const Axis* far_ = nullptr;
};

/// Gives each thread `Width` neighbours along the innermost axis of N views.
template <int N, int Width>
class PackGrid {
 public:
  struct Place {
    /// The last is the position along the innermost axis.
    Offsets<N + 1> offsets;
    /// Less than Width at the end of a row, and 0 for a thread that has nothing to do.
    int count;
  };

  PackGrid(OpContext& context, const LoopPlan<N>& plan) : PackGrid(context, plan, arrange(plan)) {}

  int64_t thread_count() const { return thread_count_; }
  /// From one element of a pack to the next.
  SPOOL_DEVICE int64_t step(int operand) const { return steps_[operand]; }

  SPOOL_DEVICE Place operator()(int64_t thread) const {
    const Offsets<N + 1> offsets = indexer_(thread);
    return {offsets, pack_count<Width>(row_length_ - offsets[N])};
  }

 private:
  /// When some operand is transposed, a block takes a tile this many packs wide rather than part of
  /// a row, so that the cache lines which it fetches from that operand are used whole.
  static constexpr int64_t tile_packs = Width < 4 ? 16 : 8;

  PackGrid(OpContext& context, const LoopPlan<N>& plan, const Axes<N + 1>& axes)
      : indexer_(context, axes), thread_count_(axes.count()), row_length_(plan.sizes[0]) {
    std::copy_n(plan.strides[0], N, steps_);
  }

  /// An outer axis along which some operand is packed although it is not along the innermost, or 0.
  static int crossing_axis(const LoopPlan<N>& plan) {
    for (int axis = 1; axis < plan.ndim; ++axis) {
      for (int k = 0; k < N; ++k) {
        if (std::abs(plan.strides[0][k]) > 1 && std::abs(plan.strides[axis][k]) == 1) return axis;
      }
    }
    return 0;
  }

  static Axes<N + 1> arrange(const LoopPlan<N>& plan) {
    Axes<N + 1> axes;
    const auto push = [&](int axis, int64_t size, int64_t scale) {
      int64_t strides[N + 1];
      for (int k = 0; k < N; ++k) strides[k] = plan.strides[axis][k] * scale;
      strides[N] = axis == 0 ? scale : 0;
      axes.push(size, strides);
    };
    const int64_t packs = divide_up(plan.sizes[0], Width);
    const int crossing = packs > tile_packs ? crossing_axis(plan) : 0;
    if (crossing == 0) {
      push(0, packs, Width);
    } else {
      push(0, tile_packs, Width);
      push(crossing, plan.sizes[crossing], 1);
      push(0, divide_up(packs, tile_packs), tile_packs * Width);
    }
    for (int axis = 1; axis < plan.ndim; ++axis) {
      if (axis != crossing) push(axis, plan.sizes[axis], 1);
    }
    return axes;
  }

  Indexer<N + 1> indexer_;
  int64_t thread_count_;
  int64_t row_length_;
  int64_t steps_[N];
};

/// Runs a kernel that has a PackGrid named `grid`.
template <class Kernel>
void launch_grid(OpContext& context, const Kernel& kernel) {
  launch_threads(context, kernel.grid.thread_count(), kernel);
}

/// A contiguous matrix over the elements of `view`.
inline View as_matrix(const View& view, int64_t rows, int64_t columns) {
  return {view.data, {rows, columns}, {columns, 1}, rows * columns, view.device, view.dtype, true};
}

}  // namespace spool::detail::gpu

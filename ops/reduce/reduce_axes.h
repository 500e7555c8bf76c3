#pragma once

// What the reductions have in common.

#include <spool/backends/kernels/reduce.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>

#include <cstdint>

namespace spool::detail {

/// Which axes of a tensor are reduced, and whether the result keeps them.
class ReducedAxes {
 public:
  /// Every axis.
  explicit ReducedAxes(const Tensor& x) : mask_((uint64_t{1} << x.ndim()) - 1) {}
  ReducedAxes(const char* op, const Tensor& x, const Dims& dims, bool keepdim)
      : mask_(axis_mask(op, dims, x.ndim())), keepdim_(keepdim) {}

  bool has(int64_t axis) const { return (mask_ >> axis & 1) != 0; }
  bool keepdim() const { return keepdim_; }
  Dims dims() const;
  /// The same axes, kept.
  ReducedAxes kept() const {
    ReducedAxes axes = *this;
    axes.keepdim_ = true;
    return axes;
  }

  /// How many elements of a tensor of this shape go into each of the result's.
  int64_t count(const Shape& shape) const;
  Shape result_shape(const Shape& shape) const;
  /// Whether the result broadcasts against the input as it is.
  bool result_broadcasts() const { return keepdim_ || (mask_ & (mask_ + 1)) == 0; }
  /// A view of a result, or of its gradient, that broadcasts against the input.
  Tensor restore(const Tensor& result) const;

 private:
  uint64_t mask_;
  bool keepdim_ = false;
};

/// Allocates the result and runs `kernel`, or without any elements gives its identity. It records
/// nothing.
Tensor reduce(const char* op, const kernel::Reduce& kernel, const Tensor& x, ReducedAxes axes);

/// Below this many elements, skipping the repeats of a broadcast saves less than it costs.
inline constexpr int64_t worth_skipping_repeats = 4096;

/// Whether every position along `axis` holds the same elements, since it was broadcast.
inline bool repeats_along(const Tensor& x, int64_t axis) {
  return impl_of(x).strides[axis] == 0 && shape_of(x)[axis] > 1;
}

/// Throws if a reduced axis is empty.
void check_not_empty(const char* op, const Tensor& x, ReducedAxes axes);

/// The gradient of `x`, for a `result` that is one of its elements: equal ones share it.
Tensor share_among_ties(const Tensor& grad, const Tensor& x, const Tensor& result,
                        ReducedAxes axes);

/// The position along `axis`, which is kept, of the element that a stable sort puts at `rank`.
Tensor position_of_rank(const char* op, const Tensor& x, int64_t axis, int64_t rank);

/// What `bincount` gives for integers below `length`, as int64, or as float64 with weights.
Tensor count_into_bins(const char* op, const Tensor& x, const Tensor& weights, int64_t length);

/// The product of the elements before each one along `axis`, differentiably.
Tensor product_of_earlier(const Tensor& x, int64_t axis);

}  // namespace spool::detail

/// Defines the two free functions and the two members of a reduction, from its `name##_over`.
#define SPOOL_DEFINE_REDUCTION(name)                             \
  Tensor name(const Tensor& x) {                                 \
    const CalledOp called(#name);                                \
    return name##_over(x, ReducedAxes(x));                       \
  }                                                              \
  Tensor name(const Tensor& x, const Dims& dims, Flag keepdim) { \
    const CalledOp called(#name);                                \
    return name##_over(x, ReducedAxes(#name, x, dims, keepdim)); \
  }                                                              \
  Tensor Tensor::name() const { return spool::name(*this); }     \
  Tensor Tensor::name(const Dims& dims, Flag keepdim) const {    \
    return spool::name(*this, dims, keepdim);                    \
  }

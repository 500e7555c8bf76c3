#pragma once

#include <spool/backends/family.h>
#include <spool/backends/kernels/random.h>

#include <cstdint>

namespace spool::detail {
namespace kernel {

/// out = dropout(softmax(scale * query @ key^T + mask)) @ value, by matrix products on a block of
/// queries at a time. The CPU has `Attention` in its place.
///
///   forward   outputs: out
///             inputs: query, key, value, mask (optional), draw_rows (optional)
///   backward  outputs: grad_query, grad_key, grad_value, grad_mask (each optional)
///             inputs: the same, then grad_out, and for float16 `unit`
///
/// `key` is [A, B, S, E] and `value` [A, B, S, V]. Their rows are packed and apart, and no stride
/// is negative. `query` is a contiguous [..., E], whose rows are A * B runs of one length, a run
/// for each matrix of keys. `out` and `grad_out` are contiguous [..., V]. All these have one
/// floating dtype, and none is empty. A fully masked row gives zeros.
///
/// `mask` and `grad_mask` have the query's rank, and broadcast to [..., S]. The mask has any
/// strides, and is bool, or has the query's dtype or the one that this computes in. `draw_rows` is
/// such an int64 [..., 1]: with it, a weight is multiplied by element `draw_rows * S + key` of
/// `dropout`.
///
/// The gradients have the dtype that the query computes in, and are contiguous. The mask's may
/// have its rows in any order; it has S columns, and lacks the factor by which dropout scales.
/// float16 lacks the range for the scores' gradient, so that is held in multiples of `unit`, a
/// float32 scalar, and `grad_query` and `grad_key` are left in those too.
struct BlockAttention {
  Pass pass = Pass::forward;
  /// Row `i` of a run sees only the keys up to and including `i / rows_per_position`.
  bool causal = false;
  /// float32 operands may be rounded to TF32.
  bool tf32 = false;
  int64_t rows_per_position = 1;
  double scale = 1;
  Random dropout = {};
};

}  // namespace kernel

template <>
inline constexpr Descriptor<kernel::BlockAttention> descriptor<kernel::BlockAttention> = {
    .name = "BlockAttention", .on_cpu = nullptr, .cpu_dtypes = [](DType) { return false; }};

}  // namespace spool::detail

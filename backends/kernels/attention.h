#pragma once

#include <cstdint>

namespace spool::detail::kernel {

/// out = softmax(scale * query @ key^T + mask) @ value, without storing the whole of the scores.
/// It is launched only for float32 on the CPU. Other devices and dtypes, dropout, a mask that
/// requires grad and second derivatives all use matmul and softmax.
///
///   forward   outputs: out, statistics    inputs: query, key, value, mask (optional)
///   backward  outputs: grad_query, grad_key, grad_value
///             inputs: query, key, value, mask (optional), out, statistics, grad_out
///
/// `query` is [B, H, L, E], `key` [B, H, S, E], `value` [B, H, S, V], `out` [B, H, L, V] and `mask`
/// [B, H, L, S]. None is empty. Their last axis has stride 1, and the others any stride.
/// `statistics` is a contiguous [B, H, L, 2]: each row's peak score and the inverse of its sum,
/// kept apart so that a huge mask cannot swallow the sum. A row whose scores are all -inf gives
/// zeros.
struct Attention {
  /// E and V are multiples of this.
  static constexpr int64_t feature_multiple = 16;

  bool backward = false;
  /// Query `i` sees only the keys up to and including `i`.
  bool causal = false;
  double scale = 1;
};

}  // namespace spool::detail::kernel

#pragma once

#include <cstdint>

namespace spool::detail::kernel {

/// out = softmax(scale * query @ key^T + mask) @ value, without storing the whole of the scores.
/// It is launched only on the CPU, and computes in float32. A GPU, float64, dropout, a mask that
/// requires grad and second derivatives all use matmul and softmax.
///
///   forward   outputs: out, statistics    inputs: query, key, value, mask (optional)
///   backward  outputs: grad_query, grad_key, grad_value
///             inputs: query, key, value, mask (optional), out (optional), statistics, grad_out
///
/// `query` is [B, H, L, E], `key` [B, H, S, E], `value` [B, H, S, V], `out` [B, H, L, V] and `mask`
/// [B, H, L, S]. None is empty. Their last axis has stride 1, and the others any stride.
/// `statistics` is a contiguous [B, H, L, 2]: each row's peak score and the inverse of its sum,
/// kept apart so that a huge mask cannot swallow the sum. A row whose scores are all -inf gives
/// zeros. `statistics` is float32, `mask` is float32 or a half, and so, all alike, are the rest.
/// `out` saves the backward pass some work, but as a half it is too coarse for that.
struct Attention {
  bool backward = false;
  /// Query `i` sees only the keys up to and including `i`.
  bool causal = false;
  double scale = 1;
};

}  // namespace spool::detail::kernel

#pragma once

namespace spool::detail::kernel {

/// out = softmax(scale * query @ key^T + mask) @ value, without storing the whole of the scores.
/// It is launched only for float32 on the CPU. Other devices and dtypes, dropout, a mask that
/// requires grad and second derivatives all use matmul and softmax.
///
///   forward   outputs: out, logsumexp    inputs: query, key, value, mask (optional)
///   backward  outputs: grad_query, grad_key, grad_value
///             inputs: query, key, value, mask (optional), out, logsumexp, grad_out
///
/// `query` is [B, H, L, E], `key` [B, H, S, E], `value` [B, H, S, V], `out` [B, H, L, V] and `mask`
/// [B, H, L, S]. None is empty. Their last axis has stride 1, and the others any stride.
/// `logsumexp` is a contiguous [B, H, L]. A row whose scores are all -inf gives zeros.
struct Attention {
  bool backward = false;
  /// Query `i` sees only the keys up to and including `i`.
  bool causal = false;
  double scale = 1;
};

}  // namespace spool::detail::kernel

#pragma once

#include <spool/tensor/tensor.h>

#include <optional>

namespace spool {

struct AttentionOptions {
  /// Broadcasts to [..., L, S]. A bool mask is true where a query may attend; a floating one is
  /// added to the scores.
  Tensor attn_mask = {};
  double dropout_p = 0;
  /// Query i sees only the keys up to and including i.
  bool is_causal = false;
  /// Unset, it is 1 / sqrt(E).
  std::optional<double> scale = {};
  /// Lets `key` and `value` have fewer heads (axis -3) than `query`. Each then serves a group of
  /// neighbouring query heads.
  bool enable_gqa = false;
};

/// softmax(scale * query @ key^T + mask) @ value, for `query` [..., L, E], `key` [..., S, E] and
/// `value` [..., S, V]. A fully masked row gives zeros.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

}  // namespace spool

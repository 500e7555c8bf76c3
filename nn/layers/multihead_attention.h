#pragma once

#include <spool/nn/layers/layers.h>

#include <optional>

namespace spool::nn {

struct MultiheadAttentionOptions {
  double dropout = 0;
  bool bias = true;
  /// The features of a key and of a value. Unset, they are `embed_dim`.
  std::optional<int64_t> kdim = {};
  std::optional<int64_t> vdim = {};
  bool batch_first = false;
};

/// As in PyTorch, a bool mask here is true where a query may NOT attend, which is the opposite of
/// `scaled_dot_product_attention`. A floating mask is added to the scores.
struct MultiheadAttentionCallOptions {
  /// [N, S].
  Tensor key_padding_mask = {};
  /// False leaves the weights undefined, and lets the fused kernel run.
  bool need_weights = true;
  /// [L, S] or [N * num_heads, L, S].
  Tensor attn_mask = {};
  bool average_attn_weights = true;
  /// Masks later keys, with or without another mask.
  bool is_causal = false;
};

struct MultiheadAttentionResult {
  Tensor output;
  /// [N, L, S], or [N, num_heads, L, S] when they are not averaged.
  Tensor weights;
};

/// Attention from `query` [L, N, embed_dim] over `key` [S, N, kdim] and `value` [S, N, vdim]. With
/// `batch_first` N comes first, and it may be left out.
struct MultiheadAttention {
  MultiheadAttention(int64_t embed_dim, int64_t num_heads,
                     const MultiheadAttentionOptions& options = {});
  MultiheadAttentionResult operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                                      const MultiheadAttentionCallOptions& call = {}) const;
  void visit(Visitor& v);

  /// The three projections stacked, unless `kdim` or `vdim` makes them separate.
  Tensor in_proj_weight;
  Tensor q_proj_weight;
  Tensor k_proj_weight;
  Tensor v_proj_weight;
  Tensor in_proj_bias;
  Linear out_proj;
  int64_t num_heads;
  MultiheadAttentionOptions options;
  bool training = true;
};

}  // namespace spool::nn

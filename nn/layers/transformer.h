#pragma once

// The parts of a transformer. Sequences are [L, N, d_model]; with `batch_first` N comes first, and
// it may be left out. Masks mean what they do for MultiheadAttention.

#include <spool/nn/layers/multihead_attention.h>

#include <optional>
#include <vector>

namespace spool::nn {

struct RotaryLayerOptions {
  double base = 10000;
  bool interleaved = false;
};

/// See `rotary_embedding`. It holds no tensor.
struct RotaryEmbedding : detail::Stateless {
  RotaryEmbedding() = default;
  explicit RotaryEmbedding(const RotaryLayerOptions& layer_options) : options(layer_options) {}
  Tensor operator()(const Tensor& x, int64_t offset = 0) const;
  Tensor operator()(const Tensor& x, const Tensor& positions) const;

  RotaryLayerOptions options;
};

enum class Activation { relu, gelu };

struct TransformerLayerOptions {
  int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  Activation activation = Activation::relu;
  double layer_norm_eps = 1e-5;
  bool batch_first = false;
  /// Normalises the input of each residual branch, and not the sum after it.
  bool norm_first = false;
  bool bias = true;
};

struct TransformerEncoderCallOptions {
  Tensor src_mask = {};
  Tensor src_key_padding_mask = {};
  bool is_causal = false;
};

struct TransformerDecoderCallOptions {
  Tensor tgt_mask = {};
  Tensor memory_mask = {};
  Tensor tgt_key_padding_mask = {};
  Tensor memory_key_padding_mask = {};
  bool tgt_is_causal = false;
  bool memory_is_causal = false;
};

/// Self-attention and then a feed-forward network, each on a residual branch.
struct TransformerEncoderLayer {
  TransformerEncoderLayer(int64_t d_model, int64_t nhead,
                          const TransformerLayerOptions& options = {});
  Tensor operator()(const Tensor& src, const TransformerEncoderCallOptions& call = {}) const;
  void visit(Visitor& v);

  MultiheadAttention self_attn;
  Linear linear1, linear2;
  LayerNorm norm1, norm2;
  Dropout dropout;
  TransformerLayerOptions options;
};

/// The same with attention over an encoder's `memory` between the two.
struct TransformerDecoderLayer {
  TransformerDecoderLayer(int64_t d_model, int64_t nhead,
                          const TransformerLayerOptions& options = {});
  Tensor operator()(const Tensor& tgt, const Tensor& memory,
                    const TransformerDecoderCallOptions& call = {}) const;
  void visit(Visitor& v);

  MultiheadAttention self_attn, multihead_attn;
  Linear linear1, linear2;
  LayerNorm norm1, norm2, norm3;
  Dropout dropout;
  TransformerLayerOptions options;
};

/// Clones of a layer one after another, and then `norm` if there is one.
struct TransformerEncoder {
  TransformerEncoder(const TransformerEncoderLayer& encoder_layer, int64_t num_layers,
                     std::optional<LayerNorm> final_norm = {});
  Tensor operator()(const Tensor& src, const TransformerEncoderCallOptions& call = {}) const;
  void visit(Visitor& v);

  std::vector<TransformerEncoderLayer> layers;
  std::optional<LayerNorm> norm;
};

/// Clones of a layer one after another, and then `norm` if there is one.
struct TransformerDecoder {
  TransformerDecoder(const TransformerDecoderLayer& decoder_layer, int64_t num_layers,
                     std::optional<LayerNorm> final_norm = {});
  Tensor operator()(const Tensor& tgt, const Tensor& memory,
                    const TransformerDecoderCallOptions& call = {}) const;
  void visit(Visitor& v);

  std::vector<TransformerDecoderLayer> layers;
  std::optional<LayerNorm> norm;
};

}  // namespace spool::nn
